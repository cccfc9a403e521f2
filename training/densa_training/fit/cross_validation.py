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
from densa_training.evaluation.metrics import Prediction
from densa_training.fit.calibration import fit_calibration
from densa_training.fit.loop import Epoch, Fit, Machine
from densa_training.fit.recipe import Recipe
from densa_worker.inference.network import DensityNetwork


class FoldResult(Frozen):
    history: list[Epoch]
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

    def __post_init__(self) -> None:
        self.checkpoints = self.out / "checkpoints"
        self.checkpoints.mkdir(parents=True, exist_ok=True)
        self._task = self.bar.add_task("Training", total=self.fits * self.recipe.schedule.epochs)

    def pick(self, indices: Indices) -> list[Case]:
        return [self.cases[index] for index in indices]

    def fit(
        self, number: int, stage: str, fold: Fold, epochs: int | None = None
    ) -> tuple[DensityNetwork, FoldResult]:
        most = self.recipe.schedule.epochs
        fit = Fit(self.recipe, self.pick(fold.training), self.machine, [self.seed, number])
        announced = -1

        def show(done: float, history: Sequence[Epoch]) -> None:
            nonlocal announced
            self.bar.update(self._task, description=stage, completed=(number - 1) * most + done)
            if len(history) != announced:
                announced = len(history)
                self._announce(stage, history, (number - 1) * most + done)

        checkpoint = self.checkpoints / f"{number}.safetensors"
        network = fit.run(self.pick(fold.validation), epochs or most, checkpoint, show)
        validation = fit.logits(self.pick(fold.validation)).tolist()
        held_out = fit.logits(self.pick(fold.held_out)).tolist()
        result = FoldResult(
            history=fit.history, validation_logits=validation, held_out_logits=held_out
        )
        return network, result

    def cross_validate(self, folds: Sequence[Fold]) -> tuple[list[FoldResult], list[Prediction]]:
        results, predictions = [], []
        for number, fold in enumerate(folds, 1):
            finished = self.checkpoints / f"{number}.json"
            if not finished.exists():
                _, result = self.fit(number, f"Fold {number} of {len(folds)}", fold)
                write_atomically(finished, result.model_dump_json().encode())
                finished.with_suffix(".safetensors").unlink()
            result = FoldResult.model_validate_json(finished.read_bytes())
            calibration = self.calibration([fold], [result])
            rows = calibration.probabilities(np.array(result.held_out_logits)).tolist()
            cases = self.pick(fold.held_out)
            predictions += [Prediction(c, row, number) for c, row in zip(cases, rows, strict=True)]
            results.append(result)
        return results, predictions

    def calibration(self, folds: Sequence[Fold], results: Sequence[FoldResult]) -> Calibration:
        """From the inner validation splits alone."""
        logits = np.concatenate([result.validation_logits for result in results])
        cases = [case for fold in folds for case in self.pick(fold.validation)]
        boundaries = self.recipe.schedule.calibrate == "boundaries"
        return fit_calibration(logits, cases, Calibration(), boundaries)

    def _announce(self, stage: str, history: Sequence[Epoch], done: float) -> None:
        task, most = self.bar.tasks[self._task], self.recipe.schedule.epochs
        left = task.time_remaining
        state = {
            "stage": stage,
            "epoch": len(history),
            "epochs": most,
            "share": done / (self.fits * most),
            "seconds_left": left,
        }
        write_atomically(self.out / PROGRESS_FILE, json.dumps(state).encode())
        if history:
            line = f"{stage}, epoch {len(history)} of {most}: loss {history[-1].training_loss:.3f}"
            if (loss := history[-1].validation_loss) is not None:
                line += f", validation loss {loss:.3f}"
            if left:
                line += f", at most {left / 60:.0f} min left"
            self.bar.console.print(line, highlight=False, soft_wrap=True)
