"""Making examples for the subject network, and augmenting crops."""

import cv2
import numpy as np
import pytest
import timm
import torch

from densa.grading.terms import View
from densa.model_card import Preprocessing
from densa_training.fit.augmentation import augment
from densa_training.fit.recipe import Augmentation
from densa_training.subject.examples import Material, make_picture, small_breasts
from densa_training.subject.network import BACKBONE, SubjectNetwork
from densa_worker.imaging.breast import find_breast
from densa_worker.imaging.preprocessing import crop_breast
from densa_worker.imaging.subject import Subject, miniature, subject_chances, subject_input
from support.exams import pixels

PICTURE = (pixels(density=0.5) / 4095).astype(np.float32)


@pytest.mark.parametrize("subject", [Subject.MAMMOGRAM, Subject.IMPLANT, Subject.PADDLE])
def test_the_bundled_network_names_what_is_drawn(subject, tmp_path):
    cv2.imwrite(str(path := tmp_path / "breast.png"), pixels(density=0.5))
    material, random = Material([small_breasts([path])], [], []), np.random.default_rng(0)
    pictures = (make_picture(subject, material, random) for _ in range(20))
    chances = [subject_chances(miniature(find_breast(picture, 2))) for picture in pictures]
    assert [max(one, key=one.get) for one in chances].count(subject) >= 17


def test_opencv_runs_the_exported_network_as_pytorch_does(tmp_path):
    torch.manual_seed(0)
    network = SubjectNetwork(timm.create_model(BACKBONE))
    inputs = subject_input(miniature(find_breast(PICTURE, 2))[None])
    with torch.no_grad():
        for _ in range(50):  # gives the batch normalisation its statistics
            network(torch.from_numpy(inputs))
        expected = network.eval()(torch.from_numpy(inputs)).numpy()
    (tmp_path / "subject.onnx").write_bytes(network.as_onnx())
    exported = cv2.dnn.readNetFromONNX(str(tmp_path / "subject.onnx"))
    exported.setInput(inputs)
    assert np.ptp(expected) > 0.1 and exported.forward() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("kind", ["display", "markers", "vendor_processing"])
def test_an_augmentation_changes_the_look_and_keeps_the_breast(kind):
    crop = crop_breast(PICTURE, View.CC, Preprocessing(height=224, width=128, window="tissue"))
    random, inside = np.random.default_rng(0), crop > 0
    changed = [augment(crop, Augmentation(**{kind: True}), random) for _ in range(20)]
    assert len({one.tobytes() for one in changed}) > 3
    assert all(not one[~inside].any() and one[inside].astype(bool).mean() > 0.7 for one in changed)
    assert np.median([np.corrcoef(one[inside], crop[inside])[0, 1] for one in changed]) > 0.6
