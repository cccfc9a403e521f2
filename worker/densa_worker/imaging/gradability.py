"""Refuse pictures that are not a whole breast, whatever their header says.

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


def check_gradable(breast: Breast) -> None:
    """Each limit lies beyond all but a few of some 1,900 real film and digital mammograms."""
    traits = measure(breast)
    faults = {
        "there is no air around a breast": traits.fill > 0.94 or traits.contrast < 6,
        "the outline is not that of a breast": (
            not 0.15 < traits.aspect < 1.2
            or traits.fill < 0.5
            or traits.solidity < 0.8
            or traits.share < 0.35
        ),
        "there is no chest wall": traits.chest_wall < 0.68,
        "the texture is not that of tissue": (
            traits.texture < 0.002 or traits.even > 0.25 or not 0.2 < traits.coherence < 0.9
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
