"""The result for one exam, from which every report and listing is made."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Literal, Self

from densa.frozen import Stored
from densa.grading.selection import Selection
from densa.grading.terms import CATEGORIES, Category, Side, View

# A runner-up this close in probability makes a result borderline, unless the model has fitted
# its own gap. The band is wider between b and c, where the patient's letter changes from
# "not dense" to "dense".
BORDERLINE_GAP = 0.2
DENSE_GAP_FACTOR = 1.5
# In steps of category.
VIEW_DISAGREEMENT = 1.0
SIDE_DISAGREEMENT = 2


def runner_up(p: Sequence[float]) -> tuple[Category, float]:
    """The likelier neighbour of the likeliest category, and the gap that makes it borderline."""
    top = p.index(max(p))
    rival = max((k for k in (top - 1, top + 1) if 0 <= k < len(p)), key=p.__getitem__)
    factor = DENSE_GAP_FACTOR if {top, rival} == {1, 2} else 1
    return CATEGORIES[rival], (p[top] - p[rival]) / factor


class Grade(Stored):
    """A category with the probabilities behind it."""

    category: Category
    probabilities: tuple[float, ...]
    score: float
    """The expected category, from 1 (a) to 4 (d). It is not a percent density."""
    borderline: Category | None
    """The neighbouring category, when it is nearly as likely."""

    @classmethod
    def of(
        cls, probabilities: Sequence[float], gap: float = BORDERLINE_GAP, **fields: object
    ) -> Self:
        p = [float(value) for value in probabilities]
        rival, lead = runner_up(p)
        return cls(
            category=CATEGORIES[p.index(max(p))],
            probabilities=tuple(round(value, 4) for value in p),
            score=round(1 + sum(k * value for k, value in enumerate(p)), 2),
            borderline=rival if lead < gap else None,
            **fields,
        )

    @property
    def density(self) -> tuple[int, float]:
        """Sorts grades from the fattiest to the densest."""
        return self.category.rank, self.score


class BreastGrade(Grade):
    views: tuple[View, ...]
    view_scores: dict[View, float] = {}
    """Each view's score by itself, from models that read one view at a time."""


class ImageOutcome(Stored):
    sop_uid: str
    side: Side | None
    view: View | None
    used: bool
    reason: str | None


class Prior(Stored):
    """The category of the patient's latest earlier exam."""

    category: Category
    study_date: date
    by: Literal["radiologist", "densa"]

    def change_to(self, today: Category | None) -> str | None:
        """What is remarkable about the change, if anything is."""
        if not today:
            return None
        changes = []
        if today.is_dense != self.category.is_dense:
            changes.append(
                "from not dense to dense" if today.is_dense else "from dense to not dense"
            )
        if (steps := abs(today.rank - self.category.rank)) > 1:
            changes.append(f"by {steps} categories")
        return ", ".join(changes) or None


class Assessment(Stored):
    """Either `category` or `reason` is set."""

    study_uid: str | None
    patient_id: str | None = None
    accession: str | None = None
    study_date: date | None = None
    category: Category | None = None
    reason: str | None = None
    probabilities: tuple[float, ...] | None = None
    score: float | None = None
    borderline: Category | None = None
    model: str
    model_digest: str
    breasts: dict[Side, BreastGrade] = {}
    notes: tuple[str, ...] = ()
    prior: Prior | None = None
    images: tuple[ImageOutcome, ...] = ()

    @property
    def used(self) -> frozenset[str]:
        return frozenset(image.sop_uid for image in self.images if image.used)


def deciding(breasts: Mapping[Side, BreastGrade]) -> BreastGrade:
    """BI-RADS 5th edition: where the breasts differ, the denser one decides."""
    return max(breasts.values(), key=lambda breast: breast.density)


def cautions(breasts: Mapping[Side, BreastGrade], selection: Selection) -> list[str]:
    """What the reader should know about how these grades came about."""
    notes = []
    for side, breast in breasts.items():
        name = f"{side.word.capitalize()} breast"
        images = [selection.chosen[side, view] for view in breast.views]
        if len(images) == 1:
            notes.append(f"{name} assessed from one view ({breast.views[0]}).")
        if any(image.synthetic for image in images):
            notes.append(f"{name} assessed from synthetic 2D.")
        if any(image.implant_displaced for image in images):
            notes.append(f"{name} assessed from implant-displaced views.")
        if any(image.partial for image in images):
            notes.append(f"{name} assessed from a partial view.")
        if any(image.doubtful for image in images):
            notes.append(f"{name}: the header hints at a special view. Check the images.")
        scores = breast.view_scores.values()
        if scores and max(scores) - min(scores) >= VIEW_DISAGREEMENT:
            notes.append(f"{name}: CC and MLO disagree by a category or more. Check the images.")
    ranks = [breast.category.rank for breast in breasts.values()]
    if ranks and max(ranks) - min(ranks) >= SIDE_DISAGREEMENT:
        notes.append("The breasts differ by two categories or more. Check the images.")
    return notes
