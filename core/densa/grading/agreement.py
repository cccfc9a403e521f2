"""How well a model agrees with radiologists, from the counts of their pairs of categories."""

import math
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from densa.frozen import Frozen
from densa.grading.terms import CATEGORIES, Category

Confusion = NDArray[np.int64]
"""A row for each label, and a column for each category of the model."""
MEASURES = {
    "kappa_linear": "Linear kappa",
    "same_category": "Same category",
    "dense_sensitivity": "Sensitivity for dense",
    "dense_specificity": "Specificity for dense",
    "recall_d": "Recall of d",
}
"""Those that a site can set a pass mark for, with their titles."""

_STEPS = -np.subtract.outer(np.arange(len(CATEGORIES)), np.arange(len(CATEGORIES)))
_Z = 1.96
_DRAWS = 1000


class Estimate(Frozen):
    value: float
    low: float
    high: float
    """The ends of its 95% interval."""
    among: int
    """The number of studies that it is measured on."""


class Agreement(Frozen):
    """A measure is None if no study bears on it."""

    compared: int
    confusion: list[list[int]]
    kappa_linear: Estimate | None
    same_category: Estimate | None
    dense_or_not: Estimate | None
    dense_sensitivity: Estimate | None
    dense_specificity: Estimate | None
    recall_d: Estimate | None
    bias: Estimate | None
    """The mean of the model's category less the label, in categories."""
    direction: Literal["denser", "fattier"] | None
    """How the model reads, if the bias is beyond chance."""


def empty_confusion() -> Confusion:
    return np.zeros(_STEPS.shape, np.int64)


def cell_of(label: object, category: object) -> tuple[int, int]:
    """Where a study with these two letters is counted."""
    return Category(str(label)).rank, Category(str(category)).rank


def measure_agreement(table: Confusion) -> Agreement:
    total, bias = int(table.sum()), _bias(table)
    direction = None
    if bias and not bias.low <= 0 <= bias.high:
        direction = "denser" if bias.value > 0 else "fattier"
    return Agreement(
        compared=total,
        confusion=table.tolist(),
        kappa_linear=_kappa(table),
        same_category=_share(table.trace(), total),
        dense_or_not=_share(table[:2, :2].sum() + table[2:, 2:].sum(), total),
        dense_sensitivity=_share(table[2:, 2:].sum(), table[2:].sum()),
        dense_specificity=_share(table[:2, :2].sum(), table[:2].sum()),
        recall_d=_share(table[3, 3], table[3].sum()),
        bias=bias,
        direction=direction,
    )


def _estimate(value: float, low: float, high: float, among: int) -> Estimate:
    return Estimate(value=round(value, 4), low=round(low, 4), high=round(high, 4), among=among)


def _share(hits: int, among: int) -> Estimate | None:
    """With Wilson's interval, which stays wide when a few studies all agree."""
    if not among:
        return None
    centre = (hits + _Z**2 / 2) / (among + _Z**2)
    half = _Z * math.sqrt(hits * (among - hits) / among + _Z**2 / 4) / (among + _Z**2)
    return _estimate(hits / among, centre - half, centre + half, int(among))


def _draws(table: Confusion) -> NDArray[np.float64]:
    """Tables that the same readers might have given: a Bayesian bootstrap over studies. Two
    studies' worth is spread over all cells, since a disagreement not yet seen is still possible."""
    weights = table.ravel() + 2 / table.size
    return np.random.default_rng(0).dirichlet(weights, _DRAWS).reshape(-1, *table.shape)


def _kappa(table: Confusion) -> Estimate | None:
    def kappas(shares: NDArray[np.float64]) -> NDArray[np.float64]:
        by_chance = shares.sum(2)[:, :, None] * shares.sum(1)[:, None, :]
        return 1 - (shares * abs(_STEPS)).sum((1, 2)) / (by_chance * abs(_STEPS)).sum((1, 2))

    if table.diagonal().max() == table.sum():  # one category only, or no study
        return None
    return _with_interval(kappas(table[None] / table.sum())[0], kappas(_draws(table)), table)


def _bias(table: Confusion) -> Estimate | None:
    if not table.sum():
        return None
    mean = (table * _STEPS).sum() / table.sum()
    return _with_interval(mean, (_draws(table) * _STEPS).sum((1, 2)), table)


def _with_interval(value: float, draws: NDArray[np.float64], table: Confusion) -> Estimate:
    low, high = np.percentile(draws, (2.5, 97.5))
    return _estimate(value, min(low, value), max(high, value), int(table.sum()))
