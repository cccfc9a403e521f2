"""Purge studies' images, and delete old studies whole, when their time is up."""

from sqlalchemy import ColumnElement, or_, select, text

from densa.grading.terms import ReportFormat
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.rows import Delivery, ReportRow, State, Study
from densa_node.storage.upgrade import remove_old_copies
from densa_node.workflow.erasure import erase
from densa_node.workflow.labelling import expire_early_labels
from densa_node.workflow.lifecycle import Lifecycle

DAY = 86_400
RESOLVED = (State.DELIVERED, State.ASSESSED, State.NOT_ASSESSED, State.WITHDRAWN)
UNRESOLVED = (State.DELIVERING, State.CONFLICT, State.FAILED)
_AT_ONCE = 20


def purge(data: DataFolder) -> bool:
    """Remove images, thumbnails and scorecards. True if there may be more to purge."""
    now, settings = data.ledger.now(), data.settings

    def overdue(states: tuple[State, ...], days: float) -> ColumnElement[bool]:
        # Spelt as the partial index is; SQLite does not match one against a bound parameter.
        in_time = Study.state.in_(states) & (Study.finished_at <= now - days * DAY)
        return in_time & text("purged = 0 AND keep = 0")

    conditions = (
        overdue(RESOLVED, settings.retention_days),
        overdue(UNRESOLVED, settings.unresolved_retention_days),
    )
    due = select(Study).where(or_(*conditions)).limit(_AT_ONCE)
    with data.ledger.reading() as session:
        if not session.scalar(due):
            return False
    with data.ledger.writing() as session:
        for study in session.scalars(due).all():
            _purge_study(data, study)
    return True


def _purge_study(data: DataFolder, study: Study) -> None:
    if any(image.file for image in study.images):
        data.ledger.note(study, "Images purged")
    data.release(study.images)
    for image in study.images:
        image.thumbnail, image.pending, image.lease_id = None, False, None
    for report in study.reports:
        if report.format == ReportFormat.SCORECARD:
            report.packed = None  # a destination that still lacks it gets one without pictures
    Lifecycle(data).set_purged(study, True)


def expire_identities(data: DataFolder) -> bool:
    """Delete the studies that have outlived `identity_retention_days` and owe no report. True if
    there may be more."""
    if (days := data.settings.identity_retention_days) is None:
        return False
    owing = Study.reports.any(ReportRow.deliveries.any(Delivery.due_at.is_not(None)))
    old = Study.finished_at <= data.ledger.now() - days * DAY
    due = select(Study).where(old, text("keep = 0"), ~owing).limit(_AT_ONCE)
    with data.ledger.reading() as session:
        if not session.scalar(due):
            return False
    with data.ledger.writing() as session:
        erase(data, session, session.scalars(due).all(), "(retention)")
    return True


def remove_traces(data: DataFolder) -> None:
    """Remove labels that waited in vain, what a deletion had to leave in the ledger's log, and
    old copies of the ledger."""
    expire_early_labels(data)
    data.ledger.empty_log(0.1)
    remove_old_copies(data.ledger.path, data.ledger.now())
