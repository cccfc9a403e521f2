"""A recipe: the TOML file that picks network, preprocessing, loss and schedule."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt, ValidationError

from densa.bundled import bundled_recipes
from densa.errors import DensaError, explain
from densa.frozen import Frozen
from densa.model_card import Architecture, Preprocessing


class Augmentation(Frozen):
    flips: bool = False
    geometry: bool = False
    vendor_processing: bool = False


class Loss(Frozen):
    kind: Literal["cross-entropy", "weighted-cross-entropy", "focal", "squared-error"]
    gamma: float = Field(2.0, ge=0)
    source_priors: bool = False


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
    calibrate: Literal["confidence", "boundaries"] = "boundaries"
    """What the validation split fits: the confidence alone, or the boundaries too."""
    validation_share: float = Field(0.125, gt=0, le=0.5)


class Recipe(Frozen):
    preprocessing: Preprocessing
    network: Architecture
    augmentation: Augmentation = Augmentation()
    loss: Loss
    schedule: Schedule


def load_recipe(name: str, overrides: Sequence[str] = (), epochs: int | None = None) -> Recipe:
    """`overrides` read `section.key=value`."""
    path = bundled_recipes().get(name, Path(name))
    if not path.is_file():
        raise DensaError(
            f"recipe {name} is neither a file nor one of: {', '.join(bundled_recipes())}"
        )
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
        for override in [*overrides, *([f"schedule.epochs={epochs}"] if epochs else [])]:
            key, equals, value = override.partition("=")
            section, dot, option = key.strip().partition(".")
            if not (equals and dot):
                raise DensaError(f"--set {override} does not read section.key=value")
            number = int(value) if value.isdigit() else value.strip() or None
            content.setdefault(section, {})[option] = number
        return Recipe.model_validate(content)
    except ValidationError as error:
        raise DensaError(f"recipe {name}: {explain(error)}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise DensaError(f"recipe {name} is not valid TOML: {error}") from None
