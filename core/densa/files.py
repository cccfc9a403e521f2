"""Find files, check them, and write them so that a crash leaves the old content or the new."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import xxhash

from densa.errors import UnreadableFile


def files_under(paths: Iterable[Path]) -> list[Path]:
    """These files and all files in these folders, hidden ones aside, each once.

    Links are followed. A broken link, or a folder that cannot be listed, is returned as if it
    were a file, so that whoever reads it can say what is wrong.
    """
    found: list[Path] = []
    visited = set()

    def note_unlisted(error: OSError) -> None:
        found.append(Path(error.filename))

    for path in paths:
        if not path.is_dir():
            found.append(path)
            continue
        for folder, subfolders, names in os.walk(path, onerror=note_unlisted, followlinks=True):
            if (real := Path(folder).resolve()) in visited:
                subfolders.clear()
                continue
            visited.add(real)
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            visible = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
            found += (file for file in visible if file.is_file() or not file.exists())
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


def new_checksum() -> xxhash.xxh3_128:
    """A checksum against accidents, which is fast enough for every byte that is received."""
    return xxhash.xxh3_128()


@contextmanager
def verified(path: Path, checksum: str | None) -> Iterator[None]:
    """Raise `UnreadableFile` unless the file has this checksum and stays unchanged meanwhile."""
    if checksum is None:
        yield
        return
    changed = UnreadableFile("a stored file is no longer as it was received")
    before, digest = _version(path), new_checksum()
    with path.open("rb") as file:
        while chunk := file.read(2**18):
            digest.update(chunk)
    if digest.hexdigest() != checksum:
        raise changed
    try:
        yield
    finally:
        if _version(path) != before:
            raise changed


def _version(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
