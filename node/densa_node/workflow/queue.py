"""The ledger as a source of work: it leases the most urgent, and records what comes back."""

import logging
import math
import secrets
from collections.abc import Callable, Sequence
from typing import TypeVar

from sqlalchemy import Double, Integer, String, bindparam, func, select, text, update
from sqlalchemy.orm import Session

from densa.grading.failure import Cause, Failure
from densa.protocol.work import (
    CPU_BATCH,
    ExamineJob,
    ImageFeatures,
    ImageJob,
    Lease,
    ModelRef,
    Outcome,
    StudyImage,
    StudyJob,
    Worker,
)
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.ledger import afterwards
from densa_node.storage.rows import Image, LeaseRow, Study
from densa_node.workflow.exams import StudyExam, exam_of
from densa_node.workflow.lifecycle import MAX_ATTEMPTS, RETRY_SECONDS, Lifecycle
from densa_node.workflow.outbox import device_uid, predecessors, wanted_formats
from densa_node.workflow.priors import find_prior
from densa_node.workflow.review import review

log = logging.getLogger(__name__)

# Spelt as the partial index is; SQLite does not match one against a bound parameter.
PENDING = text("images.pending = 1")
_REVIEWS_AT_ONCE = 50

# These run many times for each study, and building one takes longer than running it.
_NOW, _MOST = bindparam("now", type_=Double), bindparam("most", type_=Integer)
_LEASE = bindparam("lease", type_=String)
_IS_UNCLAIMED = Image.lease_id.is_(None) & (Image.retry_at <= _NOW) & PENDING
# Through a function, so that SQLite goes by the index of the ready studies and no other.
_IS_READY = (
    Study.due_at.is_not(None)
    & (func.abs(Study.due_at) <= _NOW)
    & Study.lease_id.is_(None)
    & ~Study.unexamined
)
_NEXT_STUDY = select(Study).where(_IS_READY).order_by(Study.age, Study.due_at).limit(1)
_NEXT_IMAGES = (
    select(Image).where(_IS_UNCLAIMED).order_by(Image.attempts, Image.age, Image.id).limit(_MOST)
)
_COUNTS = select(
    *(
        select(func.count()).select_from(rows.limit(_MOST).subquery()).scalar_subquery()
        for rows in (select(Image.id).where(_IS_UNCLAIMED), select(Study.id).where(_IS_READY))
    )
)
_LEASED_IMAGES = select(Image).where(Image.lease_id == _LEASE)
_LEASED_STUDY = select(Study).where(Study.lease_id == _LEASE)
_OVERDUE = select(LeaseRow.id).where(LeaseRow.expires_at < _NOW)
_ALL = -1  # as a limit

T = TypeVar("T")


