"""Results as a table with one flat row a study. The node and `densa assess` write the same."""

from collections.abc import Mapping

from densa.grading.assessment import Assessment, BreastGrade
from densa.grading.terms import CATEGORIES, Side

STUDY_COLUMNS = (
    *("id", "accession", "patient_id", "patient_name", "study_date", "study_uid", "state"),
    *("category", "borderline", "reason", "label", "keep", "scanner"),
)
"""What the ledger lists for every study, with or without a result."""
_PROBABILITIES = tuple(f"p_{category}" for category in CATEGORIES)
_BREAST_COLUMNS = ("category", "borderline", "score", *_PROBABILITIES, "views")
COLUMNS = (
    *STUDY_COLUMNS,
    "score",
    *_PROBABILITIES,
    *(f"{side.word}_{column}" for side in Side for column in _BREAST_COLUMNS),
    *("notes", "folder", "model", "model_digest"),
)


def study_row(known: Mapping[str, object], assessment: Assessment | None) -> list[object]:
    """The cells in the order of `COLUMNS`. `known` has those that do not come from a result."""
    cells = _result_cells(assessment) if assessment else {}
    cells.update(known)
    return [cells.get(column) for column in COLUMNS]


def _result_cells(assessment: Assessment) -> dict[str, object]:
    cells = {name: value for name, value in assessment if name in COLUMNS}
    cells["notes"] = " ".join(assessment.notes)
    cells.update(zip(_PROBABILITIES, assessment.probabilities or (), strict=False))
    for side, breast in assessment.breasts.items():
        names = (f"{side.word}_{column}" for column in _BREAST_COLUMNS)
        cells.update(zip(names, _breast_cells(breast), strict=True))
    return cells


def _breast_cells(breast: BreastGrade) -> list[object]:
    views = "+".join(breast.views)
    return [breast.category, breast.borderline, breast.score, *breast.probabilities, views]
