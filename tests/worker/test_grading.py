"""Judging both breasts, and what the bundled models answer."""

import numpy as np
import pytest
import torch

from densa.grading.assessment import deciding
from densa.grading.terms import SLOTS
from densa.model_card import Calibration, find_model, read_card
from densa_training.data.loading import load_picture
from densa_training.data.studies import with_other_breast
from densa_worker.imaging.preprocessing import crop_breast
from densa_worker.inference.grade import borrow, grade_breasts
from densa_worker.inference.model import Model
from support.exams import DENSE, FATTY, pixels
from support.peers import real_data

pytestmark = pytest.mark.quick


def logits_at(axis):
    """An ordinal head's output. The boundaries are at -3, 0 and 3."""
    return np.cumsum([0, axis + 3, axis, axis - 3])


def category(logits):
    return "abcd"[Calibration().probabilities(logits).argmax()]


def features_of(model, pictures):
    settings = model.card.preprocessing
    crops = [crop_breast(picture, slot[1], settings) for slot, picture in pictures.items()]
    return dict(zip(pictures, model.embed(crops, list(pictures)), strict=True))


def drawn(right, left):
    return {s: (pixels(*s, right if s[0] == "R" else left) / 4095).astype("f") for s in SLOTS}


@pytest.mark.parametrize(
    ("one", "other", "expected"), [(-0.3, 0.7, "cc"), (-0.7, 0.3, "bb"), (-1.5, 1.5, "bc")]
)
def test_noise_does_not_split_the_breasts_but_a_real_difference_does(one, other, expected):
    one, other = logits_at(one), logits_at(other)
    assert category(borrow(one, other, 0.25)) + category(borrow(other, one, 0.25)) == expected


def test_a_fatty_breast_does_not_pull_down_a_dense_one():
    just_dense, fatty = logits_at(0.1), logits_at(-8)
    assert np.array_equal(borrow(just_dense, fatty, 0.25), just_dense)


def test_evaluation_judges_an_exam_as_the_node_does(model):
    features = features_of(model, drawn(0.45, 0.55))
    breasts, _ = grade_breasts(features, model)
    alone = np.stack(
        [model.logits([features[s] for s in SLOTS[k : k + 2]]).mean(0) for k in (0, 2)]
    )
    judged = with_other_breast(alone, ["exam", "exam"], model.card.architecture.borrowing)
    served = np.array([breast.probabilities for breast in breasts.values()])
    assert served == pytest.approx(model.card.calibration.probabilities(judged), abs=1e-4)
    assert served != pytest.approx(model.card.calibration.probabilities(alone), abs=1e-2)


def test_the_denser_breast_decides(model):
    breasts, _ = grade_breasts(features_of(model, drawn(FATTY, DENSE)), model)
    assert not breasts["R"].category.is_dense and breasts["L"].category.is_dense
    assert deciding(breasts) is breasts["L"]


def test_the_real_exam_is_b(model):
    pictures = {s: load_picture(real_data("nyu-exam") / f"{'-'.join(s)}.png") for s in SLOTS}
    breasts, _ = grade_breasts(features_of(model, pictures), model)
    assert [breast.category for breast in breasts.values()] == ["b", "b"]


def test_a_model_of_the_first_release_keeps_its_digest_and_its_answers():
    model = Model(find_model("default-1"), "cpu", torch.float32)
    breasts, _ = grade_breasts(features_of(model, drawn(0.45, 0.55)), model)
    assert model.card.digest == "98c324ec9f15"
    # As Densa 0.1.0 gave them.
    assert breasts["R"].probabilities == pytest.approx((0.0407, 0.4258, 0.4622, 0.0713), abs=2e-4)
    assert breasts["L"].probabilities == pytest.approx((0.0238, 0.3451, 0.5198, 0.1113), abs=2e-4)
    assert [breast.borderline for breast in breasts.values()] == ["b", "b"]


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("preprocessing", {"version": 2}),
        ("preprocessing", {"window": "tissue"}),
        ("architecture", {"borrowing": 0.25}),
        ("calibration", {"borderline_gap": 0.1}),
    ],
)
def test_each_later_setting_changes_the_digest(part, change):
    card = read_card(find_model("default-1"))
    changed = card.model_copy(update={part: getattr(card, part).model_copy(update=change)})
    assert changed.digest != card.digest
