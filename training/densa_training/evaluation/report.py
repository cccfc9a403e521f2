"""Write `metrics.json`, `predictions.csv`, `left-out.csv` and `report.html`."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from densa import __version__
from densa.files import write_atomically
from densa.grading.terms import CATEGORIES
from densa.protocol.retraining import COMPARISON_FILE, Comparison
from densa.tables import csv_lines
from densa.terminal import print_table
from densa_training.data.cases import Corpus, omissions
from densa_training.data.datasets.samples import LeftOut
from densa_training.evaluation import charts
from densa_training.evaluation.metrics import Prediction, by_study, summarise, summarise_studies
from densa_training.fit.loop import Epoch

HEADLINES = {
    "accuracy": "Accuracy",
    "kappa_linear": "Linear kappa",
    "dense_accuracy": "Dense or not",
    "auc": "Mean AUC",
    "calibration_error": "Calibration error",
}
_PAGES = Environment(
    loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
)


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
    before: Sequence[Prediction] = (),
) -> dict[str, Any]:
    """Returns the content of `metrics.json`. Only the two CSV files identify anyone."""
    metrics = {
        "densa": __version__,
        "name": name,
        "method": method,
        "cautions": list(cautions),
        "by_study": _summaries(summarise_studies, predictions, before),
        **_summaries(summarise, predictions, before),
        "left_out": [
            {"source": s, "count": n, "reason": r} for s, n, r in omissions(corpus.left_out)
        ],
        "learning": [[epoch.model_dump() for epoch in history] for history in histories],
        "settings": settings,
    }
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(out / "metrics.json", json.dumps(metrics, indent=1).encode())
    heading = ["patient_id", "laterality", "fold", "label", "predicted"]
    heading += [*(f"p_{category}" for category in CATEGORIES), "source"]
    _write_csv(out / "predictions.csv", heading, map(_row, predictions))
    write_left_out(out, corpus.left_out)
    page = _PAGES.get_template("report.html").render(
        metrics,
        parts=_parts(metrics),
        headlines=HEADLINES,
        categories=CATEGORIES,
        curves=charts.roc_and_calibration(by_study(predictions)),
        learning_curves=charts.learning(histories) if histories else {},
    )
    write_atomically(out / "report.html", page.encode())
    return metrics


def add_comparison(out: Path, comparison: Comparison) -> None:
    """Write `comparison.json`, and put its verdict at the top of the report, if there is one."""
    if (report := out / "report.html").exists():
        section = _PAGES.get_template("comparison.html").render(comparison=comparison)
        top, _, rest = report.read_text("utf-8").partition('<section id="verdict">')
        page = f'{top}<section id="verdict">{section}</section>{rest.partition("</section>")[2]}'
        write_atomically(report, page.encode())
    write_atomically(out / COMPARISON_FILE, comparison.model_dump_json().encode())


def write_left_out(out: Path, left_out: Iterable[LeftOut]) -> None:
    rows = ([item.source, item.item, item.reason] for item in left_out)
    _write_csv(out / "left-out.csv", ["source", "item", "reason"], rows)


def _summaries(
    measure: Callable[[Sequence[Prediction]], dict[str, Any]],
    predictions: Sequence[Prediction],
    before: Sequence[Prediction],
) -> dict[str, Any]:
    folds = sorted({p.fold for p in predictions if p.fold})
    sources = sorted({p.case.source for p in predictions})
    return {
        "pooled": measure(predictions),
        "before_calibration": measure(before) if before else None,
        "folds": {str(k): measure([p for p in predictions if p.fold == k]) for k in folds},
        "sources": {s: measure([p for p in predictions if p.case.source == s]) for s in sources},
    }


def print_headlines(metrics: dict[str, Any]) -> None:
    print(f"\n{metrics['method']}")
    rows = [
        [name, part["cases"], *("-" if part[k] is None else f"{part[k]:.3f}" for k in HEADLINES)]
        for name, part in _parts(metrics)
    ]
    print_table(["", "Cases", *HEADLINES.values()], rows)
    if (same := metrics["by_study"]["pooled"]["same_on_both_sides"]) is not None:
        print(f"Both breasts got the same category in {same:.0%} of the exams that have two.")
    for caution in metrics["cautions"]:
        print(f"Caution: {caution}")


def _parts(metrics: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """The rows of the table: studies first, because a study's category is what is reported."""
    parts = []
    for unit, summaries in (("By study", metrics["by_study"]), ("By breast", metrics)):
        parts.append((unit, summaries["pooled"]))
        if summaries["before_calibration"]:
            parts.append((f"{unit}, before calibration", summaries["before_calibration"]))
        if len(summaries["sources"]) > 1:
            parts += [(f"{unit}, {name}", part) for name, part in summaries["sources"].items()]
    folds = metrics["by_study"]["folds"]
    return parts + [(f"By study, fold {number}", part) for number, part in folds.items()]


def _row(prediction: Prediction) -> list[object]:
    case, probabilities = prediction.case, prediction.probabilities
    predicted = CATEGORIES[int(np.argmax(probabilities))]
    patient = case.patient.partition("/")[2]
    rounded = [round(p, 6) for p in probabilities]
    return [patient, case.laterality, prediction.fold, case.label, predicted, *rounded, case.source]


def _write_csv(path: Path, heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    write_atomically(path, "".join(csv_lines([heading, *rows])).encode())
