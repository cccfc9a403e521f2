"""Find studies in the ledger, and export them."""

from collections.abc import Iterator
from datetime import date
from typing import Any

from pydantic import Field, field_validator
from sqlalchemy import Select, or_, select
from sqlalchemy.orm import InstrumentedAttribute

from densa.frozen import Frozen
from densa.grading.terms import Category
from densa.tables import csv_lines
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.rows import State, Study


class StudySummary(Frozen):
    id: int
    accession: str
    patient_id: str
    patient_name: str
    study_date: date | None
    study_uid: str
    state: State
    category: Category | None
    borderline: Category | None
    reason: str | None
    label: Category | None
    keep: bool
    scanner: str
    received_at: float


class Filter(Frozen):
    q: str | None = Field(None, description="The start of an accession number or a patient ID.")
    accession: str | None = None
    patient_id: str | None = None
    study_uid: str | None = None
    date_from: date | None = None
    date_to: date | None = None
    state: State | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _blank_is_absent(cls, value: object) -> object:
        return (value.strip() or None) if isinstance(value, str) else value


class Search(Filter):
    limit: int = Field(50, ge=1, le=1000)
    offset: int = Field(0, ge=0, le=2**62)


def search(data: DataFolder, wanted: Search) -> list[StudySummary]:
    """The latest to arrive first; with dates given, the latest to be taken."""
    with data.ledger.reading() as session:
        ids = session.scalars(
            matching(wanted, Study.id).limit(wanted.limit).offset(wanted.offset)
        ).all()
        columns = select(*(getattr(Study, name) for name in StudySummary.model_fields)).where(
            Study.id.in_(ids)
        )
        rows = {row.id: StudySummary(**row._asdict()) for row in session.execute(columns)}
    return [rows[study_id] for study_id in ids if study_id in rows]


def export_csv(data: DataFolder, wanted: Search, actor: str) -> Iterator[str]:
    """Every match, whatever the limit."""
    with data.ledger.writing() as session:
        data.ledger.audit(session, actor, "exported a list of studies")
    columns = [name for name in StudySummary.model_fields if name != "received_at"]
    yield "\ufeff" + "".join(csv_lines([columns]))  # the mark makes Excel read UTF-8
    with data.ledger.reading() as session:
        query = matching(wanted, *(getattr(Study, name) for name in columns))
        for rows in session.execute(query.execution_options(yield_per=2000)).partitions():
            yield "".join(csv_lines(rows))


def matching(wanted: Filter, *columns: InstrumentedAttribute[Any]) -> Select[Any]:
    exact = wanted.model_dump(
        include={"accession", "patient_id", "study_uid", "state"}, exclude_none=True
    )
    query = select(*columns).filter_by(**exact)
    if wanted.q:
        last = wanted.q + "\U0010ffff"
        query = query.where(
            or_(*(c.between(wanted.q, last) for c in (Study.accession, Study.patient_id)))
        )
    if wanted.date_from or wanted.date_to:
        dates = Study.study_date.between(wanted.date_from or date.min, wanted.date_to or date.max)
        query = query.where(dates).order_by(Study.study_date.desc())
    return query.order_by(Study.id.desc())
