"""Write `metrics.json`, `predictions.csv`, `left-out.csv` and `report.html`."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from densa import __version__
from densa.files import write_atomically
from densa.grading.terms import CATEGORIES
from densa.tables import csv_lines
from densa.terminal import print_table
from densa_training.data.cases import Corpus
from densa_training.evaluation import charts
from densa_training.evaluation.metrics import Prediction, summarise
from densa_training.fit.loop import Epoch

HEADLINES = {
    "accuracy": "Accuracy",
    "kappa_linear": "Linear kappa",
    "dense_accuracy": "Dense or not",
    "auc": "Mean AUC",
    "calibration_error": "Calibration error",
}


def write_results(
    out: Path,
    name: str,
    corpus: Corpus,
    predictions: Sequence[Prediction],
    *,
    method: str,
    cautions: Sequence[str],
    settings: dict[str, Any],
    histories: Sequence[Sequence[Epoch]] = (),
    before: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Returns the content of `metrics.json`. Only the two CSV files identify anyone."""
    folds = sorted({p.fold for p in predictions if p.fold})
    sources = sorted({p.case.source for p in predictions})
    metrics = {
        "densa": __version__,
        "name": name,
        "method": method,
        "cautions": list(cautions),
        "pooled": summarise(predictions),
        "before_calibration": before,
        "folds": {str(k): summarise([p for p in predictions if p.fold == k]) for k in folds},
        "sources": {s: summarise([p for p in predictions if p.case.source == s]) for s in sources},
        "left_out": [{"source": s, "count": n, "reason": r} for s, n, r in corpus.omissions],
        "learning": [[epoch.model_dump() for epoch in history] for history in histories],
        "settings": settings,
    }
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(out / "metrics.json", json.dumps(metrics, indent=1).encode())
    heading = ["patient_id", "laterality", "fold", "label", "predicted"]
    heading += [*(f"p_{category}" for category in CATEGORIES), "source"]
    _write_csv(out / "predictions.csv", heading, map(_row, predictions))
    left_out = ([item.source, item.item, item.reason] for item in corpus.left_out)
    _write_csv(out / "left-out.csv", ["source", "item", "reason"], left_out)
    pages = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    page = pages.get_template("report.html").render(
        metrics,
        parts=_parts(metrics),
        headlines=HEADLINES,
        categories=CATEGORIES,
        curves=charts.roc_and_calibration(predictions),
        learning_curves=charts.learning(histories) if histories else {},
    )
    write_atomically(out / "report.html", page.encode())
    return metrics


def print_headlines(metrics: dict[str, Any]) -> None:
    print(f"\n{metrics['method']}")
    rows = [
        [name, part["cases"], *("-" if part[k] is None else f"{part[k]:.3f}" for k in HEADLINES)]
        for name, part in _parts(metrics)
    ]
    print_table(["", "Cases", *HEADLINES.values()], rows)
    for caution in metrics["cautions"]:
        print(f"Caution: {caution}")


def _parts(metrics: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    parts = [("Pooled", metrics["pooled"])]
    if metrics["before_calibration"]:
        parts.append(("Before calibration", metrics["before_calibration"]))
    if len(metrics["sources"]) > 1:
        parts += metrics["sources"].items()
    return parts + [(f"Fold {number}", part) for number, part in metrics["folds"].items()]


def _row(prediction: Prediction) -> list[object]:
    case, probabilities = prediction.case, prediction.probabilities
    predicted = CATEGORIES[int(np.argmax(probabilities))]
    patient = case.patient.partition("/")[2]
    rounded = [round(p, 6) for p in probabilities]
    return [patient, case.laterality, prediction.fold, case.label, predicted, *rounded, case.source]


def _write_csv(path: Path, heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    write_atomically(path, "".join(csv_lines([heading, *rows])).encode())
