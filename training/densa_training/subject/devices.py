"""Draw implants, spot paddles and harmless objects into a real breast.

Each function takes a picture with air at 0, bright tissue near 1 and the chest wall on the left,
and the breast's outline in it.
"""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator

from densa_worker.imaging.breast import Mask, resized
from densa_worker.imaging.pictures import Picture


@dataclass(frozen=True)
class Outline:
    """Where the breast is, in pixels."""

    mask: Mask
    depth: int
    height: int
    middle: int
    """The row at which it is deepest."""

    @classmethod
    def of(cls, mask: Mask) -> Self:
        reach = mask.sum(1, dtype=np.float64)
        middle = np.average(np.arange(len(reach)), weights=reach**4)
        return cls(mask, int(reach.max()), int((reach > 0).sum()), int(middle))


def clouds(shape: tuple[int, ...], size: float, random: Generator) -> Picture:
    """Smooth noise of about unit deviation, with patches of `size` pixels."""
    coarse = random.standard_normal([int(n / size) + 2 for n in shape], np.float32)
    return np.asarray(cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC))


def ellipse_radius(
    shape: tuple[int, ...], centre: tuple[float, float], axes: tuple[float, float], tilt: float
) -> Picture:
    """0 at the centre of an ellipse and 1 on its edge. Pairs are (across, down)."""
    y, x = np.indices(shape, np.float32)
    x, y = x - centre[0], y - centre[1]
    along, beside = x * np.cos(tilt) + y * np.sin(tilt), y * np.cos(tilt) - x * np.sin(tilt)
    return np.hypot(along / axes[0], beside / axes[1]).astype(np.float32)


def with_implant(picture: Picture, outline: Outline, random: Generator) -> Picture:
    return _implanted(picture, outline, random.uniform(0.36, 0.9), random)


def with_displaced_implant(picture: Picture, outline: Outline, random: Generator) -> Picture:
    """An implant-displaced view often keeps a sliver of the implant, and is gradable."""
    return _implanted(picture, outline, random.uniform(0.03, 0.16), random)


def _implanted(picture: Picture, outline: Outline, share: float, random: Generator) -> Picture:
    """`share` is how much of the breast's depth the implant takes."""
    reach = share * outline.depth
    across = max(reach * random.uniform(0.65, 1.3), 0.3 * outline.depth)
    centre = reach - across, outline.middle + random.uniform(-0.12, 0.05) * outline.height
    axes = across, outline.height * (0.12 + 0.22 * max(share, 0.35)) * random.uniform(0.85, 1.35)
    radius = ellipse_radius(picture.shape, centre, axes, random.uniform(-0.4, 0.4) * share)
    radius += random.uniform(0, 0.035) * clouds(picture.shape, outline.height / 5, random)
    cover = np.clip((1 - radius) * random.uniform(20, 90), 0, 1)
    if random.random() < 0.7:
        cover *= outline.mask
    thickness = np.sqrt(np.clip(1 - radius**2, 0, 1))
    tissue = picture * random.uniform(0.45, 1)
    if random.random() < 0.65:  # silicone is opaque
        filling = random.uniform(0.95, 1.25) + random.uniform(0, 0.15) * (thickness + picture)
    else:  # saline lets its folds, its valve and the tissue show through
        folds = np.exp(-8 * np.abs(clouds(picture.shape, outline.height / 4, random)))
        valve = ellipse_radius(picture.shape, (0.6 * reach, centre[1]), (5, 5), 0) < 1
        filling = 0.6 * tissue + random.uniform(0.3, 0.5) + random.uniform(0.1, 0.4) * thickness
        filling += random.uniform(0, 0.1) * (folds + valve)
    shown = tissue + cover * (filling - tissue)
    return np.minimum(shown, shown.max() * random.uniform(0.85, 1.1))


def with_paddle(picture: Picture, outline: Outline, random: Generator) -> Picture:
    """A round or square spot paddle, with the arms that hold it."""
    columns = picture.shape[1]
    middle = outline.middle + int(random.uniform(-0.15, 0.15) * outline.height)
    half = int(random.uniform(0.13, 0.34) * outline.height)
    reach = int(random.uniform(0.45, 1.1) * outline.depth)
    bar = max(2, int(random.uniform(0.008, 0.05) * outline.height))
    frame, window = np.zeros((2, *picture.shape), np.uint8)
    is_round = random.random() < 0.45
    for canvas, width in ((frame, bar), (window, cv2.FILLED)):
        if is_round:
            cv2.circle(canvas, (max(reach - half, half // 3), middle), half, (1,), width)
        else:
            cv2.rectangle(canvas, (-2 * bar, middle - half), (reach, middle + half), (1,), width)
    spread = int(half * random.uniform(0, 1)) if random.random() < 0.5 else 0
    arms = np.zeros_like(frame)
    for sign in (-1, 1):
        start = reach - half * is_round, middle + sign * half
        end = columns, start[1] + sign * spread
        cv2.line(arms, start, end, (1,), int(bar * random.uniform(1, 3)))
    if random.random() < 0.5:
        across = int(random.uniform(reach, columns))
        cv2.line(arms, (across, middle - half), (across, middle + half), (1,), 4 * bar)
    metal = cv2.GaussianBlur((frame | arms & (1 - window)).astype(np.float32), (0, 0), 0.7)
    if random.random() < 0.5:  # the tissue beside the paddle is thicker
        picture = picture * np.where(window, random.uniform(0.7, 1), random.uniform(1, 1.4))
    if random.random() < 0.3:
        return picture + metal * random.uniform(0.35, 0.7)
    return picture + metal * (random.uniform(1, 1.5) - picture)


def with_harmless_object(picture: Picture, outline: Outline, random: Generator) -> Picture:
    """A label, a pacemaker, or the edges of a full-size paddle."""
    rows, columns = picture.shape
    ink = np.zeros((2 * rows, 2 * columns), np.uint8)
    kind = random.random()
    if kind < 0.5:
        place = int(random.uniform(1.1, 1.9) * outline.depth), int(random.uniform(0.1, 0.4) * rows)
        words = str(random.choice(["R MLO", "LCC", "L-MLO", "RCC 2D"]))
        cv2.putText(ink, words, place, 0, random.uniform(0.5, 1.5), (255,), 3)
    elif kind < 0.7:
        centre = int(random.uniform(0, 0.4) * outline.depth), int(random.uniform(0.1, 0.5) * rows)
        axes = (random.uniform(0.1, 0.2, 2) * outline.height).astype(int).tolist()
        cv2.ellipse(ink, centre, axes, 0, 0, 360, (255,), cv2.FILLED)
    else:
        for row in (random.uniform(0, 0.15) * rows, random.uniform(1.85, 2) * rows):
            cv2.line(
                ink, (0, int(row)), (2 * columns, int(row)), (255,), int(random.integers(2, 9))
            )
    return np.maximum(picture, resized(ink.astype(np.float32), rows, columns) / 255)
