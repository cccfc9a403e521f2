"""Read a training image in any of the data sets' formats."""

from collections.abc import Callable
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
from numpy.typing import NDArray

from densa.errors import UnusableImage
from densa_training.data.datasets.samples import Film
from densa_worker.imaging.decoding import Stored
from densa_worker.imaging.pictures import Picture, read_dicom, shrink

_PICTURES = (".png", ".pgm", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")
# Optical density from grey level, as DDSM publishes it for each digitiser.
_OPTICAL_DENSITY: dict[str, Callable[[NDArray[np.float32]], NDArray[np.float32]]] = {
    "DBA": lambda grey: (np.log10(np.maximum(grey, 1)) - 4.80662) / -1.07553,
    "HOWTEK-MGH": lambda grey: 3.789 - 0.00094568 * grey,
    "HOWTEK-ISMD": lambda grey: 3.96604095240593 - 0.00099055807612 * grey,
    "LUMISYS": lambda grey: (grey - 4096.99) / -1009.01,
}
_CLEAR_FILM, _BLACK_FILM = 0.05, 3.0


def load_picture(path: Path, film: Film | None = None) -> Picture:
    suffix = path.suffix.lower()
    if suffix == ".ljpeg" and film:
        return _calibrated(_read_ljpeg(path, film), film)
    if suffix not in _PICTURES:
        return read_dicom(path)
    pixels = cv2.imread(str(path), cv2.IMREAD_ANYDEPTH)
    if pixels is None or pixels.dtype.kind != "u":
        raise UnusableImage("the picture cannot be decoded")
    if film and _is_original(pixels, film):
        return _calibrated(pixels, film)
    # 16-bit files often hold 12 or 14 bits.
    white = 2 ** max(8, int(pixels.max()).bit_length()) - 1
    return shrink(pixels).astype(np.float32) / np.float32(white)


def _read_ljpeg(path: Path, film: Film) -> Stored:
    try:
        # Some of DDSM's files state rows and columns the wrong way round; the .ics is right.
        return imagecodecs.jpeg8_decode(path.read_bytes()).reshape(film.rows, film.columns)
    except (RuntimeError, ValueError) as error:
        raise UnusableImage(f"the LJPEG file cannot be decoded: {error}") from error


def _is_original(pixels: Stored, film: Film) -> bool:
    """A copy that was resized, or rescaled to 8 or 16 bits, is past calibrating."""
    same_size = pixels.shape == (film.rows, film.columns)
    return same_size and pixels.itemsize == 2 and int(pixels.max()) < 2**film.bits


def _calibrated(pixels: Stored, film: Film) -> Picture:
    if film.digitiser not in _OPTICAL_DENSITY:
        raise UnusableImage("no calibration is known for the digitiser in the .ics file")
    density = _OPTICAL_DENSITY[film.digitiser](shrink(pixels).astype(np.float32))
    brightness = (_BLACK_FILM - density) / (_BLACK_FILM - _CLEAR_FILM)
    return np.clip(brightness, 0, 1).astype(np.float32)
