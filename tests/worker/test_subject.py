"""The learned check of what a picture shows."""

import hashlib
from importlib.resources import files

import cv2
import numpy as np
import pytest

from densa.errors import UnusableImage
from densa.grading.failure import Cause
from densa.grading.terms import SLOTS, View
from densa.model_card import Preprocessing
from densa.protocol.work import ImageJob
from densa_node.demo.synthetic import mammogram
from densa_training.data.loading import load_picture
from densa_worker.imaging.preprocessing import crop_breast
from densa_worker.imaging.subject import WEIGHTS_FILE
from densa_worker.inference.examine import examine
from support.exams import pixels, save
from support.peers import real_data

pytestmark = pytest.mark.quick


def refusal(picture):
    try:
        crop_breast(picture, View.CC, Preprocessing(height=64, width=64, version=2))
    except UnusableImage as error:
        return str(error)
    return None


@pytest.fixture(scope="module")
def breast():
    """From a vendor that the network has not seen. The chest wall is on the left."""
    return cv2.resize(load_picture(real_data("nyu-exam") / "L-CC.png"), (600, 800))


def test_other_weights_need_a_new_version_of_the_preprocessing():
    weights = (files("densa_config") / "checks" / WEIGHTS_FILE).read_bytes()
    assert hashlib.sha256(weights).hexdigest()[:12] == "a4e0db2b850a"


def test_an_implant_is_refused_but_a_displaced_one_is_not(breast):
    def implanted(reach):
        return cv2.ellipse(breast.copy(), (reach - 220, 420), (220, 170), 0, 0, 360, 0.95, -1)

    assert refusal(breast) is None and refusal(implanted(20)) is None
    assert "an implant" in refusal(implanted(190))


def test_a_spot_paddle_is_refused(breast):
    picture = cv2.rectangle(breast.copy(), (-20, 290), (230, 550), 1, 12)
    picture[410:430, 230:] = 1
    assert "a spot paddle" in refusal(picture)


def test_the_node_blames_the_image_for_an_implant(model, tmp_path):
    implanted = cv2.ellipse(pixels().copy(), (0, 192), (100, 85), 0, 0, 360, 4000, -1)
    (path,) = save([mammogram(implanted, *SLOTS[2])], tmp_path)
    (found,) = examine([ImageJob(path=path, slot=SLOTS[2])], model)
    assert (found.failure.cause, found.vector) == (Cause.IMAGE, b"")
    assert "an implant" in found.failure.message and found.thumbnail


@pytest.mark.parametrize(("kind", "share"), [("chest", 0.98), ("subtracted", 0.9)])
def test_real_pictures_of_other_things_are_refused(kind, share):
    paths = sorted((real_data("not-mammograms") / kind).iterdir())[::3]
    pictures = (cv2.resize(load_picture(path), (360, 512)) for path in paths)
    assert np.mean([refusal(picture) is not None for picture in pictures]) >= share
