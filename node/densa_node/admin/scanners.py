"""Notice a scanner that has gone silent, or whose studies are no longer assessed."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import date, timedelta

import numpy as np
from sqlalchemy import ColumnElement, func, select

from densa.grading.selection import BETWEEN_SCANNERS
from densa_node.admin.drift import MIN_STUDIES, find_drift, has_risen
from densa_node.admin.problems import Kind, Problem
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.rows import State, Study

WEEKS, USUAL_WEEKS = 4, 3
"""A weekday is a scanner's usual day if it had studies on it in 3 of its last 4 weeks."""
RETIRED_DAYS = 28
RECENT_DAYS, EARLIER_DAYS = 3, 60
MIN_RECENT = 10
_USUAL_NOT_ASSESSED = 5, 100
"""Of how many: what a scanner without a history is compared with."""

ByDay = dict[str, Counter[date]]
"""The number of studies by scanner and study date."""


class ScannerWatch:
    def __init__(self, data: DataFolder) -> None:
        self.data = data
        self._found: list[Problem] = []
        self._fresh_until = 0.0

    def problems(self) -> list[Problem]:
        """Pages and metrics ask every few seconds, so a slow answer is kept for a while."""
        if (start := time.monotonic()) >= self._fresh_until:
            self._found = [*self._find(), *find_drift(self.data)]
            took = time.monotonic() - start
            self._fresh_until = start + (min(100 * took, 60) if took > 0.02 else 0)
        return self._found

    def _find(self) -> Iterator[Problem]:
        today = date.fromtimestamp(self.data.ledger.now())
        received = self._count(today)
        not_assessed = self._count(today, Study.state == State.NOT_ASSESSED)
        for scanner, days in sorted(received.items()):
            yield from _silence(scanner, days, today)
            yield from _rise(scanner, not_assessed[scanner], days, today)

    def _count(self, today: date, *conditions: ColumnElement[bool]) -> ByDay:
        since = today - timedelta(RECENT_DAYS + EARLIER_DAYS)
        query = select(Study.study_date, Study.scanner, func.count())
        query = query.where(Study.study_date.between(since, today), ~Study.trial, *conditions)
        counts: ByDay = defaultdict(Counter)
        with self.data.ledger.reading() as session:
            for day, names, count in session.execute(
                query.group_by(Study.study_date, Study.scanner)
            ):
                assert day
                for scanner in names.split(BETWEEN_SCANNERS):
                    counts[scanner or "unnamed"][day] += count
        return counts


def _silence(scanner: str, days: Counter[date], today: date) -> Iterator[Problem]:
    """A whole usual day has passed without a study."""
    last = max(days)
    if (today - last).days > RETIRED_DAYS:
        return
    weekdays = Counter(day.weekday() for day in days if (last - day).days < 7 * WEEKS)
    since = (last + timedelta(later) for later in range(1, (today - last).days))
    if any(weekdays[day.weekday()] >= USUAL_WEEKS for day in since):
        text = f"scanner {scanner} has sent no study since {last}, although it usually does"
        yield Problem(Kind.SILENT_SCANNER, text, scanner)


def _rise(
    scanner: str, not_assessed: Counter[date], received: Counter[date], today: date
) -> Iterator[Problem]:
    # Its own last days, so that a weekend does not end the problem.
    recent = set(sorted(received)[-RECENT_DAYS:])
    periods = received.keys() - recent, recent
    counts, totals = (
        np.array([sum(table[day] for day in days) for days in periods])
        for table in (not_assessed, received)
    )
    if totals[0] < MIN_STUDIES:
        counts[0], totals[0] = _USUAL_NOT_ASSESSED
    is_active = (today - max(received)).days <= 7
    if is_active and totals[1] >= MIN_RECENT and has_risen(counts, totals):
        text = (
            f"{counts[1]} of the last {totals[1]} studies of scanner {scanner} were not assessed, "
            f"where {counts[0] / totals[0]:.0%} is usual"
        )
        yield Problem(Kind.NOT_ASSESSED, text, scanner)
