"""Find studies, show one, and act on it. The console, the API and the command line all use this."""

import zlib
from collections.abc import Iterator
from datetime import date
from typing import Any

from pydantic import Field, field_validator
from sqlalchemy import Select, or_, select
from sqlalchemy.orm import InstrumentedAttribute

from densa.errors import DensaError
from densa.frozen import Frozen
from densa.grading.selection import choose_views
from densa.tables import csv_lines
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.ledger import NotFound, get_study
from densa_node.storage.rows import AuditEntry, Delivery, Event, Image, ReportRow, State, Study
from densa_node.workflow import transitions

COLUMNS = (
    "id",
    "accession",
    "patient_id",
    "patient_name",
    "study_date",
    "study_uid",
    "state",
    "category",
    "borderline",
    "reason",
    "label",
    "keep",
    "scanner",
    "received_at",
)


class Search(Frozen):
    q: str | None = Field(None, description="The start of an accession number or a patient ID.")
    accession: str | None = None
    patient_id: str | None = None
    study_uid: str | None = None
    date_from: date | None = None
    date_to: date | None = None
    state: State | None = None
    limit: int = Field(50, ge=1, le=1000)
    offset: int = Field(0, ge=0, le=2**62)

    @field_validator("*", mode="before")
    @classmethod
    def _blank_is_absent(cls, value: object) -> object:
        return (value.strip() or None) if isinstance(value, str) else value


def search(data: DataFolder, wanted: Search) -> list[dict[str, Any]]:
    """The latest to arrive first; with dates given, the latest to be taken."""
    with data.ledger.reading() as session:
        ids = session.scalars(
            _query(wanted, Study.id).limit(wanted.limit).offset(wanted.offset)
        ).all()
        columns = select(*(getattr(Study, name) for name in COLUMNS)).where(Study.id.in_(ids))
        rows = {row.id: row._asdict() for row in session.execute(columns)}
    return [rows[study_id] for study_id in ids if study_id in rows]


def export_csv(data: DataFolder, wanted: Search, actor: str) -> Iterator[str]:
    """Every match, whatever the limit."""
    with data.ledger.writing() as session:
        data.ledger.audit(session, actor, "exported a list of studies")
    columns = [name for name in COLUMNS if name != "received_at"]
    yield "\ufeff" + "".join(csv_lines([columns]))  # the mark makes Excel read UTF-8
    with data.ledger.reading() as session:
        query = _query(wanted, *(getattr(Study, name) for name in columns))
        for rows in session.execute(query.execution_options(yield_per=2000)).partitions():
            yield "".join(csv_lines(rows))


def _query(wanted: Search, *columns: InstrumentedAttribute[Any]) -> Select[Any]:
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


def view(data: DataFolder, study_id: int, actor: str) -> dict[str, Any]:
    """Everything about a study. Looking is recorded."""
    with data.ledger.reading() as session:
        study = get_study(session, study_id)
        records = [image.record for image in study.images]
        assessment, reasons = study.assessment, choose_views(records).reasons
        if assessment:
            reasons = {i.sop_uid: i.reason for i in assessment.images if i.reason} | reasons
        pictured = select(Image.id).filter_by(study_id=study_id).where(Image.thumbnail > b"")
        thumbnails = set(session.scalars(pictured))
        events = session.scalars(select(Event).filter_by(study_id=study_id).order_by(Event.id))
        detail = {
            **{name: getattr(study, name) for name in (*COLUMNS, "senders", "due_at")},
            "assessment": assessment and assessment.model_dump(mode="json"),
            "images": [
                {
                    "id": image.id,
                    **record.model_dump(include={"sop_uid", "modality", "side", "view"}),
                    "used": bool(assessment and record.sop_uid in assessment.used),
                    "reason": reasons.get(record.sop_uid),
                    "held": bool(image.file),
                    "has_thumbnail": image.id in thumbnails,
                }
                for image, record in zip(study.images, records, strict=True)
            ],
            "reports": [_report(report, study) for report in study.reports],
            "timeline": [{"at": event.at, "text": event.text} for event in events],
        }
    with data.ledger.writing() as session:
        latest = session.scalars(select(AuditEntry).order_by(AuditEntry.id.desc()).limit(20))
        recent = {(e.actor, e.action, e.study_id) for e in latest if e.at > data.ledger.now() - 60}
        if (actor, "viewed", study_id) not in recent:  # an open page refreshes itself
            data.ledger.audit(session, actor, "viewed", study_id)
    return detail


