"""The files that `densa assess` is to read: in folders, listed in a DICOMDIR, or in a zip."""

import os
import shutil
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import BadZipFile, ZipFile, ZipInfo

from pydicom import Dataset, dcmwrite

from densa.dicom.file import parsing, read_header
from densa.dicom.values import items, texts
from densa.errors import DensaError, UnusableImage
from densa.files import files_under
from densa.settings import Settings

_ZIP_FAULTS = (BadZipFile, RuntimeError, EOFError, zlib.error)


class Inputs:
    def __init__(self, scratch: Path, settings: Settings) -> None:
        self._scratch, self._settings = scratch, settings
        self.names: dict[Path, str] = {}
        """Each file to read, with the name by which the user knows it."""
        self.skipped: dict[str, str] = {}
        """The reason, for each name that could not be made a file."""
        self._zips: dict[Path, Path] = {}

    def folder_of(self, file: Path) -> Path:
        """The folder, or the zip file, in which the user has it."""
        return self._zips.get(file, file.parent)

    def add_dataset(self, dataset: Dataset, name: str) -> None:
        """Save it as a file, since that is what the job reads."""
        file = self._scratch / str(len(self.names))
        has_syntax = "TransferSyntaxUID" in getattr(dataset, "file_meta", ())
        encoding: dict[str, Any] = {} if has_syntax else {"implicit_vr": False}
        try:
            with parsing():
                dcmwrite(file, dataset, **encoding)
        except UnusableImage as error:
            self.skipped[name] = str(error)
        else:
            self.names[file] = name

    def add(self, path: Path) -> None:
        if _is_directory_file(path) and not path.is_dir():
            self._add_listed(path)
            return
        for file in files_under([path]):
            if file.suffix.lower() == ".zip":
                self._unpack(file)
            elif not _is_directory_file(file):  # its files are in the folder anyway
                self.names[file] = str(file)

    def _add_listed(self, dicomdir: Path) -> None:
        try:
            with parsing():
                records = items(read_header(dicomdir), "DirectoryRecordSequence")
                listed = [texts(record, "ReferencedFileID") for record in records]
        except DensaError as error:
            self.skipped[str(dicomdir)] = str(error)
            return
        entries = cache(_entries)
        for parts in filter(None, listed):
            file = dicomdir.parent
            # Some media are written with slashes in one value.
            for part in "/".join(parts).upper().split("/"):
                if part not in entries(file):
                    self.skipped[f"{dicomdir}: {'/'.join(parts)}"] = "listed, but not found"
                    break
                file = entries(file)[part]
            else:
                self.names[file] = str(file)

    def _unpack(self, path: Path) -> None:
        try:
            with ZipFile(path) as archive:
                members = list(filter(_is_wanted, archive.infolist()))
                self._check_room(path, sum(member.file_size for member in members))
                for member in members:
                    self._unpack_member(archive, member, path)
        except (BadZipFile, FileNotFoundError) as error:
            self.skipped[str(path)] = f"the zip file cannot be read ({error})"

    def _check_room(self, path: Path, size: int) -> None:
        free = shutil.disk_usage(self._scratch).free - self._settings.disk_reserve_mb * 2**20
        if size > free:
            raise DensaError(
                f"{path} unpacks to {size // 2**20:,} MB, and {self._scratch.parent} has no room "
                "for that; set TMPDIR to another folder"
            )

    def _unpack_member(self, archive: ZipFile, member: ZipInfo, path: Path) -> None:
        name = f"{path}: {member.filename}"
        if member.file_size > self._settings.max_object_mb * 2**20:
            self.skipped[name] = f"larger than the limit of {self._settings.max_object_mb} MB"
            return
        file = self._scratch / str(len(self.names))  # a member's name never becomes a path
        try:
            with archive.open(member) as source, file.open("wb") as target:
                shutil.copyfileobj(source, target)
        except _ZIP_FAULTS as error:
            cause = "it needs a password" if member.flag_bits & 1 else error
            self.skipped[name] = f"cannot be unpacked ({cause})"
            return
        modified = time.mktime((*member.date_time, 0, 0, -1))  # of two copies, the later wins
        os.utime(file, (modified, modified))
        self.names[file], self._zips[file] = name, path


@contextmanager
def gathered(sources: Iterable[Path | Dataset], settings: Settings) -> Iterator[Inputs]:
    """What is unpacked is private to this user, and is removed afterwards."""
    with TemporaryDirectory(prefix="densa-") as scratch:
        inputs = Inputs(Path(scratch), settings)
        for number, source in enumerate(sources):
            if isinstance(source, Dataset):
                inputs.add_dataset(source, f"the dataset at index {number}")
            else:
                inputs.add(source)
        yield inputs


def _plain_name(name: str) -> str:
    """Linux shows the names on a CD in lower case, or with a version such as `.;1`."""
    return name.upper().removesuffix(";1").removesuffix(".")


def _is_directory_file(path: Path | PurePosixPath) -> bool:
    return _plain_name(path.name) == "DICOMDIR"


def _entries(folder: Path) -> dict[str, Path]:
    return {_plain_name(path.name): path for path in folder.iterdir()} if folder.is_dir() else {}


def _is_wanted(member: ZipInfo) -> bool:
    path = PurePosixPath(member.filename.replace("\\", "/"))
    return not (member.is_dir() or path.name.startswith(".") or _is_directory_file(path))
