"""TwoViewDensityNet's ablations: python benchmarks/ablations.py DATA"""

import sys
from pathlib import Path

from densa_training.data.folds import patient_groups
from small_run import cross_validate, prepare

ABLATIONS = (
    "preprocessing.enhancement=magma",
    "preprocessing.enhancement=none",
    "preprocessing.enhancement=clahe",
    "preprocessing.enhancement=equalise",
    "network.views=1",
    "loss.kind=weighted-cross-entropy",
    "loss.kind=squared-error",
)

if __name__ == "__main__":
    for change in ABLATIONS:
        recipe, cases = prepare(Path(sys.argv[1]), [change])
        cross_validate(change, recipe, cases, patient_groups(cases))