class WorkQueue:
    def __init__(self, data: DataFolder, active_model: Callable[[Session], ModelRef]) -> None:
        self.data, self.ledger, self.settings = data, data.ledger, data.settings
        self._active_model, self._life = active_model, Lifecycle(data)
        self._workers: dict[str, tuple[Worker, float]] = {}
        self._refused: dict[str, tuple[str, float]] = {}

    def workers(self) -> list[Worker]:
        """Those heard from within a lease's time."""
        return list(self._recent(self._workers).values())

    def note_refused(self, name: str, cause: str) -> None:
        if name not in self.refused_workers():
            log.warning("worker %s is refused: %s", name, cause)
        self._refused[name] = cause, self.ledger.now()

    def refused_workers(self) -> dict[str, str]:
        """Why each of those that have asked within a lease's time gets no work."""
        return self._recent(self._refused)

    def _recent(self, heard: dict[str, tuple[T, float]]) -> dict[str, T]:
        for name, (_, heard_at) in heard.copy().items():
            if abs(self.ledger.now() - heard_at) > self.settings.lease_seconds:
                heard.pop(name, None)
        return {name: what for name, (what, _) in heard.copy().items()}

    def leases_waiting(self) -> int:
        """A lease is a study to conclude, or a batch of images."""
        workers, (images, studies) = self.workers(), self._count(_ALL)
        batch = max((worker.batch for worker in workers), default=CPU_BATCH)
        slots = sum(worker.slots for worker in workers)
        return studies + max(math.ceil(images / batch), min(images, slots))

    def waiting(self, most: int) -> int:
        """How many pieces of work could be claimed now, up to `most`."""
        return min(most, sum(self._count(most)))

    def _count(self, most: int) -> tuple[int, int]:
        """The images and the studies that can be claimed, each up to `most`."""
        with self.ledger.reading() as session:
            images, studies = session.execute(
                _COUNTS, {"now": self.ledger.now(), "most": most}
            ).one()
        return images, studies

    def claim(self, worker: Worker) -> Lease | None:
        self._workers[worker.name] = worker, self.ledger.now()
        while True:
            # Many studies that need no worker must not keep senders from the ledger.
            with self.ledger.writing(durable=False) as session:
                model = self._active_model(session)
                for _ in range(_REVIEWS_AT_ONCE):
                    study = session.scalar(_NEXT_STUDY, {"now": self.ledger.now()})
                    if not study:
                        return self._lease_images(session, worker, model)
                    with self._life.contained(study):
                        if exam := review(self._life, study, model.digest):
                            return self._lease_study(session, study, exam, model)

    def heartbeat(self, worker: Worker) -> float:
        self._workers[worker.name] = worker, self.ledger.now()
        if worker.leases:
            with self.ledger.writing(durable=False) as session:
                renew = update(LeaseRow).where(LeaseRow.id.in_(worker.leases))
                session.execute(renew.values(expires_at=self._expiry()))
        return self.settings.lease_seconds

    def finish(self, lease_id: str, outcome: Outcome | None) -> None:
        """The outcome of a lease that has expired, or lost its work, is dropped."""
        # A report's UID must be on disk before anyone sees it, or a crash would give it a twin.
        with self.ledger.writing(durable=bool(outcome and outcome.assessment)) as session:
            if not (lease := session.get(LeaseRow, lease_id)):
                return
            if outcome and lease.image_ids:
                self._record_features(session, lease, outcome)
            elif outcome and (study := session.scalar(_LEASED_STUDY, {"lease": lease_id})):
                with self._life.contained(study):
                    self._record_conclusion(study, outcome)
            session.flush()
            session.delete(lease)
            if outcome and lease.image_ids:  # their study may be ready now
                afterwards(session, self.data.on_work)

    def expire(self) -> None:
        """Requeue the work of workers that have gone silent."""
        with self.ledger.reading() as session:
            expired = session.scalars(_OVERDUE, {"now": self.ledger.now()}).all()
        for lease_id in expired:
            self.finish(lease_id, Outcome(failure="the worker was lost"))

    def _expiry(self) -> float:
        return self.ledger.now() + self.settings.lease_seconds

    def _new_lease(self, session: Session, model: ModelRef, images: Sequence[Image] = ()) -> str:
        lease = LeaseRow(
            id=secrets.token_hex(12),
            expires_at=self._expiry(),
            model_digest=model.digest,
            image_ids=[image.id for image in images],
        )
        session.add(lease)
        session.flush()
        return lease.id

    def _lease_images(self, session: Session, worker: Worker, model: ModelRef) -> Lease | None:
        """A batch only when there is a queue; an image that has failed goes last, and alone."""
        slots = sum(known.slots for known in self.workers()) or 1
        wanted = {"now": self.ledger.now(), "most": worker.batch * slots}
        first = session.scalars(_NEXT_IMAGES, wanted).all()
        images = [i for i in first[: len(first) // slots] if not i.attempts] or first[:1]
        for image in images:
            image.pending = bool(image.file) and image.is_readable  # its review says what is wrong
        if not (images := [image for image in images if image.pending]):
            return None
        lease_id, jobs = self._new_lease(session, model, images), []
        for image in images:
            image.lease_id, record = lease_id, image.record
            slot = None if record.reason else record.slot
            path = self.data.spool.path(str(image.file))
            jobs.append(ImageJob(path=path, slot=slot, checksum=image.checksum))
        return Lease(id=lease_id, model=model, job=ExamineJob(images=jobs))

    def _lease_study(
        self, session: Session, study: Study, exam: StudyExam, model: ModelRef
    ) -> Lease:
        chosen = select(Image.id, Image.features, Image.thumbnail)
        chosen = chosen.where(Image.id.in_([copy.id for copy in exam.chosen]))
        found = {
            row.id: {"vector": row.features or b"", "thumbnail": row.thumbnail or b""}
            for row in session.execute(chosen)
        }
        places = self.data.destinations
        job = StudyJob(
            images=[
                StudyImage(
                    record=copy.record,
                    failure=copy.failure,
                    exclusion=copy.exclusion,
                    **found.get(copy.id, {}),
                )
                for copy in exam.copies.values()
            ],
            formats=wanted_formats(study, places, with_category=True),
            formats_without_category=wanted_formats(study, places, with_category=False),
            predecessors=predecessors(study, study.issue + 1),
            prior=find_prior(study, exam),
            device_uid=device_uid(session),
        )
        lease_id = self._new_lease(session, model)
        self._life.lease(study, lease_id)
        return Lease(id=lease_id, model=model, job=job)

    def _record_features(self, session: Session, lease: LeaseRow, outcome: Outcome) -> None:
        for image in session.scalars(_LEASED_IMAGES, {"lease": lease.id}):
            if outcome.failure:
                found = ImageFeatures(failure=Failure(cause=Cause.WORKER, message=outcome.failure))
            else:
                found = outcome.features[lease.image_ids.index(image.id)]
            failure = found.failure
            if failure and failure.cause.is_permanent and not image.checksum and image.features:
                # With no checksum, a file that was sound before is the only sign of damage.
                failure = Failure(cause=Cause.FILE, message=failure.message)
            if failure and not failure.cause.is_permanent:
                self._retry(image, failure)
                continue
            image.pending, image.model_digest = False, lease.model_digest
            image.features, image.thumbnail = found.vector, found.thumbnail
            image.failure = failure.message if failure else None
            image.cause = failure.cause if failure else None

    def _retry(self, image: Image, failure: Failure) -> None:
        self._note_failure(image.study, failure.message)
        image.attempts += 1
        if image.attempts < MAX_ATTEMPTS:
            image.retry_at = self.ledger.now() + RETRY_SECONDS[image.attempts - 1]
        else:
            image.pending, image.cause = False, failure.cause
            image.failure = f"{failure.message} ({MAX_ATTEMPTS} attempts)"

    def _record_conclusion(self, study: Study, outcome: Outcome) -> None:
        if not outcome.assessment:
            self._note_failure(study, str(outcome.failure))
            self._life.attempt_failed(study, str(outcome.failure))
            return
        exam = exam_of(study)
        self._life.conclude(study, exam, outcome.assessment, outcome.reports)
        counted = {copy.id for copy in exam.copies.values()}
        losers = [image for image in study.images if image.id not in counted and image.is_readable]
        self.data.release(losers)
        for image in losers:
            image.replaced = True

    def _note_failure(self, study: Study, message: str) -> None:
        self.ledger.note(study, f"Attempt failed: {message}")
        log.warning("attempt failed: %s", message, extra={"study": study.id})
