"""Write the `model/` of a run."""

import json
import re
from datetime import date
from pathlib import Path
from typing import Any

from densa.errors import DensaError
from densa.files import write_atomically
from densa.model_card import CARD_FILE, NAME_PATTERN, WEIGHTS_FILE, ModelCard


def name_new_model(out: Path, name: str | None, stem: str) -> str:
    """Find out before the work, not after it, that the model cannot be saved."""
    if (out / "model" / CARD_FILE).exists():
        raise DensaError(f"{out} already holds a model; choose another --out")
    if name and not re.fullmatch(NAME_PATTERN, name):
        raise DensaError("--name takes up to 48 letters, digits, dots, dashes and underscores")
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    plain = re.sub(r"[^A-Za-z0-9]+", "-", stem).strip("-")[:39] or "model"
    return name or f"{plain}-{date.today():%Y%m%d}"


def headline(metrics: dict[str, Any]) -> dict[str, Any]:
    keys = ("cases", "accuracy", "kappa_linear", "dense_accuracy", "calibration_error")
    return {"method": metrics["method"], **{key: metrics["pooled"][key] for key in keys}}


def write_model(out: Path, card: ModelCard, weights: bytes) -> None:
    folder = out / "model"
    folder.mkdir(exist_ok=True)
    content = card.model_dump(mode="json")
    content["training"]["patients"].sort()
    # The card goes last: a folder without one is not a model.
    write_atomically(folder / WEIGHTS_FILE, weights, 0o644)
    write_atomically(folder / CARD_FILE, json.dumps(content, indent=1).encode() + b"\n", 0o644)
