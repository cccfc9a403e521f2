"""What the reports say. Codes and our own text are ASCII, so they fit any character set."""

from typing import NamedTuple

from densa import NOTICE
from densa.grading.assessment import Assessment, Grade, Prior
from densa.grading.terms import CATEGORIES, Category, Side, View

ALGORITHM = "Densa breast density"
PRIVATE_SCHEME = "99DENSA"


class Term(NamedTuple):
    """A SNOMED concept, with the SRT code that older readers know it by."""

    sct: str
    srt: str
    meaning: str


BREAST_COMPOSITION = Term("129715009", "F-01710", "Breast composition")
COMPOSITIONS = {
    Category.A: Term("129716005", "F-01711", "Almost entirely fat"),
    Category.B: Term("129717001", "F-01712", "Scattered fibroglandular densities"),
    Category.C: Term("129718006", "F-01713", "Heterogeneously dense"),
    Category.D: Term("129719003", "F-01714", "Extremely dense"),
}
BREASTS = {
    Side.RIGHT: Term("73056007", "T-04020", "Right breast"),
    Side.LEFT: Term("80248007", "T-04030", "Left breast"),
    None: Term("63762007", "T-04080", "Both breasts"),
}
VIEWS = {
    View.CC: Term("399162004", "R-10242", "cranio-caudal"),
    View.MLO: Term("399368009", "R-10226", "medio-lateral oblique"),
}
# 21 CFR 900.12(c)(1)(vi)
MQSA = {
    Category.A: "The breasts are almost entirely fatty.",
    Category.B: "There are scattered areas of fibroglandular density.",
    Category.C: "The breasts are heterogeneously dense, which may obscure small masses.",
    Category.D: "The breasts are extremely dense, which lowers the sensitivity of mammography.",
}
REPLACES = "Replaces an earlier Densa result for this study."


def model_version(assessment: Assessment) -> str:
    return f"{assessment.model} ({assessment.model_digest})"


def letter(category: Category, borderline: Category | None) -> str:
    return f"{category} (borderline with {borderline})" if borderline else str(category)


def headline(assessment: Assessment) -> str:
    if not assessment.category:
        reason = str(assessment.reason).encode("ascii", "replace").decode()
        return f"Breast density was not assessed: {reason}."
    stated = letter(assessment.category, assessment.borderline)
    return f"BI-RADS density {stated}. {MQSA[assessment.category]}"


def short_headline(assessment: Assessment) -> str:
    if not assessment.category:
        return headline(assessment)
    stated = letter(assessment.category, assessment.borderline)
    prior = assessment.prior
    if prior and prior.change_to(assessment.category):
        stated += f", changed from {prior.category} in {prior.study_date.year},"
    return f"BI-RADS density {stated} for the study, unverified"


def chances(grade: Grade) -> str:
    """Named as probabilities, since "b 55%" alone reads as a percent density."""
    each = (f"{c} {p:.0%}" for c, p in zip(CATEGORIES, grade.probabilities, strict=True))
    return f"Probability of {', '.join(each)}"


def earlier(prior: Prior, today: Category | None) -> str:
    who = "the radiologist" if prior.by == "radiologist" else "Densa"
    line = f"Earlier exam of {prior.study_date}: density {prior.category}, by {who}."
    if change := prior.change_to(today):
        line += f" Changed {change}. Check the patient and the images."
    return line


def remarks(assessment: Assessment) -> list[str]:
    """The earlier category, and the notes."""
    prior = [earlier(assessment.prior, assessment.category)] if assessment.prior else []
    return [*prior, *assessment.notes]


def summary(assessment: Assessment, replaces: bool) -> list[str]:
    """The whole result in a few lines, the most important first."""
    lines = [headline(assessment)]
    for side, breast in assessment.breasts.items():
        lines.append(
            f"{BREASTS[side].meaning}: {letter(breast.category, breast.borderline)}, from "
            f"{' and '.join(breast.views)}. Score {breast.score:.1f} of 4. {chances(breast)}."
        )
    lines += [*remarks(assessment), *([REPLACES] if replaces else []), NOTICE]
    return [*lines, f"BI-RADS 5th edition categories. Model {model_version(assessment)}."]
