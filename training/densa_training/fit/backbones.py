"""Pretrained backbone weights, from the model hub or from a folder."""

from pathlib import Path
from typing import Any

import timm
from torch import nn

from densa.errors import DensaError


def _places(name: str, folder: Path) -> list[Path]:
    return [folder / f"{name}.safetensors", folder / name / "model.safetensors"]


def has_weights(name: str, folder: Path) -> bool:
    return any(path.is_file() for path in _places(name, folder))


def pretrained_backbone(
    name: str, folder: Path | None, drop_path: float, **options: Any
) -> nn.Module:
    if not timm.is_model(name):
        raise DensaError(f"timm knows no backbone named {name}")
    overlay = {}
    if folder:
        places = _places(name, folder)
        if not (file := next(filter(Path.is_file, places), None)):
            raise DensaError(f"no backbone weights at {places[0]} or {places[1]}")
        overlay["file"] = str(file)
    try:
        return timm.create_model(
            name,
            True,
            num_classes=0,
            pretrained_cfg_overlay=overlay,
            drop_path_rate=drop_path or None,
            **options,
        )
    except TypeError as error:
        if "drop_path_rate" not in str(error):
            raise
        raise DensaError(f"{name} cannot drop paths; set schedule.drop_path to 0") from None
    except (OSError, RuntimeError) as error:
        raise DensaError(
            f"the weights of {name} cannot be loaded ({error}). Without internet, save "
            f"huggingface.co/timm/{name}'s model.safetensors as DIR/{name}.safetensors. For a "
            "node's job, set backbone_dir to DIR in the settings; for `densa train`, pass "
            "--backbone-dir DIR"
        ) from error
