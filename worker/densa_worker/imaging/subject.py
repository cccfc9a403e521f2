"""A small network that tells what a picture shows, and refuses all but a plain mammogram.

It was taught what to refuse. It does not measure the distance from its training images, which
would also refuse an unfamiliar vendor. It belongs to version 2 of the preprocessing, so every
recipe shares it, and other weights need a new version.
"""

from enum import StrEnum
from functools import cache
from importlib.resources import files

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from safetensors.torch import load
from torch import Tensor, nn

from densa.errors import UnusableImage
from densa_worker.imaging.breast import Breast, resized, resized_mask

BACKBONE = "mobilenetv3_small_100.lamb_in1k"
WEIGHTS_FILE = "subject-2.safetensors"
ROWS, COLUMNS = 160, 96
MIN_MAMMOGRAM = 0.7
"""A picture is refused when the probability that it is a plain mammogram is below this."""


class Subject(StrEnum):
    MAMMOGRAM = "a mammogram"
    OTHER = "something other than a whole breast"
    SUBTRACTION = "a contrast subtraction"
    IMPLANT = "an implant"
    PADDLE = "a spot paddle"


class SubjectNetwork(nn.Module):
    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.stem = nn.Sequential(backbone.conv_stem, backbone.bn1)  # type: ignore[arg-type]
        self.blocks: nn.Module = backbone.blocks  # type: ignore[assignment]
        self.head = nn.Linear(int(backbone.num_features), len(Subject))  # type: ignore[arg-type]

    def forward(self, miniatures: Tensor) -> Tensor:
        """Miniatures x rows x columns to logits, in the order of `Subject`."""
        grey = miniatures.float() / 64 - 2
        images = torch.stack([grey] * 3, -1).permute(0, 3, 1, 2)
        logits: Tensor = self.head(self.blocks(self.stem(images)).mean((2, 3)))
        return logits


@cache
def subject_network() -> SubjectNetwork:
    """The bundled network. It runs on the CPU in float32, so all workers refuse alike."""
    network = SubjectNetwork(timm.create_model(BACKBONE))
    network.load_state_dict(load((files("densa_config") / "checks" / WEIGHTS_FILE).read_bytes()))
    return network.eval().to(memory_format=torch.channels_last)


def miniature(breast: Breast) -> NDArray[np.uint8]:
    """The network's input. Unlike a crop it keeps what lies beside the breast."""
    picture = resized(breast.picture, ROWS, COLUMNS) - breast.air
    white = np.percentile(picture * resized_mask(breast.mask, ROWS, COLUMNS), 99.5)
    return (255 * np.clip(picture / max(white, 1e-6), 0, 1)).astype(np.uint8)


@torch.inference_mode()
def check_subject(breast: Breast) -> None:
    """Raise `UnusableImage`, naming what the picture seems to show, unless it is a mammogram."""
    logits = subject_network()(torch.from_numpy(miniature(breast))[None])[0]
    chances = dict(zip(Subject, logits.softmax(0).tolist(), strict=True))
    if chances.pop(Subject.MAMMOGRAM) < MIN_MAMMOGRAM:
        likeliest = max(chances, key=chances.__getitem__)
        raise UnusableImage(f"not a gradable mammogram: the picture seems to show {likeliest}")
