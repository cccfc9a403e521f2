"""Send one destination what it is owed, retrying for as long as it takes."""

import logging
import zlib
from dataclasses import dataclass
from functools import partial

from sqlalchemy import select, update

from densa.logs import describe_fault
from densa.reports.message import MESSAGE, Message
from densa.settings import Destination
from densa_node.remote.peers import Rejected, Unreachable
from densa_node.remote.sending import send, send_message
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.database import LedgerError
from densa_node.storage.rows import Delivery, ReportRow
from densa_node.workflow.lifecycle import Lifecycle

log = logging.getLogger(__name__)

MAX_BACK_OFF = 300
MAX_PAUSE = 30


def back_off(failures: int) -> float:
    return min(MAX_BACK_OFF, 1 << min(failures - 1, 16))


class _NotOwed(Exception):
    pass


@dataclass
class _Attempt:
    delivery_id: int
    is_first: bool = False
    """It is this attempt that marked the report as sent."""
    error: Exception | None = None


class DeliveryWorker:
    """A report that the destination does not take waits by itself, behind those that have been
    tried less often. Only a destination that cannot be reached makes all of them wait."""

    def __init__(self, data: DataFolder, destination: Destination) -> None:
        self.data, self.ledger, self.destination = data, data.ledger, destination
        self._life = Lifecycle(data)
        self._failures, self._paused_until = 0, 0.0
        self._unrecorded: _Attempt | None = None

    def end_pause(self) -> None:
        self._failures, self._paused_until = 0, 0.0

    def retry_now(self) -> None:
        """Let every waiting report go at once."""
        with self.ledger.writing(durable=False) as session:
            now = self.ledger.now()
            later = (Delivery.destination == self.destination.name) & (Delivery.due_at > now)
            session.execute(update(Delivery).where(later).values(due_at=now))
        self.end_pause()
        self.data.on_delivery()

    def deliver_next(self) -> bool:
        """Try one report. False when none is due."""
        self._record()  # while the ledger cannot be written, nothing is sent a second time
        now = self.ledger.now()
        if now < self._paused_until <= now + MAX_PAUSE:
            return False
        with self.ledger.reading() as session:
            due = session.execute(
                select(Delivery.id, ReportRow.packed, ReportRow.sop_uid, ReportRow.format)
                .join(ReportRow)
                .where(Delivery.destination == self.destination.name, Delivery.due_at <= now)
                .order_by(Delivery.attempts, Delivery.due_at, Delivery.id)
                .limit(1)
            ).first()
        if not due:
            return False
        attempt = _Attempt(due.id)
        try:
            if not due.packed:
                self._confirm(attempt)  # the outbox puts a new report in a purged one's place
            content, confirm = zlib.decompress(due.packed), partial(self._confirm, attempt)
            if due.format == MESSAGE:
                message, earlier = Message.model_validate_json(content), self._sent_before(due.id)
                send_message(self.destination, self.data.settings, message, earlier, confirm)
            else:
                send(self.destination, self.data.settings, content, due.sop_uid, confirm)
        except _NotOwed:
            return True
        except LedgerError:
            self._pause()
            raise
        except Exception as error:
            attempt.error = error
        if isinstance(attempt.error, Unreachable):
            self._pause()
        else:
            self.end_pause()
        self._unrecorded = attempt
        self._record()
        return True

    def _sent_before(self, delivery_id: int) -> list[Message]:
        """The study's earlier messages that the destination may have, from the last that it is
        known to have."""
        with self.ledger.reading() as session:
            if not (delivery := session.get(Delivery, delivery_id)):
                raise _NotOwed
            messages: list[Message] = []
            for other in delivery.report.study.deliveries:
                report = other.report
                is_earlier = report.format == MESSAGE and report.issue < delivery.report.issue
                if is_earlier and other.sent and other.destination == delivery.destination:
                    if other.delivered_at:
                        messages.clear()
                    messages.append(
                        Message.model_validate_json(zlib.decompress(report.packed or b""))
                    )
        return messages

    def _pause(self) -> None:
        self._failures += 1
        self._paused_until = self.ledger.now() + min(MAX_PAUSE, back_off(self._failures))

    def _confirm(self, attempt: _Attempt) -> None:
        """Just before the first byte leaves: is it still owed? If so, the destination may have
        it from now on, whatever becomes of the answer or of this process."""
        with self.ledger.writing() as session:
            if delivery := session.get(Delivery, attempt.delivery_id):
                self._life.update_deliveries(delivery.report.study)
                if delivery.due_at:
                    attempt.is_first, delivery.sent = attempt.is_first or not delivery.sent, True
                    return
        raise _NotOwed

    def _record(self) -> None:
        # If a power cut undoes this the report is sent again, under the same UID.
        if not (attempt := self._unrecorded):
            return
        with self.ledger.writing(durable=False) as session:
            if delivery := session.get(Delivery, attempt.delivery_id):
                self._apply(delivery, attempt)
                with self._life.contained(delivery.report.study):
                    self._life.update_deliveries(delivery.report.study)
        self._unrecorded = None

    def _apply(self, delivery: Delivery, attempt: _Attempt) -> None:
        study, now, name = delivery.report.study, self.ledger.now(), self.destination.name
        fault = describe_fault(attempt.error) if attempt.error else None
        text = f"Delivery to {name} failed: {fault}" if fault else f"Delivered to {name}"
        if not fault or fault != delivery.error:
            self.ledger.note(study, f"{text} ({delivery.report.format})")
        log.log(logging.WARNING if fault else logging.INFO, "%s", text, extra={"study": study.id})
        delivery.attempts, delivery.error = delivery.attempts + 1, fault
        if not fault:
            delivery.due_at, delivery.delivered_at = None, now
            return
        if attempt.is_first and isinstance(attempt.error, Unreachable | Rejected):
            delivery.sent = False  # it certainly did not arrive
        if delivery.due_at and not isinstance(attempt.error, Unreachable):
            delivery.due_at = now + back_off(delivery.attempts)