def _report(report: ReportRow, study: Study) -> dict[str, Any]:
    fields = ("destination", "attempts", "error", "due_at", "delivered_at")
    return {
        **{name: getattr(report, name) for name in ("id", "format", "sop_uid", "category")},
        "current": report.issue == study.issue,
        "deliveries": [{name: getattr(d, name) for name in fields} for d in report.deliveries],
    }


def thumbnail(data: DataFolder, study_id: int, image_id: int) -> bytes:
    with data.ledger.reading() as session:
        if found := session.scalar(
            select(Image.thumbnail).filter_by(id=image_id, study_id=study_id)
        ):
            return found
    raise NotFound("there is no such thumbnail")


def report_file(
    data: DataFolder, study_id: int, report_id: int | None, actor: str
) -> tuple[str, bytes]:
    """A report's UID and Part 10 file; by default those of the current Structured Report."""
    with data.ledger.writing() as session:
        study = get_study(session, study_id)
        current = sorted(transitions.current_reports(study), key=lambda r: r.format != "tid1500")
        for report in [r for r in study.reports if r.id == report_id] if report_id else current:
            if report.packed:
                data.ledger.audit(session, actor, "downloaded a report", study_id)
                return report.sop_uid, zlib.decompress(report.packed)
    raise NotFound("there is no such report, or it was purged with its images")


def process_now(data: DataFolder, study_id: int, actor: str) -> None:
    """Stop waiting for more images."""
    with data.ledger.writing() as session:
        study = get_study(session, study_id)
        if study.due_at:
            study.due_at = min(study.due_at, data.ledger.now())
            data.ledger.audit(session, actor, "asked to process now", study_id)
    data.on_work()


def reprocess(data: DataFolder, study_id: int, actor: str) -> None:
    """From the pixels up, with the active model. Only a changed result is reported again."""
    with data.ledger.writing() as session:
        study = get_study(session, study_id)
        if not all(image.file for image in study.images if image.record.viewable):
            raise DensaError("its images have been purged; send the study again")
        for image in study.images:
            transitions.examine_again(image, image.record)
        study.chosen = None
        transitions.reopen(study, data.ledger.now())
        data.ledger.note(session, study, f"Reprocessing ({actor})")
        data.ledger.audit(session, actor, "asked to reprocess", study_id)
    data.on_work()


def resend(data: DataFolder, study_id: int, actor: str) -> None:
    """The current reports, under their own UIDs, to the destinations of today's settings."""
    with data.ledger.writing() as session:
        study, now = get_study(session, study_id), data.ledger.now()
        if study.due_at or study.state == State.FAILED:
            raise DensaError("the study has no finished result to send")
        known = {place.name for place in data.settings.all_destinations}
        for report in study.reports:
            for delivery in list(report.deliveries):
                if delivery.due_at and delivery.destination not in known:
                    report.deliveries.remove(delivery)
        transitions.close(study, data.settings, now)
        again: list[Delivery] = [
            delivery
            for report in transitions.current_reports(study)
            for delivery in report.deliveries
            if report.packed and delivery.destination in known
        ]
        if not again:
            raise DensaError("no destination takes a report of this study")
        for delivery in again:
            delivery.due_at, delivery.attempts, delivery.delivered_at = now, 0, None
        transitions.refresh_state(study, now)
        data.ledger.audit(session, actor, "asked to resend", study_id)
    data.on_resend()


def delete(data: DataFolder, study_id: int, actor: str) -> None:
    """The study, its images and its reports. What a PACS has received stays there."""
    with data.releasing() as (session, release):
        study = get_study(session, study_id)
        release(study.images)
        session.delete(study)
        data.ledger.audit(session, actor, "deleted", study_id)
