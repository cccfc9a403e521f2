"""Open DICOM files in bounded memory, tolerating what real devices write."""

import errno
import logging
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader, BytesIO, FileIO
from pathlib import Path
from typing import BinaryIO

from pydicom import config
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.errors import InvalidDicomError
from pydicom.filereader import read_dataset, read_partial, read_preamble
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian

from densa.dicom.values import text
from densa.errors import DensaError, UnreadableFile, UnusableImage

HEADER_END = 0x5400_0000  # past the functional groups, before waveforms and private bulk data
PIXEL_DATA = 0x7FE0_0010
MAX_HEADER = 32 * 2**20
MAX_INFLATED_IMAGE = 256 * 2**20


def quieten_pydicom() -> None:
    """Stop pydicom's complaints about odd values: they quote them, names and IDs included."""
    config.settings.reading_validation_mode = config.IGNORE
    config.settings.writing_validation_mode = config.IGNORE
    logging.getLogger("pydicom").disabled = True
    warnings.filterwarnings("ignore", module=r"pydicom|highdicom")


@contextmanager
def parsing() -> Iterator[None]:
    """Turn whatever pydicom raises on damaged bytes into a reason that quotes none of them.

    Trouble with this machine's disk or memory says nothing about the bytes, and is kept apart.
    """
    try:
        yield
    except (DensaError, MemoryError):
        raise
    except InvalidDicomError:
        raise UnusableImage("not a DICOM file") from None
    except Exception as error:
        # A damaged length can make pydicom seek to an invalid place.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise UnreadableFile(f"file cannot be read: {error.strerror}") from error
        raise UnusableImage(f"damaged DICOM data ({type(error).__name__})") from None


class _Rationed(BufferedReader):
    """pydicom skips large values, but not those inside a sequence of undefined length."""

    _taken = 0

    def read(self, size: int | None = -1, /) -> bytes:
        self._taken += size or 0
        if self._taken > 2 * MAX_HEADER:
            raise UnusableImage("the header is too large, or damaged")
        return super().read(size)


def read_header(path: Path) -> Dataset:
    """Everything that identifies and describes the object, without its bulk data."""
    with parsing(), _Rationed(FileIO(path)) as file:
        return header_of(file)


def header_of(file: BinaryIO) -> Dataset:
    return _read_until(file, HEADER_END, MAX_HEADER)[0]


def transfer_syntax_of(file: BinaryIO) -> UID:
    return UID(text(_read_meta(file), "TransferSyntaxUID"))


def read_to_pixels(file: BinaryIO) -> tuple[Dataset, BinaryIO]:
    """The header, and a stream that stands at the Pixel Data element."""
    return _read_until(file, PIXEL_DATA, MAX_INFLATED_IMAGE)


def _read_meta(file: BinaryIO) -> Dataset:
    read_preamble(file, force=False)
    return read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)


def _read_until(file: BinaryIO, end: int, max_inflated: int) -> tuple[Dataset, BinaryIO]:
    def stop(tag: int, vr: str | None, length: int) -> bool:
        return tag >= end

    meta = _read_meta(file)
    if meta.get("TransferSyntaxUID") != DeflatedExplicitVRLittleEndian:
        file.seek(0)
        return read_partial(file, stop, defer_size="1 MB"), file
    # pydicom would inflate the whole file, however large it turns out to be.
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    stream = BytesIO(inflater.decompress(file.read(max_inflated), max_inflated))
    dataset = read_dataset(stream, False, True, stop_when=stop)
    dataset.file_meta = FileMetaDataset(meta)
    return dataset, stream
