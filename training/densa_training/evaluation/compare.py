"""Compare two models, by study, on the same patients, whom neither was trained on."""

from collections.abc import Sequence
from pathlib import Path

from densa.model_card import ModelCard
from densa.protocol.retraining import COMPARED_MEASURES, Comparison, Standing
from densa_training.data.cases import Case
from densa_training.data.datasets.samples import Found
from densa_training.data.folds import patient_groups
from densa_training.data.provenance import seen_by
from densa_training.evaluation.evaluate import corpus_for, predict
from densa_training.evaluation.metrics import Prediction, by_study, kappa_gain, summarise
from densa_worker.inference.model import Model


def compare(
    candidate: Model,
    active: Model,
    found: Sequence[Found],
    cache: Path | None,
    stored: Sequence[Case] = (),
) -> Comparison:
    models = candidate, active
    corpora = [corpus_for(model, found, cache, stored).cases for model in models]
    cases = corpora[0]
    seen = {patient for model in models for patient in seen_by(model.card, cases)}
    groups = patient_groups(cases)
    tainted = {group for case, group in zip(cases, groups, strict=True) if case.patient in seen}
    unseen = {case.patient for case, g in zip(cases, groups, strict=True) if g not in tainted}
    answers = []
    for model, corpus in zip(models, corpora, strict=True):
        new_to_both = [case for case in corpus if case.patient in unseen]
        answers.append(predict(model, new_to_both) if new_to_both else [])
    return comparison_of(candidate.card, answers[0], active.card, answers[1])


def comparison_of(
    candidate: ModelCard,
    after: Sequence[Prediction],
    active: ModelCard,
    before: Sequence[Prediction],
) -> Comparison:
    """On the studies that both have answered."""
    answers = [{p.case.study: p for p in by_study(breasts)} for breasts in (after, before)]
    shared = sorted(answers[0].keys() & answers[1].keys())
    new, old = ([studies[key] for key in shared] for studies in answers)
    return Comparison(
        candidate=_standing(candidate, new),
        active=_standing(active, old),
        patients=len({prediction.case.patient for prediction in new}),
        cases=len(shared),
        gain_interval=kappa_gain(new, old) if shared else None,
    )


def _standing(card: ModelCard, studies: Sequence[Prediction]) -> Standing:
    summary = summarise(studies) if studies else {}
    figures = {name: summary.get(name) for name in COMPARED_MEASURES}
    return Standing(name=card.name, digest=card.digest, **figures)
