"""Agreement with the radiologists, with intervals by bootstrap over patients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from densa.grading.assessment import BORDERLINE_GAP, Grade
from densa.grading.terms import CATEGORIES
from densa.model_card import Calibration
from densa_training.data.cases import Case
from densa_training.data.studies import group_by_study
from densa_worker.inference.grade import Logits

Array = NDArray[np.float64]
DRAWS = 1000
_BINS = 10
_DISTANCE = np.abs(np.subtract.outer(np.arange(4), np.arange(4)))


@dataclass(frozen=True)
class Prediction:
    case: Case
    probabilities: Sequence[float]
    fold: int | None = None
    borderline_gap: float = BORDERLINE_GAP

    @property
    def grade(self) -> Grade:
        return Grade.of(self.probabilities, self.borderline_gap)


def predictions_of(
    cases: Sequence[Case], logits: Logits, calibration: Calibration, fold: int | None = None
) -> list[Prediction]:
    rows = calibration.probabilities(logits).tolist()
    return [
        Prediction(case, row, fold, calibration.borderline_gap)
        for case, row in zip(cases, rows, strict=True)
    ]


def by_study(predictions: Sequence[Prediction]) -> list[Prediction]:
    """One prediction for each study. The denser breast decides, for model and radiologist."""
    studies = []
    for breasts in group_by_study(predictions, [p.case.study for p in predictions]):
        denser = max(breasts, key=lambda breast: breast.grade.density)
        label = max(breast.case.label for breast in breasts)
        studies.append(replace(denser, case=replace(denser.case, label=label)))
    return studies


def summarise_studies(predictions: Sequence[Prediction]) -> dict[str, Any]:
    """As `summarise`, by study, with the share of exams whose two breasts got one category."""
    studies = group_by_study(predictions, [p.case.study for p in predictions])
    same = [both[0].grade.category is both[1].grade.category for both in studies if len(both) == 2]
    share = round(sum(same) / len(same), 4) if same else None
    return summarise(by_study(predictions)) | {"two_sided": len(same), "same_on_both_sides": share}


def arrays(predictions: Sequence[Prediction]) -> tuple[NDArray[np.intp], Array]:
    labels = np.array([p.case.label.rank for p in predictions])
    return labels, np.array([p.probabilities for p in predictions], np.float64)


def _bootstrap(predictions: Sequence[Prediction]) -> tuple[dict[str, Array], Array]:
    """Each measure and the confusion matrix: first for the sample, then for each draw of
    patients. The same patients always give the same draws."""
    labels, probabilities = arrays(predictions)
    _, patients = np.unique([p.case.patient for p in predictions], return_inverse=True)
    count = patients.max() + 1
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), DRAWS)
    weights = np.vstack([np.ones(len(labels)), draws[:, patients]])
    borderline = np.array([p.grade.borderline is not None for p in predictions])
    with np.errstate(divide="ignore", invalid="ignore"):
        return _measures(labels, probabilities, borderline, weights)


def kappa_gain(new: Sequence[Prediction], old: Sequence[Prediction]) -> list[float] | None:
    """The 95% interval of the difference in linear kappa, for predictions of the same cases."""
    gains = _bootstrap(new)[0]["kappa_linear"] - _bootstrap(old)[0]["kappa_linear"]
    return np.nanpercentile(gains, (2.5, 97.5)).round(4).tolist() if np.isfinite(gains[0]) else None


def summarise(predictions: Sequence[Prediction]) -> dict[str, Any]:
    """Each measure by name, and its 95% interval. A measure that is not defined is None."""
    measures, confusion = _bootstrap(predictions)
    defined = {name: row for name, row in measures.items() if np.isfinite(row[0])}
    return {
        "cases": len(predictions),
        "patients": len({p.case.patient for p in predictions}),
        **{name: round(row[0], 4) if name in defined else None for name, row in measures.items()},
        "intervals": {
            name: np.nanpercentile(row, (2.5, 97.5)).round(4).tolist()
            for name, row in defined.items()
        },
        "confusion": confusion[0].astype(int).tolist(),
    }


def confidence_bins(confidence: Array) -> Array:
    """Cases x bins, with a 1 in the tenth of the scale that the confidence falls in."""
    return np.eye(_BINS)[np.minimum((confidence * _BINS).astype(int), _BINS - 1)]


def _measures(
    labels: NDArray[np.intp], probabilities: Array, borderline: NDArray[np.bool_], weights: Array
) -> tuple[dict[str, Array], Array]:
    predicted, confidence = probabilities.argmax(1), probabilities.max(1)
    right, total = predicted == labels, weights.sum(1)
    confusion = (weights @ np.eye(16)[4 * labels + predicted]).reshape(-1, 4, 4)
    actual, called = confusion.sum(2), confusion.sum(1)
    hits = confusion.diagonal(axis1=1, axis2=2)
    chance = actual[:, :, None] * called[:, None, :] / total[:, None, None]

    def kappa(penalty: NDArray[Any]) -> Array:
        return np.asarray(1 - (confusion * penalty).sum((1, 2)) / (chance * penalty).sum((1, 2)))

    def share(of: NDArray[np.bool_], among: NDArray[np.bool_]) -> Array:
        return np.asarray(weights @ (of & among) / (weights @ among))

    dense, agreed = labels >= 2, (predicted >= 2) == (labels >= 2)
    gaps = weights @ (confidence_bins(confidence) * (right - confidence)[:, None])
    per_class = {
        "accuracy": 1 - (actual + called - 2 * hits) / total[:, None],
        "precision": hits / np.where(actual > 0, np.maximum(called, 1), called),
        "recall": hits / actual,
        "f1": 2 * hits / (actual + called),
        "auc": np.column_stack([_auc(labels == k, probabilities[:, k], weights) for k in range(4)]),
    }
    measures = {
        "accuracy": hits.sum(1) / total,
        "kappa": kappa(_DISTANCE > 0),
        "kappa_linear": kappa(_DISTANCE),
        "kappa_quadratic": kappa(_DISTANCE**2),
        "dense_accuracy": weights @ agreed / total,
        "dense_sensitivity": share(agreed, dense),
        "dense_specificity": share(agreed, ~dense),
        "dense_auc": _auc(dense, probabilities[:, 2:].sum(1), weights),
        "calibration_error": np.abs(gaps).sum(1) / total,
        "borderline_share": weights @ borderline / total,
        "accuracy_borderline": share(right, borderline),
        "accuracy_unmarked": share(right, ~borderline),
    }
    for name, values in per_class.items():
        if name != "accuracy":
            measures[name] = np.nansum(values, 1) / np.isfinite(values).sum(1)
        measures |= {f"{name}_{c}": values[:, c.rank] for c in CATEGORIES}
    return measures, confusion


def _auc(positive: NDArray[np.bool_], scores: Array, weights: Array) -> Array:
    """The chance that a positive case outscores a negative one, for all draws at once."""
    order = np.argsort(scores)
    _, starts = np.unique(scores[order], return_index=True)
    yes = np.add.reduceat((weights * positive)[:, order], starts, axis=1)
    no = np.add.reduceat((weights * ~positive)[:, order], starts, axis=1)
    return np.asarray((yes * (no.cumsum(1) - no / 2)).sum(1) / (yes.sum(1) * no.sum(1)))
