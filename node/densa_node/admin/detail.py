"""Everything about one study: its result, images, reports and timeline."""

import zlib

from sqlalchemy import select
from sqlalchemy.orm import Session

from densa.frozen import Frozen
from densa.grading.assessment import Assessment
from densa.grading.selection import choose_views
from densa.grading.terms import Category, Side, View
from densa_node.admin.search import StudySummary
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.ledger import NotFound, get_study
from densa_node.storage.rows import AuditEntry, Event, Image, ReportRow, Study
from densa_node.workflow import transitions


class ImageDetail(Frozen):
    id: int
    sop_uid: str
    modality: str
    side: Side | None
    view: View | None
    used: bool
    reason: str | None
    held: bool
    has_thumbnail: bool


class DeliveryDetail(Frozen):
    destination: str
    attempts: int
    error: str | None
    due_at: float | None
    delivered_at: float | None


class ReportDetail(Frozen):
    id: int
    format: str
    sop_uid: str
    category: Category | None
    current: bool
    deliveries: list[DeliveryDetail]


class TimelineEntry(Frozen):
    at: float
    text: str


class StudyDetail(StudySummary):
    senders: list[str]
    due_at: float | None
    assessment: Assessment | None
    images: list[ImageDetail]
    reports: list[ReportDetail]
    timeline: list[TimelineEntry]


def view(data: DataFolder, study_id: int, actor: str) -> StudyDetail:
    """Everything about a study. Looking is recorded."""
    with data.ledger.reading() as session:
        study = get_study(session, study_id)
        events = session.scalars(select(Event).filter_by(study_id=study_id).order_by(Event.id))
        detail = StudyDetail(
            **{name: getattr(study, name) for name in StudySummary.model_fields},
            senders=study.senders,
            due_at=study.due_at,
            assessment=study.assessment,
            images=_images(session, study),
            reports=[_report(report, study) for report in study.reports],
            timeline=[TimelineEntry(at=event.at, text=event.text) for event in events],
        )
    with data.ledger.writing() as session:
        latest = session.scalars(select(AuditEntry).order_by(AuditEntry.id.desc()).limit(20))
        recent = {(e.actor, e.action, e.study_id) for e in latest if e.at > data.ledger.now() - 60}
        if (actor, "viewed", study_id) not in recent:  # an open page refreshes itself
            data.ledger.audit(session, actor, "viewed", study_id)
    return detail


def _images(session: Session, study: Study) -> list[ImageDetail]:
    records = [image.record for image in study.images]
    assessment, reasons = study.assessment, choose_views(records).reasons
    if assessment:
        reasons = {i.sop_uid: i.reason for i in assessment.images if i.reason} | reasons
    pictured = select(Image.id).filter_by(study_id=study.id).where(Image.thumbnail > b"")
    thumbnails = set(session.scalars(pictured))
    return [
        ImageDetail(
            id=image.id,
            **record.model_dump(include={"sop_uid", "modality", "side", "view"}),
            used=bool(assessment and record.sop_uid in assessment.used),
            reason=reasons.get(record.sop_uid),
            held=bool(image.file),
            has_thumbnail=image.id in thumbnails,
        )
        for image, record in zip(study.images, records, strict=True)
    ]


def _report(report: ReportRow, study: Study) -> ReportDetail:
    return ReportDetail(
        id=report.id,
        format=report.format,
        sop_uid=report.sop_uid,
        category=report.category,
        current=report.issue == study.issue,
        deliveries=[
            DeliveryDetail.model_validate(delivery, from_attributes=True)
            for delivery in report.deliveries
        ],
    )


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
