"""Deliver one destination's reports, retrying with back-off for as long as it takes."""

import logging
import zlib

from sqlalchemy import select

from densa.logs import describe_fault
from densa.settings import Destination
from densa_node.remote.peers import Rejected
from densa_node.remote.sending import send
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.rows import Delivery, ReportRow, State
from densa_node.workflow import transitions

log = logging.getLogger(__name__)

MAX_BACK_OFF = 300


def back_off(failures: int) -> float:
    return min(MAX_BACK_OFF, 1 << min(failures - 1, 16))


class DeliveryWorker:
    """A rejected report waits by itself. An unreachable destination makes all of them wait."""

    def __init__(self, data: DataFolder, destination: Destination) -> None:
        self.data, self.ledger, self.destination = data, data.ledger, destination
        self._failures, self._paused_until = 0, 0.0

    def retry_now(self) -> None:
        self._failures, self._paused_until = 0, 0.0

    def deliver_next(self) -> bool:
        """Try the report that has waited longest. False when none is due."""
        if self.ledger.now() < self._paused_until:
            return False
        with self.ledger.reading() as session:
            due = session.execute(
                select(Delivery.id, ReportRow.packed, ReportRow.sop_uid)
                .join(ReportRow)
                .where(Delivery.destination == self.destination.name)
                .where(Delivery.due_at <= self.ledger.now())
                .order_by(Delivery.due_at, Delivery.id)
                .limit(1)
            ).first()
        if not due:
            return False
        fault = None
        try:
            send(self.destination, self.data.settings, zlib.decompress(due.packed), due.sop_uid)
            self._failures = 0
        except Exception as error:
            fault = describe_fault(error)
            if not isinstance(error, Rejected):
                self._failures += 1
                self._paused_until = self.ledger.now() + back_off(self._failures)
        self._record(due.id, fault)
        return True

    def _record(self, delivery_id: int, fault: str | None) -> None:
        # If this is lost the report is sent again, under the same UID.
        with self.ledger.writing(durable=False) as session:
            if not (delivery := session.get(Delivery, delivery_id)):
                return
            study, now, name = delivery.report.study, self.ledger.now(), self.destination.name
            delivery.attempts += 1
            text = f"Delivery to {name} failed: {fault}" if fault else f"Delivered to {name}"
            if not fault or fault != delivery.error:
                self.ledger.note(session, study, f"{text} ({delivery.report.format})")
            log.log(
                logging.WARNING if fault else logging.INFO, "%s", text, extra={"study": study.id}
            )
            delivery.error, delivery.delivered_at = fault, None if fault else now
            delivery.due_at = now + back_off(delivery.attempts) if fault else None
            if study.state != State.FAILED:
                transitions.refresh_state(study, now)
