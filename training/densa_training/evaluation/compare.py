"""Compare two models on the same patients, whom neither was trained on."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from densa.protocol.retraining import Comparison, Standing
from densa_training.data.cases import BOTH_SIDES, Case
from densa_training.data.datasets.samples import Found
from densa_training.data.folds import patient_groups
from densa_training.data.provenance import seen_by
from densa_training.evaluation.evaluate import corpus_for, predict
from densa_training.evaluation.metrics import Prediction, summarise
from densa_worker.inference.model import Model

_Key = tuple[str, str, str, str]


def compare(
    candidate: Model, active: Model, found: Sequence[Found], cache: Path | None
) -> Comparison:
    models = candidate, active
    corpora = [corpus_for(model, found, cache).cases for model in models]
    cases = corpora[0]
    seen = {patient for model in models for patient in seen_by(model.card, cases)}
    groups = patient_groups(cases)
    tainted = {group for case, group in zip(cases, groups, strict=True) if case.patient in seen}
    unseen = {case.patient for case, g in zip(cases, groups, strict=True) if g not in tainted}
    by_exam = any(model.card.architecture.views == 4 for model in models)
    answers = [
        _answers(model, [case for case in corpus if case.patient in unseen], by_exam)
        for model, corpus in zip(models, corpora, strict=True)
    ]
    shared = sorted(answers[0].keys() & answers[1].keys())
    standings = []
    for model, predictions in zip(models, answers, strict=True):
        summary = summarise([predictions[key] for key in shared]) if shared else {}
        figures = {
            name: summary.get(name) for name in ("accuracy", "kappa_linear", "dense_accuracy")
        }
        standings.append(Standing(name=model.card.name, digest=model.card.digest, **figures))
    patients = len({key[1] for key in shared})
    return Comparison(
        candidate=standings[0], active=standings[1], patients=patients, cases=len(shared)
    )


def _answers(model: Model, cases: Sequence[Case], by_exam: bool) -> dict[_Key, Prediction]:
    """Against a four-view model, breasts are joined into exams, where the denser decides."""
    answers: dict[_Key, Prediction] = {}
    for prediction in predict(model, cases) if cases else []:
        case = prediction.case
        key = case.source, case.patient, case.exam, BOTH_SIDES if by_exam else case.laterality
        both = [prediction, answers.get(key, prediction)]
        denser = max(both, key=lambda p: int(np.argmax(p.probabilities)))
        label = max(p.case.label for p in both)
        answers[key] = Prediction(replace(case, label=label), denser.probabilities)
    return answers
