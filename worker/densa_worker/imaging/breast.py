"""Find the breast in a picture: on film with labels and borders, or on a digital detector."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache, partial

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from densa.errors import UnusableImage
from densa_worker.imaging.pictures import Picture

Mask = NDArray[np.uint8]
MIN_SIDE = 64
_SKETCH_ROWS = 256
_RECTANGULAR = 0.94
_FILM_EDGE = 5
_LEAST_OVERLAP = 1e-3  # as in OpenCV


@dataclass(frozen=True)
class Breast:
    """A picture cropped to the breast, with the chest wall on the left."""

    picture: Picture
    mask: Mask
    """1 on the breast. It covers the same crop at a lower resolution."""
    air: float
    """The grey level around the breast."""
    share: float
    """How much of everything brighter than air the breast accounts for."""


def find_breast(picture: Picture, version: int, fixed_threshold: float | None = None) -> Breast:
    """Crop a picture to its breast, as this version of the preprocessing does.

    With `fixed_threshold`, the plain method of TwoViewDensityNet replaces the adaptive one.
    """
    breast = _find(picture, version, fixed_threshold)
    if version > 1 and fixed_threshold is None and breast.mask.mean() > _RECTANGULAR:
        # Perhaps this is a whole film, and the darker margin around it was taken for air.
        film = breast.picture[_FILM_EDGE:-_FILM_EDGE, _FILM_EDGE:-_FILM_EDGE]
        with suppress(UnusableImage):
            on_film = _find(film, version)
            if _is_fog(on_film.air - breast.air, film - breast.air):
                return on_film
    return breast


def _is_fog(level: float, film: Picture) -> bool:
    """Fog is dark and even. The fat of a breast that fills the detector is not both."""
    white = float(film.max())
    return level < 0.3 * white and float((np.abs(film - level) < 0.015 * white).mean()) > 0.15


def _find(picture: Picture, version: int, fixed_threshold: float | None = None) -> Breast:
    if min(picture.shape) < MIN_SIDE:
        raise UnusableImage("image is too small to be a mammogram")
    picture = _without_margins(picture)
    rows = min(_SKETCH_ROWS, picture.shape[0])
    columns = max(1, round(picture.shape[1] * rows / picture.shape[0]))
    sketch = resized(picture, rows, min(columns, 4 * rows))
    air, threshold = _air_level(sketch)
    bright = (sketch > (threshold if fixed_threshold is None else fixed_threshold)).astype(np.uint8)
    if fixed_threshold is not None:
        mask = _largest(_opened(bright, 3))
    else:
        mask = _breast_region(bright, _core(bright) if version == 1 else _any_core(bright, sketch))
    share = float((bright & mask).sum() / max(bright.sum(), 1))
    x, y, width, height = cv2.boundingRect(mask)
    if min(width, height) < 8:
        raise UnusableImage("no breast found in the image")
    down, across = picture.shape[0] / mask.shape[0], picture.shape[1] / mask.shape[1]
    picture = picture[
        round(y * down) : round((y + height) * down),
        round(x * across) : round((x + width) * across),
    ]
    mask = mask[y : y + height, x : x + width]
    # Headers and sides mislead here: over a quarter of scanned films face the other way.
    third = width // 3
    if mask[:, -third:].sum() > mask[:, :third].sum():
        picture, mask = picture[:, ::-1], mask[:, ::-1]
    return Breast(np.ascontiguousarray(picture), np.ascontiguousarray(mask), air, share)


def resized(picture: Picture, rows: int, columns: int) -> Picture:
    shrinking = rows <= picture.shape[0] or columns <= picture.shape[1]
    method = cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR
    if picture.shape[0] > 2.5 * rows and picture.ndim == 2 and picture.dtype == np.float32:
        # The same averages as OpenCV's, which goes through the rows one pixel at a time.
        picture = _row_averages(picture.shape[0], rows) @ picture
    if shrinking and (rows > picture.shape[0] or columns > picture.shape[1]):
        # OpenCV averages only when both sides shrink.
        smaller = min(columns, picture.shape[1]), min(rows, picture.shape[0])
        picture = np.asarray(cv2.resize(picture, smaller, interpolation=method))
        method = cv2.INTER_LINEAR
    return np.asarray(cv2.resize(picture, (columns, rows), interpolation=method))


@lru_cache(maxsize=64)
def _row_averages(before: int, after: int) -> csr_array:
    """The share that each old row has in each new one."""
    step = before / after
    tops = step * np.arange(after)[:, None]
    rows = tops.astype(np.int32) + np.arange(int(step) + 2, dtype=np.int32)
    overlaps = np.minimum(rows + 1, tops + step) - np.maximum(rows, tops)
    counts = overlaps > _LEAST_OVERLAP
    ends = np.append(0, counts.sum(1).cumsum())
    shares = (overlaps[counts] / step).astype(np.float32)
    return csr_array((shares, rows[counts], ends), shape=(after, before))


def resized_mask(mask: Mask, rows: int, columns: int) -> Mask:
    return (resized(mask.astype(np.float32), rows, columns) > 0.5).astype(np.uint8)


def disk(diameter: int) -> Mask:
    return np.asarray(cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter | 1, diameter | 1)))


def _without_margins(picture: Picture) -> Picture:
    """Drop the even rows and columns around the picture, so that padding changes nothing."""
    flat = None
    for _ in range(2):  # a white frame first, then the black inside it
        darkest, brightest = picture.min(axis=0), picture.max(axis=0)
        flat = flat or 0.01 * float(brightest.max() - darkest.min())
        rows = np.flatnonzero(np.ptp(picture, axis=1) > flat)
        columns = np.flatnonzero(brightest - darkest > flat)
        if min(len(rows), len(columns)) < MIN_SIDE // 4:
            raise UnusableImage("image is blank")
        inner = picture[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        if inner.shape == picture.shape:
            break
        picture = inner
    return picture


def _air_level(sketch: Picture) -> tuple[float, float]:
    """The grey level of air, and the level above which a pixel is not air.

    Air is the peak of the histogram among dark, even places. It is not always the darkest
    thing (film has a base fog, and blacked-out labels), and fat can be barely brighter.
    """
    low, middle, high = np.percentile(sketch, (0.5, 60, 98))
    span = float(max(high - low, np.ptp(sketch) / 10, 1e-6))
    roughness = cv2.morphologyEx(sketch, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    even = roughness <= max(0.01 * span, np.percentile(roughness, 15))
    levels = sketch[even & (sketch <= min(middle, low + 0.6 * span))]
    if not len(levels):
        return float(low), float(low)
    counts, edges = np.histogram(levels, 100, (sketch.min(), sketch.min() + span))
    counts = np.convolve(counts, np.ones(3), "same")
    peak = int(counts.argmax())
    foot = peak + int(np.argmax(np.append(counts[peak:], 0) < 0.06 * counts[peak]))
    air = levels[levels <= edges[foot]]
    if not len(air):
        raise UnusableImage("no breast found in the image")
    return float(np.median(air)), float(edges[foot])


def _solid(bright: Mask) -> Mask:
    """Dark fat opens holes and bays: close the small ones, then fill what is enclosed."""
    return _filled(_closed(bright, bright.shape[0] // 60))


def _core(bright: Mask) -> Mask:
    """The largest region that is too thick to be a film's border."""
    return _largest(_opened(_solid(bright), bright.shape[0] // 12))


def _any_core(bright: Mask, sketch: Picture) -> Mask:
    """As `_core`, but the breast may be thin, or smaller than a white label beside it."""
    solid = _solid(bright)
    is_grey = sketch < sketch.max() - 0.1 * np.ptp(sketch)
    core, opened = solid, cache(partial(_opened, solid))
    for _ in range(2):  # the first opening may be sized by a label, the second is by the breast
        radius = cv2.distanceTransform(np.pad(core, 1), cv2.DIST_L2, 3).max()
        thick = opened(min(bright.shape[0] // 12, int(radius)))
        _, regions = cv2.connectedComponents(thick)
        sizes = np.bincount(regions.ravel(), (core * np.where(is_grey, 1, 0.1)).ravel(), 2)
        core = (regions == 1 + sizes[1:].argmax()).astype(np.uint8)
    return _largest(core)


def _breast_region(bright: Mask, core: Mask) -> Mask:
    rows = bright.shape[0]
    # The wide opening took labels and film borders away, and the nipple and corners with them.
    near = np.asarray(cv2.dilate(core, disk(rows // 30)), np.uint8)
    mask = _largest(_opened(_closed(bright, rows // 60) & near, rows // 50) | core)
    return _filled(_closed(mask, rows // 12))


def _morphed(mask: Mask, operation: int, diameter: int) -> Mask:
    """Outside the picture counts as air, so that strips along its edges get no support."""
    pad = diameter + 1
    wide = cv2.morphologyEx(np.pad(mask, pad), operation, disk(diameter))
    return np.ascontiguousarray(wide[pad:-pad, pad:-pad], np.uint8)


def _opened(mask: Mask, diameter: int) -> Mask:
    return _morphed(mask, cv2.MORPH_OPEN, diameter)


def _closed(mask: Mask, diameter: int) -> Mask:
    return _morphed(mask, cv2.MORPH_CLOSE, diameter)


def _filled(mask: Mask) -> Mask:
    """Fill holes, unless they are the air inside a film's bright frame."""
    contours, hierarchy = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    holes = [
        contour
        for index, contour in enumerate(contours)
        if hierarchy[0, index, 3] >= 0 and cv2.contourArea(contour) < 0.03 * mask.size
    ]
    return np.asarray(cv2.drawContours(mask.copy(), holes, -1, (1,), cv2.FILLED), np.uint8)


def _largest(mask: Mask) -> Mask:
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    largest = np.zeros_like(mask)
    if contours:
        cv2.drawContours(largest, [max(contours, key=cv2.contourArea)], -1, (1,), cv2.FILLED)
    return largest
