from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn import metrics

from densa.grading.assessment import Grade
from densa.grading.terms import CATEGORIES
from densa.model_card import Calibration
from densa_training.data.cases import Case
from densa_training.evaluation.metrics import (
    Prediction,
    predictions_of,
    summarise,
    summarise_studies,
)
from densa_training.fit.calibration import fit_borderline, fit_likelihood, fit_to_labels, fit_to_mix
from densa_training.fit.losses import make_criterion, source_shifts
from densa_training.fit.recipe import Loss

RANDOM = np.random.default_rng(0)
LOGITS = (RANDOM.normal(0, 2.5, (2000, 1)) - [-2, 0, 2]).cumsum(1)
LOGITS = np.pad(LOGITS, ((0, 0), (1, 0)))


def cases(labels, per_patient=1):
    return [
        Case("s", f"s/{n // per_patient}", "", "L", (), (), CATEGORIES[k])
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
    fitted = fit_likelihood(LOGITS, labelled, Calibration(), boundaries=True)
    assert np.abs(fitted.probabilities(LOGITS) - site.probabilities(LOGITS)).max() < 0.06
    before, after = (
        summarise([*map(Prediction, labelled, c.probabilities(LOGITS))])["calibration_error"]
        for c in (Calibration(), fitted)
    )
    assert after < 0.04 < before


def test_a_study_is_judged_by_its_denser_breast():
    one, other, alone = cases([1, 2, 0], per_patient=2)
    b, c = [0.1, 0.6, 0.3, 0], [0, 0.3, 0.6, 0.1]
    result = summarise_studies([Prediction(one, c), Prediction(other, b), Prediction(alone, b)])
    assert (result["cases"], result["two_sided"], result["same_on_both_sides"]) == (2, 1, 0)
    assert result["confusion"] == [[0, 1, 0, 0], [0] * 4, [0, 0, 1, 0], [0] * 4]


def test_fitting_to_labels_raises_kappa_and_keeps_a_rare_category():
    site = Calibration(scale=0.5, offsets=(0, -0.5, -1.2, -3))
    labelled, half = cases(drawn_from(site.probabilities(LOGITS))), len(LOGITS) // 2
    learnt = LOGITS[:half], labelled[:half], Calibration()
    before, likeliest, fitted = (
        summarise(predictions_of(labelled[half:], LOGITS[half:], calibration))
        for calibration in (Calibration(), fit_likelihood(*learnt, True), fit_to_labels(*learnt))
    )
    assert fitted["kappa_linear"] > before["kappa_linear"] + 0.03
    assert fitted["recall_d"] > likeliest["recall_d"] + 0.1


@pytest.mark.parametrize("noise", [0, 1])  # an ordinal head, and one with four free outputs
def test_fitting_to_a_mix_gives_that_mix(noise):
    logits, mix = LOGITS + RANDOM.normal(0, noise, LOGITS.shape), np.array([0.1, 0.43, 0.39, 0.08])
    fitted = fit_to_mix(logits, mix, Calibration(scale=0.8, offsets=(0, 1, 0, 2)), matched=False)
    called = fitted.probabilities(logits).argmax(1)
    assert np.bincount(called) / len(called) == pytest.approx(mix, abs=0.01)


def test_a_category_that_a_small_site_lacks_can_still_be_given():
    labels = Calibration().probabilities(LOGITS[:200]).argmax(1)
    middle = np.flatnonzero((labels == 1) | (labels == 2))[:25]
    fitted = fit_to_labels(LOGITS[middle], cases(labels[middle]), Calibration())
    assert set(fitted.probabilities(LOGITS).argmax(1)) == {0, 1, 2, 3}


def test_the_borderline_mark_picks_out_the_least_sure_results():
    labelled = cases(drawn_from(Calibration().probabilities(LOGITS)))
    fitted = fit_borderline(LOGITS, range(len(LOGITS)), Calibration())
    result = summarise(predictions_of(labelled, LOGITS, fitted))
    assert result["borderline_share"] == pytest.approx(0.2, abs=0.01)
    assert result["accuracy_unmarked"] > result["accuracy_borderline"] + 0.12
    sure = Calibration(scale=50)
    assert fit_borderline(LOGITS, range(len(LOGITS)), sure) == sure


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


@pytest.mark.parametrize("mix", [(0, 0.5, 0, 0.5), (0.3, 0.4, 0.3, 0), (0, 0.5, 0.5, 0)])
@pytest.mark.parametrize("count", [14, 300])
def test_a_category_that_a_linear_head_never_saw_does_not_wreck_its_boundaries(mix, count):
    random = np.random.default_rng(0)
    labels = random.choice(4, count, p=mix)
    logits = random.normal(0, 0.5, (count, 4)) + 3 * np.eye(4)[labels] - 4 * np.equal(mix, 0)
    fitted = fit_to_mix(logits, np.bincount(labels, minlength=4) / count, Calibration(), True)
    assert np.mean(fitted.probabilities(logits).argmax(1) == labels) >= 0.95
