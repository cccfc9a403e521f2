"""Get a DICOM image's stored values, as small as the codec can give them."""

import struct
from collections.abc import Callable
from io import BytesIO
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.encaps import get_frame

from densa.errors import UnusableImage

Stored = NDArray[Any]
MAX_PIXELS = 100_000_000
_END_MARKER = b"\xff\xd9"  # ends JPEG, JPEG-LS and JPEG 2000 streams alike
_FRAME_MARKERS = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}  # SOF; F7 is JPEG-LS's
_MAX_TILES = 4096  # OpenJPEG sets about 10 KB aside for each


def decode(header: Dataset, stream: BinaryIO, halvings: int) -> Stored:
    """`stream` stands at Pixel Data. The result has been halved up to `halvings` times."""
    shape = header.Rows, header.Columns
    if shape[0] * shape[1] > MAX_PIXELS:
        raise UnusableImage(f"image is larger than the limit of {MAX_PIXELS:,} pixels")
    if header.BitsAllocated not in (8, 16) or header.get("SamplesPerPixel", 1) != 1:
        raise UnusableImage("not an 8-bit or 16-bit greyscale image")
    syntax = header.file_meta.TransferSyntaxUID
    if syntax not in DECODED:
        name = syntax.name if syntax.keyword else "private"
        raise UnusableImage(f"unsupported transfer syntax ({name})")
    implicit, little = header.original_encoding
    element = stream.read(8 if implicit else 12)
    if element[:4] != struct.pack("<HH" if little else ">HH", 0x7FE0, 0x0010):
        raise UnusableImage("no pixel data")
    if syntax not in _CODECS:
        return _native(header, stream, element)
    try:
        frame = get_frame(stream, 0, number_of_frames=1)
        # Decoders fill in what is missing from a cut stream, and say nothing.
        if syntax != uid.RLELossless and _END_MARKER not in frame.rstrip(b"\0")[-16:]:
            raise UnusableImage("pixel data is cut short")
        return _CODECS[syntax](frame, header, halvings)
    except (RuntimeError, ValueError, OSError, struct.error) as error:
        if getattr(error, "errno", None):  # the disk's trouble, not the image's
            raise
        raise UnusableImage(f"pixel data cannot be decoded: {error}") from error


def _native(header: Dataset, stream: BinaryIO, element: bytes) -> Stored:
    little = header.original_encoding[1]
    count, width = header.Rows * header.Columns, header.BitsAllocated // 8
    length = int.from_bytes(element[-4:], "little" if little else "big")
    start = stream.tell()
    if min(length, stream.seek(0, 2) - start) < count * width:
        raise UnusableImage("pixel data is cut short")
    if length > count * width + header.Columns:
        raise UnusableImage("pixel data does not have the size that the header gives")
    data = (
        np.frombuffer(stream.getbuffer(), np.uint8, offset=start)
        if isinstance(stream, BytesIO)
        else np.memmap(stream, np.uint8, "r", start)
    )[:length]
    if not little and element[4:6] == b"OW":  # PS3.5 8.1.1: words are swapped, whatever they hold
        data = data.view(np.uint16).byteswap().view(np.uint8)
    return data[: count * width].view(f"<u{width}").reshape(header.Rows, header.Columns)


def _checked(shape: tuple[int, ...], header: Dataset) -> None:
    if shape != (header.Rows, header.Columns):
        raise UnusableImage("pixel data does not have the size that the header gives")


def _frame_shape(frame: bytes) -> tuple[int, ...]:
    """The size that a JPEG or JPEG-LS stream claims (ISO 10918-1 B.2.2), read before a decoder
    sets memory aside for it."""
    position = frame.index(b"\xff\xd8") + 2
    while True:
        position = frame.index(b"\xff", position)
        _, marker, length = struct.unpack_from(">BBH", frame, position)
        if marker in _FRAME_MARKERS:
            rows, columns, components = struct.unpack_from(">HHB", frame, position + 5)
            return (rows, columns) if components == 1 else (rows, columns, components)
        position += 1 if marker == 0xFF else 2 + length  # a marker may be padded with FF


def _whole(codec: Callable[[bytes], Stored]) -> Callable[[bytes, Dataset, int], Stored]:
    def decode_whole(frame: bytes, header: Dataset, halvings: int) -> Stored:
        _checked(_frame_shape(frame), header)
        return codec(frame)

    return decode_whole


def _rle(frame: bytes, header: Dataset, halvings: int) -> Stored:
    dtype, count = np.dtype(f"<u{header.BitsAllocated // 8}"), header.Rows * header.Columns
    room = (count + header.Rows + 1) * dtype.itemsize  # some encoders pad each row
    pixels = np.frombuffer(imagecodecs.dicomrle_decode(frame, dtype, out=room), dtype)
    return pixels[:count].reshape(header.Rows, header.Columns)


def _jpeg2000(frame: bytes, header: Dataset, halvings: int) -> Stored:
    """Wavelet streams hold their own reductions, so most of the stream is never decoded."""
    start = frame.index(b"\xff\x4f\xff\x51")  # SOC and SIZ, ISO 15444-1 A.5.1
    right, bottom, left, top, *tile, _, _, components = struct.unpack_from(">8IH", frame, start + 8)
    _checked((bottom - top, right - left), header)
    if components != 1:
        raise UnusableImage("not an 8-bit or 16-bit greyscale image")
    if header.Rows * header.Columns > _MAX_TILES * tile[0] * tile[1]:
        raise UnusableImage(f"pixel data has more than {_MAX_TILES:,} tiles")
    depth = frame[start + 42]
    signed, bits = depth >> 7, (depth & 0x7F) + 1
    levels = frame[frame.index(b"\xff\x52", start + 45) + 9]  # COD, A.6.1
    halvings = min(halvings, levels)
    if not halvings or signed or header.PixelRepresentation or bits > 16 or left or top:
        return imagecodecs.jpeg2k_decode(frame)
    # Pillow rounds the reduced size to the nearest where the standard rounds up, and then
    # refuses the stream; state the size that it will arrive at.
    step = 2**halvings
    with Image.open(BytesIO(frame[start:]), formats=["JPEG2000"]) as image:
        image._size = (-(-right // step) * step, -(-bottom // step) * step)
        image.reduce = halvings  # type: ignore[method-assign, assignment]
        image.load()
        pixels = np.asarray(image)
    return pixels >> (8 * pixels.itemsize - bits)  # Pillow shifts values up to the full width


_CODECS: dict[str, Callable[[bytes, Dataset, int], Stored]] = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, _whole(imagecodecs.jpeg8_decode)),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, _whole(imagecodecs.jpegls_decode)),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, _jpeg2000),
    uid.RLELossless: _rle,
}
DECODED = {*_CODECS, *uid.UncompressedTransferSyntaxes}
