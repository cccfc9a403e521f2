"""A data folder, opened: what the running node and the command line both work on."""

import fcntl
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from sqlalchemy import select

from densa.contact import URL_FILE
from densa.errors import DensaError
from densa.settings import Settings
from densa_node.storage.database import LedgerDamaged
from densa_node.storage.ledger import Ledger, afterwards, session_of
from densa_node.storage.rows import Image
from densa_node.storage.spool import Spool
from densa_node.storage.upgrade import REVISIONS, check_pages, revision_of, upgrade

LEDGER_FILE = "ledger.sqlite"
_CHECK_SECONDS = 0.5


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder if need be, and keep other nodes out of it."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    with (folder / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DensaError(f"another node is using {folder}") from None
        yield


def ledger_revision(settings: Settings) -> str | None:
    """None for a folder in which no node has run. Raises if the ledger has been lost."""
    path = settings.data_dir / LEDGER_FILE
    if revision := revision_of(path):
        return revision
    state = "is empty" if path.exists() else "is missing"
    if count := len(Spool(settings).names()):
        raise LedgerDamaged(path, f"{state}, but spool/ holds {count} images")
    if path.exists() and (settings.data_dir / URL_FILE).exists():
        raise LedgerDamaged(path, f"{state}, but a node has run here")
    return None


def prepare(settings: Settings) -> None:
    """Create, check or upgrade the ledger. Only a starting node does this, under its lock."""
    path, spool = settings.data_dir / LEDGER_FILE, Spool(settings)
    revision = ledger_revision(settings)
    spool.create()
    if revision == REVISIONS[-1]:
        check_pages(path, _CHECK_SECONDS)
        return
    if revision == "1":
        spool.adopt_plain_marks()
    upgrade(path)


class DataFolder:
    def __init__(
        self, settings: Settings, clock: Callable[[], float] = time.time, any_revision: bool = False
    ) -> None:
        """With `any_revision`, only what all revisions share may be read."""
        folder, revision = settings.data_dir, ledger_revision(settings)
        if not revision:
            raise DensaError(f"{folder} holds no ledger; pass --data-dir or --config")
        if revision != REVISIONS[-1] and not any_revision:
            raise DensaError(f"{folder} is from an earlier Densa; `densa serve` upgrades it")
        self.settings, self.destinations = settings, settings.all_destinations
        self.ledger = Ledger(folder / LEDGER_FILE, clock)
        self.spool = Spool(settings)
        self.orphans: list[Path] = []
        """Files in the spool that the ledger did not know at start-up."""
        self.on_work: Callable[[], None] = lambda: None
        self.on_delivery: Callable[[], None] = lambda: None
        self.on_resend: Callable[[], None] = lambda: None

    def recover(self) -> None:
        """Keep or remove the files that a crash left marked. Only before receiving starts."""
        self._resolve(self.spool.marked())
        with self.ledger.reading() as session:
            held = set(session.scalars(select(Image.file).where(Image.file > "")))
            is_empty = session.scalar(select(Image.id).limit(1)) is None
        self.orphans = [self.spool.path(name) for name in self.spool.names() if name not in held]
        if self.orphans and is_empty:
            cause = f"is empty, but spool/ holds {len(self.orphans)} images"
            raise LedgerDamaged(self.ledger.path, cause)

    def release(self, images: Iterable[Image]) -> None:
        """Let go of these images' files. They are removed once the transaction has committed,
        which must be durably."""
        for image in images:
            if image.file:
                self.spool.mark([image.file])
                afterwards(session_of(image), partial(self._resolve, [image.file]))
                image.file = None

    def _resolve(self, names: Iterable[str]) -> None:
        with self.ledger.reading() as session:
            for name in names:
                wanted = session.scalar(select(Image.id).where(Image.file == name))
                self.spool.resolve(name, keep=wanted is not None)
