"""Changes to a picture that must leave its category as it is."""

from collections.abc import Callable

import cv2
import numpy as np

from densa_worker.imaging.breast import resized
from densa_worker.imaging.pictures import Picture


def _window(picture: Picture) -> Picture:
    """A window a fifth narrower, which loses the darkest and the brightest tissue."""
    return np.clip((picture / picture.max() - 0.08) / 0.8, 0, 1)


def _edges(picture: Picture) -> Picture:
    blurred = cv2.GaussianBlur(picture, (0, 0), max(picture.shape) / 300)
    return np.clip(2 * picture - blurred, 0, 1).astype(np.float32)


def _faces_right(picture: Picture) -> bool:
    half = picture.shape[1] // 2
    return bool(picture[:, :half].sum() > picture[:, half:].sum())


def _label(picture: Picture) -> Picture:
    """In the upper corner away from the chest wall."""
    rows, columns = picture.shape
    ink = np.zeros(picture.shape, np.uint8)
    place = int((0.7 if _faces_right(picture) else 0.05) * columns), rows // 10
    cv2.putText(ink, "R MLO", place, cv2.FONT_HERSHEY_SIMPLEX, columns / 420, (255,), rows // 200)
    return np.maximum(picture, ink.astype(np.float32) / 255)


def _rings(picture: Picture) -> Picture:
    """Two ring markers on the skin, each a fifteenth of the breast's height across."""
    tissue = picture > picture.mean()
    row, column = (int(np.median(places)) for places in np.nonzero(tissue))
    height = int((tissue.mean(axis=1) > 0.05).sum())
    marked = picture.copy()
    for centre in ((column, row), (column + height // 30, row + height // 8)):
        cv2.circle(marked, centre, height // 30, (float(picture.max()),), 2)
    return marked


PERTURBATIONS: dict[str, Callable[[Picture], Picture]] = {
    "gamma 0.7": lambda picture: picture ** np.float32(0.7),
    "gamma 1.4": lambda picture: picture ** np.float32(1.4),
    "another window": _window,
    "edge enhancement": _edges,
    "half size": lambda picture: resized(picture, picture.shape[0] // 2, picture.shape[1] // 2),
    "mirrored": lambda picture: np.ascontiguousarray(picture[:, ::-1]),
    "padded": lambda picture: np.pad(picture, ((60, 140), (90, 30))),
    "burnt-in label": _label,
    "ring skin markers": _rings,
}
