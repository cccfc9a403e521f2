"""How much a split that ignores patients flatters a model: python benchmarks/leaky_folds.py DATA

Each leaky run stands beside the same run with folds by patient. Densa itself has no such split.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from densa_training.data.folds import patient_groups
from small_run import cross_validate, prepare

# A leak pays as far as the network memorises, so train longer and keep the last epoch.
MEMORISING = ("schedule.epochs=8", "schedule.patience=")

if __name__ == "__main__":
    recipe, pairs = prepare(Path(sys.argv[1]), MEMORISING)
    cross_validate("pairs, folds by patient", recipe, pairs, patient_groups(pairs))
    cross_validate("pairs, folds by pair", recipe, pairs, np.arange(len(pairs)))
    recipe, breasts = prepare(Path(sys.argv[1]), [*MEMORISING, "network.views=1"])
    images = [
        replace(case, slots=(slot,), crops=(crop,))
        for case in breasts
        for slot, crop in zip(case.slots, case.crops, strict=True)
    ]
    cross_validate("images, folds by patient", recipe, images, patient_groups(images))
    cross_validate("images, folds by image", recipe, images, np.arange(len(images)))
