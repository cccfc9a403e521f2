"""Keep a study's deliveries equal to what its destinations are owed.

Workers build the reports of a new category. Whatever else is owed is built here, so that a
withdrawal depends on no worker and no model.
"""

import zlib
from collections.abc import Iterable, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from densa.dicom.rejection import FOR_PATIENT_SAFETY, FOR_QUALITY
from densa.grading.assembly import identity_source
from densa.grading.terms import ReportFormat
from densa.protocol.work import IssuedReport, Report, StudyImage, StudyJob
from densa.reports.message import MESSAGE, build_message
from densa.settings import Destination
from densa_node.storage.ledger import session_of
from densa_node.storage.rows import DamagedRow, Delivery, Installation, ReportRow, Study
from densa_node.workflow.owed import owed, wants


def update_outbox(study: Study, places: Sequence[Destination], now: float) -> None:
    """Deliveries to a destination that is not in the settings are left as they are."""
    for place in places:
        debt = owed(study, place)
        notes = [_rejection_note(study, report) for report in debt.rejections]
        reports = [*notes, *filter(None, (_report(study, form) for form in sorted(debt.formats)))]
        for report in reports:
            if not any(delivery.destination == place.name for delivery in report.deliveries):
                report.deliveries.append(Delivery(destination=place.name, sent=False))
        for delivery in study.deliveries:
            if delivery.destination == place.name:
                delivery.due_at = (delivery.due_at or now) if delivery.report in reports else None


def wanted_formats(
    study: Study, places: Sequence[Destination], with_category: bool
) -> set[ReportFormat]:
    """TID 1500 is always built for a category, so that the console has a report to show."""
    formats = {ReportFormat.TID_1500} if with_category else set()
    return formats.union(*(p.formats for p in places if wants(study, p, with_category)))


def predecessors(study: Study, before_issue: int) -> list[IssuedReport]:
    """The reports that a successor may name, the oldest first: not those that never left."""
    earlier = [r for r in study.reports if r.issue < before_issue and r.rejects_id is None]
    return [r.issued for r in earlier if not r.deliveries or any(d.sent for d in r.deliveries)]


def add_reports(
    study: Study, reports: Iterable[Report], rejects: ReportRow | None = None
) -> list[ReportRow]:
    rows = [
        ReportRow(
            issue=study.issue,
            category=None if rejects else study.category,
            rejects_id=rejects.id if rejects else None,
            packed=zlib.compress(report.content, 1),
            **report.issued.model_dump(),
        )
        for report in reports
    ]
    study.reports += rows
    return rows


def _report(study: Study, form: str) -> ReportRow | None:
    """The current result in this format. None for a study with no mammogram to cite."""
    for report in study.current_reports:
        if report.format == form and report.packed:
            return report
    from densa.reports.build import build_reports  # slow to import, and seldom needed

    if not (assessment := study.assessment):
        raise DamagedRow("the ledger's record of the result is damaged; reprocess the study")
    if form == MESSAGE:
        cited = [image.record for image in study.cited_images if image.is_readable]
        messages = [build_message(assessment, identity_source(cited), study.issue)] if cited else []
        return next(iter(add_reports(study, messages)), None)
    job = StudyJob(
        images=[
            StudyImage(record=image.record, thumbnail=image.thumbnail or b"")
            for image in study.cited_images
            if image.is_readable
        ],
        formats={form},
        formats_without_category={form},
        predecessors=predecessors(study, study.issue),
        device_uid=device_uid(session_of(study)),
    )
    return next(iter(add_reports(study, build_reports(assessment, job))), None)


def _rejection_note(study: Study, target: ReportRow) -> ReportRow:
    for report in study.reports:
        if report.rejects_id == target.id:
            return report
    from densa.reports.build import build_rejection_note

    misleads = target.category and target.category != study.category
    title = FOR_PATIENT_SAFETY if misleads else FOR_QUALITY
    source = identity_source([i.record for i in study.cited_images if i.is_readable])
    (note,) = add_reports(study, [build_rejection_note(target.issued, source, title)], target)
    return note


def device_uid(session: Session) -> str:
    return session.scalars(select(Installation.device_uid)).one()
