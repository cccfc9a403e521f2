"""Keep what destinations have, and are owed, with them when the settings change."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import ValidationError
from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from densa.settings import Destination
from densa_node.storage.rows import Delivery, DestinationRow, ReportRow, Study
from densa_node.workflow.lifecycle import Lifecycle

log = logging.getLogger(__name__)


_SECRETS = {"token", "username", "password", "token_url", "client_id", "client_secret", "scope"}


def last_destinations(session: Session) -> list[Destination]:
    """The destinations of the node's last start or reload."""
    rows = session.scalars(select(DestinationRow))
    return _described({row.name: row.rules for row in rows})


def destinations_by_deliveries(session: Session) -> list[Destination]:
    """As much as a ledger of revision 1 says about its destinations."""
    names = session.scalars(select(Delivery.destination).distinct())
    return _described({name: {"address": name} for name in names})


def _described(rules: Mapping[str, Mapping[str, Any]]) -> list[Destination]:
    places = []
    for name, known in rules.items():
        with suppress(ValidationError):  # revision 1 kept only the name, which may be no address
            places.append(Destination.model_validate({**known, "name": name}, extra="ignore"))
    return places


def undelivered(session: Session) -> dict[str, tuple[int, str | None]]:
    """For each destination that is owed reports: how many, and an error if one has failed."""
    query = select(Delivery.destination, func.count(), func.max(Delivery.error))
    query = query.where(Delivery.due_at.is_not(None)).group_by(Delivery.destination)
    return {name: (count, error) for name, count, error in session.execute(query)}


def renamings(known: Sequence[Destination], places: Sequence[Destination]) -> dict[str, str]:
    """The new name of each destination that is plainly the same one as before: it has kept its
    address, or it goes by its address and is the only one of its senders that has changed."""
    gone = [old for old in known if old.name not in {place.name for place in places}]
    new = [place for place in places if place.name not in {old.name for old in known}]

    def is_same(old: Destination, place: Destination) -> bool:
        unnamed = old.name == old.address and place.name == place.address
        return old.address == place.address or (unnamed and old.senders == place.senders)

    pairs = [(old.name, place.name) for old in gone for place in new if is_same(old, place)]
    olds, news = [old for old, _ in pairs], [name for _, name in pairs]
    return {old: name for old, name in pairs if olds.count(old) == news.count(name) == 1}


def follow_settings(life: Lifecycle, places: tuple[Destination, ...]) -> None:
    """Make these the destinations. Only while nothing is being sent."""
    data, before = life.data, life.data.destinations
    try:
        with life.ledger.writing() as session:
            data.destinations = places  # in here, so that no study is concluded in between
            _record_destinations(life, session, places)
    except BaseException:
        data.destinations = before
        raise


def _record_destinations(life: Lifecycle, session: Session, places: Sequence[Destination]) -> None:
    known = last_destinations(session)
    for old, name in renamings(known, places).items():
        log.info("destination %s is now %s, and its reports follow", old, name)
        life.ledger.audit(session, "(settings)", f"moved the reports of {old} to {name}")
        move_reports(life, session, old, name)
    for name in {place.name for place in places} - {old.name for old in known}:
        _catch_up(life, session, name)
    waiting = Delivery.due_at > life.ledger.now()  # perhaps for an address that is now corrected
    session.execute(update(Delivery).where(waiting).values(due_at=life.ledger.now()))
    session.execute(delete(DestinationRow))
    session.add_all(
        DestinationRow(name=place.name, rules=place.model_dump(mode="json", exclude=_SECRETS))
        for place in places
    )


def move_reports(life: Lifecycle, session: Session, old: str, new: str) -> None:
    """Take `new` to be the same archive as `old`: it has what that had, and gets what it lacked."""
    at_both = select(Delivery.report_id).filter_by(destination=new)
    doubled = select(Delivery).filter_by(destination=old).where(Delivery.report_id.in_(at_both))
    changed = set()
    for delivery in session.scalars(doubled).all():
        (other,) = (d for d in delivery.report.deliveries if d.destination == new)
        other.sent = other.sent or delivery.sent
        changed.add(delivery.report.study)
        delivery.report.deliveries.remove(delivery)
    session.flush()
    waiting = (Delivery.destination == old) & Delivery.due_at.is_not(None)
    afresh = (
        update(Delivery).where(waiting).values(due_at=life.ledger.now(), attempts=0, error=None)
    )
    session.execute(afresh)
    session.execute(update(Delivery).filter_by(destination=old).values(destination=new))
    _update(life, changed)
    _catch_up(life, session, new)


def drop_reports(life: Lifecycle, session: Session, name: str) -> None:
    """Stop keeping reports for a destination that is not in the settings."""
    waiting = select(Delivery).filter_by(destination=name).where(Delivery.due_at.is_not(None))
    deliveries = session.scalars(waiting).all()
    for delivery in deliveries:
        delivery.due_at = None
    _update(life, {delivery.report.study for delivery in deliveries})


def _catch_up(life: Lifecycle, session: Session, name: str) -> None:
    """Owe a destination that is back whatever has superseded its reports meanwhile."""
    behind = (
        select(Study)
        .join(ReportRow)
        .join(Delivery)
        .where(Delivery.destination == name)
        .group_by(Study.id)
        .having(func.max(ReportRow.issue).filter(Delivery.delivered_at > 0).is_not(Study.issue))
    )
    _update(life, set(session.scalars(behind)))


def _update(life: Lifecycle, studies: set[Study]) -> None:
    for study in studies:
        with life.contained(study):
            life.update_deliveries(study)
