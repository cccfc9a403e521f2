"""The one owner of a study's life. Nothing else writes its state, timer or result.

Each method applies one event through the table in `transitions`, inside the caller's transaction,
and then brings the outbox into line with what the destinations are owed.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sqlalchemy import bindparam, select

from densa.grading.assembly import UID_CONFLICT, citable
from densa.grading.assessment import Assessment
from densa.grading.failure import Cause
from densa.logs import describe_fault
from densa.protocol.work import Report
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.database import LedgerError
from densa_node.storage.ledger import afterwards, session_of
from densa_node.storage.rows import Image, State, Study
from densa_node.workflow.exams import StudyExam, category_holds, readable_exam_of, supersedes
from densa_node.workflow.outbox import add_reports, update_outbox
from densa_node.workflow.transitions import WITH_CATEGORY, Event, next_state

log = logging.getLogger(__name__)

RETRY_SECONDS = (2, 20)
"""The pauses between the attempts at one piece of work."""
MAX_ATTEMPTS = len(RETRY_SECONDS) + 1
WITHDRAWN = "the result was withdrawn by an administrator"
NO_MODEL = "none"
_CONTESTED = select(Image.id).where(Image.study_id == bindparam("study"), Image.contested).limit(1)


def examine_again(image: Image) -> None:
    """A lease on it is void, and what it brings back is dropped."""
    if image.file and not image.replaced and image.is_readable and image.record.viewable:
        image.pending, image.attempts, image.retry_at, image.lease_id = True, 0, 0, None


class Lifecycle:
    def __init__(self, data: DataFolder) -> None:
        self.data, self.ledger = data, data.ledger

    def images_changed(self, study: Study, due_at: float | None = None) -> None:
        """Look at the study again at `due_at`; by default now, unless it is waiting for images."""
        if study.state != State.WAITING:
            for image in study.images:
                if image.cause and not Cause(image.cause).is_permanent:
                    examine_again(image)
        self._reopen(study, Event.IMAGES_CHANGED, due_at or study.due_at or self.ledger.now())

    def reprocess(self, study: Study) -> None:
        for image in study.images:
            examine_again(image)
        study.chosen = None
        self._reopen(study, Event.REPROCESS, self.ledger.now())

    def withdraw(self, study: Study) -> None:
        self._finish_without_category(study, Event.WITHDRAW, WITHDRAWN)

    def conflict(self, study: Study, reason: str) -> None:
        self._finish_without_category(study, Event.IDENTITY_IN_DOUBT, reason)

    def give_up(self, study: Study, reason: str) -> None:
        """The node cannot finish the work. A category stands unless its images were taken back."""
        log.warning("failed: %s", reason, extra={"study": study.id})
        if category_holds(study, readable_exam_of(study)):
            self.ledger.note(study, f"Failed: {reason}. The earlier result stands")
            self._finish(study, Event.NODE_FAILED, reason)
        else:
            self._finish_without_category(study, Event.NODE_FAILED, reason)

    def attempt_failed(self, study: Study, reason: str) -> None:
        study.attempts, study.lease_id = study.attempts + 1, None
        if study.attempts < MAX_ATTEMPTS:
            study.due_at = self.ledger.now() + RETRY_SECONDS[study.attempts - 1]
        else:
            self.give_up(study, reason)

    def conclude(
        self, study: Study, exam: StudyExam, new: Assessment, reports: Sequence[Report]
    ) -> None:
        """Take a worker's assessment as the study's result, unless the one it has says the same."""
        is_new = supersedes(new, study, exam)
        if is_new:
            study.issue += 1
            words = f"category {new.category}" if new.category else f"not assessed: {new.reason}"
            self.ledger.note(study, f"Model {new.model}: {words}")
            log.info("%s", "assessed" if new.category else words, extra={"study": study.id})
            last_image = max(image.received_at for image in study.images)
            study.seconds_to_result = max(0, self.ledger.now() - last_image)
        if is_new or not study.current_reports:
            copies = list(exam.copies.values())
            used = [copy for copy in copies if copy.record.sop_uid in new.used]
            self._set_result(study, new)
            study.cited = [copy.id for copy in used or citable(copies)]
            add_reports(study, reports)
        elif not new.category:
            self._set_result(study, new)  # a new reason needs no new report
        study.chosen = [copy.id for copy in exam.chosen]
        self.keep_result(study)

    def keep_result(self, study: Study, note: str | None = None) -> None:
        """End the wait with the result that the study has."""
        if note:
            self.ledger.note(study, note)
        study.note, result = note, study.assessment
        if study.category:
            self._finish(study, Event.CATEGORY_FOUND, None)
        else:
            self._finish(study, Event.NOTHING_GRADABLE, result.reason if result else None)

    def update_deliveries(self, study: Study) -> None:
        """To be called whenever something changes that the destinations' dues depend on."""
        if not study.issue:
            return
        update_outbox(study, self.data.destinations, self.ledger.now())
        event = Event.NO_DESTINATION
        if any(delivery.due_at for delivery in study.deliveries):
            event = Event.REPORTS_OWED
            afterwards(session_of(study), self.data.on_delivery)
        elif any(d.delivered_at for report in study.current_reports for d in report.deliveries):
            event = Event.REPORTS_DELIVERED
        if study.state in WITH_CATEGORY and next_state(State(study.state), event) != study.state:
            self._move(study, event)

    def set_due(self, study: Study, due_at: float) -> None:
        """Change when a waiting study is looked at."""
        if study.due_at:
            study.due_at = due_at
            afterwards(session_of(study), self.data.on_work)

    def lease(self, study: Study, lease_id: str) -> None:
        study.lease_id = lease_id

    def set_purged(self, study: Study, purged: bool) -> None:
        """Images that come back are kept for the whole retention time again."""
        study.purged = purged
        if study.finished_at and not purged:
            study.finished_at = self.ledger.now()

    @contextmanager
    def contained(self, study: Study) -> Iterator[None]:
        """Let an unforeseen error undo and fail the work on this study, and on no other."""
        try:
            with session_of(study).begin_nested():
                yield
        except LedgerError:
            raise
        except Exception as error:
            reason = describe_fault(error)
            log.error("failed: %s", reason, extra={"study": study.id})
            self.ledger.note(study, f"Failed: {reason}")
            if study.state != State.WITHDRAWN:
                self._move(study, Event.IMAGES_CHANGED)
                self._move(study, Event.NODE_FAILED)
                study.reason = reason

    def _move(self, study: Study, event: Event) -> None:
        """A conclusion that is being worked on loses its lease, and is dropped when it returns."""
        study.state = next_state(State(study.state), event)
        study.finished_at = None if study.state is State.WAITING else self.ledger.now()
        study.due_at = study.lease_id = None
        study.purged = False

    def _reopen(self, study: Study, event: Event, due_at: float) -> None:
        self._move(study, event)
        afterwards(session_of(study), self.data.on_work)
        if study.state is State.WITHDRAWN:
            return
        study.due_at, study.attempts, study.reason, study.note = due_at, 0, None, None
        if session_of(study).scalar(_CONTESTED, {"study": study.id}):
            self.conflict(study, UID_CONFLICT)
        else:
            self.update_deliveries(study)

    def _finish(self, study: Study, event: Event, reason: str | None) -> None:
        self._move(study, event)
        study.reason = reason
        self.update_deliveries(study)

    def _finish_without_category(self, study: Study, event: Event, reason: str) -> None:
        """A withdrawal cites the images of the result that it withdraws, and so goes to the
        same patient."""
        old = study.assessment
        if not old or old.reason != reason:
            self.ledger.note(study, f"No category: {reason}")
        if not (study.category or study.current_reports):
            study.cited = [c.id for c in citable(list(readable_exam_of(study).copies.values()))]
        if study.category or not study.issue:
            study.issue += 1
        result = Assessment(
            study_uid=study.study_uid,
            patient_id=study.patient_id,
            accession=study.accession,
            study_date=study.study_date,
            reason=reason,
            model=old.model if old else NO_MODEL,
            model_digest=old.model_digest if old else NO_MODEL,
        )
        self._set_result(study, result)
        study.chosen = study.note = None
        self._finish(study, event, reason)

    def _set_result(self, study: Study, result: Assessment) -> None:
        study.result = result.model_dump_json()
        study.category, study.borderline = result.category, result.borderline
        study.model = result.model if result.category else None
