"""How much a split that ignores patients flatters a model.

    python benchmarks/leaky_folds.py two-view DATA
    python benchmarks/leaky_folds.py four-view DATA

Each leaky run stands beside the same run with folds by patient. Densa itself has no such split.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from densa.model_card import Calibration
from densa_training.data.cases import Case
from densa_training.data.folds import patient_groups
from densa_training.evaluation.metrics import predictions_of
from densa_training.fit.loop import Fit
from densa_training.fit.recipe import Recipe
from small_run import SMALL, cross_validate, five_folds, new_run, prepare, print_row

# A leak pays as far as the network memorises, so train long, and add nothing that the papers lack.
MEMORISING = (
    "schedule.epochs=10",
    "schedule.average_weights=false",
    "schedule.calibrate=confidence",
    "network.borrowing=0",
    "loss.kind=cross-entropy",
)
AS_IN_SECOND_PAPER = (
    "preprocessing.enhancement=clahe",
    "network.shared_weights=false",
    "loss.single_views=0",
    "schedule.learning_rate=1e-4",
)
SECOND_PHASE_EPOCHS = 3


def two_view(data: Path) -> None:
    changes = [*SMALL, *MEMORISING, "schedule.batch_size=8"]
    recipe, pairs = prepare("two-view-resnet50", data, changes)
    cross_validate("Pairs, folds by patient", recipe, pairs, patient_groups(pairs))
    cross_validate("Pairs, folds by pair", recipe, pairs, np.arange(len(pairs)))
    recipe, breasts = prepare("two-view-resnet50", data, [*changes, "network.views=1"])
    images = [
        replace(case, slots=(slot,), crops=(crop,))
        for case in breasts
        for slot, crop in zip(case.slots, case.crops, strict=True)
    ]
    cross_validate("Images, folds by patient", recipe, images, patient_groups(images))
    cross_validate("Images, folds by image", recipe, images, np.arange(len(images)))


def train_before_splitting(recipe: Recipe, cases: Sequence[Case]) -> None:
    """The second paper's two phases: train on everything, then on four fifths, and test on the
    last fifth."""
    fold = five_folds(recipe, cases, patient_groups(cases))[0]
    rest = np.concatenate([fold.training, fold.validation])
    shorter = recipe.schedule.model_copy(update={"epochs": SECOND_PHASE_EPOCHS})
    with new_run(recipe, cases) as run:
        first = Fit(recipe, cases, run.machine, [0], stored=run.stored)
        second_recipe = recipe.model_copy(update={"schedule": shorter})
        second = Fit(second_recipe, run.pick(rest), run.machine, [1], stored=run.stored)
        for title, fit in (("After the first phase", first), ("After the second phase", second)):
            fit.network.load_state_dict(first.network.state_dict())
            for _ in range(fit.recipe.schedule.epochs):
                fit.history.append(fit.train_epoch(lambda _: None))
            tested = run.pick(fold.held_out)
            predictions = predictions_of(tested, fit.logits(tested), Calibration())
            print_row(title, predictions, fit.history[-1].training_loss)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["two-view", data]:
            two_view(Path(data))
        case ["four-view", data]:
            changes = *MEMORISING, *AS_IN_SECOND_PAPER
            train_before_splitting(*prepare("four-view-densenet121", Path(data), changes))
        case _:
            sys.exit(__doc__)
