"""The process of one retraining job: make a candidate, then compare it with the active model."""

import json
import threading
import time
from contextlib import suppress
from pathlib import Path

from densa.files import write_atomically
from densa.model_card import CARD_FILE
from densa.protocol.retraining import (
    CALIBRATE,
    COMPARE,
    FEATURES_FILE,
    SPEC_FILE,
    STEP_FILE,
    JobSpec,
)
from densa.terminal import current_step
from densa_training.data.cases import build_corpus
from densa_training.data.datasets import cbis, read_datasets
from densa_training.data.provenance import without_reserved
from densa_training.data.stored import read_stored
from densa_training.evaluation.calibrate import calibrate
from densa_training.evaluation.compare import compare
from densa_training.evaluation.evaluate import corpus_for
from densa_training.evaluation.report import add_comparison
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
    threading.Thread(target=_report_steps, args=[out], daemon=True).start()
    paths = [*filter(Path.exists, [folder / "site"]), *spec.folders.values()]
    active = Model(folder / "active", spec.device)
    stored = read_stored(folder / FEATURES_FILE, active.card.architecture.views)
    if request.method == CALIBRATE:
        corpus = corpus_for(active, read_datasets(paths, cbis.Split.TRAINING), cache, stored)
        announce_stage(out, "Calibrating")
        calibrate(active, corpus, out, spec.name, request.per_scanner, reserve=True)
        return
    candidate = folder / "candidate" if request.method == COMPARE else out / "model"
    if not (candidate / CARD_FILE).exists():
        usable = without_reserved(read_datasets(paths, cbis.Split.TRAINING))
        recipe = load_recipe(request.method, request.settings, request.epochs)
        corpus = build_corpus(usable, recipe.preprocessing, recipe.network.views, cache)
        machine = Machine.best(spec.device, spec.backbone_dir)
        train(recipe, corpus, out, spec.name, request.folds, 0, machine, cache)
    announce_stage(out, "Comparing with the active model")
    everything = read_datasets(paths, cbis.Split.ALL)
    add_comparison(out, compare(Model(candidate, spec.device), active, everything, cache, stored))


def _report_steps(out: Path) -> None:
    """Write down, each second, how far the step that is under way has come."""
    with suppress(OSError):  # the node removes the folder of a job that is cancelled
        while True:
            state = {}
            if (step := current_step()) and step.total:
                state = {
                    "stage": step.description,
                    "share": step.completed / step.total,
                    "seconds_left": step.time_remaining,
                }
            write_atomically(out / STEP_FILE, json.dumps(state).encode())
            time.sleep(1)
