"""Copy a data folder while its node runs, into a folder on which a node can start.

The images are copied first, as that takes long. Then the ledger is copied as of one moment, and
the images are made to match it. The ledger gets its name last, so no node starts on half a backup.
"""

import os
import shutil
import sqlite3
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from densa.contact import TOKEN_FILE
from densa.errors import DensaError
from densa.files import files_under, release_pages, sync_folder
from densa_node.storage.data_folder import LEDGER_FILE, DataFolder
from densa_node.storage.upgrade import check_pages, snapshot

_ATTEMPTS = 10
_OTHER_FOLDERS = ("models", "training")


class Backup(NamedTuple):
    images: int
    missing: int
    """Images that the ledger knows, and that the node itself has lost."""


def back_up(data: DataFolder, target: Path) -> Backup:
    _prepare(data, target)
    try:
        return _fill(data, target)
    except BaseException:  # half a backup would only be patient data that nobody looks after
        for path in list(target.iterdir()):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink()
        raise


def _prepare(data: DataFolder, target: Path) -> None:
    source = data.settings.data_dir
    if target.resolve().is_relative_to(source.resolve()):
        raise DensaError(f"{target} is inside the data folder")
    if target.exists() and any(target.iterdir()):
        raise DensaError(f"{target} is not empty; give each backup a new folder")
    target.mkdir(mode=0o700, parents=True, exist_ok=True)
    target.chmod(0o700)
    needed = sum(
        map(_size, [data.ledger.path, *data.spool.folder.iterdir(), *_other_files(source)])
    )
    if target.stat().st_dev == source.stat().st_dev:  # or the node would refuse images
        needed += data.spool.reserve
    if shutil.disk_usage(target).free < needed:
        raise DensaError(f"the backup needs {needed // 2**20 + 1} MB of free disk in {target}")


def _fill(data: DataFolder, target: Path) -> Backup:
    source, ledger, spool = data.settings.data_dir, target / "ledger.unfinished", target / "spool"
    spool.mkdir(mode=0o700)
    copied, lost = _copy_images(data, data.spool.names(), spool), set[str]()
    for _ in range(_ATTEMPTS):
        snapshot(data.ledger.path, ledger)
        wanted = _prepare_ledger(ledger)
        copied |= _copy_images(data, wanted - copied, spool)
        # An image that was purged just now is not in the next snapshot. One that was lost is.
        if (absent := wanted - copied) <= lost:
            break
        lost = absent
    else:
        raise DensaError("the node purges images faster than they can be copied; try again later")
    for name in copied - wanted:
        (spool / name).unlink()
    for path in _other_files(source):
        _copy(path, target / path.relative_to(source))
    check_pages(ledger)
    for folder, _, _ in os.walk(target):
        sync_folder(Path(folder))
    ledger.replace(target / LEDGER_FILE)
    sync_folder(target)
    return Backup(len(wanted - absent), len(absent))


def _prepare_ledger(path: Path) -> set[str]:
    """End the copy's logins, and return the images that it holds. It may be of any revision."""
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("DELETE FROM logins")
        return {name for (name,) in connection.execute("SELECT file FROM images WHERE file > ''")}


def _other_files(source: Path) -> list[Path]:
    paths = (source / name for name in (TOKEN_FILE, *_OTHER_FOLDERS))
    return files_under(path for path in paths if path.exists())


def _copy_images(data: DataFolder, names: Iterable[str], spool: Path) -> set[str]:
    return {name for name in names if _copy(data.spool.path(name), spool / name)}


def _copy(source: Path, target: Path) -> bool:
    """False for a file that has gone since it was listed."""
    try:
        original = source.open("rb")
    except FileNotFoundError:
        return False
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    target.touch(0o600)
    with original, target.open("wb") as copy:
        shutil.copyfileobj(original, copy, 2**20)
        copy.flush()
        os.fsync(copy.fileno())
        release_pages(copy.fileno())
    return True


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return 0
