"""Does a breast keep its category? python benchmarks/robustness.py DATA... [--model NAME|DIR]

For CBIS-DDSM it takes the test split. It reads no labels.
"""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from densa.errors import UnusableImage
from densa.grading.terms import Slot
from densa.model_card import find_model
from densa_training.data.datasets import cbis, read_datasets
from densa_training.data.datasets.samples import Sample
from densa_training.data.loading import load_picture
from densa_worker.imaging.pictures import Picture
from densa_worker.imaging.preprocessing import crop_breast
from densa_worker.inference.grade import grade_breasts
from densa_worker.inference.model import Model
from perturbations import PERTURBATIONS


def exams_of(data: Sequence[Path]) -> list[dict[Slot, Picture]]:
    exams: dict[object, dict[Slot, Sample]] = defaultdict(dict)
    for sample in read_datasets(data, cbis.Split.TEST):
        if isinstance(sample, Sample):
            exams[sample.patient, sample.exam][sample.slot] = sample
    return [
        {slot: load_picture(s.path, s.film) for slot, s in views.items()}
        for views in exams.values()
    ]


def ranks(model: Model, exam: dict[Slot, Picture]) -> list[int | None]:
    """Each breast's category as the node grades it: from the views that it does not refuse."""
    crops = {}
    for slot, picture in exam.items():
        with suppress(UnusableImage):
            crops[slot] = crop_breast(picture, slot[1], model.card.preprocessing)
    features = dict(zip(crops, model.embed([*crops.values()], [*crops]), strict=True))
    breasts, _ = grade_breasts(features, model)
    sides = sorted({side for side, _ in exam})
    return [breasts[side].category.rank if side in breasts else None for side in sides]


def print_agreement(title: str, before: Sequence[int | None], after: Sequence[int | None]) -> None:
    steps = [
        None if b is None else abs(a - b)
        for a, b in zip(before, after, strict=True)
        if a is not None
    ]
    far = sum(step is not None and step > 1 for step in steps)
    same = np.mean([step == 0 for step in steps])
    print(
        f"| {title} | {same:.1%} of {len(steps)} | {far} two steps | {steps.count(None)} refused |",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--model")
    options = parser.parse_args()
    model, exams = Model(find_model(options.model)), exams_of(options.data)
    plain = [rank for exam in exams for rank in ranks(model, exam)]
    for title, change in PERTURBATIONS.items():
        changed = ({slot: change(picture) for slot, picture in exam.items()} for exam in exams)
        print_agreement(title, plain, [rank for exam in changed for rank in ranks(model, exam)])
    if model.precision != torch.float32:
        exact = Model(model.folder, "cpu", torch.float32)
        after = [rank for exam in exams for rank in ranks(exact, exam)]
        print_agreement(f"float32 for {model.precision}", plain, after)
