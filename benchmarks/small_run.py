"""Five-fold runs of a paper's recipe that print one row of a table."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from densa.terminal import progress_bar
from densa_training.data.cases import Case, build_corpus
from densa_training.data.datasets import cbis, read_datasets
from densa_training.data.folds import Fold, Indices, make_folds
from densa_training.evaluation.metrics import Prediction, summarise
from densa_training.fit.cross_validation import Run
from densa_training.fit.machine import Machine
from densa_training.fit.recipe import Recipe, load_recipe

SMALL = (
    "network.backbone=resnet18.tv_in1k",
    "preprocessing.height=168",
    "preprocessing.width=112",
    "schedule.learning_rate=2e-4",
)
"""Shrinks the two-view recipe, so that a run takes a minute or two on one core."""


def prepare(name: str, data: Path, changes: Sequence[str]) -> tuple[Recipe, list[Case]]:
    recipe = load_recipe(name, changes)
    found = read_datasets([data], cbis.Split.TRAINING)
    return recipe, build_corpus(found, recipe.preprocessing, recipe.network.views, None).cases


def five_folds(recipe: Recipe, cases: Sequence[Case], groups: Indices) -> list[Fold]:
    return make_folds(cases, groups, 5, recipe.schedule.validation_share, 0)


@contextmanager
def new_run(recipe: Recipe, cases: Sequence[Case]) -> Iterator[Run]:
    with tempfile.TemporaryDirectory() as out, progress_bar() as bar:
        yield Run(recipe, cases, Machine.best(None), 0, Path(out), 5, bar)


def cross_validate(title: str, recipe: Recipe, cases: Sequence[Case], groups: Indices) -> None:
    with new_run(recipe, cases) as run:
        results, predictions = run.cross_validate(five_folds(recipe, cases, groups))
    print_row(title, predictions, max(result.history[-1].training_loss for result in results))


def print_row(title: str, predictions: Sequence[Prediction], training_loss: float) -> None:
    result = summarise(predictions)
    figures = [
        "{:.2f} ({:.2f}-{:.2f})".format(result[key], *result["intervals"][key])
        for key in ("accuracy", "kappa_linear")
    ]
    row = title, result["cases"], f"{training_loss:.2f}", *figures
    print(f"| {' | '.join(map(str, row))} |", flush=True)
