"""TwoViewDensityNet's ablations: python benchmarks/ablations.py DATA"""

import sys
from pathlib import Path

from densa_training.data.folds import patient_groups
from small_run import SMALL, cross_validate, prepare

ABLATIONS = (
    "preprocessing.enhancement=magma",
    "preprocessing.enhancement=none",
    "preprocessing.enhancement=clahe",
    "preprocessing.enhancement=equalise",
    "network.views=1",
    "augmentation.flips=true",
    "loss.kind=weighted-cross-entropy",
    "loss.kind=squared-error",
)

if __name__ == "__main__":
    for change in ABLATIONS:
        recipe, cases = prepare("two-view-resnet50", Path(sys.argv[1]), [*SMALL, change])
        cross_validate(change, recipe, cases, patient_groups(cases))
