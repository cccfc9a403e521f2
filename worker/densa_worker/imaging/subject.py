"""A small network that tells what a picture shows, and refuses all but a plain mammogram.

It was taught what to refuse. It does not measure the distance from its training images, which
would also refuse an unfamiliar vendor. It belongs to version 2 of the preprocessing, so every
recipe shares it, and other weights need a new version.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from importlib.resources import files
from queue import Empty, SimpleQueue
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from densa.errors import UnusableImage
from densa_worker.imaging.breast import Breast, resized, resized_mask

WEIGHTS_FILE = "subject-2.onnx"
ROWS, COLUMNS = 160, 96
MIN_MAMMOGRAM = 0.7
"""A picture is refused when the probability that it is a plain mammogram is below this."""


class Subject(StrEnum):
    MAMMOGRAM = "a mammogram"
    OTHER = "something other than a whole breast"
    SUBTRACTION = "a contrast subtraction"
    IMPLANT = "an implant"
    PADDLE = "a spot paddle"


_idle_networks: SimpleQueue[cv2.dnn.Net] = SimpleQueue()


@contextmanager
def _subject_network() -> Iterator[cv2.dnn.Net]:
    """A copy of the bundled network that no other thread is using.

    It runs on the CPU in float32, so all workers refuse alike. OpenCV runs it, because PyTorch
    would spend most of the time on calling its many small layers.
    """
    try:
        network = _idle_networks.get_nowait()
    except Empty:
        network = cv2.dnn.readNetFromONNX(str(files("densa_config") / "checks" / WEIGHTS_FILE))
    try:
        yield network
    finally:
        _idle_networks.put(network)


def subject_input(miniatures: NDArray[Any]) -> NDArray[np.float32]:
    """Miniatures x rows x columns, as three equal channels around zero."""
    return np.stack([miniatures.astype(np.float32) / 64 - 2] * 3, 1)


def subject_chances(picture: NDArray[np.uint8]) -> dict[Subject, float]:
    """The probability of each subject, for one miniature."""
    with _subject_network() as network:
        network.setInput(subject_input(picture[None]))
        odds = np.exp(network.forward().ravel().astype(np.float64))
    return dict(zip(Subject, (odds / odds.sum()).tolist(), strict=True))


def load_subject_check() -> None:
    """Load it now, so that the first image does not wait for it."""
    subject_chances(np.zeros((ROWS, COLUMNS), np.uint8))


def miniature(breast: Breast) -> NDArray[np.uint8]:
    """The network's input. Unlike a crop it keeps what lies beside the breast."""
    picture = resized(breast.picture, ROWS, COLUMNS) - breast.air
    white = np.percentile(picture * resized_mask(breast.mask, ROWS, COLUMNS), 99.5)
    return (255 * np.clip(picture / max(white, 1e-6), 0, 1)).astype(np.uint8)


def check_subject(breast: Breast) -> None:
    """Raise `UnusableImage`, naming what the picture seems to show, unless it is a mammogram."""
    chances = subject_chances(miniature(breast))
    if chances.pop(Subject.MAMMOGRAM) < MIN_MAMMOGRAM:
        likeliest = max(chances, key=chances.__getitem__)
        raise UnusableImage(f"not a gradable mammogram: the picture seems to show {likeliest}")
