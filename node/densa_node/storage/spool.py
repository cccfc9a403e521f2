"""Received bytes on disk, under names of our own making.

A file in `incoming/` marks one whose fate the ledger decides: it is linked into `spool/` before
its row is written, and unlinked from `incoming/` after. Start-up resolves what a crash left there.
Files under any other name are not Densa's, and are never touched.
"""

import os
import re
import secrets
import shutil
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from densa.errors import DensaError
from densa.files import new_checksum, release_pages, sync_folder
from densa.settings import Settings
from densa_node.storage.reserve import MIN_FREE_BYTES

OUT_OF_RESOURCES = 0xA700
CANNOT_UNDERSTAND = 0xC000
PROCESSING_FAILURE = 0x0110
PREAMBLE = bytes(128) + b"DICM"
BLOCK_BYTES = 2**20
_CHECK_BYTES = 4 * BLOCK_BYTES
_NAME, _MARK = r"[0-9a-f]{32}\.dcm", ".densa-pending"


class Refused(DensaError):
    """The object was not stored, and its sender must be told."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def _names_in(folder: Path, suffix: str = "") -> list[str]:
    names = [path.name for path in folder.iterdir()] if folder.is_dir() else []
    ours = re.compile(f"({_NAME}){re.escape(suffix)}")
    return [found[1] for name in names if (found := ours.fullmatch(name))]


class Spool:
    def __init__(self, settings: Settings) -> None:
        self.folder, self.incoming = settings.data_dir / "spool", settings.data_dir / "incoming"
        self.reserve = max(settings.disk_reserve_mb * 2**20, MIN_FREE_BYTES)
        self.max_mb = settings.max_object_mb
        self.writing = threading.Lock()
        """Transfers take turns to copy a block into the page cache; not to read or to sync it.

        Thirty at once would leave the workers no CPU, and unread images would fill the memory.
        """

    def create(self) -> None:
        for folder in (self.folder, self.incoming):
            folder.mkdir(mode=0o700, exist_ok=True)

    def path(self, name: str) -> Path:
        return self.folder / name

    def mark_path(self, name: str) -> Path:
        return self.incoming / f"{name}{_MARK}"

    def names(self) -> list[str]:
        return _names_in(self.folder)

    def marked(self) -> list[str]:
        return _names_in(self.incoming, _MARK)

    def has_room(self) -> bool:
        return shutil.disk_usage(self.folder).free > self.reserve

    def mark(self, names: Iterable[str]) -> None:
        """Mark files whose rows are about to let go of them."""
        for name in names:
            self.mark_path(name).touch()

    def resolve(self, name: str, keep: bool) -> None:
        if not keep:
            self.path(name).unlink(missing_ok=True)
        self.mark_path(name).unlink(missing_ok=True)

    def adopt_plain_marks(self) -> None:
        """Under ledger revision 1 a mark had the same name as its file."""
        for name in _names_in(self.incoming):
            (self.incoming / name).replace(self.mark_path(name))


class Incoming:
    """One object on its way in. After a refusal the rest of it is read and dropped."""

    def __init__(self, spool: Spool) -> None:
        self.spool, self.name = spool, f"{secrets.token_hex(16)}.dcm"
        self.path = spool.mark_path(self.name)
        self._digest = new_checksum()
        self._file: BinaryIO | None = None
        self._refusal: Refused | None = None
        self._size = self._checked = 0

    @property
    def is_empty(self) -> bool:
        return not self._size

    @property
    def rest_of_block(self) -> int:
        """How many bytes would end the file at a whole block. Linux caches those fastest."""
        return BLOCK_BYTES - self._size % BLOCK_BYTES

    @property
    def checksum(self) -> str:
        return self._digest.hexdigest()

    def write(self, data: bytes | memoryview) -> None:
        if self._refusal:
            return
        self._size += len(data)
        try:
            if self._size > self.spool.max_mb * 2**20:
                raise Refused(OUT_OF_RESOURCES, f"larger than the limit of {self.spool.max_mb} MB")
            if not self._file or self._size - self._checked > _CHECK_BYTES:
                self._pace()
            assert self._file
            with self.spool.writing:
                self._file.write(data)
            self._digest.update(data)
        except OSError as error:
            self._refuse(Refused(OUT_OF_RESOURCES, f"cannot write to disk: {error.strerror}"))
        except Refused as refusal:
            self._refuse(refusal)

    def complete(self) -> Path:
        """The file with everything that was written, to be read but not yet durable."""
        if self._refusal:
            raise self._refusal
        if not self._file:
            raise Refused(CANNOT_UNDERSTAND, "the object is empty")
        self._file.flush()
        return self.path

    def make_durable(self) -> None:
        assert self._file
        os.fsync(self._file.fileno())
        self.spool.path(self.name).hardlink_to(self.path)
        sync_folder(self.spool.folder)

    def close(self, keep: bool = False) -> None:
        """Only the first call counts."""
        if file := self._file:
            self._file = None
            self._refusal = self._refusal or Refused(PROCESSING_FAILURE, "the transfer has ended")
            with suppress(OSError):
                file.close()
            self.spool.resolve(self.name, keep)

    def _pace(self) -> None:
        if not self.spool.has_room():
            raise Refused(OUT_OF_RESOURCES, "the node's disk is nearly full")
        self._file = self._file or self.path.open("xb")
        # Writing while the rest arrives leaves little for the final fsync.
        release_pages(self._file.fileno(), self._checked, self._size - self._checked)
        self._checked = self._size

    def _refuse(self, refusal: Refused) -> None:
        self._refusal = refusal
        self.close()
