"""The one way in, for C-STORE, STOW-RS and uploads, and the wait for the rest of an exam."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Collection

from sqlalchemy import bindparam, delete, select
from sqlalchemy.orm import Session

from densa.dicom.record import ImageRecord, read_record
from densa.errors import UnusableImage
from densa.logs import describe_fault
from densa.settings import CONSOLE_SENDER, PULL_SENDER
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.database import LedgerError
from densa_node.storage.rows import Pull, Study
from densa_node.storage.spool import CANNOT_UNDERSTAND, OUT_OF_RESOURCES, Incoming, Refused
from densa_node.workflow.exams import is_complete
from densa_node.workflow.filing import Filing
from densa_node.workflow.lifecycle import Lifecycle
from densa_node.workflow.refusals import Kind, Refusals

log = logging.getLogger(__name__)

IDLE_SECONDS = 120
"""A transfer that is silent for this long is closed."""
MAX_HOLD_SECONDS = 600
"""How long after a study's last object a transfer that stays open can hold back its quiet time."""
PULL_SECONDS = 3600
_PULL_EXPIRY = select(Pull.expires_at).where(Pull.study_uid == bindparam("study"))


class Intake:
    def __init__(self, data: DataFolder) -> None:
        self.data, self.life = data, Lifecycle(data)
        self.counts: Counter[str] = Counter()
        """Objects since the start, by what became of them."""
        self.refusals = Refusals()
        self._open: Counter[int] = Counter()  # transfers under way, by study
        self._left: dict[int, bool] = {}  # by study, whether its transfer ended cleanly
        self._lock = threading.Lock()

    def transfer(self, sender: str, uploader: str | None = None) -> "Transfer":
        return Transfer(self, sender, uploader, trial=False)

    def trial(self, uploader: str | None = None) -> "Transfer":
        return Transfer(self, CONSOLE_SENDER, uploader, trial=True)

    def expect_pull(self, study_uid: str, expected: bool) -> None:
        """While expected, this study's objects count as sent by `PULL_SENDER`."""
        with self.data.ledger.writing() as session:
            now = self.data.ledger.now()
            session.execute(
                delete(Pull).where((Pull.study_uid == study_uid) | (Pull.expires_at < now))
            )
            if expected:
                session.add(Pull(study_uid=study_uid, expires_at=now + PULL_SECONDS))

    def count(self, outcome: str) -> None:
        with self._lock:
            self.counts[outcome] += 1

    def is_receiving(self, study_id: int) -> bool:
        return self._open[study_id] > 0

    def join(self, study_id: int) -> None:
        with self._lock:
            self._open[study_id] += 1

    def leave(self, study_ids: Collection[int], cleanly: bool) -> None:
        with self._lock:
            self._open -= Counter(study_ids)
            self._left |= dict.fromkeys(study_ids, cleanly)
        try:
            self.start_quiet_times()
        except LedgerError as error:  # the timers try again
            log.warning("cannot note the end of a transfer: %s", error)

    def start_quiet_times(self) -> None:
        """For the studies that transfers have left. A complete one need not wait at all."""
        with self._lock:
            left, self._left = self._left, {}
        if not left:
            return
        try:
            with self.data.ledger.writing(durable=False) as session:
                for study in filter(None, (session.get(Study, study_id) for study_id in left)):
                    self._start_quiet_time(study, left[study.id])
        except LedgerError:
            with self._lock:
                self._left = left | self._left
            raise

    def _start_quiet_time(self, study: Study, ended_cleanly: bool) -> None:
        if (due_at := study.due_at) and not self.is_receiving(study.id):
            with self.life.contained(study):
                at_once = ended_cleanly and is_complete(study)
                wait = 0 if at_once else self.data.settings.quiet_seconds
                self.life.set_due(study, min(due_at, self.data.ledger.now() + wait))


class Transfer:
    """One association or one request. A study's quiet time does not run while it is open."""

    def __init__(self, intake: Intake, sender: str, uploader: str | None, trial: bool) -> None:
        self.intake, self.data, self.sender, self.trial = intake, intake.data, sender, trial
        self.uploader = uploader
        """The user or token that sends over HTTP, for the audit trail."""
        self.studies: set[int] = set()
        self._held: set[int] = set()
        self.latest: int | None = None
        """The study of the last object that was filed."""

    def receive(
        self, incoming: Incoming, check: Callable[[ImageRecord], None] | None = None
    ) -> ImageRecord:
        """Returns only once bytes and row are durable; otherwise raises `Refused`."""
        try:
            record = read_record(incoming.complete(), self.data.settings.image_rules)
            if check:
                check(record)
            outcome = "own_report" if record.own else self._file(incoming, record)
        except Exception as error:
            refusal = error if isinstance(error, Refused) else _refusal(error)
            self.intake.refusals.note(Kind.OBJECT, self.sender, str(refusal))
            self.intake.count("refused")
            raise refusal from None
        finally:
            incoming.close()
        self.intake.count(outcome)
        return record

    def end(self, cleanly: bool) -> None:
        held, self._held = self._held, set()
        self.intake.leave(held, cleanly)

    def _file(self, incoming: Incoming, record: ImageRecord) -> str:
        incoming.make_durable()
        ledger = self.data.ledger
        with ledger.writing() as session:
            filing = Filing(self.intake.life, session, record, self.trial)
            due_at = ledger.now() + MAX_HOLD_SECONDS + self.data.settings.quiet_seconds
            filing.add(incoming, self._sender_of(session, record), due_at)
            study_id = filing.study.id
            if self.uploader and study_id not in self.studies:
                action = "uploaded a trial" if self.trial else "uploaded with STOW-RS"
                ledger.audit(session, self.uploader, action, study_id)
            if study_id not in self._held:
                self._held.add(study_id)
                self.intake.join(study_id)
            finished = self._finished_study(session, study_id)
        incoming.close(keep=filing.keeps_file)
        self.studies.add(study_id)
        if finished:
            self._held.discard(finished)
            self.intake.leave([finished], cleanly=False)
        return "duplicate" if filing.is_duplicate else "stored"

    def _sender_of(self, session: Session, record: ImageRecord) -> str:
        until = None if self.trial else session.scalar(_PULL_EXPIRY, {"study": record.study_uid})
        return PULL_SENDER if until and until > self.data.ledger.now() else self.sender

    def _finished_study(self, session: Session, study_id: int) -> int | None:
        """The complete study that this transfer has just moved on from. Some routers keep one
        association open all day."""
        previous, self.latest = self.latest, study_id
        study = session.get(Study, previous) if previous and previous != study_id else None
        return study.id if study and is_complete(study) else None


def _refusal(error: Exception) -> Refused:
    """Anything but a faulty object is the node's trouble, and worth the sender's retry."""
    status = CANNOT_UNDERSTAND if isinstance(error, UnusableImage) else OUT_OF_RESOURCES
    return Refused(status, describe_fault(error))
