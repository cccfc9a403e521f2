"""Turn a picture to the usual hanging, by its Patient Orientation (PS3.3 C.7.6.1.1.1).

That is: the chest wall at the left edge for a left breast and at the right edge for a right one,
and the armpit at the top.
"""

import re
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset

from densa.dicom.evidence import gather_evidence
from densa.dicom.values import text
from densa.errors import UnusableImage
from densa.grading.terms import Side

_DIRECTIONS = re.compile(r"([APLRHF]{1,3})\\([APLRHF]{1,3})")


def upright(picture: NDArray[Any], header: Dataset) -> NDArray[Any]:
    """A picture whose header gives no orientation stays as it is."""
    if not (stated := _DIRECTIONS.fullmatch(text(header, "PatientOrientation").upper())):
        return picture
    across, down = stated.groups()
    if down[0] in "AP" and _lies_on_its_side(picture):
        picture, across, down = picture.T, down, across
    if across[0] not in "AP":
        return picture
    side = None
    with suppress(UnusableImage):
        side = gather_evidence(header).side()
    # An oblique view should run towards the feet, and a CC view towards the other breast.
    if "H" in down or ("F" not in down and down[0] == side):
        picture = picture[::-1]
    if (side, across[0]) in ((Side.LEFT, "P"), (Side.RIGHT, "A")):
        picture = picture[:, ::-1]
    return np.ascontiguousarray(picture)


def _lies_on_its_side(picture: NDArray[Any]) -> bool:
    """Whether the chest wall is at the top or bottom. Plate readers turn the pixels upright and
    leave the header as it was."""
    rows, columns = (max(1, size // 10) for size in picture.shape)
    top_or_bottom = max(picture[:rows].mean(), picture[-rows:].mean())
    return bool(top_or_bottom > max(picture[:, :columns].mean(), picture[:, -columns:].mean()))
