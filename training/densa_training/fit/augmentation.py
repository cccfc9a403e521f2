"""Random changes to a crop that leave its category as it is."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from densa_training.fit.recipe import Augmentation
from densa_worker.imaging.breast import disk
from densa_worker.imaging.pictures import Picture
from densa_worker.imaging.preprocessing import Crop, blur_within


def augment(crop: Crop, settings: Augmentation, random: Generator) -> Crop:
    if settings.vendor_processing:
        crop = _reprocessed(crop, random)
    if settings.geometry:
        crop = _moved(crop, random)
    if settings.flips:
        crop = crop[:: random.choice((1, -1)), :: random.choice((1, -1))]
    return np.ascontiguousarray(crop)


def _moved(crop: Crop, random: Generator) -> Crop:
    rows, columns = crop.shape
    if random.random() < 0.3:
        crop = np.ascontiguousarray(crop[::-1])
    matrix = cv2.getRotationMatrix2D((0, rows / 2), random.uniform(-8, 8), 1)
    stretch = random.uniform(0.9, 1.15, 2)
    matrix = matrix * stretch[:, None]
    matrix[0, 2] -= random.uniform(0, 0.06) * columns
    matrix[1, 2] += (1 - stretch[1]) * rows / 2 + random.uniform(-0.04, 0.04) * rows
    size = columns, rows
    inside = cv2.warpAffine((crop > 0).astype(np.uint8), matrix, size, flags=cv2.INTER_NEAREST)
    return np.asarray(np.maximum(cv2.warpAffine(crop, matrix, size), 1) * inside, np.uint8)


def _reprocessed(crop: Crop, random: Generator) -> Crop:
    """Make the breast look as if another vendor's software had prepared it.

    Digital systems lift the thin rim of the breast, flatten slow changes, strengthen detail at
    several scales, and end with a steep grey curve. Film does none of this.
    """
    rows = crop.shape[0]
    mask = (crop > 0).astype(np.uint8)
    if random.random() < 0.3:  # an underexposed rim is lost to the mask
        mask = np.asarray(cv2.erode(mask, disk(int(random.uniform(0.01, 0.06) * rows))), np.uint8)
    inside, where = mask.astype(np.float32), mask > 0
    picture: Picture = crop.astype(np.float32) / 255
    depth = np.asarray(cv2.distanceTransform(mask, cv2.DIST_L2, 3)) / rows
    if random.random() < 0.85:
        picture = _rim_lifted(picture, depth, where, random)
        slow = blur_within(picture, inside, random.uniform(0.08, 0.25) * rows)
        picture = picture - random.uniform(0.2, 1) * (slow - slow[where].mean())
    if random.random() < 0.75:
        for sigma, most in ((0.005, 2.5), (0.015, 1.8), (0.04, 1.0)):
            detail = picture - blur_within(picture, inside, sigma * rows)
            picture = picture + random.uniform(-0.25, most) * random.random() ** 0.5 * detail
    spread = float(picture[where].std())
    if random.random() < 0.3:  # the skin line
        picture = picture + random.uniform(0.5, 3) * spread * np.exp(-depth / 0.008)
    if random.random() < 0.3:
        picture = picture + random.normal(0, random.uniform(0, 0.12) * spread, picture.shape)
    reprocessed: Crop = (1.5 + 254 * _regraded(picture, where, random)).astype(np.uint8) * mask
    return reprocessed


def _rim_lifted(
    picture: Picture, depth: Picture, where: NDArray[np.bool_], random: Generator
) -> Picture:
    """Even out the fall in brightness towards the skin."""
    reach = random.uniform(0.06, 0.22)
    rings = np.minimum(depth / reach * 16, 16)
    index = rings[where].astype(int)
    counts = np.bincount(index, minlength=17)
    means = np.bincount(index, picture[where], 17) / np.maximum(counts, 1)
    present = np.flatnonzero(counts)
    level = means[present[present <= 15][-1]] if present[0] <= 15 else 0
    lift = np.interp(rings, present + 0.5, np.maximum(level - means[present], 0) * (present < 16))
    return (picture + random.uniform(0.8, 1.1) * lift).astype(np.float32)


def _regraded(picture: Picture, where: NDArray[np.bool_], random: Generator) -> Picture:
    """A random window and gamma."""
    black, white = np.percentile(picture[where], (random.uniform(0, 3), random.uniform(98, 100)))
    black -= random.uniform(0, 0.6) * random.random() * (white - black)
    levels = np.clip((picture - black) / max(white - black, 1e-6), 0, 1)
    levels = levels ** np.exp(random.uniform(-0.5, 0.7))
    if random.random() < 0.4:
        levels += random.uniform(0, 1) * (levels * levels * (3 - 2 * levels) - levels)
    return np.asarray(levels, np.float32)
