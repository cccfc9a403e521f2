"""Making examples for the subject network, and augmenting crops."""

import cv2
import numpy as np
import pytest
import torch

from densa.grading.terms import View
from densa.model_card import Preprocessing
from densa_training.fit.augmentation import augment
from densa_training.fit.recipe import Augmentation
from densa_training.subject.examples import Material, make_picture, small_breasts
from densa_worker.imaging.breast import find_breast
from densa_worker.imaging.preprocessing import crop_breast
from densa_worker.imaging.subject import Subject, miniature, subject_network
from support.exams import pixels

PICTURE = (pixels(density=0.5) / 4095).astype(np.float32)


@pytest.mark.parametrize("subject", [Subject.MAMMOGRAM, Subject.IMPLANT, Subject.PADDLE])
def test_the_bundled_network_names_what_is_drawn(subject, tmp_path):
    cv2.imwrite(str(path := tmp_path / "breast.png"), pixels(density=0.5))
    material, random = Material([small_breasts([path])], [], []), np.random.default_rng(0)
    pictures = (make_picture(subject, material, random) for _ in range(20))
    inputs = np.stack([miniature(find_breast(picture, 2)) for picture in pictures])
    named = subject_network()(torch.from_numpy(inputs)).argmax(1)
    assert (named == list(Subject).index(subject)).sum() >= 17


@pytest.mark.parametrize("kind", ["display", "markers", "vendor_processing"])
def test_an_augmentation_changes_the_look_and_keeps_the_breast(kind):
    crop = crop_breast(PICTURE, View.CC, Preprocessing(height=224, width=128, window="tissue"))
    random, inside = np.random.default_rng(0), crop > 0
    changed = [augment(crop, Augmentation(**{kind: True}), random) for _ in range(20)]
    assert len({one.tobytes() for one in changed}) > 3
    assert all(not one[~inside].any() and one[inside].astype(bool).mean() > 0.7 for one in changed)
    assert np.median([np.corrcoef(one[inside], crop[inside])[0, 1] for one in changed]) > 0.6
