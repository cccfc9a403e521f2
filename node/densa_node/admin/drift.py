"""Notice a scanner whose mix of categories, or whose agreement with the labels, has changed."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, timedelta

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import func, select

from densa.grading.terms import CATEGORIES, Category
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


class DriftWatch:
    def __init__(self, data: DataFolder) -> None:
        self.data = data
        self._found: list[str] = []
        self._fresh_until = 0.0

    def problems(self) -> list[str]:
        """Pages and metrics ask every few seconds, so a slow answer is kept for a while."""
        if (start := time.monotonic()) >= self._fresh_until:
            self._found = list(_find_drift(self.data))
            took = time.monotonic() - start
            self._fresh_until = start + (100 * took if took > 0.02 else 0)
        return self._found


def _find_drift(data: DataFolder) -> Iterator[str]:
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
            yield f"scanner {scanner} has drifted in the last {RECENT_DAYS} days: {change}"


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
    (before, now), pooled = same / totals, same.sum() / totals.sum()
    error = math.sqrt(pooled * (1 - pooled) * (1 / totals).sum())
    if before - now < max(MIN_CHANGE, _Z * error):
        return None
    return f"{now:.0%} of its studies get the radiologist's category, after {before:.0%}"
