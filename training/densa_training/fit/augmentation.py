"""Random changes to a crop that leave its category as it is."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from densa_training.fit.recipe import Augmentation
from densa_worker.imaging.breast import disk, resized
from densa_worker.imaging.pictures import Picture
from densa_worker.imaging.preprocessing import Crop, blur_within, windowed

_FINER = 3
"""Markers are thinner than a pixel, so they are drawn this many times larger."""


def augment(crop: Crop, settings: Augmentation, random: Generator) -> Crop:
    if settings.vendor_processing and random.random() < settings.vendor_share:
        crop = _reprocessed(crop, random)
    if settings.markers and random.random() < 0.25:
        crop = _marked(crop, random)
    if settings.display:
        crop = _redisplayed(crop, random)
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


def _marked(crop: Crop, random: Generator) -> Crop:
    """Add skin markers: rings around moles, pellets on the nipple, wires along scars."""
    rows, columns = crop.shape
    ink = np.zeros((_FINER * rows, _FINER * columns), np.uint8)
    places = _FINER * np.argwhere(crop > 0)[:, ::-1]
    for place in random.choice(places, random.integers(1, 5)):
        centre, width, kind = place.tolist(), int(random.integers(1, 7)), random.random()
        radius = random.uniform(0.012, 0.05) * len(ink)
        if kind < 0.7:
            axes = int(radius * random.uniform(0.7, 1.6)), int(radius)
            cv2.ellipse(ink, centre, axes, 0, 0, 360, (255,), width)
        elif kind < 0.85:
            cv2.circle(ink, centre, 2 + width, (255,), cv2.FILLED)
        else:
            course = place + random.normal(random.normal(0, radius, 2), radius / 3, (5, 2)).cumsum(
                0
            )
            cv2.polylines(ink, [course.astype(np.int32)], False, (255,), width)
    cover = resized(ink.astype(np.float32) / 255, rows, columns)
    picture = crop + cover * (random.uniform(240, 450) - crop)
    return windowed(picture, (crop > 0).astype(np.uint8), 0, max(255, float(picture.max())))


def _redisplayed(crop: Crop, random: Generator) -> Crop:
    """Show the breast as another workstation would, or as reconstructed from tomosynthesis."""
    rows = crop.shape[0]
    mask = (crop > 0).astype(np.uint8)
    inside, picture = mask.astype(np.float32), crop.astype(np.float32) / 255
    if random.random() < 0.15:
        picture = _synthesised(picture, inside, random)
    if random.random() < 0.5:  # from slightly blurred to strongly sharpened
        sigma = np.exp(random.uniform(np.log(0.002), np.log(0.012))) * rows
        picture = picture + random.uniform(-0.7, 1.5) * (
            picture - blur_within(picture, inside, sigma)
        )
    if random.random() < 0.6:
        pedestal = random.uniform(0, 0.6) * random.random()
        picture = np.maximum(picture + pedestal, 0) ** np.exp(random.uniform(-0.55, 0.55))
    black, white = 0.0, float(picture.max())
    if random.random() < 0.3:  # a narrow window loses the darkest and the brightest tissue
        black, white = np.percentile(
            picture[mask > 0], (20 * random.random() ** 2, 100 - 10 * random.random() ** 2)
        )
        rim = mask > cv2.erode(mask, disk(rows // 8))
        lost = cv2.morphologyEx(
            ((picture <= black) & rim).astype(np.uint8), cv2.MORPH_OPEN, disk(3)
        )
        if random.random() < 0.5:
            mask[lost > 0] = 0
    return windowed(picture, mask, black, white)


def _synthesised(picture: Picture, inside: Picture, random: Generator) -> Picture:
    """Imitate synthetic 2D: even masses fade, strands and specks stand out, and all is smeared
    along the tube's path."""
    rows = picture.shape[0]
    masses = blur_within(picture, inside, random.uniform(0.015, 0.05) * rows)
    detail = cv2.GaussianBlur(picture - masses, (1, 5), 0, sigmaY=random.uniform(0.3, 1))
    strands = random.uniform(1, 1.6) * detail + random.uniform(0, 0.8) * np.maximum(detail, 0)
    grain = random.normal(0, random.uniform(0, 0.03), picture.shape).astype(np.float32)
    faded = masses - random.uniform(0, 0.4) * (masses - masses[inside > 0].mean())
    return faded + strands + cv2.blur(grain, (1, 3))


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
