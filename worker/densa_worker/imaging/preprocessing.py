"""The one preprocessing, for training and for serving: from a picture to the network's input."""

from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

from densa.grading.terms import View
from densa.model_card import Enhancement, Preprocessing
from densa_worker.imaging.breast import Breast, Mask, disk, find_breast, resized, resized_mask
from densa_worker.imaging.gradability import check_gradable
from densa_worker.imaging.pectoral import without_pectoral
from densa_worker.imaging.pictures import Picture
from densa_worker.imaging.subject import check_subject

Crop = NDArray[np.uint8]
"""The breast at the network's size, chest wall left: 0 outside it, 1 to 255 inside."""

CROP_VERSION = 2
"""Raise it when a change alters crops, so that training caches are not reused."""

_DARKEST_TISSUE = 0.15
_DETAIL_SIGMAS = (0.8, 1.6, 3.2)
"""In pixels. The differences between these blurs are three bands of detail, finest first."""
_USUAL_DETAIL = np.array([0.74, 0.68, 1], np.float32)
"""The bands' relative strengths in a typical mammogram."""
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)


def crop_breast(picture: Picture, view: View, settings: Preprocessing) -> Crop:
    """Raises `UnusableImage` for a picture that is not a gradable mammogram."""
    breast = find_breast(picture, settings.version)
    check_gradable(breast, settings.version)
    if settings.version > 1:
        check_subject(breast)
    if settings.threshold is not None:
        breast = find_breast(picture, settings.version, settings.threshold)
    return _cropped(breast, settings, settings.remove_pectoral and view is View.MLO)


def _cropped(breast: Breast, settings: Preprocessing, remove_pectoral: bool) -> Crop:
    picture = resized(breast.picture, settings.height, settings.width)
    mask = resized_mask(breast.mask, *picture.shape)
    if remove_pectoral:
        mask = without_pectoral(picture, mask)
    if settings.window == "tissue":
        return tissue_window(picture, mask)
    return windowed(picture, mask, breast.air, float(np.percentile(picture[mask > 0], 99.8)))


def tissue_window(picture: Picture, mask: Mask) -> Crop:
    """Spread the tissue's own grey levels over the range, wherever the vendor put them."""
    # The rim is left out: it fades to air on film, and is the bright skin line on a detector.
    core = cv2.erode(mask, disk(mask.shape[0] // 25), borderValue=(0,))
    dark, white = np.percentile(picture[(core if core.any() else mask) > 0], (1, 99.5))
    black = dark - (white - dark) * _DARKEST_TISSUE / (1 - _DARKEST_TISSUE)
    return windowed(picture, mask, float(black), float(white))


def windowed(picture: Picture, mask: Mask, black: float, white: float) -> Crop:
    levels = np.clip((picture - black) / max(white - black, 1e-6), 0, 1)
    crop: Crop = (1.5 + 254 * levels).astype(np.uint8) * mask
    return crop


def network_input(crop: Crop, enhancement: Enhancement) -> NDArray[np.float32]:
    """Rows x columns x 3. Training augments the crop before this step."""
    inside = crop > 0
    grey: NDArray[np.generic] = crop
    match enhancement:
        case Enhancement.STANDARDISE:
            return _standardised(crop)
        case Enhancement.STANDARDISE_SHARPNESS:
            return _standardised(_with_usual_sharpness(crop))
        case Enhancement.CLAHE:
            grey = cv2.createCLAHE(clipLimit=4, tileGridSize=(8, 8)).apply(crop) * inside
        case Enhancement.EQUALISE:
            grey = np.zeros_like(crop)
            grey[inside] = cv2.equalizeHist(crop[inside]).ravel()
    if enhancement is Enhancement.MAGMA:
        colour = cv2.applyColorMap(crop, cv2.COLORMAP_MAGMA)[..., ::-1]
    else:
        colour = np.dstack([grey] * 3)
    return np.asarray((colour.astype(np.float32) / 255 - _IMAGENET_MEAN) / _IMAGENET_STD)


def blur_within(picture: Picture, inside: Picture, sigma: float) -> Picture:
    """A Gaussian blur that does not draw air into the breast."""
    rows, columns = picture.shape
    step = max(1, int(sigma / 2))
    both = resized(np.dstack([picture * inside, inside]), rows // step, columns // step)
    both = np.asarray(cv2.GaussianBlur(both, (0, 0), sigma / step))
    return resized(both[..., 0] / np.maximum(both[..., 1], np.float32(1e-4)), rows, columns)


def _with_usual_sharpness(crop: Crop) -> Crop:
    """Undo a vendor's edge enhancement or blur, by giving fine detail its usual strength."""
    mask = (crop > 0).astype(np.uint8)
    picture, inside = crop.astype(np.float32), mask.astype(np.float32)
    core = cv2.erode(mask, np.ones((5, 5), np.uint8))
    blurred = [picture, *(blur_within(picture, inside, sigma) for sigma in _DETAIL_SIGMAS)]
    bands = [sharper - softer for sharper, softer in pairwise(blurred)]
    strengths = np.array([cv2.mean(np.abs(band), core)[0] + 1e-3 for band in bands], np.float32)
    gains = np.clip(_USUAL_DETAIL * strengths[-1] / strengths, 0.25, 3)
    detail = sum(gain * band for gain, band in zip(gains, bands, strict=True))
    return tissue_window(blurred[-1] + detail, mask)


def _standardised(crop: Crop) -> NDArray[np.float32]:
    """Brightness, brightness without its slow trend, and fine detail; each of unit variance.

    Vendors differ most in how they weigh these scales against each other. Their gamma is undone
    first, by the power that brings the tissue's mean log brightness to that of mid-grey.
    """
    inside = (crop > 0).astype(np.float32)
    core = cv2.erode(inside, np.ones((9, 9), np.uint8)).astype(np.uint8)
    logarithms = np.log(np.maximum(np.arange(256, dtype=np.float32) - 1, 0.5) / 254)
    power = np.log(0.5) / min(cv2.mean(logarithms[crop], core)[0], -0.05)
    picture = (255 * np.exp(logarithms * np.float32(power)))[crop]
    channels = []
    for sigma in (None, crop.shape[0] / 10, crop.shape[0] / 50):
        channel = picture - blur_within(picture, inside, sigma) if sigma else picture
        mean, deviation = (float(value[0, 0]) for value in cv2.meanStdDev(channel, mask=core))
        scaled = np.clip((channel - mean) / max(deviation, 1e-3), -4, 4)
        channels.append(np.where(crop > 0, scaled, np.float32(-2)))
    return np.dstack(channels)
