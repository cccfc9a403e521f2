"""Find the same picture twice among the crops, however it was scaled, windowed or cropped."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from densa_worker.imaging.breast import resized
from densa_worker.imaging.pictures import Picture
from densa_worker.imaging.preprocessing import Crop, blur_within

SAME_PICTURE = 0.75
_WORTH_ALIGNING = 0.35
_CANDIDATES = 2
_BLOCK = 512


def same_pictures(crops: Sequence[Path], owners: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Pairs of owners who share a picture. Look-alikes are found in miniature, then aligned."""
    prints = np.stack([_pattern(np.load(crop), 36).ravel() for crop in crops])
    prints /= np.linalg.norm(prints, axis=1, keepdims=True) + 1e-6
    owner = np.array(owners)
    for start in range(0, len(crops), _BLOCK):
        block = slice(start, start + _BLOCK)
        likeness = prints[block] @ prints.T * (owner[block, None] != owner)
        for one, row in enumerate(likeness, start):
            for other in np.argsort(-row)[:_CANDIDATES]:
                if row[other] > _WORTH_ALIGNING and (
                    agreement(np.load(crops[one]), np.load(crops[other])) > SAME_PICTURE
                ):
                    yield owners[one], owners[other]


def agreement(one: Crop, other: Crop) -> float:
    """The correlation of their fine detail, once one is stretched onto the other."""
    warp = np.eye(2, 3, dtype=np.float32)
    try:
        for rows in (48, 96):
            stop = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-3
            patterns = _pattern(one, rows), _pattern(other, rows)
            score, found = cv2.findTransformECC(*patterns, warp, cv2.MOTION_AFFINE, stop)
            warp = np.asarray(found * np.array([1, 1, 2]), np.float32)
    except cv2.error:  # they do not converge
        return 0
    return float(score)


def _pattern(crop: Crop, rows: int) -> Picture:
    """The tissue, without the outline and the fall towards the skin that all breasts share."""
    small = resized(crop.astype(np.float32), rows, 2 * rows // 3)
    whole = (resized((crop > 0).astype(np.float32), *small.shape) > 0.99).astype(np.float32)
    inside = np.asarray(cv2.erode(whole, np.ones((rows // 12 | 1,) * 2), borderValue=(0,)))
    detail = (small - blur_within(small, inside, 1.5)) * inside
    return np.tanh(detail / (np.abs(detail).mean() + 1e-6))
