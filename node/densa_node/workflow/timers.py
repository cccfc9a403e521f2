"""Set the ledger's timers afresh when the node has been down, or its clock was set back."""

import logging

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from densa_node.storage.rows import Delivery, Image, LeaseRow, Study
from densa_node.workflow.exams import is_complete
from densa_node.workflow.intake import MAX_HOLD_SECONDS, Intake
from densa_node.workflow.queue import PENDING

log = logging.getLogger(__name__)


class Timers:
    def __init__(self, intake: Intake) -> None:
        self.intake, self.life = intake, intake.life
        self.ledger, self.settings = intake.data.ledger, intake.data.settings
        self._last_tick = self.ledger.now()

    def resume(self) -> None:
        """At start-up. That the node stopped is not held against any work, and the time for
        which it was down does not count as quiet: the sender may have more to send."""
        with self.ledger.writing() as session:
            now = self.ledger.now()
            session.execute(delete(LeaseRow))
            last = session.scalar(select(Image.received_at).order_by(Image.id.desc()).limit(1))
            for study in session.scalars(select(Study).where(Study.due_at > min(last or now, now))):
                with self.life.contained(study):
                    wait = 0 if is_complete(study) else self.settings.quiet_seconds
                    self.life.set_due(study, now + wait)
            _retry_at_once(session, now)

    def tick(self) -> None:
        self.intake.start_quiet_times()
        now = self.ledger.now()
        if now < self._last_tick - 1:
            log.warning("the clock was set back by %.0f s", self._last_tick - now)
            self._shorten_waits(now)
        self._last_tick = now

    def _shorten_waits(self, now: float) -> None:
        with self.ledger.writing() as session:
            expiry = now + self.settings.lease_seconds
            session.execute(update(LeaseRow).values(expires_at=expiry))
            for study in session.scalars(select(Study).where(Study.due_at > now)):
                hold = MAX_HOLD_SECONDS if self.intake.is_receiving(study.id) else 0
                self.life.set_due(study, now + hold + self.settings.quiet_seconds)
            _retry_at_once(session, now)


def _retry_at_once(session: Session, now: float) -> None:
    session.execute(update(Image).where(PENDING, Image.retry_at > now).values(retry_at=0))
    session.execute(update(Delivery).where(Delivery.due_at > now).values(due_at=now))
