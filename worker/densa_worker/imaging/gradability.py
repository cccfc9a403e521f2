"""Refuse pictures whose outline or texture is not that of a whole breast.

A network gives confident answers for anything. These checks need no model, so they hold for
every recipe and for retrained models alike.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from densa.errors import UnusableImage
from densa_worker.imaging.breast import Breast, disk, resized

_SIZE = 192


@dataclass(frozen=True)
class Traits:
    aspect: float
    """Depth from the chest wall over height."""
    fill: float
    """The share of its bounding box that the region covers."""
    chest_wall: float
    """The share of its height along which the region is cut off straight."""
    solidity: float
    """Its area over that of its convex hull."""
    share: float
    """Its part of everything brighter than air."""
    contrast: float
    """Its brightness above air, over the unevenness of the air beside it."""
    texture: float
    """The strength of structures a few millimetres wide, relative to brightness."""
    coherence: float
    """The correlation of fine detail between neighbouring pixels; none in noise."""
    even: float
    """The share of it with almost no structure."""


@dataclass(frozen=True)
class Limits:
    """What the traits of a gradable breast keep to."""

    aspect: tuple[float, float]
    fill: tuple[float, float]
    coherence: tuple[float, float]
    min_chest_wall: float
    min_solidity: float
    min_share: float
    min_contrast: float
    min_texture: float
    max_even: float


# By the version of the preprocessing. The second can be loose, because a learned check follows.
_LIMITS = {
    1: Limits(
        aspect=(0.15, 1.2),
        fill=(0.5, 0.94),
        coherence=(0.2, 0.9),
        min_chest_wall=0.68,
        min_solidity=0.8,
        min_share=0.35,
        min_contrast=6,
        min_texture=0.002,
        max_even=0.25,
    ),
    2: Limits(
        aspect=(0.07, 1.4),
        fill=(0.42, 0.96),
        coherence=(0.15, 0.95),
        min_chest_wall=0.55,
        min_solidity=0.68,
        min_share=0.15,
        min_contrast=5,
        min_texture=0.002,
        max_even=0.35,
    ),
}


def check_gradable(breast: Breast, version: int) -> None:
    """Raise `UnusableImage` if a trait lies beyond this version's limits."""
    traits, limits = measure(breast), _LIMITS[version]
    faults = {
        "there is no air around a breast": (
            traits.fill > limits.fill[1] or traits.contrast < limits.min_contrast
        ),
        "the outline is not that of a breast": (
            not limits.aspect[0] < traits.aspect < limits.aspect[1]
            or traits.fill < limits.fill[0]
            or traits.solidity < limits.min_solidity
            or traits.share < limits.min_share
        ),
        "there is no chest wall": traits.chest_wall < limits.min_chest_wall,
        "the texture is not that of tissue": (
            traits.texture < limits.min_texture
            or traits.even > limits.max_even
            or not limits.coherence[0] < traits.coherence < limits.coherence[1]
        ),
    }
    for fault, found in faults.items():
        if found:
            raise UnusableImage(f"not a gradable mammogram: {fault}")


def measure(breast: Breast) -> Traits:
    picture = resized(breast.picture, _SIZE, _SIZE) - breast.air
    mask = cv2.resize(breast.mask, (_SIZE, _SIZE), interpolation=cv2.INTER_NEAREST)
    inner = cv2.erode(mask, disk(_SIZE // 8), borderValue=(0,)).astype(bool)
    if inner.sum() < 0.05 * inner.size:
        raise UnusableImage("no breast found in the image")
    outside = picture[~cv2.dilate(mask, disk(9)).astype(bool)]
    brightness = max(float(picture[inner].mean()), 1e-6)
    smooth = cv2.GaussianBlur(picture, (0, 0), 1.5)
    wide = cv2.GaussianBlur(picture, (0, 0), 4)
    structure = np.abs(smooth - wide)[inner] / brightness
    detail = (picture - wide) * inner
    outlines, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    hull = cv2.convexHull(np.concatenate(outlines))
    return Traits(
        aspect=breast.picture.shape[1] / breast.picture.shape[0],
        fill=float(mask.mean()),
        chest_wall=float(mask[:, _SIZE // 16].mean()),
        solidity=float(mask.sum() / cv2.contourArea(hull)),
        share=breast.share,
        contrast=brightness / max(float(np.median(np.abs(outside))), 1e-6) if len(outside) else 0,
        texture=float(np.median(structure)),
        coherence=float((detail[1:] * detail[:-1]).sum() / max((detail**2).sum(), 1e-12)),
        even=float((structure < 0.1 * structure.mean()).mean()),
    )
