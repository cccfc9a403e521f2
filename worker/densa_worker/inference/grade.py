"""From the chosen views' features to each breast's grade."""

import numpy as np
from numpy.typing import NDArray

from densa.grading.assessment import BreastGrade, Grade
from densa.grading.terms import CATEGORIES, SLOTS, Side, Slot
from densa.model_card import Calibration
from densa_worker.inference.model import Features, Model

Logits = NDArray[np.floating]
"""The last axis is the category."""


def grade_breasts(
    features: dict[Slot, Features], model: Model, scanner: str = ""
) -> tuple[dict[Side, BreastGrade], dict[Side, str]]:
    """The breasts that can be graded, and for the others what the model lacks."""
    architecture, calibration = model.card.architecture, model.card.calibration_for(scanner)
    readings, lacking = _read_breasts(features, model)
    alone = [logits.mean(0) for logits in readings.values()]
    breasts = {}
    for side, own, other in zip(readings, alone, reversed(alone), strict=True):
        views = [
            view for its_side, view in SLOTS if (its_side, view) in features and its_side is side
        ]
        scores = [Grade.of(row).score for row in calibration.probabilities(readings[side])]
        breasts[side] = BreastGrade.of(
            calibration.probabilities(borrow(own, other, architecture.borrowing)).tolist(),
            calibration.borderline_gap,
            views=views,
            view_scores=dict(zip(views, scores, strict=True)) if architecture.views == 1 else {},
        )
    return breasts, lacking


def _read_breasts(
    features: dict[Slot, Features], model: Model
) -> tuple[dict[Side, Logits], dict[Side, str]]:
    views = model.card.architecture.views
    readings: dict[Side, Logits] = {}
    lacking = {}
    for side in Side:
        if not any(slot[0] is side for slot in features):
            continue
        wanted = [slot for slot in SLOTS if views == len(SLOTS) or slot[0] is side]
        present = [slot for slot in wanted if slot in features]
        if len(present) < views:
            missing = ", ".join(" ".join(slot) for slot in wanted if slot not in features)
            lacking[side] = f"model {model.card.name} also needs {missing}"
        else:
            readings[side] = model.logits([features[slot] for slot in present])
    return readings, lacking


def borrow(own: Logits, other: Logits, limit: float) -> Logits:
    """One breast's logits, moved towards the mean of both by up to `limit` categories.

    Breasts less than twice the limit apart meet at their mean, as such a difference is mostly
    noise. From four times the limit they borrow less, and from six times nothing, so that a
    fatty or reconstructed breast does not pull down a dense one. Distances are taken before
    calibration, which therefore does not change them.
    """
    scores = Calibration().probabilities(np.stack([own, other])) @ np.arange(len(CATEGORIES))
    to_mean = abs(scores[0] - scores[1]) / 2
    step = min(to_mean, limit, 3 * limit - to_mean)
    return own + (other - own) * (step / to_mean / 2) if step > 0 else own
