"""Fit a model's category boundaries, its confidence and its borderline mark."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from densa.grading.assessment import Grade, runner_up
from densa.grading.terms import CATEGORIES
from densa.model_card import Calibration
from densa_training.data.cases import Case
from densa_training.data.studies import group_by_study
from densa_worker.inference.grade import Logits

Array = NDArray[np.float64]
BORDERLINE_SHARE = 0.2
# Prior standard deviations of: the log of the scale, a shift of all three boundaries together,
# and each boundary's own. With few cases, or none of a class, the start is mostly kept.
_LIKELIHOOD_PRIOR = np.array([0.5, 1.0, 0.5, 0.5, 0.5])
_MIX_PRIOR = 2.0**2 + 0.8**2 * np.eye(3)
"""The covariance of the three boundaries' shifts, in logits: they mostly move together."""
_BEYOND = 2.0
_ROUNDS = 20
_TOLERATED_MISFIT = 0.05


def deciding_logits(logits: Logits, studies: Sequence[Hashable], start: Calibration) -> Logits:
    """A row for each study: that of its denser breast."""
    densities = [Grade.of(row).density for row in start.probabilities(logits).tolist()]
    groups = group_by_study(range(len(logits)), studies)
    return logits[[max(rows, key=densities.__getitem__) for rows in groups]]


def fit_to_labels(logits: Logits, cases: Sequence[Case], start: Calibration) -> Calibration:
    """Boundaries at which these studies get the categories as often as the radiologists gave
    them. That is close to the best kappa, and unlike the likeliest fit it keeps a and d."""
    studies = [case.study for case in cases]
    labels = [max(ranks) for ranks in group_by_study([c.label.rank for c in cases], studies)]
    mix = np.bincount(labels, minlength=len(CATEGORIES)) / len(labels)
    return fit_to_mix(deciding_logits(logits, studies, start), mix, start, matched=True)


def fit_to_mix(logits: Logits, mix: Array, start: Calibration, matched: bool) -> Calibration:
    """Move the boundaries towards those at which the studies get this mix of categories.

    Each moves as far as the number of studies warrants. A mix that is `matched`, counted on these
    very studies, is surer than one from other years.
    """
    count, adjusted = len(logits), logits * start.scale + np.array(start.offsets)
    padded = (mix * count + 0.5) / (count + 0.5 * len(mix))  # so that no category is empty
    denser = 1 - padded.cumsum()[:-1]
    error = np.sqrt(denser * (1 - denser) / count * (0.5 if matched else 1))
    exact, low, high = (_shifts(adjusted, denser + k * error) for k in (0, -1, 1))
    noise = np.diag(((high - low) / 2) ** 2 + 1e-6)
    shifts = _MIX_PRIOR @ np.linalg.solve(_MIX_PRIOR + noise, exact)
    offsets = np.array(start.offsets) + np.cumsum([0, *shifts])
    moved = start.model_copy(update={"offsets": tuple(offsets.tolist())})
    # Unless the head is ordinal, the logits of a category that it never saw are noise, and the
    # boundaries beside that category can land anywhere.
    is_worse = _misfit(logits, mix, moved) > _misfit(logits, mix, start) + _TOLERATED_MISFIT
    return start if is_worse else moved


def _misfit(logits: Logits, mix: Array, calibration: Calibration) -> float:
    """The share of the rows that would have to change category to give this mix."""
    counts = np.bincount(calibration.probabilities(logits).argmax(1), minlength=len(mix))
    return float(np.abs(counts / len(logits) - mix).sum() / 2)


def _shifts(logits: Logits, denser: Array) -> Array:
    """What to add above each boundary, so that these shares of the rows lie above it."""
    shifts = np.zeros(len(denser))
    for _ in range(_ROUNDS):
        for index, share in enumerate(np.clip(denser, 0, 1)):
            moved = logits + np.cumsum([0, *shifts])
            margins = moved[:, index + 1 :].max(1) - moved[:, : index + 1].max(1)
            # A category that none of the rows has begins well beyond them, not at the last one.
            ends = margins.min() - _BEYOND, margins.max() + _BEYOND
            shifts[index] -= np.quantile(np.append(margins, ends), 1 - share)
    return shifts


def fit_likelihood(
    logits: Logits, cases: Sequence[Case], start: Calibration, boundaries: bool
) -> Calibration:
    """The confidence, and perhaps the boundaries, under which the labels are likeliest."""
    labels = [case.label.rank for case in cases]

    def moved(change: Array) -> Calibration:
        factor = float(np.exp(change[0]))
        offsets = factor * np.array(start.offsets) + np.cumsum([0, *(change[1] + change[2:])])
        return Calibration(scale=start.scale * factor, offsets=offsets.tolist())

    def cost(change: Array) -> float:
        likelihood = moved(change).probabilities(logits)[np.arange(len(labels)), labels]
        prior = 0.5 * ((change / _LIKELIHOOD_PRIOR) ** 2).sum()
        return float(-np.log(likelihood + 1e-12).sum() + prior)

    bounds = [(-8, 8), *[(-8, 8) if boundaries else (0, 0)] * (len(_LIKELIHOOD_PRIOR) - 1)]
    return moved(minimize(cost, np.zeros(len(_LIKELIHOOD_PRIOR)), bounds=bounds).x)


def fit_borderline(logits: Logits, studies: Sequence[Hashable], start: Calibration) -> Calibration:
    """Mark the `BORDERLINE_SHARE` of the studies that lie closest to a boundary.

    The gap never widens beyond the default: a clear result is not marked to fill the share.
    """
    rows = start.probabilities(deciding_logits(logits, studies, start)).tolist()
    gap = np.quantile([runner_up(row)[1] for row in rows], BORDERLINE_SHARE)
    return start.model_copy(
        update={"borderline_gap": min(float(gap), Calibration().borderline_gap)}
    )
