"""Calibrate an existing model to a site's labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from densa.errors import DensaError
from densa.model_card import Calibration
from densa_training.data.cases import Case, Corpus
from densa_training.data.folds import Fold, make_folds, patient_groups
from densa_training.data.provenance import patient_digests
from densa_training.evaluation.evaluate import overlap_cautions, served_logits
from densa_training.evaluation.metrics import Prediction, predictions_of, summarise_studies
from densa_training.evaluation.report import write_results
from densa_training.fit.calibration import fit_borderline, fit_likelihood, fit_to_labels
from densa_training.fit.model_folder import headline, write_calibrated
from densa_worker.inference.grade import Logits
from densa_worker.inference.model import Model

MIN_CALIBRATION_PATIENTS = 20
KEPT = "New boundaries agreed no better with your radiologists, so the old ones were kept."
_FOLDS = 5


def calibrate(model: Model, corpus: Corpus, out: Path, name: str) -> dict[str, Any]:
    """Write a model with the same weights, and boundaries that suit these labels."""
    cases, card = corpus.cases, model.card
    groups = patient_groups(cases)
    if (count := len(set(groups))) < MIN_CALIBRATION_PATIENTS:
        raise DensaError(f"calibration needs {MIN_CALIBRATION_PATIENTS} patients, not {count}")
    logits, folds = served_logits(model, cases), make_folds(cases, groups, _FOLDS, 0.5, 0)
    before = predictions_of(cases, logits, card.calibration)
    predictions = _held_out(logits, cases, folds, card.calibration, move=True)
    move = _kappa(predictions) > _kappa(before)
    if not move:
        predictions = _held_out(logits, cases, folds, card.calibration, move=False)
    metrics = write_results(
        out,
        name,
        corpus,
        predictions,
        method=f"{card.name}, calibrated on four fifths of the patients and scored on the rest, "
        "in turn.",
        cautions=[*overlap_cautions(model, cases), *([] if move else [KEPT])],
        settings={"model": card.name, "digest": card.digest, "boundaries_moved": move},
        before=before,
    )
    write_calibrated(
        out,
        model,
        name=name,
        calibration=_fitted(logits, cases, card.calibration, move),
        sources={f"{source} (calibration)": n for source, n in corpus.sources.items()},
        patients=patient_digests(cases, card.training.salt),
        results=headline(metrics),
    )
    return metrics


def _fitted(logits: Logits, cases: Sequence[Case], start: Calibration, move: bool) -> Calibration:
    placed = fit_to_labels(logits, cases, start) if move else start
    confident = fit_likelihood(logits, cases, placed, boundaries=False)
    return fit_borderline(logits, [case.study for case in cases], confident)


def _held_out(
    logits: Logits, cases: Sequence[Case], folds: Sequence[Fold], start: Calibration, move: bool
) -> list[Prediction]:
    predictions = []
    for number, fold in enumerate(folds, 1):
        rest = np.concatenate([fold.training, fold.validation])
        fitted = _fitted(logits[rest], [cases[i] for i in rest], start, move)
        held_out = [cases[i] for i in fold.held_out]
        predictions += predictions_of(held_out, logits[fold.held_out], fitted, number)
    return predictions


def _kappa(predictions: Sequence[Prediction]) -> float:
    return float(summarise_studies(predictions)["kappa_linear"] or 0)
