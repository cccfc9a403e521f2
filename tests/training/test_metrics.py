from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn import metrics

from densa.grading.assessment import Grade
from densa.grading.terms import CATEGORIES
from densa.model_card import Calibration
from densa_training.data.cases import Case
from densa_training.evaluation.metrics import Prediction, summarise
from densa_training.fit.calibration import fit_calibration
from densa_training.fit.losses import make_criterion, source_shifts
from densa_training.fit.recipe import Loss

RANDOM = np.random.default_rng(0)
LOGITS = (RANDOM.normal(0, 2.5, (2000, 1)) - [-2, 0, 2]).cumsum(1)
LOGITS = np.pad(LOGITS, ((0, 0), (1, 0)))


def cases(labels, per_patient=1):
    return [
        Case("s", f"s/{n // per_patient}", "", "L", CATEGORIES[k], (), ())
        for n, k in enumerate(labels)
    ]


def drawn_from(probabilities):
    return np.array([RANDOM.choice(4, p=row) for row in probabilities])


def test_measures_agree_with_scikit_learn():
    probabilities = Calibration().probabilities(LOGITS[:300].round())
    labels, predicted = drawn_from(probabilities), probabilities.argmax(1)
    result = summarise([*map(Prediction, cases(labels), probabilities)])
    expected = {
        "accuracy": metrics.accuracy_score(labels, predicted),
        "kappa": metrics.cohen_kappa_score(labels, predicted),
        "kappa_linear": metrics.cohen_kappa_score(labels, predicted, weights="linear"),
        "kappa_quadratic": metrics.cohen_kappa_score(labels, predicted, weights="quadratic"),
        "precision": metrics.precision_score(labels, predicted, average="macro"),
        "recall": metrics.recall_score(labels, predicted, average="macro"),
        "f1": metrics.f1_score(labels, predicted, average="macro"),
        "auc": metrics.roc_auc_score(labels, probabilities, multi_class="ovr"),
        "accuracy_c": metrics.accuracy_score(labels == 2, predicted == 2),
        "dense_sensitivity": metrics.recall_score(labels > 1, predicted > 1),
    }
    assert {name: result[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    assert result["confusion"] == metrics.confusion_matrix(labels, predicted).tolist()


def test_intervals_count_patients_not_breasts():
    probabilities = Calibration().probabilities(LOGITS[:100])
    labels = drawn_from(probabilities)
    once = summarise([*map(Prediction, cases(labels), probabilities)])
    copied = summarise([*map(Prediction, cases(labels.repeat(4), 4), probabilities.repeat(4, 0))])
    assert copied["intervals"]["accuracy"] == once["intervals"]["accuracy"]


def test_an_absent_class_has_no_figures():
    result = summarise([*map(Prediction, cases([0, 1]), [[0.7, 0.3, 0, 0], [0.2, 0.8, 0, 0]])])
    assert (result["accuracy"], result["recall_d"], result["auc_d"]) == (1, None, None)


def test_calibration_finds_a_sites_boundaries_and_confidence():
    site = Calibration(scale=0.6, offsets=(0, 1, 2, 3))
    labelled = cases(drawn_from(site.probabilities(LOGITS)))
    fitted = fit_calibration(LOGITS, labelled, Calibration())
    assert np.abs(fitted.probabilities(LOGITS) - site.probabilities(LOGITS)).max() < 0.06
    before, after = (
        summarise([*map(Prediction, labelled, c.probabilities(LOGITS))])["calibration_error"]
        for c in (Calibration(), fitted)
    )
    assert after < 0.04 < before


def test_the_borderline_band_is_widest_between_b_and_c():
    assert Grade.of([0.05, 0.35, 0.6, 0]).borderline == "b"
    assert Grade.of([0, 0.05, 0.35, 0.6]).borderline is None
    assert Grade.of([0, 0, 0.45, 0.55]).model_dump(include={"borderline", "score"}) == {
        "borderline": "c",
        "score": 3.55,
    }


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("cross-entropy", np.log(2)),
        ("focal", 0.25 * np.log(2)),
        ("weighted-cross-entropy", 2 * np.log(2)),
        ("squared-error", 0.25 + 0.09 + 0.01 + 0.01),
    ],
)
def test_losses(kind, expected):
    criterion = make_criterion(Loss(kind=kind), torch.tensor([0, 1, 1, 1]))
    loss = criterion(torch.tensor([[0.5, 0.3, 0.1, 0.1]]).log(), torch.tensor([0]))
    assert loss.item() == pytest.approx(expected)


def test_a_source_of_dense_breasts_is_expected_to_be_dense():
    dense = [replace(case, source="dense") for case in cases([2, 3] * 50)]
    shifts = source_shifts([*cases([0, 1, 2, 3] * 50), *dense])
    assert shifts["dense"][0] < 0 < shifts["dense"][3] and shifts["s"][3] < 0 < shifts["s"][0]
    assert source_shifts(dense)["dense"].abs()[2:].max() < 0.02
