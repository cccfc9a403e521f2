"""Measure an existing model, through the code that serves it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from densa.model_card import ModelCard
from densa.terminal import progress_bar
from densa_training.data.cases import Case, Corpus, Views, build_corpus
from densa_training.data.datasets.samples import Found
from densa_training.data.provenance import seen_by
from densa_training.data.studies import with_other_breast
from densa_training.evaluation.metrics import Prediction, predictions_of
from densa_training.evaluation.report import write_results
from densa_worker.inference.grade import Logits
from densa_worker.inference.model import Features, Model


def corpus_for(
    model: Model, found: Sequence[Found], cache: Path | None, stored: Sequence[Case] = ()
) -> Corpus:
    card = model.card
    return build_corpus(found, card.preprocessing, card.architecture.views, cache, stored)


def served_logits(model: Model, cases: Sequence[Views]) -> Logits:
    """A row for each case, as the node arrives at it from the case's exam."""
    with progress_bar() as bar:
        rows = [
            model.logits(_features(model, case)).mean(0)
            for case in bar.track(cases, description="Grading")
        ]
    studies = [case.study for case in cases]
    return with_other_breast(np.stack(rows), studies, model.card.architecture.borrowing)


def _features(model: Model, case: Views) -> list[Features]:
    if isinstance(case, Case) and case.features:
        return [np.frombuffer(stored, np.float32) for stored in case.features]
    return model.embed([*map(np.load, case.crops)], case.slots)


def predict(model: Model, cases: Sequence[Case]) -> list[Prediction]:
    return served_predictions(model.card, cases, served_logits(model, cases))


def served_predictions(
    card: ModelCard, cases: Sequence[Case], logits: Logits, fold: int | None = None
) -> list[Prediction]:
    """Each case under the calibration of its scanner."""
    return [
        predictions_of([case], row[None], card.calibration_for(case.scanner), fold)[0]
        for case, row in zip(cases, logits, strict=True)
    ]


def overlap_cautions(model: Model, cases: Sequence[Case]) -> list[str]:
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
        cautions=overlap_cautions(model, corpus.cases),
        settings={"model": model.card.name, "digest": model.card.digest},
    )
