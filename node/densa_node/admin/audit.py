"""The audit trail: note who read what, and search and export it.

It outlives the studies that it cites, so no entry holds a patient's name or ID. That includes
the words of a search.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, time
from typing import Any

from pydantic import Field
from sqlalchemy import Select, func, literal, select, union

from densa.frozen import Form, Frozen
from densa.tables import csv_file
from densa_node.storage.admin_rows import AuditEntry, DeletedStudy
from densa_node.storage.database import DiskFull
from densa_node.storage.ledger import Ledger
from densa_node.storage.rows import Study

log = logging.getLogger(__name__)

PAGE = 100
REPEAT_SECONDS = 600
MAX_CITED = 20
_LOOK_BACK = 200
_EXAM = ("accession", "study_uid", "study_date")


class AuditLine(Frozen):
    id: int
    at: float
    actor: str
    action: str
    study_id: int | None
    accession: str | None
    study_uid: str | None
    study_date: date | None
    study_deleted: bool


class AuditFilter(Form):
    actor: str | None = Field(None, description="A part of the name of a user or a token.")
    action: str | None = Field(None, description="Words in what was done.")
    study: str | None = Field(None, description="A study's number, accession number or UID.")
    date_from: date | None = None
    date_to: date | None = None


class AuditPage(AuditFilter):
    before: int | None = Field(None, ge=1, lt=2**63, description="An entry's `id`.")


def note_access(ledger: Ledger, actor: str, action: str, study_id: int | None = None) -> None:
    """Record something that changes nothing, unless the same was recorded just before.

    An open page refreshes itself, and a client that is refused tries again.
    """
    latest = select(func.max(AuditEntry.id)).scalar_subquery()
    same = select(AuditEntry.id).filter_by(actor=actor, action=action, study_id=study_id)
    same = same.where(
        AuditEntry.id > latest - _LOOK_BACK,
        AuditEntry.at.between(ledger.now() - REPEAT_SECONDS, ledger.now()),
    )
    with ledger.reading() as session:
        if session.scalar(same.limit(1)):
            return
    try:
        with ledger.writing() as session:
            ledger.audit(session, actor, action, study_id)
    except DiskFull:  # the admin must still be able to find the studies to delete
        log.error("the disk is too full for the audit trail: %s %s", actor, action)


def note_search(
    ledger: Ledger, actor: str, how: str, keys: Iterable[str], found: Sequence[int]
) -> None:
    """Record the keys that were searched by, and the numbers of the studies that were shown."""
    action = how
    if searched_by := ", ".join(sorted(keys)):
        ids = list(dict.fromkeys(found))
        cited = ", ".join(map(str, ids[:MAX_CITED])) or "none"
        more = f" and {len(ids) - MAX_CITED} more" if len(ids) > MAX_CITED else ""
        action = f"{how} by {searched_by}; studies shown: {cited}{more}"
    note_access(ledger, actor, action)


def audit_trail(ledger: Ledger, wanted: AuditPage | None = None) -> list[AuditLine]:
    """A page of matching entries, the latest first."""
    wanted = wanted or AuditPage()
    query = _matching(_lines(), wanted).order_by(AuditEntry.id.desc()).limit(PAGE)
    return _read(ledger, query.where(AuditEntry.id < wanted.before) if wanted.before else query)


def entries_after(ledger: Ledger, last_id: int) -> list[AuditLine]:
    """A page of entries, the earliest first."""
    query = _lines().where(AuditEntry.id > last_id)
    return _read(ledger, query.order_by(AuditEntry.id).limit(PAGE))


def count_entries(ledger: Ledger, wanted: AuditFilter) -> int:
    with ledger.reading() as session:
        return session.scalar(_matching(select(func.count()).select_from(AuditEntry), wanted)) or 0


def export_audit(ledger: Ledger, wanted: AuditFilter, actor: str) -> Iterator[str]:
    """Every match as CSV, the earliest first."""
    with ledger.writing() as session:
        ledger.audit(session, actor, "exported the audit trail")
    query = _matching(_lines(), wanted).order_by(AuditEntry.id)
    with ledger.reading() as session:
        found = session.execute(query.execution_options(yield_per=2000))
        rows = ((row.id, iso_time(row.at), *row[2:]) for row in found)
        yield from csv_file(list(AuditLine.model_fields), rows)


def iso_time(at: float) -> str:
    return datetime.fromtimestamp(at).astimezone().isoformat(timespec="milliseconds")


def _read(ledger: Ledger, query: Select[Any]) -> list[AuditLine]:
    with ledger.reading() as session:
        return [AuditLine(**row._asdict()) for row in session.execute(query)]


def _lines() -> Select[Any]:
    exam = [
        func.coalesce(getattr(Study, name), getattr(DeletedStudy, name)).label(name)
        for name in _EXAM
    ]
    is_deleted = AuditEntry.study_id.is_not(None) & Study.id.is_(None)
    return (
        select(*AuditEntry.__table__.columns, *exam, is_deleted.label("study_deleted"))
        .outerjoin_from(AuditEntry, Study, Study.id == AuditEntry.study_id)
        .outerjoin_from(AuditEntry, DeletedStudy, DeletedStudy.id == AuditEntry.study_id)
    )


def _matching(query: Select[Any], wanted: AuditFilter) -> Select[Any]:
    for column, words in ((AuditEntry.actor, wanted.actor), (AuditEntry.action, wanted.action)):
        if words:
            query = query.where(column.contains(words, autoescape=True))
    if wanted.date_from:
        query = query.where(AuditEntry.at >= _seconds(wanted.date_from, time.min))
    if wanted.date_to:
        query = query.where(AuditEntry.at <= _seconds(wanted.date_to, time.max))
    if text := wanted.study:
        number = int(text) if text.isdecimal() and len(text) < 19 else 0
        exams = (
            select(table.id).where((table.accession == text) | (table.study_uid == text))
            for table in (Study, DeletedStudy)
        )
        query = query.where(AuditEntry.study_id.in_(union(*exams, select(literal(number)))))
    return query


def _seconds(day: date, moment: time) -> float:
    """Python cannot give the first and the last day of its calendar a time zone."""
    day = min(max(day, date(1971, 1, 1)), date(9998, 1, 1))
    return datetime.combine(day, moment).timestamp()
