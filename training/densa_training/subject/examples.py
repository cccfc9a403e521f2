"""Make the subject network's training examples from real pictures."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from densa.errors import UnusableImage
from densa.model_card import PREPROCESSING_VERSION
from densa_training.data.loading import load_picture
from densa_training.fit.augmentation import augment
from densa_training.fit.recipe import Augmentation
from densa_training.subject import devices
from densa_training.subject.others import other_picture
from densa_worker.imaging.breast import Breast, Mask, find_breast, resized, resized_mask
from densa_worker.imaging.gradability import check_gradable
from densa_worker.imaging.pictures import Picture
from densa_worker.imaging.preprocessing import tissue_window
from densa_worker.imaging.subject import Subject, miniature

T = TypeVar("T")
_ROWS = 256
_RESTYLING = Augmentation(vendor_processing=True, vendor_share=0.6, display=True, markers=True)


@dataclass(frozen=True)
class Material:
    """The real pictures that examples are made of."""

    mammograms: Sequence[Sequence[Breast]]
    """By source. Each source is drawn from equally often."""
    subtractions: Sequence[Breast]
    radiographs: Sequence[Picture]


def small_breasts(paths: Sequence[Path]) -> list[Breast]:
    """The breasts that pass the geometric checks, small, with air at 0 and bright tissue at 1."""
    breasts = []
    for path in paths:
        with suppress(UnusableImage):
            breast = find_breast(load_picture(path), PREPROCESSING_VERSION)
            check_gradable(breast, PREPROCESSING_VERSION)
            picture = resized(breast.picture, _ROWS, 3 * _ROWS // 4) - breast.air
            mask = resized_mask(breast.mask, *picture.shape)
            picture = np.clip(picture / np.percentile(picture[mask > 0], 99.5), 0, 1.5)
            breasts.append(Breast(picture.astype(np.float32), mask, 0, breast.share))
    return breasts


def make_example(subject: Subject, material: Material, random: Generator) -> NDArray[np.uint8]:
    """A miniature of this subject."""
    while True:
        with suppress(UnusableImage):  # nothing that could be a breast was drawn; try again
            return miniature(
                find_breast(make_picture(subject, material, random), PREPROCESSING_VERSION)
            )


def make_picture(subject: Subject, material: Material, random: Generator) -> Picture:
    if subject is Subject.SUBTRACTION:
        picture, mask = _varied(_any(material.subtractions, random), 0, random)
    else:
        picture, mask = _varied(_any(_any(material.mammograms, random), random), 0.5, random)
    outline = devices.Outline.of(mask)
    if random.random() < 0.25:
        picture = devices.with_harmless_object(picture, outline, random)
    match subject:
        case Subject.MAMMOGRAM if random.random() < 0.08:
            picture = devices.with_displaced_implant(picture, outline, random)
        case Subject.IMPLANT:
            picture = devices.with_implant(picture, outline, random)
        case Subject.PADDLE:
            picture = devices.with_paddle(picture, outline, random)
        case Subject.OTHER:
            picture = other_picture(_any(material.radiographs, random), picture, mask, random)
            mask = (picture > 0.02).astype(np.uint8)
            if mask.mean() > 0.3 and random.random() < 0.4:  # or sharpening would mean a breast
                picture, _ = _restyled(picture.astype(np.float32), mask, random)
    return _degraded(np.ascontiguousarray(picture / picture.max(), np.float32), random)


def _any(items: Sequence[T], random: Generator) -> T:
    return items[int(random.integers(len(items)))]


def _varied(breast: Breast, restyled_share: float, random: Generator) -> tuple[Picture, Mask]:
    """The breast with another shape and perhaps another vendor's look, and air around it."""
    picture, mask = breast.picture, breast.mask
    if random.random() < restyled_share:
        picture, mask = _restyled(picture, mask, random)
    # Less of it on the detector makes a flat breast, and a large one overhangs the edges.
    start = int(random.uniform(0, 0.65) * random.random() * mask.shape[1])
    top, bottom = (random.uniform(0, 0.15, 2) * random.random(2) * _ROWS).astype(int)
    part = np.s_[top : _ROWS - bottom, start:]
    columns = int(_ROWS * random.uniform(0.3, 0.75))
    above, below = random.integers(0, _ROWS // 12, 2).tolist()
    margins = (above, below), (0, int(columns * random.uniform(0.1, 0.7)))
    return (
        np.pad(resized(picture[part], _ROWS, columns), margins),
        np.pad(resized_mask(mask[part], _ROWS, columns), margins),
    )


def _restyled(picture: Picture, mask: Mask, random: Generator) -> tuple[Picture, Mask]:
    """With another vendor's look, and the tissue raised above the air by any amount."""
    crop = augment(tissue_window(picture, mask), _RESTYLING, random)
    mask = (crop > 0).astype(np.uint8)
    pedestal = random.uniform(0.05, 1.2) * random.random() + 0.03
    return (crop.astype(np.float32) / 255 + pedestal) / (1 + pedestal) * mask, mask


def _degraded(picture: Picture, random: Generator) -> Picture:
    """Vary sharpness, noise and compression, so that they say nothing about the subject."""
    if random.random() < 0.3:
        picture = cv2.GaussianBlur(picture, (0, 0), random.uniform(0.3, 1.1))
    if random.random() < 0.3:
        noise = random.normal(0, random.uniform(0, 0.025), picture.shape).astype(np.float32)
        picture = picture + noise * (picture > 0.05)
    if random.random() < 0.3:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(75, 98))]
        _, stream = cv2.imencode(".jpg", cv2.convertScaleAbs(picture, alpha=255), quality)
        picture = np.asarray(cv2.imdecode(stream, cv2.IMREAD_GRAYSCALE), np.float32) / 255
    return picture
