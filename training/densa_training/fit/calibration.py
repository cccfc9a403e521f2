"""Fit a model's confidence and category boundaries to labelled cases."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from densa.model_card import Calibration
from densa_training.data.cases import Case

# Prior standard deviations of: the log of the scale, a shift of all three boundaries together,
# and each boundary's own. With few cases, or none of a class, the start is mostly kept.
_PRIOR = np.array([0.5, 1.0, 0.5, 0.5, 0.5])


def fit_calibration(
    logits: NDArray[np.floating], cases: Sequence[Case], start: Calibration, boundaries: bool = True
) -> Calibration:
    labels = [case.label.rank for case in cases]

    def moved(change: NDArray[np.float64]) -> Calibration:
        factor = float(np.exp(change[0]))
        offsets = factor * np.array(start.offsets) + np.cumsum([0, *(change[1] + change[2:])])
        return Calibration(scale=start.scale * factor, offsets=offsets.tolist())

    def cost(change: NDArray[np.float64]) -> float:
        likelihood = moved(change).probabilities(logits)[np.arange(len(labels)), labels]
        return float(-np.log(likelihood + 1e-12).sum() + 0.5 * ((change / _PRIOR) ** 2).sum())

    bounds = [(-8, 8), *[(-8, 8) if boundaries else (0, 0)] * (len(_PRIOR) - 1)]
    return moved(minimize(cost, np.zeros(len(_PRIOR)), bounds=bounds).x)
