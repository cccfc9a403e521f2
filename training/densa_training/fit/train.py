"""A whole training run: cross-validation, a final model, and the report."""

import hashlib
import secrets
import shutil
import statistics
from pathlib import Path
from typing import Any

import numpy as np

from densa.errors import DensaError
from densa.model_card import ModelCard, Training
from densa.protocol.retraining import PROGRESS_FILE
from densa.terminal import progress_bar
from densa_training.data.cases import Corpus
from densa_training.data.folds import Fold, make_folds, patient_groups
from densa_training.data.provenance import patient_digests
from densa_training.evaluation.metrics import predictions_of
from densa_training.evaluation.report import write_results
from densa_training.fit.backbones import has_weights
from densa_training.fit.cross_validation import Run, announce_stage
from densa_training.fit.loop import best_epoch
from densa_training.fit.machine import Machine
from densa_training.fit.model_folder import half_precision, headline, write_model
from densa_training.fit.recipe import Recipe, Teaching
from densa_training.fit.teacher import Teacher


def train(
    recipe: Recipe,
    corpus: Corpus,
    out: Path,
    name: str,
    folds: int,
    seed: int,
    machine: Machine,
    cache: Path | None,
) -> dict[str, Any]:
    """Returns the metrics. With no `folds`, they come from the validation split."""
    cases, schedule = corpus.cases, recipe.schedule
    splits = make_folds(cases, patient_groups(cases), folds, schedule.validation_share, seed)
    recipe, cautions = _within_reach(recipe, machine)
    teacher = None
    if recipe.teacher.backbone:
        announce_stage(out, "Running the teacher")
        teacher = Teacher(recipe, cases, machine, cache)
    with progress_bar() as bar:
        run = Run(recipe, cases, machine, seed, out, folds + 1, bar, teacher)
        _claim(run)
        if folds:
            results, predictions = run.cross_validate(splits)
            epochs = statistics.median_high(best_epoch(r.history, schedule) for r in results)
            everything = np.arange(len(cases))
            whole = Fold(everything, everything[:0], everything[:0])
            network, final = run.fit(folds + 1, "Final model", whole, epochs)
            method = f"{folds}-fold cross-validation, stratified and grouped by patient."
        else:
            network, final = run.fit(1, "Final model", splits[0])
            results = [final]
            predictions = predictions_of(
                run.pick(splits[0].validation),
                np.array(final.validation_logits),
                run.calibration(splits, results, final),
            )
            method = "One validation split, grouped by patient."
            cautions += ["These cases also steered stopping and calibration: the figures flatter."]
    metrics = write_results(
        out,
        name,
        corpus,
        predictions,
        method=method,
        cautions=cautions,
        histories=[result.history for result in results],
        settings={"recipe": recipe.model_dump(mode="json"), "folds": folds, "seed": seed},
    )
    weights, salt = half_precision(network), secrets.token_hex(8)
    card = ModelCard(
        name=name,
        architecture=recipe.network,
        preprocessing=recipe.preprocessing,
        calibration=run.calibration(splits, results, final),
        weights_sha256=hashlib.sha256(weights).hexdigest(),
        training=Training(
            recipe=recipe.model_dump(mode="json"),
            steps=sum(epoch.steps for epoch in final.history),
            sources=corpus.sources,
            salt=salt,
            patients=patient_digests(cases, salt),
        ),
        results=headline(metrics),
    )
    write_model(out, card, weights)
    shutil.rmtree(run.checkpoints)
    (out / PROGRESS_FILE).unlink(missing_ok=True)
    return metrics


def _within_reach(recipe: Recipe, machine: Machine) -> tuple[Recipe, list[str]]:
    """The recipe without its teacher, and a caution, if the folder of weights lacks it."""
    name, folder = recipe.teacher.backbone, machine.backbone_dir
    if not name or not folder or has_weights(name, folder):
        return recipe, []
    caution = f"The teacher was left out: the folder of backbones has no {name}.safetensors."
    print(f"Caution: {caution}", flush=True)
    return recipe.model_copy(update={"teacher": Teaching()}), [caution]


def _claim(run: Run) -> None:
    """Checkpoints may only be resumed by the run that wrote them."""
    cases = [(c.patient, c.label, [crop.name for crop in c.crops]) for c in run.cases]
    identity = f"{run.recipe.model_dump_json()} {run.seed} {run.fits} {cases}"
    digest, claim = hashlib.sha256(identity.encode()).hexdigest(), run.checkpoints / "run"
    if len(list(run.checkpoints.iterdir())) <= 1:
        claim.write_text(digest)
    elif claim.read_text() != digest:
        raise DensaError(
            f"{run.out} holds an unfinished run with other data or settings. Repeat its command "
            "to resume it, or choose another --out"
        )
