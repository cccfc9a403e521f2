"""The grey level that a viewer would show for each stored value (PS3.4 N.2).

The order is: rescale; the first VOI LUT, else the first usable window, else the whole range;
polarity; padding to black.
"""

import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset
from pydicom.errors import BytesLengthException

from densa.dicom.values import functional_group, items, number, numbers, text

Levels = NDArray[np.float64]


def lowest_stored(header: Dataset) -> int:
    return -(1 << (header.BitsStored - 1)) if header.PixelRepresentation else 0


def display_table(header: Dataset) -> NDArray[np.float32]:
    """Brightness from 0 to 1 for every stored value, from `lowest_stored` up."""
    stored = np.arange(2**header.BitsStored, dtype=np.float64) + lowest_stored(header)
    shown = _voi(header, _modality(header, stored))
    # MONOCHROME1 and INVERSE say the same thing, so together they are one inversion.
    if (
        text(header, "PhotometricInterpretation").upper() == "MONOCHROME1"
        or text(header, "PresentationLUTShape").upper() == "INVERSE"
    ):
        shown = 1 - shown
    padding = numbers(header, "PixelPaddingValue")
    if padding:
        padding += numbers(header, "PixelPaddingRangeLimit")
        padding = [_as_stored(int(value), header) for value in padding]
        shown[(stored >= min(padding)) & (stored <= max(padding))] = 0
    return shown.astype(np.float32)


def _as_stored(value: int, header: Dataset) -> int:
    """US or SS is often written as the wrong one of the two."""
    return value - 2**16 if header.PixelRepresentation and value >= 2**15 else value


def _modality(header: Dataset, stored: Levels) -> Levels:
    for item in items(header, "ModalityLUTSequence"):
        if (mapped := _look_up(header, item, stored)) is not None:
            return mapped
    holder = functional_group(header, "PixelValueTransformationSequence") or header
    slope = number(holder, "RescaleSlope", 1) or 1
    return stored * slope + number(holder, "RescaleIntercept", 0)


def _voi(header: Dataset, values: Levels) -> Levels:
    holder = functional_group(header, "FrameVOILUTSequence") or header
    for item in items(holder, "VOILUTSequence"):
        if (mapped := _look_up(header, item, values)) is not None:
            return _stretched(mapped)
    windows = zip(numbers(holder, "WindowCenter"), numbers(holder, "WindowWidth"), strict=False)
    function = text(holder, "VOILUTFunction").upper()
    for centre, width in windows:  # PS3.3 C.11.2.1.2 and C.11.2.1.3
        if function == "SIGMOID" and width > 0:
            return 0.5 + 0.5 * np.tanh(2 * (values - centre) / width)
        if function == "LINEAR_EXACT" and width > 0:
            return np.clip((values - centre) / width + 0.5, 0, 1)
        if width > 1:
            return np.clip((values - (centre - 0.5)) / (width - 1) + 0.5, 0, 1)
    return _stretched(values)


def _stretched(values: Levels) -> Levels:
    return (values - values.min()) / float(np.ptp(values))


def _look_up(header: Dataset, item: Dataset, values: Levels) -> Levels | None:
    """None for a table that is missing, short or constant."""
    try:
        _, _, _ = descriptor = item.LUTDescriptor
        data = item.LUTData
    except (AttributeError, BytesLengthException, IndexError, TypeError, ValueError):
        return None  # in implicit VR, pydicom needs a whole descriptor to read the data
    if not data:
        return None
    count = descriptor[0] % 2**16 or 2**16
    if isinstance(data, bytes):
        word = "<u2" if header.original_encoding[1] else ">u2"
        data = np.frombuffer(data, "u1" if len(data) < 2 * count and descriptor[2] == 8 else word)
    table = np.array(data, np.float64, ndmin=1)[:count]
    if len(table) < count:
        return None
    first = _as_stored(descriptor[1], header)
    mapped: Levels = table[np.clip(values - first, 0, count - 1).astype(np.intp)]
    return mapped if np.ptp(mapped) else None
