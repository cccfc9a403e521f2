"""The faster ways give what the plain ones give."""

import copy

import cv2
import numpy as np
import pytest
import timm
import torch

from densa_worker.imaging.breast import resized
from densa_worker.imaging.pictures import halvings, shrink
from densa_worker.inference.packing import prepare_for_cpu

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    "name", ["resnet18", "test_resnet", "densenet121", "test_convnext", "test_efficientnet"]
)
def test_a_prepared_backbone_gives_the_same_features(name):
    torch.manual_seed(0)
    plain = timm.create_model(name, num_classes=0).requires_grad_(False)
    for parameter in plain.parameters():  # some start at zero, which would hide their layers
        if parameter.ndim == 1:
            parameter.uniform_(0.3, 1)
    plain(torch.randn(4, 3, 64, 48) + 1)  # moves the batch statistics
    fast, images = copy.deepcopy(plain.eval()), torch.randn(2, 64, 48, 3).permute(0, 3, 1, 2)
    prepare_for_cpu(fast, torch.float32, 64, 48)
    expected = plain(images)
    assert (
        (fast(images) - expected).norm()
        < 1e-4 * expected.norm()
        < 0.1 * (expected[0] - expected[1]).norm()
    )


def test_rows_are_averaged_as_opencv_does():
    random = np.random.default_rng(0)
    for _ in range(40):
        shape, size = random.integers(700, 1400, 2), random.integers(32, 280, 2)
        picture = random.random(shape, np.float32)[:, 3:]
        expected = cv2.resize(picture, size[::-1].tolist(), interpolation=cv2.INTER_AREA)
        assert np.abs(resized(picture, *size.tolist()) - expected).max() < 1e-5


@pytest.mark.parametrize("shape", [(70, 50), (1401, 333), (2899, 1403), (64, 6000), (180_001, 256)])
def test_shrinking_in_bands_is_shrinking_the_whole(shape):
    expected = pixels = np.random.default_rng(0).integers(0, 255, shape, np.uint8)
    for _ in range(halvings(shape)):
        rows, columns = expected.shape[0] // 2, expected.shape[1] // 2
        even = expected[: 2 * rows, : 2 * columns]
        expected = cv2.resize(even, (columns, rows), interpolation=cv2.INTER_AREA)
    assert np.array_equal(shrink(pixels), expected)
