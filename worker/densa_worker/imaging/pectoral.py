"""Find the pectoral muscle of an MLO view by connected search from the upper chest-wall corner."""

import cv2
import numpy as np

from densa_worker.imaging.breast import Mask, resized
from densa_worker.imaging.pictures import Picture

_SIZE = 128
_MIN_STEP = 0.02  # of the breast's brightness, across the muscle's edge


def without_pectoral(picture: Picture, mask: Mask) -> Mask:
    """`mask` less the muscle; unchanged when none is seen. The chest wall is on the left.

    The bright region connected to the corner is grown at a series of grey levels. The muscle's
    edge is the straight border of such a region across which brightness drops most.
    """
    small = cv2.GaussianBlur(resized(picture, _SIZE, _SIZE), (0, 0), 1)
    inside = cv2.resize(mask, (_SIZE, _SIZE), interpolation=cv2.INTER_NEAREST).astype(bool)
    corner = small[: _SIZE // 2, : _SIZE // 2][inside[: _SIZE // 2, : _SIZE // 2]]
    if not len(corner):
        return mask
    best, edge = _MIN_STEP * float(small[inside].mean()), None
    for level in np.percentile(corner, np.arange(10, 98, 4)):
        _, regions = cv2.connectedComponents(((small >= level) & inside).astype(np.uint8))
        seeds = regions[3:10, 2:8]
        if not seeds.any():
            continue
        region = regions == np.bincount(seeds[seeds > 0]).argmax()
        for line in _borders(region):
            # Weighed by width, or the bright strip along a film's edge would often win.
            step = _step_across(small, inside, *line) * min(1, 3 * line[0] / _SIZE)
            if step > best:
                best, edge = step, line
    if edge is None:
        return mask
    rows, columns = np.indices(mask.shape)
    beyond = columns * _SIZE / mask.shape[1] > edge[0] + edge[1] * rows * _SIZE / mask.shape[0]
    return mask & beyond.astype(np.uint8)


def _borders(region: Mask) -> list[tuple[float, float]]:
    """Lines `column = top + slope * row` along the upper part of the region's outer border."""
    width = np.argmin(np.pad(region[:, 4:], ((0, 0), (0, 1))), axis=1) + 4
    lines = []
    for depth in (_SIZE // 6, _SIZE // 3, _SIZE // 2):
        rows = np.flatnonzero(width[:depth] > 5)
        if len(rows) < 8:
            continue
        points = np.column_stack([width[rows], rows]).astype(np.float32)
        dx, dy, x, y = cv2.fitLine(points, cv2.DIST_L1, 0, 0.1, 0.1).ravel()
        slope = float(dx / dy) if dy else 0
        top = float(x - slope * y)
        # The muscle is a triangle that meets the chest wall above the bottom of the breast.
        if slope < 0 and 8 < top < 0.85 * _SIZE and 0.15 * _SIZE < -top / slope < 0.95 * _SIZE:
            lines.append((top, slope))
    return lines


def _step_across(picture: Picture, inside: Mask, top: float, slope: float) -> float:
    rows = np.arange(2, _SIZE)
    columns = np.round(top + slope * rows).astype(int)
    rows, columns = rows[columns >= 7], columns[columns >= 7]
    # The skin line is a stronger edge than any muscle's, so there must be tissue beyond.
    tissue = inside[rows, np.minimum(columns + 12, _SIZE - 1)]
    if len(rows) < 10 or tissue.mean() < 0.6:
        return 0
    steps = picture[rows, columns - 3] - picture[rows, columns + 3]
    return float(np.percentile(steps[tissue], 35))
