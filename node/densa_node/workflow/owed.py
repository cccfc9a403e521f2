"""What a destination is owed: whatever it lacks of the study's result, or of its withdrawal.

This is worked out from the result and from what the destination may have been sent, never from
what happened last. The outbox follows it, and asks again just before each report leaves.
"""

from dataclasses import dataclass, field

from sqlalchemy import select

from densa.reports.message import MESSAGE
from densa.settings import Destination
from densa_node.storage.ledger import session_of
from densa_node.storage.rows import SHADOWS_REAL_STUDY, Delivery, ReportRow, State, Study


@dataclass(frozen=True)
class Owed:
    formats: set[str] = field(default_factory=set)
    """The current result, in each of these."""
    rejections: list[ReportRow] = field(default_factory=list)
    """A rejection note for each of these superseded reports."""


def owed(study: Study, place: Destination) -> Owed:
    sent = _sent_to(study, place)
    formats: set[str] = set()
    if study.issue and not is_held(study) and wants(study, place, bool(study.category)):
        taken = [MESSAGE] if place.takes_messages else place.formats
        formats = {form for form in taken if not _is_up_to_date(study, sent, form)}
    if not place.reject_superseded:
        return Owed(formats)
    rejected = {delivery.report.rejects_id for delivery in sent if delivery.delivered_at}
    reports = [d.report for d in sent if d.report.rejects_id is None and d.report.format != MESSAGE]
    return Owed(formats, [r for r in reports if r.issue < study.issue and r.id not in rejected])


def is_held(study: Study) -> bool:
    """A category stays on the node while anything that might overturn it is unexamined."""
    if not study.category:
        return False
    in_doubt = any(image.contested for image in study.images)
    excluded = any(image.excluded_as for image in study.cited_images)
    return study.state == State.WAITING or in_doubt or excluded


def wants(study: Study, place: Destination, with_category: bool) -> bool:
    """Whether this destination is to hear of a result with, or without, a category.

    One that may have a report hears of every change, whatever its settings say by now.
    """
    sent = _sent_to(study, place)
    if with_category:
        return bool(sent) or is_routed(study, place)
    has_category = any(delivery.report.category for delivery in sent)
    return has_category or (place.not_assessed and is_routed(study, place))


def is_routed(study: Study, place: Destination) -> bool:
    if not (place.takes(study.senders) and place.has_accepted(study.scanner, study.image_type)):
        return False
    shadowing = select(Study.id).where(Study.id == study.id, SHADOWS_REAL_STUDY)
    return not (study.trial and session_of(study).scalar(shadowing))


def _sent_to(study: Study, place: Destination) -> list[Delivery]:
    return [d for d in study.deliveries if d.destination == place.name and d.sent]


def _is_up_to_date(study: Study, sent: list[Delivery], form: str) -> bool:
    in_format = [delivery for delivery in sent if delivery.report.format == form]
    if any(d.delivered_at and d.report.issue == study.issue for d in in_format):
        return True
    # One that has a withdrawal, and has missed a category since, needs no second withdrawal.
    last = max(in_format, key=lambda delivery: delivery.report.issue, default=None)
    if study.category or not last or last.report.category or not last.delivered_at:
        return False
    return any(delivery.report.category for delivery in sent)
