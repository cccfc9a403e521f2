"""Measure, calibrate and compare existing models, through the code that serves them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from densa.errors import DensaError
from densa.model_card import WEIGHTS_FILE
from densa.terminal import progress_bar
from densa_training.data.cases import Case, Corpus, build_corpus
from densa_training.data.datasets.samples import Found
from densa_training.data.folds import make_folds, patient_groups
from densa_training.data.provenance import patient_digests, seen_by
from densa_training.evaluation.metrics import Prediction, summarise
from densa_training.evaluation.report import write_results
from densa_training.fit.calibration import fit_calibration
from densa_training.fit.model_folder import headline, write_model
from densa_worker.inference.model import Model

MIN_CALIBRATION_PATIENTS = 20
_CALIBRATION_FOLDS = 5


def corpus_for(model: Model, found: Sequence[Found], cache: Path | None) -> Corpus:
    return build_corpus(found, model.card.preprocessing, model.card.architecture.views, cache)


def served_logits(model: Model, cases: Sequence[Case]) -> NDArray[np.float32]:
    with progress_bar() as bar:
        return np.stack(
            [
                model.logits(model.embed([*map(np.load, case.crops)], case.slots)).mean(0)
                for case in bar.track(cases, description="Grading")
            ]
        )


def predict(model: Model, cases: Sequence[Case]) -> list[Prediction]:
    rows = model.card.calibration.probabilities(served_logits(model, cases))
    return [*map(Prediction, cases, rows.tolist())]


def _overlap(model: Model, cases: Sequence[Case]) -> list[str]:
    seen, patients = seen_by(model.card, cases), {case.patient for case in cases}
    caution = (
        f"{model.card.name} was trained on {len(seen)} of these {len(patients)} patients, "
        "so the figures are too good."
    )
    return [caution] if seen else []


def evaluate(model: Model, corpus: Corpus, out: Path) -> dict[str, Any]:
    return write_results(
        out,
        model.card.name,
        corpus,
        predict(model, corpus.cases),
        method="The finished model, as it is served.",
        cautions=_overlap(model, corpus.cases),
        settings={"model": model.card.name, "digest": model.card.digest},
    )


def calibrate(model: Model, corpus: Corpus, out: Path, name: str) -> dict[str, Any]:
    """Write a model with the same weights, and boundaries that suit these labels."""
    cases, card = corpus.cases, model.card
    groups = patient_groups(cases)
    if (count := len(set(groups))) < MIN_CALIBRATION_PATIENTS:
        raise DensaError(f"calibration needs {MIN_CALIBRATION_PATIENTS} patients, not {count}")
    logits = served_logits(model, cases)
    predictions = []
    for number, fold in enumerate(make_folds(cases, groups, _CALIBRATION_FOLDS, 0.5, 0), 1):
        rest = np.concatenate([fold.training, fold.validation])
        fitted = fit_calibration(logits[rest], [cases[i] for i in rest], card.calibration)
        predictions += [
            Prediction(cases[i], fitted.probabilities(logits[i]).tolist(), number)
            for i in fold.held_out
        ]
    before = [*map(Prediction, cases, card.calibration.probabilities(logits).tolist())]
    metrics = write_results(
        out,
        name,
        corpus,
        predictions,
        method=f"{card.name}, calibrated on four fifths of the patients and scored on the rest, "
        "in turn.",
        cautions=_overlap(model, cases),
        settings={"model": card.name, "digest": card.digest},
        before=summarise(before),
    )
    seen = card.training.patients | patient_digests(cases, card.training.salt)
    sources = card.training.sources | {f"{s} (calibration)": n for s, n in corpus.sources.items()}
    changes = {
        "name": name,
        "calibration": fit_calibration(logits, cases, card.calibration),
        "training": card.training.model_copy(update={"patients": seen, "sources": sources}),
        "results": headline(metrics),
    }
    write_model(out, card.model_copy(update=changes), (model.folder / WEIGHTS_FILE).read_bytes())
    return metrics
