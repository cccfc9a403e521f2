"""Calibrate an existing model to a site's labels."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from densa.errors import DensaError
from densa.model_card import Calibration, ModelCard
from densa.protocol.retraining import MIN_CALIBRATION_PATIENTS, Comparison
from densa_training.data.cases import Case, Corpus
from densa_training.data.folds import Fold, Indices, describe_count, make_folds, patient_groups
from densa_training.data.provenance import is_reserved, patient_digests
from densa_training.evaluation.compare import comparison_of
from densa_training.evaluation.evaluate import overlap_cautions, served_logits, served_predictions
from densa_training.evaluation.metrics import Prediction, summarise_studies
from densa_training.evaluation.report import add_comparison, write_results
from densa_training.fit.calibration import fit_borderline, fit_likelihood, fit_to_labels
from densa_training.fit.model_folder import headline, write_calibrated
from densa_worker.inference.grade import Logits
from densa_worker.inference.model import Model

KEPT = "New boundaries agreed no better with your radiologists, so the old ones were kept."
_FOLDS = 5


class Calibrated(NamedTuple):
    metrics: dict[str, Any]
    comparison: Comparison


def calibrate(
    model: Model,
    corpus: Corpus,
    out: Path,
    name: str,
    per_scanner: bool = False,
    reserve: bool = False,
) -> Calibrated:
    """Write a model with the same weights, and boundaries that suit these labels.

    Every patient is scored by boundaries that were fitted without her. With `reserve`, a fixed
    fifth of the patients are only scored.
    """
    card, everyone = model.card, _Graded(corpus.cases, served_logits(model, corpus.cases))
    is_set_aside = np.array([reserve and is_reserved(case.patient) for case in corpus.cases])
    usable, set_aside = (
        everyone.part(np.flatnonzero(rows)) for rows in (~is_set_aside, is_set_aside)
    )
    groups = patient_groups(usable.cases) if usable.cases else np.zeros(0, np.intp)
    if len(set(groups)) < MIN_CALIBRATION_PATIENTS:
        count = describe_count(usable.cases, groups)
        besides = " besides the fifth that is set aside" if reserve else ""
        raise DensaError(
            f"calibration needs {MIN_CALIBRATION_PATIENTS} patients{besides}, not {count}"
        )
    folds = make_folds(usable.cases, groups, _FOLDS, 0.5, 0)
    sizes = {s: len({c.patient for c in usable.cases if c.scanner == s}) for s in usable.scanners}
    own = sorted(s for s, size in sizes.items() if per_scanner and size >= MIN_CALIBRATION_PATIENTS)
    fit = partial(_fitted, start=card, scanners=own)
    move = _kappa(_held_out(usable, folds, fit)) > _kappa(usable.predictions(card))
    if not move:
        fit = partial(_confidence_only, start=card)
    fitted = fit(usable).model_copy(update={"name": name})
    after = _held_out(usable, folds, fit) + set_aside.predictions(fitted)
    before = everyone.predictions(card)
    cautions = [*overlap_cautions(model, corpus.cases), *([] if move else [KEPT])]
    if per_scanner and (few := sorted(sizes.keys() - own)):
        cautions += [
            f"With fewer than {MIN_CALIBRATION_PATIENTS} patients, these scanners share the "
            f"site's boundaries: {', '.join(few)}."
        ]
    comparison = comparison_of(fitted, after, card, before)
    metrics = write_results(
        out,
        name,
        corpus,
        after,
        method=f"{card.name}, calibrated on four fifths of the patients and scored on the rest, "
        "in turn.",
        cautions=cautions,
        settings={
            "model": card.name,
            "digest": card.digest,
            "boundaries_moved": move,
            "scanners": list(fitted.scanners),
        },
        before=before,
    )
    add_comparison(out, comparison)
    sources = Counter(f"{case.source} (calibration)" for case in usable.cases)
    write_calibrated(
        out,
        model,
        name=name,
        calibration=fitted.calibration,
        scanners=fitted.scanners,
        sources=sources,
        patients=patient_digests(usable.cases, card.training.salt),
        results=headline(metrics),
    )
    return Calibrated(metrics, comparison)


@dataclass(frozen=True)
class _Graded:
    cases: Sequence[Case]
    logits: Logits

    @property
    def scanners(self) -> set[str]:
        return {case.scanner for case in self.cases} - {""}

    def part(self, rows: Indices) -> "_Graded":
        return _Graded([self.cases[row] for row in rows], self.logits[rows])

    def of_scanner(self, scanner: str) -> "_Graded":
        return self.part(np.flatnonzero([case.scanner == scanner for case in self.cases]))

    def predictions(self, card: ModelCard, fold: int | None = None) -> list[Prediction]:
        return served_predictions(card, self.cases, self.logits, fold)

    def with_confidence(self, placed: Calibration) -> Calibration:
        confident = fit_likelihood(self.logits, self.cases, placed, boundaries=False)
        return fit_borderline(self.logits, [case.study for case in self.cases], confident)

    def with_boundaries(self, start: Calibration) -> Calibration:
        return (
            self.with_confidence(fit_to_labels(self.logits, self.cases, start))
            if self.cases
            else start
        )


def _fitted(graded: _Graded, start: ModelCard, scanners: Sequence[str]) -> ModelCard:
    """A scanner's boundaries start from the site's, and move as far as its studies warrant."""
    shared = graded.with_boundaries(start.calibration)
    own = {scanner: graded.of_scanner(scanner).with_boundaries(shared) for scanner in scanners}
    return start.model_copy(update={"calibration": shared, "scanners": own})


def _confidence_only(graded: _Graded, start: ModelCard) -> ModelCard:
    return start.model_copy(update={"calibration": graded.with_confidence(start.calibration)})


def _held_out(
    graded: _Graded, folds: Sequence[Fold], fit: Callable[[_Graded], ModelCard]
) -> list[Prediction]:
    predictions = []
    for number, fold in enumerate(folds, 1):
        card = fit(graded.part(np.concatenate([fold.training, fold.validation])))
        predictions += graded.part(fold.held_out).predictions(card, number)
    return predictions


def _kappa(predictions: Sequence[Prediction]) -> float:
    return float(summarise_studies(predictions)["kappa_linear"] or 0)
