"""Fit one network per fold, resumably, and show how far the run has come."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rich.progress import Progress

from densa.files import write_atomically
from densa.frozen import Frozen
from densa.model_card import Calibration
from densa.protocol.retraining import PROGRESS_FILE
from densa_training.data.cases import Case
from densa_training.data.folds import Fold, Indices
from densa_training.data.studies import with_other_breast
from densa_training.evaluation.metrics import Prediction, predictions_of
from densa_training.fit.calibration import fit_borderline, fit_likelihood, fit_to_labels
from densa_training.fit.loop import Epoch, Fit
from densa_training.fit.machine import Machine
from densa_training.fit.recipe import Recipe
from densa_training.fit.teacher import Teacher
from densa_worker.inference.grade import Logits
from densa_worker.inference.network import DensityNetwork


def announce_stage(out: Path, stage: str, **details: object) -> None:
    """Tell whoever watches this run's folder how far it has come."""
    write_atomically(out / PROGRESS_FILE, json.dumps({"stage": stage, **details}).encode())


class FoldResult(Frozen):
    history: list[Epoch]
    offsets: list[float]
    """Where the training studies put the boundaries, if the recipe lets them."""
    validation_logits: list[list[float]]
    held_out_logits: list[list[float]]


@dataclass
class Run:
    """The fits of one training run, numbered from 1. Their checkpoints are kept in `out`."""

    recipe: Recipe
    cases: Sequence[Case]
    machine: Machine
    seed: int
    out: Path
    fits: int
    bar: Progress
    teacher: Teacher | None = None

    def __post_init__(self) -> None:
        self.checkpoints = self.out / "checkpoints"
        self.checkpoints.mkdir(parents=True, exist_ok=True)
        self.stored = self.checkpoints / "frozen"
        self._task = self.bar.add_task("Training", total=self.fits * self.recipe.schedule.epochs)

    def pick(self, indices: Indices) -> list[Case]:
        return [self.cases[index] for index in indices]

    def fit(
        self, number: int, stage: str, fold: Fold, epochs: int | None = None
    ) -> tuple[DensityNetwork, FoldResult]:
        most = self.recipe.schedule.epochs
        training = self.pick(fold.training)
        scores = self.teacher.scores(training) if self.teacher else None
        fit = Fit(self.recipe, training, self.machine, [self.seed, number], scores, self.stored)
        announced = -1

        def show(done: float, history: Sequence[Epoch]) -> None:
            nonlocal announced
            self.bar.update(self._task, description=stage, completed=(number - 1) * most + done)
            if len(history) != announced:
                announced = len(history)
                self._announce(stage, history, (number - 1) * most + done)

        checkpoint = self.checkpoints / f"{number}.safetensors"
        network = fit.run(self.pick(fold.validation), epochs or most, checkpoint, show)
        return network, FoldResult(
            history=fit.history,
            offsets=self._offsets(fit, training),
            validation_logits=self._judged(fit, self.pick(fold.validation)).tolist(),
            held_out_logits=self._judged(fit, self.pick(fold.held_out)).tolist(),
        )

    def _judged(self, fit: Fit, cases: Sequence[Case]) -> Logits:
        studies = [case.study for case in cases]
        return with_other_breast(fit.logits(cases), studies, self.recipe.network.borrowing)

    def _offsets(self, fit: Fit, training: Sequence[Case]) -> list[float]:
        calibration = Calibration()
        if self.recipe.schedule.calibrate == "mix":
            cases = [training[index] for index in self._current(training)]
            calibration = fit_to_labels(self._judged(fit, cases), cases, calibration)
        return list(calibration.offsets)

    def _current(self, cases: Sequence[Case]) -> list[int]:
        """The places of the cases labelled under the current edition; all if there is none."""
        older = self.recipe.schedule.older_sources
        current = [index for index, case in enumerate(cases) if case.source not in older]
        return current or list(range(len(cases)))

    def cross_validate(self, folds: Sequence[Fold]) -> tuple[list[FoldResult], list[Prediction]]:
        results = [self._result(number, folds) for number in range(1, len(folds) + 1)]
        predictions = []
        for index, (fold, result) in enumerate(zip(folds, results, strict=True)):
            # No label of a fold's held-out patients enters its calibration.
            used = [index]
            if self.recipe.schedule.calibrate == "mix":
                used = [other for other in range(len(folds)) if other != index]
            calibration = self.calibration(
                [folds[k] for k in used], [results[k] for k in used], result
            )
            logits = np.array(result.held_out_logits)
            predictions += predictions_of(self.pick(fold.held_out), logits, calibration, index + 1)
        return results, predictions

    def _result(self, number: int, folds: Sequence[Fold]) -> FoldResult:
        finished = self.checkpoints / f"{number}.json"
        if not finished.exists():
            _, result = self.fit(number, f"Fold {number} of {len(folds)}", folds[number - 1])
            write_atomically(finished, result.model_dump_json().encode())
            finished.with_suffix(".safetensors").unlink()
        return FoldResult.model_validate_json(finished.read_bytes())

    def calibration(
        self, folds: Sequence[Fold], results: Sequence[FoldResult], own: FoldResult
    ) -> Calibration:
        """For the network that gave `own`, from cases that these folds did not train on."""
        kind, offsets = self.recipe.schedule.calibrate, np.array(own.offsets)
        if kind == "mix" and len(folds[0].held_out):
            logits = np.concatenate([result.held_out_logits for result in results])
            cases = [case for fold in folds for case in self.pick(fold.held_out)]
            current = self._current(cases)
            unseen = fit_to_labels(logits[current], [cases[k] for k in current], Calibration())
            # A network spreads its training studies wider than new ones, and the folds' networks
            # differ a little from this one. Halfway between the two errs least.
            offsets = (offsets + unseen.offsets) / 2
        else:
            logits = np.concatenate([result.validation_logits for result in results])
            cases = [case for fold in folds for case in self.pick(fold.validation)]
        start = Calibration(offsets=offsets.tolist())
        likeliest = fit_likelihood(logits, cases, start, boundaries=kind == "boundaries")
        return fit_borderline(logits, [case.study for case in cases], likeliest)

    def _announce(self, stage: str, history: Sequence[Epoch], done: float) -> None:
        task, most = self.bar.tasks[self._task], self.recipe.schedule.epochs
        left = task.time_remaining
        state = {
            "epoch": len(history),
            "epochs": most,
            "share": done / (self.fits * most),
            "seconds_left": left,
        }
        announce_stage(self.out, stage, **state)
        if history:
            line = f"{stage}, epoch {len(history)} of {most}: loss {history[-1].training_loss:.3f}"
            if (loss := history[-1].validation_loss) is not None:
                line += f", validation loss {loss:.3f}"
            if left:
                line += f", at most {left / 60:.0f} min left"
            self.bar.console.print(line, highlight=False, soft_wrap=True)
