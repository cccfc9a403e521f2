"""A recipe: the TOML file that picks network, preprocessing, loss and schedule."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt, ValidationError

from densa.bundled import bundled_recipes
from densa.errors import DensaError, explain
from densa.frozen import Frozen
from densa.model_card import PREPROCESSING_VERSION, Architecture, Preprocessing


class Augmentation(Frozen):
    flips: bool = False
    geometry: bool = False
    vendor_processing: bool = False
    vendor_share: float = Field(1.0, gt=0, le=1)
    """The share of images that get the vendor processing."""
    display: bool = False
    """Another window, gamma and sharpness, and the look of synthetic 2D."""
    markers: bool = False


class Loss(Frozen):
    kind: Literal["cross-entropy", "weighted-cross-entropy", "focal", "squared-error"]
    gamma: float = Field(2.0, ge=0)
    source_priors: bool = False
    single_views: float = Field(0.0, ge=0)
    """The weight of the loss when a case is read from one view alone, where all views have 1."""


class Teaching(Frozen):
    backbone: str | None = Field(None, pattern=r"^(test_)?vit\w*(\.\w+)?$")
    """A vision transformer. Without one, the network learns from the labels alone."""
    height: int = Field(308, ge=32, le=1024)
    width: int = Field(224, ge=32, le=1024)
    ridge: PositiveFloat = 3000
    """The penalty of its regression. More gives smoother scores."""
    weight: PositiveFloat = 3
    """That of the squared distance from the teacher's score, where the labels' loss has 1."""


class Schedule(Frozen):
    optimiser: Literal["sgd", "adamw"]
    learning_rate: PositiveFloat
    momentum: float = Field(0.9, ge=0, lt=1)
    weight_decay: float = Field(0.0, ge=0)
    decay: Literal["none", "steps", "cosine"] = "none"
    epochs: PositiveInt
    batch_size: PositiveInt
    patience: PositiveInt | None = None
    """Keep the epoch with the least validation loss, and stop after this many without a gain."""
    drop_path: float = Field(0.0, ge=0, lt=1)
    average_weights: bool = False
    frozen_stages: int = Field(0, ge=0)
    """How many of the backbone's first stages keep their pretrained weights."""
    batch_norm: Literal["batch", "pretrained"] = "batch"
    """Whose statistics normalise in training. Those of a few images change from step to step."""
    calibrate: Literal["confidence", "boundaries", "mix"] = "boundaries"
    """The validation split fits the confidence alone, or the boundaries too. With `mix`, the
    boundaries are set so that studies get the mix of categories that their labels have."""
    older_sources: tuple[str, ...] = ()
    """Sources labelled under an earlier edition of BI-RADS. `mix` uses them only if it must."""
    validation_share: float = Field(0.125, gt=0, le=0.5)


class Recipe(Frozen):
    preprocessing: Preprocessing
    network: Architecture
    augmentation: Augmentation = Augmentation()
    loss: Loss
    teacher: Teaching = Teaching()
    source_weights: dict[str, PositiveFloat] = {}
    """How often a source's images are drawn, beside 1 for a source that is not named."""
    schedule: Schedule

    def weight_of(self, source: str) -> float:
        return self.source_weights.get(source, 1)


def load_recipe(name: str, overrides: Sequence[str] = (), epochs: int | None = None) -> Recipe:
    """`overrides` read `section.key=value`."""
    path = bundled_recipes().get(name, Path(name))
    if not path.is_file():
        raise DensaError(
            f"recipe {name} is neither a file nor one of: {', '.join(bundled_recipes())}"
        )
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
        # A card without a version is from 0.1.0, but a new model gets the newest preprocessing.
        content.setdefault("preprocessing", {}).setdefault("version", PREPROCESSING_VERSION)
        for override in [*overrides, *([f"schedule.epochs={epochs}"] if epochs else [])]:
            key, equals, value = override.partition("=")
            section, dot, option = key.strip().partition(".")
            value = value.strip()
            if not (equals and dot):
                raise DensaError(f"--set {override} does not read section.key=value")
            number = int(value) if value.isdigit() else value or None
            content.setdefault(section, {})[option] = number
        return Recipe.model_validate(content)
    except ValidationError as error:
        raise DensaError(f"recipe {name}: {explain(error)}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise DensaError(f"recipe {name} is not valid TOML: {error}") from None
