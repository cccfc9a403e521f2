"""Find everything that needs an admin."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from densa.protocol.work import Dispatcher
from densa.settings import Settings
from densa_node.admin.label_folder import folder_problems
from densa_node.admin.problems import Kind, Problem
from densa_node.admin.scanners import ScannerWatch
from densa_node.retraining.models import Models
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.database import LedgerDamaged
from densa_node.storage.rows import State, Study
from densa_node.workflow.destinations import undelivered
from densa_node.workflow.queue import WorkQueue

CERTIFICATE_DAYS = 30
BACKLOG_SECONDS = 3600


class Monitor:
    def __init__(
        self, data: DataFolder, queue: WorkQueue, dispatcher: Dispatcher, models: Models
    ) -> None:
        self.data, self.queue, self.dispatcher, self.models = data, queue, dispatcher, models
        self.certificate_ends_at: float | None = None
        """Of the certificate that is in use, which may be older than its file."""
        self.reported: dict[Kind, str | None] = {}
        """The troubles that other parts of the node report themselves."""
        self._scanners = ScannerWatch(data)

    def health(self) -> str:
        if self._faults():
            return "degraded"
        return "ok" if self.dispatcher.ready.done() else "starting"

    def problems(self) -> list[Problem]:
        if not self.data.ledger.damage:
            with suppress(LedgerDamaged):
                return [*self._faults(), *self._others()]
        return self._faults()

    def _faults(self) -> list[Problem]:
        """What keeps studies from being assessed. A PACS that is down does not."""
        if damage := self.data.ledger.damage:
            return [Problem(Kind.LEDGER, damage)]
        found = {Kind.MODEL: self.models.problem()}
        if (problem := self.dispatcher.problem()) != found[Kind.MODEL]:
            found[Kind.NO_WORK] = problem
        if not self.data.spool.has_room():
            found[Kind.DISK] = "the disk is below its reserve, so images are refused"
        workers = self.queue.workers()
        if len(workers) <= len(self._stuck_workers()) and self.dispatcher.ready.done():
            found[Kind.NO_WORKER] = "no worker can work" if workers else "no worker is running"
        return [Problem(kind, text) for kind, text in found.items() if text]

    def _stuck_workers(self) -> list[Problem]:
        """Trouble with a model that no longer serves is over."""
        stuck = {worker.name: worker.problem for worker in self.queue.workers() if worker.problem}
        if not stuck or self.models.problem():
            return []
        active = self.models.find("").digest
        return [
            Problem(Kind.WORKER, f"worker {name} cannot work: {problem.cause}", name)
            for name, problem in stuck.items()
            if problem.model_digest == active
        ]

    def _others(self) -> Iterator[Problem]:
        yield from self._stuck_workers()
        for name, cause in self.queue.refused_workers().items():
            yield Problem(Kind.WORKER_REFUSED, f"worker {name} is refused: {cause}", name)
        now = self.data.ledger.now()
        with self.data.ledger.reading() as session:
            found = [*_study_problems(session, now), *_destinations(session, self.data.settings)]
        yield from found
        if orphans := sum(path.exists() for path in self.data.orphans):
            yield Problem(
                Kind.ORPHANS,
                f"spool/ holds {orphans} images that the ledger does not know, as after restoring "
                "an older ledger; their names are in the log of the last start",
            )
        yield from self._scanners.problems()
        yield from (Problem(Kind.LABEL_DIR, text) for text in folder_problems(self.data))
        yield from (Problem(Kind.MODEL_FOLDER, text) for text in self.models.broken())
        if (end := self.certificate_ends_at) and end < now + CERTIFICATE_DAYS * 86_400:
            ends = f"{'ends' if end > now else 'ended'} on {date.fromtimestamp(end)}"
            yield Problem(
                Kind.CERTIFICATE, f"the certificate {ends}; renew it, and reload the node"
            )
        yield from (Problem(kind, text) for kind, text in self.reported.copy().items() if text)


def _study_problems(session: Session, now: float) -> Iterator[Problem]:
    for kind, state, words in (
        (Kind.CONFLICT, State.CONFLICT, "in conflict"),
        (Kind.FAILED, State.FAILED, "failed"),
    ):
        real = select(func.count(Study.id)).filter_by(state=state, trial=False)
        if count := session.scalar(real):
            yield Problem(kind, f"studies {words}: {count}", studies=count)
    if session.scalar(select(Study.id).where(Study.due_at < now - BACKLOG_SECONDS).limit(1)):
        yield Problem(Kind.BACKLOG, "a study has waited over an hour for a worker")


def _destinations(session: Session, settings: Settings) -> Iterator[Problem]:
    names = {place.name for place in settings.all_destinations}
    for name, (count, error) in undelivered(session).items():
        if name not in names:
            text = f"reports waiting for {name}, which is no longer in the settings: {count}"
            yield Problem(Kind.DESTINATION_GONE, text, name)
        elif error:
            yield Problem(Kind.DESTINATION, f"reports waiting for {name}: {count} ({error})", name)
