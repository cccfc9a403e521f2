"""Write the `model/` of a run."""

import json
import re
from collections.abc import Iterable, Mapping
from datetime import date
from pathlib import Path
from typing import Any

from safetensors.torch import save
from torch import nn

from densa.errors import DensaError
from densa.files import write_atomically
from densa.model_card import CARD_FILE, NAME_PATTERN, WEIGHTS_FILE, Calibration, ModelCard
from densa_worker.inference.model import Model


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
    studies = metrics["by_study"]["pooled"]
    return {"method": f"By study. {metrics['method']}", **{key: studies[key] for key in keys}}


def half_precision(network: nn.Module) -> bytes:
    """The weights as a safetensors file. Only kernels are halved: statistics and biases are
    small, and can overflow half precision."""
    return save(
        {
            name: (tensor.half() if tensor.ndim > 1 else tensor).contiguous().cpu()
            for name, tensor in network.state_dict().items()
        }
    )


def write_model(out: Path, card: ModelCard, weights: bytes) -> None:
    folder = out / "model"
    folder.mkdir(exist_ok=True)
    content = card.model_dump(mode="json")
    content["training"]["patients"].sort()
    # The card goes last: a folder without one is not a model.
    write_atomically(folder / WEIGHTS_FILE, weights, 0o644)
    write_atomically(folder / CARD_FILE, json.dumps(content, indent=1).encode() + b"\n", 0o644)


def write_calibrated(
    out: Path,
    model: Model,
    *,
    name: str,
    calibration: Calibration,
    scanners: Mapping[str, Calibration],
    sources: Mapping[str, int],
    patients: Iterable[str],
    results: dict[str, Any],
) -> None:
    """Write `model` with another calibration, and add what that was fitted on to its card."""
    old = model.card.training
    training = old.model_copy(
        update={"patients": old.patients.union(patients), "sources": {**old.sources, **sources}}
    )
    changes = {
        "name": name,
        "calibration": calibration,
        "scanners": dict(scanners),
        "training": training,
        "results": results,
    }
    weights = (model.folder / WEIGHTS_FILE).read_bytes()
    write_model(out, model.card.model_copy(update=changes), weights)
