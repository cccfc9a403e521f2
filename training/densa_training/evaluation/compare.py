"""Compare two models, by study, on the same patients, whom neither was trained on."""

from collections.abc import Sequence
from pathlib import Path

from densa.protocol.retraining import Comparison, Standing
from densa_training.data.cases import Case
from densa_training.data.datasets.samples import Found
from densa_training.data.folds import patient_groups
from densa_training.data.provenance import seen_by
from densa_training.evaluation.evaluate import corpus_for, predict
from densa_training.evaluation.metrics import Prediction, by_study, summarise
from densa_worker.inference.model import Model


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
    answers = [
        _answers(model, [case for case in corpus if case.patient in unseen])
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


def _answers(model: Model, cases: Sequence[Case]) -> dict[tuple[str, str, str], Prediction]:
    studies = by_study(predict(model, cases)) if cases else []
    return {prediction.case.study: prediction for prediction in studies}
