"""A recipe's network with random weights, as a model folder. It is only good for being timed."""

import hashlib
from pathlib import Path

from densa.model_card import Calibration, find_model, read_card
from densa_training.fit.model_folder import half_precision, write_model
from densa_training.fit.recipe import load_recipe
from densa_worker.inference.network import DensityNetwork


def untrained_model(name: str, parent: Path) -> Path:
    recipe = load_recipe(name)
    weights = half_precision(DensityNetwork(recipe.network))
    changes = {
        "name": f"{name}-untrained",
        "architecture": recipe.network,
        "preprocessing": recipe.preprocessing,
        "calibration": Calibration(),
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
        "results": {},
    }
    write_model(parent, read_card(find_model(None)).model_copy(update=changes), weights)
    return (parent / "model").rename(parent / name)
