"""Everything about one study: its result, images, reports and timeline."""

import zlib
from collections import defaultdict
from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from densa.dicom.patient import Patient
from densa.frozen import Frozen
from densa.grading.assembly import Exclusion
from densa.grading.assessment import Assessment, Prior
from densa.grading.terms import Category, Side, View
from densa.reports.message import MESSAGE
from densa_node.admin.audit import note_access
from densa_node.admin.search import StudySummary
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.ledger import NotFound, get_study
from densa_node.storage.rows import (
    Delivery,
    Image,
    ReportRow,
    State,
    Study,
    TimelineRow,
)
from densa_node.workflow.evidence import twins_of
from densa_node.workflow.exams import HeldCopy, StudyExam, readable_exam_of
from densa_node.workflow.priors import find_prior


class ImageDetail(Frozen):
    id: int
    sop_uid: str
    modality: str
    side: Side | None
    view: View | None
    used: bool
    reason: str | None
    exclusion: Exclusion | None
    held: bool
    has_thumbnail: bool


DeliveryStatus = Literal["delivering", "delivered", "held", "not_sent", "unconfirmed"]


class DeliveryDetail(Frozen):
    destination: str
    status: DeliveryStatus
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


class Identity(Frozen):
    patient: Patient
    image_ids: list[int]


class Conflict(Frozen):
    is_open: bool
    identities: list[Identity]
    """Those that this study's own images state."""
    other_studies: list[StudySummary]
    """Those that have images with the same UIDs."""


class StudyDetail(StudySummary):
    trial: bool
    note: str | None
    conflict: Conflict | None
    senders: list[str]
    due_at: float | None
    assessment: Assessment | None
    prior: Prior | None
    """As it is known now. The assessment has the one that was known when it was reported."""
    images: list[ImageDetail]
    reports: list[ReportDetail]
    timeline: list[TimelineEntry]


def view(data: DataFolder, study_id: int, actor: str) -> StudyDetail:
    """Everything about a study. Looking is recorded."""
    with data.ledger.reading() as session:
        study = get_study(session, study_id)
        exam = readable_exam_of(study)
        lines = select(TimelineRow).filter_by(study_id=study_id).order_by(TimelineRow.id)
        events = session.scalars(lines)
        detail = StudyDetail(
            **dict(_summary(study)),
            trial=study.trial,
            note=study.note,
            conflict=_conflict(study, exam),
            senders=study.senders,
            due_at=study.due_at,
            assessment=study.assessment,
            prior=find_prior(study, exam),
            images=_images(session, study, exam),
            reports=[_report(report, study) for report in study.reports],
            timeline=[TimelineEntry(at=event.at, text=event.text) for event in events],
        )
    note_access(data.ledger, actor, "viewed", study_id)
    return detail


def _images(session: Session, study: Study, exam: StudyExam) -> list[ImageDetail]:
    """The copy that counts of each object, and any row that cannot be read."""
    result = study.assessment
    used = result.used if result else frozenset()
    concluded = {image.sop_uid: image.reason for image in result.images} if result else {}
    pictured = select(Image.id).filter_by(study_id=study.id).where(Image.thumbnail > b"")
    thumbnails = set(session.scalars(pictured))

    def reason_for(copy: HeldCopy) -> str | None:
        uid = copy.record.sop_uid
        if copy.failure and not copy.exclusion:
            return copy.failure.message
        if uid in used and uid in exam.selection.eligible:
            return None
        reason = exam.selection.reasons.get(uid) or concluded.get(uid)
        if reason or study.state == State.WAITING:
            return reason
        return study.reason or "came after the result, which stands"

    details = []
    for image in study.images:
        copy = exam.copies.get(image.sop_uid)
        if copy and copy.id == image.id:
            side, view, reason = copy.record.side, copy.record.view, reason_for(copy)
        elif image.replaced or image.is_readable:
            continue
        else:
            side, view, reason = None, None, "the ledger's record of it is damaged"
        details.append(
            ImageDetail(
                id=image.id,
                sop_uid=image.sop_uid,
                modality=image.modality,
                side=side,
                view=view,
                used=image.sop_uid in used,
                reason=reason,
                exclusion=image.excluded_as,
                held=bool(image.file),
                has_thumbnail=image.id in thumbnails,
            )
        )
    return details


def _conflict(study: Study, exam: StudyExam) -> Conflict | None:
    """Also for a study that has lost a conflict, so that the choice can be changed."""
    disowned = {image.id for image in study.images if image.disowned}
    set_aside = [copy for copy in exam.copies.values() if copy.id in disowned]
    if not (exam.conflict or set_aside):
        return None
    holders = defaultdict(list)
    for copy in (*exam.witnesses, *(c for c in set_aside if c.record.viewable)):
        holders[copy.record.patient].append(copy.id)
    others = {twin.study for image in study.images for twin in twins_of(image)}
    return Conflict(
        is_open=bool(exam.conflict),
        identities=[Identity(patient=patient, image_ids=ids) for patient, ids in holders.items()],
        other_studies=[_summary(other) for other in sorted(others, key=lambda other: other.id)],
    )


def _summary(study: Study) -> StudySummary:
    return StudySummary.model_validate(study, from_attributes=True)


def _report(report: ReportRow, study: Study) -> ReportDetail:
    is_current = report in study.current_reports

    def status(delivery: Delivery) -> DeliveryStatus:
        if delivery.due_at:
            return "delivering"
        if delivery.delivered_at:
            return "delivered"
        if is_current and study.state == State.WAITING:
            return "held"
        return "unconfirmed" if delivery.sent else "not_sent"

    fields = DeliveryDetail.model_fields.keys() - {"status"}
    return ReportDetail(
        id=report.id,
        format=report.format,
        sop_uid=report.sop_uid,
        category=report.category,
        current=is_current,
        deliveries=[
            DeliveryDetail(status=status(one), **{name: getattr(one, name) for name in fields})
            for one in report.deliveries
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
    """A report's file name and content; by default those of the current Structured Report."""
    with data.ledger.writing() as session:
        study = get_study(session, study_id)
        current = sorted(study.current_reports, key=lambda r: r.format != "tid1500")
        for report in [r for r in study.reports if r.id == report_id] if report_id else current:
            if report.packed:
                data.ledger.audit(session, actor, "downloaded a report", study_id)
                suffix = "json" if report.format == MESSAGE else "dcm"
                return f"{report.sop_uid}.{suffix}", zlib.decompress(report.packed)
    raise NotFound("there is no such report, or it was purged with its images")
