"""A study's changes of state, and which destinations are owed its reports."""

from densa.dicom.record import ImageRecord
from densa.grading.assembly import UID_CONFLICT
from densa.grading.terms import ReportFormat
from densa.settings import Destination, Settings
from densa_node.storage.rows import Delivery, Image, ReportRow, State, Study

MAX_ATTEMPTS = 3


def reopen(study: Study, due_at: float) -> None:
    """A conclusion that is being worked on loses its lease, and is dropped when it returns."""
    study.state, study.due_at, study.attempts = State.WAITING, due_at, 0
    study.lease_id = study.settled_at = study.reason = None


def examine_again(image: Image, record: ImageRecord) -> None:
    image.pending, image.attempts = record.viewable and not image.reason, 0
    image.lease_id = image.fault = image.model_digest = None


def routes(study: Study, settings: Settings) -> list[Destination]:
    return [place for place in settings.all_destinations if place.takes(study.senders)]


def wanted_formats(study: Study, settings: Settings, categorised: bool) -> set[ReportFormat]:
    """TID 1500 is always built for a category, so that the console has a report to show."""
    formats = {ReportFormat.TID_1500} if categorised else set()
    for place in routes(study, settings):
        if categorised or _wants_explanation(study, place):
            formats |= place.formats
    return formats


def current_reports(study: Study) -> list[ReportRow]:
    return [report for report in study.reports if report.issue == study.issue]


def close(study: Study, settings: Settings, now: float) -> None:
    """The study's result stands: owe each destination its reports, once."""
    study.due_at = study.lease_id = None
    for place in routes(study, settings):
        for report in current_reports(study):
            wanted = report.category or _wants_explanation(study, place)
            owed = any(delivery.destination == place.name for delivery in report.deliveries)
            if wanted and report.format in place.formats and not owed:
                report.deliveries.append(Delivery(destination=place.name, due_at=now))
    refresh_state(study, now)


def refresh_state(study: Study, now: float) -> None:
    if study.due_at or not (assessment := study.assessment):
        return
    deliveries = [delivery for report in study.reports for delivery in report.deliveries]
    undelivered = any(delivery.due_at for delivery in deliveries)
    study.reason = assessment.reason
    if study.category and undelivered:
        study.state = State.DELIVERING
    elif study.category:
        study.state = State.DELIVERED if deliveries else State.ASSESSED
    elif any(image.reason == UID_CONFLICT for image in study.images):
        study.state = State.CONFLICT
    elif any(image.attempts >= MAX_ATTEMPTS for image in study.images):
        study.state = State.FAILED
    else:
        study.state = State.NOT_ASSESSED
    done = study.state in (State.DELIVERED, State.NOT_ASSESSED) and not undelivered
    study.settled_at = now if done else None


def _wants_explanation(study: Study, place: Destination) -> bool:
    """A destination that was given a category must also hear that it is withdrawn."""
    return place.not_assessed or any(
        delivery.destination == place.name
        for report in study.reports
        for delivery in report.deliveries
    )
