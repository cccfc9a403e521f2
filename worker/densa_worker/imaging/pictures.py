"""From a file to a small picture as a viewer would show it: 0 is black, 1 is white."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset

from densa.dicom.file import parsing, read_to_pixels
from densa.dicom.values import number
from densa.errors import UnusableImage
from densa.files import release_pages, verified
from densa_worker.imaging.decoding import Stored, decode
from densa_worker.imaging.greyscale import display_table, lowest_stored
from densa_worker.imaging.orientation import upright

Picture = NDArray[Any]
"""Of float32. NumPy's and OpenCV's types do not keep that through arithmetic."""
WORKING_SIZE = 1400
_BAND_ROWS = 64


def halvings(shape: tuple[int, ...]) -> int:
    """How often to halve an image to bring its longer side within the working size."""
    return ((max(shape) - 1) // WORKING_SIZE).bit_length() if min(shape) >= 64 else 0


def shrink(pixels: Stored, convert: Callable[[Stored], Stored] = np.asarray) -> Stored:
    """Convert the pixels and bring them within the working size. That is done in bands that fit
    the processor's cache, so that a large image is read from memory only once."""
    count = halvings(pixels.shape)
    height, usable = max(_BAND_ROWS, 2**count), len(pixels) >> count << count
    bands = (pixels[top : min(top + height, usable)] for top in range(0, usable, height))
    return np.concatenate([_halved(convert(band), count) for band in bands])


def _halved(pixels: Stored, count: int) -> Stored:
    # Halving is OpenCV's fastest reduction, and lands where JPEG 2000's own reductions do.
    for _ in range(count):
        rows, columns = pixels.shape[0] // 2, pixels.shape[1] // 2
        even = pixels[: 2 * rows, : 2 * columns]
        pixels = cv2.resize(even, (columns, rows), interpolation=cv2.INTER_AREA)
    return pixels


def read_dicom(path: Path, checksum: str | None = None) -> Picture:
    with parsing(), verified(path, checksum), path.open("rb") as file:
        picture = _shown(*read_to_pixels(file))
        release_pages(file.fileno())  # it is read once; the next image can have the memory
        return picture


def _shown(header: Dataset, stream: BinaryIO) -> Picture:
    if not 1 <= (header.get("BitsStored") or 0) <= 16:
        raise UnusableImage("no pixel data of 1 to 16 bits")
    table = display_table(header)
    # Averaging may come first only if the table keeps the order of values. Padding that
    # is stored as white does not, and would leave a bright rim around the breast.
    steps = np.diff(table)
    ordered = min(steps[steps > 0].sum(), -steps[steps < 0].sum()) < 0.02
    stored = decode(header, stream, halvings((header.Rows, header.Columns)) if ordered else 0)
    stored = _from_lowest_bit(stored, header)
    indices = partial(_table_indices, top=len(table) - 1, offset=-lowest_stored(header))
    if ordered:
        return upright(table.take(shrink(stored, indices)), header)
    return upright(shrink(stored, lambda band: table.take(indices(band))), header)


def _from_lowest_bit(stored: Stored, header: Dataset) -> Stored:
    """Move values that end at High Bit down to bit 0. Some devices state a High Bit of 15 for
    values that start at bit 0, so values that fit there are left alone."""
    shift = int(number(header, "HighBit", 0)) + 1 - header.BitsStored
    if not 0 < shift <= 8 * stored.itemsize - header.BitsStored:
        return stored
    values = stored.view(f"{'i' if header.PixelRepresentation else 'u'}{stored.itemsize}")
    lowest = lowest_stored(header)
    fits = lowest <= values.min() and values.max() < lowest + 2**header.BitsStored
    return stored if fits else values >> shift


def _table_indices(stored: Stored, top: int, offset: int) -> Stored:
    """Stored values counted from the lowest, without whatever the unused bits hold."""
    if not offset and stored.dtype.kind == "u" and stored.max() <= top:
        return stored
    indices: Stored = (stored.astype(np.uint16) + offset) & top
    return indices
