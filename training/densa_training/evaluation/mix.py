"""Calibrate an existing model to a site's usual mix of categories, without labels."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from densa import __version__
from densa.errors import DensaError
from densa.files import write_atomically
from densa.grading.terms import CATEGORIES
from densa.model_card import Calibration
from densa.terminal import print_table
from densa_training.data.cases import print_left_out
from densa_training.data.datasets.samples import Image, LeftOut
from densa_training.data.unlabelled import build_views
from densa_training.evaluation.evaluate import served_logits
from densa_training.evaluation.report import write_left_out
from densa_training.fit.calibration import Array, deciding_logits, fit_borderline, fit_to_mix
from densa_training.fit.model_folder import write_calibrated
from densa_worker.inference.grade import Logits
from densa_worker.inference.model import Model

MIN_MIX_STUDIES = 50
CAUTION = (
    "Agreement was not measured. The boundaries are right only if these studies are an "
    "unselected sample of those that the mix describes."
)


def parse_mix(text: str) -> Array:
    """The shares of a, b, c and d, from their percentages."""
    try:
        percentages = np.array([float(part.strip().removesuffix("%")) for part in text.split(",")])
    except ValueError:
        percentages = np.array([])
    if len(percentages) != len(CATEGORIES) or not (percentages > 0).all():
        raise DensaError(
            f"--mix {text} is not four percentages above 0, for a, b, c and d, such as 10,43,39,8"
        )
    if abs(percentages.sum() - 100) > 2:  # each may have been rounded
        raise DensaError(f"--mix {text} adds up to {percentages.sum():g}, not 100")
    return percentages / percentages.sum()


def calibrate_to_mix(
    model: Model,
    found: Sequence[Image | LeftOut],
    mix: Array,
    out: Path,
    name: str,
    cache: Path | None,
) -> dict[str, Any]:
    """Write a model with the same weights that gives these studies about this mix."""
    card = model.card
    cases, left_out = build_views(found, card.preprocessing, card.architecture.views, cache)
    print_left_out(left_out)
    studies = [case.study for case in cases]
    if (count := len(set(studies))) < MIN_MIX_STUDIES:
        raise DensaError(f"--mix needs {MIN_MIX_STUDIES} gradable studies, not {count}")
    logits = served_logits(model, cases)
    deciding = deciding_logits(logits, studies, card.calibration)
    placed = fit_to_mix(deciding, mix, card.calibration, matched=False)
    calibration = fit_borderline(logits, studies, placed)
    metrics = {
        "densa": __version__,
        "name": name,
        "method": f"{card.name}, calibrated to a given mix on {count} studies without labels.",
        "cautions": [CAUTION],
        "mix": {
            "given": mix.round(4).tolist(),
            "before": _mix_of(deciding, card.calibration),
            "after": _mix_of(deciding, calibration),
        },
        "settings": {"model": card.name, "digest": card.digest},
    }
    write_atomically(out / "metrics.json", json.dumps(metrics, indent=1).encode())
    write_left_out(out, left_out)
    sources = Counter(f"{case.source} (mix)" for case in cases)
    write_calibrated(
        out,
        model,
        name=name,
        calibration=calibration,
        scanners={},
        sources=sources,
        patients=(),
        results={},
    )
    return metrics


def _mix_of(logits: Logits, calibration: Calibration) -> list[float]:
    counts = np.bincount(calibration.probabilities(logits).argmax(1), minlength=len(CATEGORIES))
    return (counts / len(logits)).round(4).tolist()


def print_mixes(metrics: dict[str, Any]) -> None:
    print(f"\n{metrics['method']}")
    rows = [[name, *(f"{share:.0%}" for share in mix)] for name, mix in metrics["mix"].items()]
    print_table(["Mix", *CATEGORIES], rows)
    print(f"Caution: {CAUTION}")
