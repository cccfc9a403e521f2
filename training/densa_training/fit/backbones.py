"""Pretrained backbone weights, from the model hub or from a folder."""

from pathlib import Path

import timm
from torch import nn

from densa.errors import DensaError


def pretrained_backbone(name: str, folder: Path | None, drop_path: float) -> nn.Module:
    if not timm.is_model(name):
        raise DensaError(f"timm knows no backbone named {name}")
    overlay = {}
    if folder:
        places = [folder / f"{name}.safetensors", folder / name / "model.safetensors"]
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
        )
    except (OSError, RuntimeError) as error:
        raise DensaError(
            f"the weights of {name} cannot be loaded ({error}). Without internet, save "
            f"huggingface.co/timm/{name}'s model.safetensors as DIR/{name}.safetensors "
            "and pass --backbone-dir DIR"
        ) from error
