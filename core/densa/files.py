"""Find files, and write them so that a crash leaves the old content or the new."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path


def files_under(paths: Iterable[Path]) -> list[Path]:
    """These files and all files in these folders, hidden ones aside, each once."""
    found = []
    for path in paths:
        if not path.is_dir():
            found.append(path)
        for folder, subfolders, names in os.walk(path):
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            visible = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
            found += filter(Path.is_file, visible)
    return list(dict.fromkeys(found))


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, content: bytes, mode: int = 0o600) -> None:
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)
    sync_folder(path.parent)


def release_pages(descriptor: int, start: int = 0, length: int = 0) -> None:
    """Linux starts to write this part of a file if it has to, and otherwise stops caching it."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, start, length, os.POSIX_FADV_DONTNEED)
