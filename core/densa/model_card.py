"""A model folder's `model.json`: everything about a model but its weights."""

import hashlib
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt, ValidationError, model_validator

from densa.bundled import bundled_models
from densa.errors import DensaError, explain
from densa.frozen import Frozen
from densa.grading.assessment import BORDERLINE_GAP
from densa.grading.terms import Slot, View
from densa.protocol.work import ModelRef

CARD_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"
DEFAULT = "default-2"
PREPROCESSING_VERSION = 2
"""The newest."""
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,47}$"
# Densa 0.1.0 did not have these. Their defaults behave as it did and stay out of the digest, so
# that its models keep theirs.
_LATER_SETTINGS = {
    "architecture": ("borrowing", "linear_layers"),
    "preprocessing": ("window", "version"),
    "calibration": ("borderline_gap",),
}


class Enhancement(StrEnum):
    NONE = "none"
    CLAHE = "clahe"
    EQUALISE = "equalise"
    MAGMA = "magma"
    STANDARDISE = "standardise"
    STANDARDISE_SHARPNESS = "standardise-sharpness"
    """As `standardise`, after the crop has been given a usual sharpness."""


class Preprocessing(Frozen):
    height: int = Field(ge=32, le=1024)
    width: int = Field(ge=32, le=1024)
    threshold: float | None = Field(None, gt=0, lt=1)
    """A fixed share of white above which a pixel is breast; otherwise found per image."""
    remove_pectoral: bool = False
    enhancement: Enhancement = Enhancement.NONE
    window: Literal["air", "tissue"] = "air"
    """What is shown as black: the air around the breast, or a little below its darkest tissue."""
    version: Literal[1, 2] = 1
    """How the breast is found and what is refused. Version 1 is that of Densa 0.1.0."""


class Architecture(Frozen):
    backbone: str = Field(pattern=r"^\w+(\.\w+)?$")
    views: Literal[1, 2, 4]
    """1: each view by itself, averaged per breast. 2: CC and MLO. 4: both breasts at once."""
    shared_weights: bool = False
    head: Literal["linear", "ordinal", "fusion"] = "linear"
    borrowing: float = Field(0.0, ge=0, le=0.5)
    """How far a breast's score may move towards the other breast's, in categories."""
    linear_layers: bool = False
    """Run a ConvNeXt's 1x1 convolutions as linear layers: the same sums, faster on a CPU."""

    @model_validator(mode="after")
    def _fusion_needs_pairs(self) -> Self:
        if self.head == "fusion" and self.views == 1:
            raise ValueError("the fusion head needs 2 or 4 views")
        return self

    def position(self, slot: Slot) -> int:
        """Where this side and view go among the network's inputs."""
        side, view = slot
        return (2 * (side == "L") + (view is View.MLO)) % self.views


class Calibration(Frozen):
    """`scale` sets the confidence; `offsets` move the boundaries between categories."""

    scale: float = Field(1.0, gt=0)
    offsets: tuple[float, float, float, float] = (0, 0, 0, 0)
    borderline_gap: float = Field(BORDERLINE_GAP, ge=0, le=1)
    """A neighbouring category this close in probability makes a result borderline."""

    def probabilities(self, logits: NDArray[np.floating]) -> NDArray[np.float64]:
        adjusted = logits.astype(np.float64) * self.scale + np.array(self.offsets)
        odds = np.exp(adjusted - adjusted.max(-1, keepdims=True))
        result: NDArray[np.float64] = odds / odds.sum(-1, keepdims=True)
        return result


class Training(Frozen):
    recipe: dict[str, Any]
    steps: PositiveInt
    """Optimiser steps taken. A model with none cannot be loaded."""
    sources: dict[str, int]
    """Cases per data source."""
    salt: str
    patients: frozenset[str]
    """Keyed hashes of the patients that were trained or calibrated on."""


class ModelCard(Frozen):
    format: Literal[1] = 1
    name: Annotated[str, Field(pattern=NAME_PATTERN)]
    architecture: Architecture
    preprocessing: Preprocessing
    calibration: Calibration
    scanners: dict[str, Calibration] = {}
    """For the exams of these scanners, in the place of `calibration`."""
    weights_sha256: str
    training: Training
    results: dict[str, Any] = {}

    @property
    def digest(self) -> str:
        """Changes whenever the model's answers could."""
        fields = {"architecture", "preprocessing", "calibration", "weights_sha256"}
        fields |= {"scanners"} if self.scanners else set()
        unused = {
            part: {name for name in names if _is_default(getattr(self, part), name)}
            for part, names in _LATER_SETTINGS.items()
        }
        content = self.model_dump_json(include=fields, exclude=unused)
        return hashlib.sha256(content.encode()).hexdigest()[:12]

    def calibration_for(self, scanner: str) -> Calibration:
        return self.scanners.get(scanner, self.calibration)

    def gives_features_of(self, other: "ModelCard") -> bool:
        """Whether the two differ only in what they make of an image's features."""
        parts = ("architecture", "preprocessing", "weights_sha256")
        return all(getattr(self, part) == getattr(other, part) for part in parts)


def _is_default(settings: Frozen, name: str) -> bool:
    return getattr(settings, name) == type(settings).model_fields[name].default


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def find_model(name: str | None) -> Path:
    """The folder of a bundled model, a model folder, or the model in a training run's folder."""
    name = DEFAULT if name in (None, "default") else str(name)
    if folder := bundled_models().get(name):
        return folder
    for folder in (Path(name), Path(name) / "model"):
        if (folder / CARD_FILE).is_file():
            return folder.resolve()
    known = ", ".join(bundled_models())
    raise DensaError(f"model {name} is neither a folder with {CARD_FILE} nor one of: {known}")


def read_card(folder: Path) -> ModelCard:
    """The card, once it is sure that the weights are the ones that training wrote."""
    try:
        card = ModelCard.model_validate_json((folder / CARD_FILE).read_bytes())
    except ValidationError as error:
        raise DensaError(f"{folder / CARD_FILE} is not a model card: {explain(error)}") from None
    weights = folder / WEIGHTS_FILE
    if not weights.is_file() or sha256_of(weights) != card.weights_sha256:
        raise DensaError(f"{weights} is missing, or is not the trained file that its card names")
    return card


def model_ref(folder: Path) -> ModelRef:
    card = read_card(folder)
    return ModelRef(name=card.name, digest=card.digest, folder=folder)
