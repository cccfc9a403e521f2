"""The two-view recipe, shrunk so that a five-fold run takes minutes on one core."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from densa.terminal import progress_bar
from densa_training.data.cases import Case, build_corpus
from densa_training.data.datasets import cbis, read_datasets
from densa_training.data.folds import Indices, make_folds
from densa_training.evaluation.metrics import summarise
from densa_training.fit.cross_validation import Run
from densa_training.fit.machine import Machine
from densa_training.fit.recipe import Recipe, load_recipe

SMALL = (
    "network.backbone=resnet18.tv_in1k",
    "preprocessing.height=168",
    "preprocessing.width=112",
    "schedule.learning_rate=0.001",
    "schedule.batch_size=8",
    "schedule.decay=cosine",
    "schedule.epochs=8",
)


def prepare(data: Path, changes: Sequence[str]) -> tuple[Recipe, list[Case]]:
    recipe = load_recipe("two-view-resnet50", [*SMALL, *changes])
    found = read_datasets([data], cbis.Split.TRAINING)
    return recipe, build_corpus(found, recipe.preprocessing, recipe.network.views, None).cases


def cross_validate(title: str, recipe: Recipe, cases: Sequence[Case], groups: Indices) -> None:
    folds = make_folds(cases, groups, 5, recipe.schedule.validation_share, 0)
    with tempfile.TemporaryDirectory() as out, progress_bar() as bar:
        run = Run(recipe, cases, Machine.best(None), 0, Path(out), len(folds), bar)
        result = summarise(run.cross_validate(folds)[1])
    figures = [
        "{:.2f} ({:.2f}-{:.2f})".format(result[key], *result["intervals"][key])
        for key in ("accuracy", "kappa_linear")
    ]
    print(f"| {title} | {result['cases']} | {' | '.join(figures)} |", flush=True)
