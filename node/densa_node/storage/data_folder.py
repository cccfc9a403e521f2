"""A data folder, opened: what the running node and the command line both work on."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from sqlalchemy import select
from sqlalchemy.orm import Session

from densa.errors import DensaError
from densa.settings import Settings
from densa_node.storage.ledger import Ledger
from densa_node.storage.rows import Image
from densa_node.storage.spool import Spool

LEDGER_FILE = "ledger.sqlite"


class DataFolder:
    def __init__(
        self, settings: Settings, clock: Callable[[], float] = time.time, create: bool = True
    ) -> None:
        folder = settings.data_dir
        if not (create or (folder / LEDGER_FILE).exists()):
            raise DensaError(f"{folder} holds no ledger; pass --data-dir or --config")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
        if not (folder / LEDGER_FILE).exists():
            (folder / LEDGER_FILE).touch(0o600)
        self.settings = settings
        self.ledger = Ledger(folder / LEDGER_FILE, clock)
        self.spool = Spool(settings)
        self.on_work: Callable[[], None] = lambda: None
        self.on_delivery: Callable[[], None] = lambda: None
        self.on_resend: Callable[[], None] = lambda: None

    def recover(self) -> None:
        """Keep or remove the files that a crash left marked. Only before receiving starts."""
        self._resolve_marks([path.name for path in self.spool.incoming.iterdir()])

    @contextmanager
    def releasing(self) -> Iterator[tuple[Session, Callable[[Iterable[Image]], None]]]:
        """A transaction, and a function that lets go of images' files once it has committed."""
        names: list[str] = []

        def release(images: Iterable[Image]) -> None:
            for image in images:
                if image.file:
                    self.spool.mark([image.file])
                    names.append(image.file)
                    image.file = None

        try:
            with self.ledger.writing() as session:
                yield session, release
        finally:
            if names:
                self._resolve_marks(names)

    def _resolve_marks(self, names: list[str]) -> None:
        with self.ledger.reading() as session:

            def wanted(name: str) -> bool:
                return session.scalar(select(Image.id).where(Image.file == name)) is not None

            self.spool.resolve(names, wanted)
