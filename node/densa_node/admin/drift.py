"""Notice a scanner whose mix of categories, or whose agreement with the labels, has changed."""

import math
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, timedelta

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import func, select

from densa.grading.terms import CATEGORIES, Category
from densa_node.admin.problems import Kind, Problem
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.rows import Study

RECENT_DAYS, EARLIER_DAYS = 30, 180
MIN_STUDIES = 30
MIN_CHANGE = 0.15
"""A smaller share of the studies is not worth an alarm, however sure it is."""
# Chance alone passes each about once in a thousand looks.
_CHI_SQUARED, _Z = 16.27, 3.09
_UNLABELLED = len(CATEGORIES)

Counts = NDArray[np.int64]
"""Earlier and recent, by label or `_UNLABELLED`, by category."""


def find_drift(data: DataFolder) -> Iterator[Problem]:
    """Each model is compared with itself, so that a promotion is no drift."""
    recent = date.fromtimestamp(data.ledger.now()) - timedelta(days=RECENT_DAYS)
    keys = Study.scanner, Study.model, Study.study_date > recent, Study.label, Study.category
    query = select(*keys, func.count()).where(
        Study.study_date > recent - timedelta(days=EARLIER_DAYS),
        Study.category.is_not(None),
        ~Study.trial,
    )
    shape = 2, _UNLABELLED + 1, len(CATEGORIES)
    tables: dict[tuple[str, str], Counts] = defaultdict(lambda: np.zeros(shape, np.int64))
    with data.ledger.reading() as session:
        for scanner, model, is_recent, label, category, n in session.execute(query.group_by(*keys)):
            row = Category(label).rank if label else _UNLABELLED
            tables[scanner or "unnamed", model or ""][
                int(is_recent), row, Category(str(category)).rank
            ] += n
    for (scanner, _), counts in sorted(tables.items()):
        for change in filter(None, (_mix_change(counts), _agreement_change(counts))):
            text = f"scanner {scanner} has drifted in the last {RECENT_DAYS} days: {change}"
            yield Problem(Kind.DRIFT, text, scanner)


def _mix_change(counts: Counts) -> str | None:
    mixes = counts.sum(1)
    totals = mixes.sum(1, keepdims=True)
    if totals.min() < MIN_STUDIES:
        return None
    expected = totals * mixes.sum(0) / totals.sum()
    chi_squared = ((mixes - expected) ** 2 / np.maximum(expected, 1e-9)).sum()
    before, now = mixes / totals
    if chi_squared < _CHI_SQUARED or abs(now - before).sum() / 2 < MIN_CHANGE:
        return None
    earlier, recent = ("/".join(f"{100 * s:.0f}" for s in shares) for shares in (before, now))
    return f"its mix of a/b/c/d is {recent}%, after {earlier}%"


def _agreement_change(counts: Counts) -> str | None:
    labelled = counts[:, :_UNLABELLED]
    totals, same = labelled.sum((1, 2)), labelled.trace(axis1=1, axis2=2)
    if totals.min() < MIN_STUDIES:
        return None
    if not has_risen(totals - same, totals):
        return None
    before, now = same / totals
    return f"{now:.0%} of its studies get the radiologist's category, after {before:.0%}"


def has_risen(counts: Counts, totals: Counts) -> bool:
    """Whether the second share is above the first by `MIN_CHANGE`, and by more than chance."""
    (before, now), pooled = counts / totals, counts.sum() / totals.sum()
    error = math.sqrt(pooled * (1 - pooled) * (1 / totals).sum())
    return bool(now - before >= max(MIN_CHANGE, _Z * error))
