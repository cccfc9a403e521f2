"""How the node is doing: for the console, the API and `/metrics`."""

import shutil
import statistics
from collections import defaultdict
from datetime import date, timedelta

from sqlalchemy import func, select, text

from densa.frozen import Frozen
from densa.grading.terms import CATEGORIES, Category
from densa_node.admin.monitor import Monitor
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.rows import Image, State, Study
from densa_node.workflow.destinations import undelivered
from densa_node.workflow.refusals import Refusal, Refusals

_RECENT = 200


class OldestWaiting(Frozen):
    id: int
    seconds: float


class WorkerStatus(Frozen):
    name: str
    device: str
    slots: int
    busy: int


class DestinationStatus(Frozen):
    name: str
    address: str | None
    """None for a destination that is no longer in the settings."""
    undelivered: int
    last_error: str | None


class Disk(Frozen):
    free: int
    total: int
    reserve: int


class NodeStatus(Frozen):
    problems: list[str]
    model: str
    states: dict[State, int]
    queued_images: int
    oldest_waiting: OldestWaiting | None
    workers: list[WorkerStatus]
    destinations: list[DestinationStatus]
    disk: Disk
    median_seconds_to_result: float | None
    refusals: list[Refusal]
    """Objects and senders that were turned away since the start."""


class Overview(NodeStatus):
    mix: dict[str, dict[str, list[int]]]


def node_status(monitor: Monitor, refusals: Refusals) -> NodeStatus:
    data, now = monitor.data, monitor.data.ledger.now()
    with data.ledger.reading() as session:
        states = dict(
            session.execute(select(Study.state, func.count()).group_by(Study.state)).all()
        )
        waiting = select(Study.id, Study.received_at).filter_by(state=State.WAITING)
        oldest = session.execute(waiting.order_by(Study.id).limit(1)).first()
        pending = session.scalar(select(func.count(Image.id)).where(text("pending = 1")))
        recent = select(Study.seconds_to_result).order_by(Study.id.desc()).limit(_RECENT)
        seconds = [value for value in session.scalars(recent) if value is not None]
        owed = undelivered(session)
        model = monitor.models.active_name(session)
    disk = shutil.disk_usage(data.spool.folder)
    places = {place.name: place for place in data.settings.all_destinations}
    return NodeStatus(
        problems=[problem.text for problem in monitor.problems()],
        model=model,
        states={state: states.get(state, 0) for state in State},
        queued_images=pending,
        oldest_waiting=oldest and OldestWaiting(id=oldest.id, seconds=now - oldest.received_at),
        workers=[
            WorkerStatus(name=w.name, device=w.device, slots=w.slots, busy=len(w.leases))
            for w in monitor.queue.workers()
        ],
        destinations=[
            DestinationStatus(
                name=name,
                address=places[name].address if name in places else None,
                undelivered=owed.get(name, (0, None))[0],
                last_error=owed.get(name, (0, None))[1],
            )
            for name in {**places, **owed}
        ],
        disk=Disk(free=disk.free, total=disk.total, reserve=data.spool.reserve),
        median_seconds_to_result=statistics.median(seconds) if seconds else None,
        refusals=refusals.recent(),
    )


def node_overview(monitor: Monitor, refusals: Refusals) -> Overview:
    return Overview(**dict(node_status(monitor, refusals)), mix=category_mix(monitor.data))


def category_mix(data: DataFolder) -> dict[str, dict[str, list[int]]]:
    """Counts of a to d, by scanner and by month of the study date, for the last year."""
    start = (date.fromtimestamp(data.ledger.now()) - timedelta(days=335)).replace(day=1)
    keys = Study.study_date, Study.scanner, Study.category
    query = select(*keys, func.count()).where(Study.study_date >= start).group_by(*keys)
    mix: dict[str, dict[str, list[int]]] = defaultdict(dict)
    with data.ledger.reading() as session:
        for day, scanner, category, count in session.execute(query):
            if day and category:
                counts = mix[scanner or "unnamed"].setdefault(f"{day:%Y-%m}", [0] * len(CATEGORIES))
                counts[Category(category).rank] += count
    return dict(sorted(mix.items()))
