"""The process of one retraining job: make a candidate, then compare it with the active model."""

from pathlib import Path

from densa.files import write_atomically
from densa.model_card import CARD_FILE
from densa.protocol.retraining import (
    CALIBRATE,
    COMPARE,
    COMPARISON_FILE,
    SPEC_FILE,
    JobSpec,
)
from densa_training.data.cases import build_corpus
from densa_training.data.datasets import cbis, read_datasets
from densa_training.data.provenance import without_reserved
from densa_training.evaluation.calibrate import calibrate
from densa_training.evaluation.compare import compare
from densa_training.evaluation.evaluate import corpus_for
from densa_training.fit.cross_validation import announce_stage
from densa_training.fit.machine import Machine
from densa_training.fit.recipe import load_recipe
from densa_training.fit.train import train
from densa_worker.inference.model import Model


def run_job(folder: Path) -> None:
    spec = JobSpec.model_validate_json((folder / SPEC_FILE).read_bytes())
    request, out, cache = spec.request, folder / "out", folder / "cache"
    out.mkdir(exist_ok=True)

    announce_stage(out, "Reading the data")
    paths = [*([folder / "site"] if request.site_labels else []), *spec.folders.values()]
    found = read_datasets(paths, cbis.Split.TRAINING)
    active = Model(folder / "active", spec.device)
    candidate = folder / "candidate" if request.method == COMPARE else out / "model"
    if not (candidate / CARD_FILE).exists():
        usable = without_reserved(found)
        if request.method == CALIBRATE:
            announce_stage(out, "Calibrating")
            calibrate(active, corpus_for(active, usable, cache), out, spec.name)
        else:
            recipe = load_recipe(request.method, request.settings, request.epochs)
            corpus = build_corpus(usable, recipe.preprocessing, recipe.network.views, cache)
            machine = Machine.best(spec.device, spec.backbone_dir)
            train(recipe, corpus, out, spec.name, request.folds, 0, machine, cache)
    announce_stage(out, "Comparing with the active model")
    everything = read_datasets(paths, cbis.Split.ALL)
    comparison = compare(Model(candidate, spec.device), active, everything, cache)
    write_atomically(out / COMPARISON_FILE, comparison.model_dump_json().encode())
