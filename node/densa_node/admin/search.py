"""Find studies in the ledger, and export them."""

import re
from collections.abc import Iterator, Sequence
from datetime import date
from typing import Any

from pydantic import Field
from sqlalchemy import (
    ColumnElement,
    CompoundSelect,
    Select,
    String,
    func,
    literal,
    or_,
    select,
    union_all,
)
from sqlalchemy.orm import InstrumentedAttribute

from densa.frozen import Form, Frozen
from densa.grading.terms import Category
from densa.reports.study_table import COLUMNS, STUDY_COLUMNS, study_row
from densa.tables import csv_file
from densa_node.admin.audit import note_search
from densa_node.storage.attributes import comparable_name
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.rows import SHADOWS_REAL_STUDY, State, Study, StudyAttributes, read_result

NOT_STATED, ALL_MODELS = "(not stated)", "all"
_BETWEEN_NAMES = " ^=,-"
MONTH = func.substr(Study.study_date, 1, 7, type_=String)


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


class Cohort(Form):
    """What agreement is split by. `(not stated)` stands for an empty value."""

    date_from: date | None = None
    date_to: date | None = None
    scanner: str | None = None
    sender: str | None = None
    image_type: str | None = None
    reader: str | None = None
    month: str | None = Field(None, description="Of the study date, as `2027-01`.")
    model: str | None = Field(None, description="A model's name, or `all`.")


class Filter(Cohort):
    q: str | None = Field(
        None,
        description="The start of an accession number, a patient ID or the parts of a patient's "
        "name; or a study UID.",
    )
    accession: str | None = None
    patient_id: str | None = None
    study_uid: str | None = None
    state: State | None = None
    label: Category | None = None
    category: Category | None = None

    @property
    def given(self) -> dict[str, Any]:
        return self.model_dump(include=set(Filter.model_fields), exclude_none=True)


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


def total(data: DataFolder, wanted: Search, page: Sequence[StudySummary]) -> int:
    """The number of matches on all pages, given the page that `wanted` has found."""
    if len(page) < wanted.limit and (page or not wanted.offset):
        return wanted.offset + len(page)
    matches = matching(wanted, Study.id).order_by(None).subquery()
    with data.ledger.reading() as session:
        return session.scalar(select(func.count()).select_from(matches)) or 0


def note_shown(data: DataFolder, wanted: Search, shown: Sequence[StudySummary], actor: str) -> None:
    """Enter a search in the audit trail."""
    keys = ["text" if key == "q" else key for key in wanted.given]
    how = "searched" if keys else "listed the studies"
    note_search(data.ledger, actor, how, keys, [study.id for study in shown])


def export_csv(data: DataFolder, wanted: Search, actor: str) -> Iterator[str]:
    """Every match, whatever the limit."""
    with data.ledger.writing() as session:
        data.ledger.audit(session, actor, "exported a list of studies")
    with data.ledger.reading() as session:
        query = matching(wanted, Study.result, *(getattr(Study, name) for name in STUDY_COLUMNS))
        found = session.execute(query.execution_options(yield_per=2000))
        rows = (study_row(row._asdict(), read_result(row.result)) for row in found)
        yield from csv_file(COLUMNS, rows)


def matching(wanted: Filter, *columns: InstrumentedAttribute[Any]) -> Select[Any]:
    exact = wanted.model_dump(
        include={"accession", "patient_id", "study_uid", "state", "label", "category"},
        exclude_none=True,
    )
    query = select(*columns).filter_by(**exact).where(*in_cohort(wanted))
    if wanted.label:  # as agreement counts them
        query = query.where(~SHADOWS_REAL_STUDY)
    if wanted.q:
        query = query.where(Study.id.in_(_found_by_text(wanted.q)))
    if wanted.date_from or wanted.date_to:
        query = query.order_by(Study.study_date.desc())
    return query.order_by(Study.id.desc())


def _found_by_text(text: str) -> CompoundSelect[Any]:
    last = text + "\U0010ffff"
    starts = (column.between(text, last) for column in (Study.accession, Study.patient_id))
    found = [select(Study.id).where(or_(*starts, Study.study_uid == text))]
    words = re.findall(f"[^{re.escape(_BETWEEN_NAMES)}]+", comparable_name(text))[:10]
    if words and not re.fullmatch("[A-Za-z]", text):  # one letter would match every initial
        name = StudyAttributes.patient_name_upper
        spaced: ColumnElement[str] = literal(" ") + name
        for mark in _BETWEEN_NAMES.strip():
            spaced = func.replace(spaced, mark, " ")
        # The first test is quick, and spares nearly every row the second.
        anywhere = (func.instr(name, word) > 0 for word in words)
        at_start = (func.instr(spaced, f" {word}") > 0 for word in words)
        found.append(select(StudyAttributes.study_id).where(*anywhere, *at_start))
    return union_all(*found)


def in_cohort(cohort: Cohort) -> Iterator[ColumnElement[bool]]:
    if cohort.date_from or cohort.date_to:
        yield Study.study_date.between(cohort.date_from or date.min, cohort.date_to or date.max)
    if cohort.sender == NOT_STATED:
        yield func.json_array_length(Study.senders) == 0
    elif cohort.sender:
        senders = func.json_each(Study.senders).table_valued("value")
        yield select(senders).where(senders.c.value == cohort.sender).exists()
    for column, value in (
        (Study.scanner, cohort.scanner),
        (Study.image_type, cohort.image_type),
        (Study.reader, cohort.reader),
        (MONTH, cohort.month),
        (Study.model, None if cohort.model == ALL_MODELS else cohort.model),
    ):
        if value:
            yield func.coalesce(column, "") == ("" if value == NOT_STATED else value)
