"""Purge the images of studies that are done with. Results and Structured Reports stay."""

from sqlalchemy import select, text

from densa.grading.terms import ReportFormat
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.rows import Study

_AT_ONCE = 20


def purge(data: DataFolder) -> bool:
    """True if there may be more to purge."""
    cutoff = data.ledger.now() - data.settings.retention_days * 86_400
    due = select(Study).where(Study.settled_at <= cutoff, text("keep = 0")).limit(_AT_ONCE)
    with data.ledger.reading() as session:
        if not session.scalar(due):
            return False
    with data.releasing() as (session, release):
        for study in session.scalars(due).all():
            release(study.images)
            for image in study.images:
                image.thumbnail = None
            for report in study.reports:
                if report.format == ReportFormat.SCORECARD:
                    report.packed = None
            study.settled_at = None
            data.ledger.note(session, study, "Images purged")
    return True
