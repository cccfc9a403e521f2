"""Open DICOM files in bounded memory, tolerating what real devices write."""

import errno
import logging
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, cast

from pydicom import config, uid
from pydicom.datadict import dictionary_has_tag, dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.filereader import read_dataset, read_preamble

from densa.dicom.values import number, text
from densa.errors import DensaError, UnreadableFile, UnusableImage

PER_FRAME_GROUPS = 0x5200_9230
HEADER_END = 0x5400_0000  # past the functional groups, before waveforms and private bulk data
PIXEL_DATA = 0x7FE0_0010
MAX_HEADER = 32 * 2**20
MAX_INFLATED_IMAGE = 256 * 2**20
MAX_ITEMS = 50_000
"""pydicom needs about 3 KB for a sequence item, of which a file can hold 130,000 to the MB."""
MAX_READS = 500_000
"""An attribute takes one to three."""
_DEFLATED = (
    uid.DeflatedExplicitVRLittleEndian,
    "1.2.840.10008.1.2.4.95",
    uid.JPIPHTJ2KReferencedDeflate,
)
_BULK_SIZE = 2**20
_ITEM_TAGS = b"\xfe\xff\x00\xe0", b"\xff\xfe\xe0\x00"
_FIRST_GROUPS = b"\x02\x00", b"\x08\x00", b"\x00\x08"  # file meta; a data set in either order


def quieten_pydicom() -> None:
    """Stop pydicom's complaints about odd values: they quote them, names and IDs included."""
    config.settings.reading_validation_mode = config.IGNORE
    config.settings.writing_validation_mode = config.IGNORE
    logging.getLogger("pydicom").disabled = True
    warnings.filterwarnings("ignore", module="pydicom")


@contextmanager
def parsing() -> Iterator[None]:
    """Turn whatever pydicom raises on damaged bytes into a reason that quotes none of them.

    Trouble with this machine's disk or memory says nothing about the bytes, and is kept apart.
    """
    try:
        yield
    except (DensaError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error.__context__, DensaError):  # pydicom rewords what a stream raises
            raise error.__context__ from None
        # A damaged length can make pydicom seek to an invalid place.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise UnreadableFile(f"file cannot be read: {error.strerror}") from error
        raise UnusableImage(f"damaged DICOM data ({type(error).__name__})") from None


class _Rationed:
    """A stream that lets pydicom read only so many bytes, attributes and sequence items."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self.seek, self.tell = stream, stream.seek, stream.tell
        self._bytes = self._reads = self._items = 0

    def read(self, size: int) -> bytes:
        self._bytes += size
        self._reads += 1
        if self._bytes > 2 * MAX_HEADER or self._reads > MAX_READS:
            raise UnusableImage("the header is too large, or damaged")
        content = self._stream.read(size)
        # A sequence of known length is read at once, and parsed later, so count its items now.
        self._items += content.count(_ITEM_TAGS[0]) + content.count(_ITEM_TAGS[1])
        if self._items > MAX_ITEMS:
            raise UnusableImage(f"the header has more than {MAX_ITEMS:,} sequence items")
        return content


def read_header(path: Path) -> Dataset:
    """What identifies and describes the object. Bulk data is left out, and so are the groups
    of each frame if there are several."""
    with parsing(), path.open("rb") as file:
        header = _read_until(file, PER_FRAME_GROUPS, MAX_HEADER)[0]
        return header_of(file) if number(header, "NumberOfFrames", 0) == 1 else header


def header_of(file: BinaryIO) -> Dataset:
    """The whole header, without bulk data."""
    return _read_until(file, HEADER_END, MAX_HEADER)[0]


def transfer_syntax_of(file: BinaryIO) -> uid.UID:
    """As the file meta information states it; empty for a bare data set."""
    return uid.UID(text(_read_meta(file), "TransferSyntaxUID"))


def read_to_pixels(file: BinaryIO) -> tuple[Dataset, BinaryIO]:
    """The header, and a stream that stands at the Pixel Data element."""
    return _read_until(file, PIXEL_DATA, MAX_INFLATED_IMAGE)


def _read_meta(file: BinaryIO) -> Dataset:
    """Leaves the file at the start of its data set."""
    file.seek(0)
    if read_preamble(file, force=True) is None:
        if file.read(2) not in _FIRST_GROUPS:
            raise UnusableImage("not a DICOM file")
        file.seek(0)
    rationed = cast(BinaryIO, _Rationed(file))
    return read_dataset(rationed, False, True, stop_when=lambda tag, *_: tag.group != 2)


def _syntax_of_bare(file: BinaryIO) -> uid.UID:
    """Judge the encoding by the first attribute, whose group is a small number."""
    start = file.tell()
    first = file.read(6)
    file.seek(start)
    if not first[4:].isalpha():
        return uid.ImplicitVRLittleEndian
    return uid.ExplicitVRLittleEndian if first[0] else uid.ExplicitVRBigEndian


def _read_until(file: BinaryIO, end: int, max_inflated: int) -> tuple[Dataset, BinaryIO]:
    meta = FileMetaDataset(_read_meta(file))
    syntax = uid.UID(text(meta, "TransferSyntaxUID")) or _syntax_of_bare(file)
    meta.TransferSyntaxUID = syntax
    if syntax in _DEFLATED:
        # pydicom would inflate the whole file, however large it turns out to be.
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        file = BytesIO(inflater.decompress(file.read(max_inflated), max_inflated))
    rationed = cast(BinaryIO, _Rationed(file))
    # Some archives keep the command of the C-STORE, which is always in implicit VR.
    read_dataset(rationed, True, True, stop_when=lambda tag, *_: tag.group != 0)
    header = read_dataset(
        rationed,
        syntax == uid.ImplicitVRLittleEndian,  # pydicom corrects this if the bytes say otherwise
        syntax != uid.ExplicitVRBigEndian,
        stop_when=lambda tag, *_: tag >= end,
        defer_size=_BULK_SIZE,
    )
    header.file_meta = meta
    _settle_large_values(header, rationed)
    _fill_in(header)
    return header, file


def _settle_large_values(header: Dataset, stream: BinaryIO) -> None:
    """Of the values that were skipped for their size, read the sequences and drop the rest."""
    position = stream.tell()
    for tag in list(header.keys()):
        raw = header.get_item(tag, keep_deferred=True)
        if isinstance(raw, RawDataElement) and raw.value is None and raw.length:
            del header[tag]
            if dictionary_has_tag(tag) and dictionary_VR(tag) == "SQ":
                stream.seek(raw.value_tell)
                header[tag] = raw._replace(value=stream.read(raw.length))
    stream.seek(position)


def _fill_in(header: Dataset) -> None:
    """Give required attributes that a device left out the values that a viewer assumes."""
    for keyword in ("SOPClassUID", "SOPInstanceUID"):
        if not text(header, keyword) and text(header.file_meta, f"MediaStorage{keyword}"):
            setattr(header, keyword, text(header.file_meta, f"MediaStorage{keyword}"))
    if text(header, "BitsAllocated"):
        assumed = {
            "SamplesPerPixel": 1,
            "PhotometricInterpretation": "MONOCHROME2",
            "BitsStored": header.BitsAllocated,
            "PixelRepresentation": 0,
        }
        for keyword, value in assumed.items():
            if not text(header, keyword):
                setattr(header, keyword, value)
