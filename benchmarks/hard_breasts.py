"""Turn a real mammogram into one whose breast is hard to find, and must still be graded."""

from collections.abc import Callable

import cv2
import numpy as np

from densa.model_card import PREPROCESSING_VERSION
from densa_worker.imaging.breast import find_breast, resized, resized_mask
from densa_worker.imaging.pictures import Picture

_SIZE = 1024


def breast_alone(picture: Picture) -> Picture:
    """The breast's box with air at 0 and the chest wall on the left."""
    breast = find_breast(picture, PREPROCESSING_VERSION)
    inside = resized_mask(breast.mask, *breast.picture.shape)
    return np.maximum(breast.picture - breast.air, 0) * inside


def _on_film(breast: Picture, rows: int, columns: int, film_columns: int) -> Picture:
    """At this size, on a fogged film with a large white label."""
    film = np.zeros((_SIZE, film_columns), np.float32)
    top = (_SIZE - rows) // 2
    film[top : top + rows, :columns] = resized(breast, rows, columns)
    film[20:200, -130:-20] = 1
    fog = np.random.default_rng(0).normal(0.05, 0.003, film.shape)
    return np.clip(film + fog, 0, 1).astype(np.float32)


def _small(picture: Picture) -> Picture:
    return _on_film(breast_alone(picture), 300, 110, 800)


def _flat(picture: Picture) -> Picture:
    """The front half of the breast alone."""
    breast = breast_alone(picture)
    front = breast[:, breast.shape[1] // 2 :]
    return _on_film(front[front.any(axis=1)], 600, 80, 800)


def _narrow_film(picture: Picture) -> Picture:
    """Centred on a black square, with a scanner's mark in the margin."""
    film = np.pad(_on_film(breast_alone(picture), 700, 200, 400), ((0, 0), (312, 312)))
    return np.asarray(cv2.line(film, (5, 5), (_SIZE - 5, 5), (0.6,), 2))


HARD: dict[str, Callable[[Picture], Picture]] = {
    "made small": _small,
    "made flat": _flat,
    "on a narrow film with wide margins": _narrow_film,
}
