"""A file that holds disk space for the ledger, and gives it up when the disk has no other.

With it the node can still record a delivery, or delete a study, on a disk that is full.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

RESERVE_BYTES = 8 * 2**20
MIN_FREE_BYTES = 2 * RESERVE_BYTES
"""Below this nothing is received, or images would take the space that the file gave up."""


def adjust_reserve(path: Path) -> None:
    free = shutil.disk_usage(path.parent).free
    if free < RESERVE_BYTES:
        path.unlink(missing_ok=True)
    elif free > MIN_FREE_BYTES and not (path.exists() and path.stat().st_size == RESERVE_BYTES):
        with suppress(OSError), path.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)
