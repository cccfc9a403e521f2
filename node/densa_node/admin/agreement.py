"""Agreement between the node's categories and the radiologists' labels, and its acceptance."""

from collections import defaultdict
from collections.abc import Mapping
from enum import StrEnum

from sqlalchemy import func, select

from densa.frozen import Frozen
from densa.grading.agreement import (
    MEASURES,
    Agreement,
    Confusion,
    Estimate,
    cell_of,
    empty_confusion,
    measure_agreement,
)
from densa.settings import Acceptance
from densa_node.admin.labels import count_labels
from densa_node.admin.search import ALL_MODELS, MONTH, NOT_STATED, Cohort, in_cohort
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.rows import SHADOWS_REAL_STUDY, Study

SPLITS = ("scanner", "sender", "image_type", "reader", "month", "model")


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    TOO_FEW = "too few"


class Judged(Agreement):
    verdict: Verdict
    verdicts: dict[str, Verdict]
    """For each measure that has a pass mark."""


class SiteAgreement(Judged):
    model: str
    """The model whose categories are counted, or `all`."""
    acceptance: Acceptance
    splits: dict[str, dict[str, Judged]]
    """By scanner, sender and so on. The split by model covers every model."""


def site_agreement(data: DataFolder, cohort: Cohort, active_model: str) -> SiteAgreement:
    """By study. Unless `cohort` names a model, that is the active one; or, while the active one
    has no labelled study, the one that has most."""
    keys = Study.scanner, Study.senders, Study.image_type, Study.reader, MONTH, Study.model
    query = (
        select(Study.label, Study.category, func.count(), *keys)
        .where(Study.label.is_not(None), Study.category.is_not(None), ~SHADOWS_REAL_STUDY)
        .where(*in_cohort(cohort.model_copy(update={"model": None})))
        .group_by(Study.label, Study.category, *keys)
    )
    with data.ledger.reading() as session:
        rows = session.execute(query).all()
    tables: dict[str, dict[str, Confusion]] = {s: defaultdict(empty_confusion) for s in SPLITS}
    for label, category, count, *_, model in rows:
        tables["model"][model or NOT_STATED][cell_of(label, category)] += count
    chosen, whole = cohort.model or _usual_model(tables["model"], active_model), empty_confusion()
    for label, category, count, scanner, senders, image_type, reader, month, model in rows:
        if chosen in (ALL_MODELS, model or NOT_STATED):
            cell = cell_of(label, category)
            whole[cell] += count
            groups = [scanner], senders or [""], [image_type], [reader], [month]
            for split, names in zip(SPLITS, groups, strict=False):
                for name in names:
                    tables[split][name or NOT_STATED][cell] += count
    marks = data.settings.acceptance
    return SiteAgreement(
        **dict(_judged(whole, marks)),
        model=chosen,
        acceptance=marks,
        splits={
            split: {name: _judged(groups[name], marks) for name in sorted(groups)}
            for split, groups in tables.items()
        },
    )


def _usual_model(tables: Mapping[str, Confusion], active: str) -> str:
    if active in tables:
        return active
    return max(tables, key=lambda name: int(tables[name].sum()), default=active)


def _judged(table: Confusion, marks: Acceptance) -> Judged:
    agreement = measure_agreement(table)
    is_enough = agreement.compared >= marks.min_studies
    verdicts = {
        name: _verdict(getattr(agreement, name), mark) if is_enough else Verdict.TOO_FEW
        for name in MEASURES
        if (mark := getattr(marks, name))
    }
    found = {*verdicts.values(), Verdict.PASS if is_enough else Verdict.TOO_FEW}
    worst = next(v for v in (Verdict.FAIL, Verdict.TOO_FEW, Verdict.PASS) if v in found)
    return Judged(**dict(agreement), verdict=worst, verdicts=verdicts)


def _verdict(estimate: Estimate | None, mark: float) -> Verdict:
    """While the interval has the pass mark inside it, the studies are too few to tell."""
    if estimate and estimate.low >= mark:
        return Verdict.PASS
    return Verdict.FAIL if estimate and estimate.high < mark else Verdict.TOO_FEW


class LabelSummary(Frozen):
    """The headline figures without their intervals, and the number of labels."""

    labelled: int
    trainable: int
    waiting: int
    model: str
    compared: int
    confusion: list[list[int]]
    accuracy: float | None
    dense_accuracy: float | None
    kappa_linear: float | None


def label_summary(data: DataFolder, active_model: str) -> LabelSummary:
    found = site_agreement(data, Cohort(), active_model)
    return LabelSummary(
        **dict(count_labels(data)),
        model=found.model,
        compared=found.compared,
        confusion=found.confusion,
        accuracy=found.same_category and found.same_category.value,
        dense_accuracy=found.dense_or_not and found.dense_or_not.value,
        kappa_linear=found.kappa_linear and found.kappa_linear.value,
    )
