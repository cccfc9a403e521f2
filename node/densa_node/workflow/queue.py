"""The ledger as a source of work: it leases the most urgent, and records what comes back."""

import logging
import secrets
import zlib
from collections.abc import Callable, Sequence

from sqlalchemy import ColumnElement, delete, exists, select, text, update
from sqlalchemy.orm import Session, undefer_group

from densa.grading.assessment import Assessment
from densa.grading.failure import Cause, Failure
from densa.grading.selection import choose_views
from densa.protocol.work import (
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
from densa_node.storage.rows import Image, LeaseRow, ReportRow, State, Study
from densa_node.workflow import transitions
from densa_node.workflow.transitions import MAX_ATTEMPTS

log = logging.getLogger(__name__)

# Spelt as the partial index is; SQLite does not match one against a bound parameter.
_PENDING = text("images.pending = 1")
_UNCLAIMED = select(Image).where(_PENDING, Image.lease_id.is_(None))


def _is_ready(now: float) -> ColumnElement[bool]:
    unexamined = exists().where(Image.study_id == Study.id, Image.pending.is_not(False))
    return (Study.due_at <= now) & Study.lease_id.is_(None) & ~unexamined


class WorkQueue:
    def __init__(self, data: DataFolder, active_model: Callable[[Session], ModelRef]) -> None:
        self.data, self.ledger, self.settings = data, data.ledger, data.settings
        self._active_model = active_model
        self._workers: dict[str, tuple[Worker, float]] = {}

    def workers(self) -> list[Worker]:
        """Those heard from within a lease's time."""
        since = self.ledger.now() - self.settings.lease_seconds
        self._workers = {n: seen for n, seen in self._workers.copy().items() if seen[1] >= since}
        return [worker for worker, _ in self._workers.copy().values()]

    def waiting(self, most: int) -> int:
        """How many pieces of work could be claimed now, up to `most`."""
        with self.ledger.reading() as session:
            images = _UNCLAIMED.with_only_columns(Image.id).limit(most)
            studies = select(Study.id).where(_is_ready(self.ledger.now())).limit(most)
            return min(most, sum(len(session.scalars(query).all()) for query in (images, studies)))

    def claim(self, worker: Worker) -> Lease | None:
        self._workers[worker.name] = worker, self.ledger.now()
        with self.ledger.writing(durable=False) as session:
            model = self._active_model(session)
            ready = (
                select(Study).where(_is_ready(self.ledger.now())).order_by(Study.age, Study.due_at)
            )
            lease = None
            while not lease and (study := session.scalar(ready.limit(1))):
                lease = self._lease_study(session, study, model)
            return lease or self._lease_images(session, worker, model)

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
            elif outcome and (study := session.scalar(select(Study).filter_by(lease_id=lease_id))):
                self._record_conclusion(session, study, outcome)
            session.flush()
            session.delete(lease)
        if outcome and outcome.assessment:
            self.data.on_delivery()

    def expire(self) -> None:
        """Requeue the work of workers that have gone silent."""
        with self.ledger.reading() as session:
            overdue = select(LeaseRow.id).where(LeaseRow.expires_at < self.ledger.now())
            expired = session.scalars(overdue).all()
        for lease_id in expired:
            self.finish(lease_id, Outcome(failure="the worker was lost"))

    def resume(self) -> None:
        """At start-up. That the node stopped is not held against any work, and the time for
        which it was down does not count as quiet: the sender may have more to send."""
        with self.ledger.writing() as session:
            session.execute(delete(LeaseRow))
            last = select(Image.received_at).order_by(Image.id.desc()).limit(1).scalar_subquery()
            for study in session.scalars(select(Study).where(Study.due_at > last)):
                complete = choose_views([image.record for image in study.images]).is_complete
                study.due_at = self.ledger.now() + (0 if complete else self.settings.quiet_seconds)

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
        slots = sum(known.slots for known in self.workers())
        queue = _UNCLAIMED.order_by(Image.attempts, Image.age, Image.id)
        first = session.scalars(queue.limit(worker.batch * slots)).all()
        images = [i for i in first[: len(first) // slots] if not i.attempts] or first[:1]
        if not images:
            return None
        lease_id, jobs = self._new_lease(session, model, images), []
        for image in images:
            image.lease_id, record = lease_id, image.record
            path = self.data.spool.path(image.file or "")
            jobs.append(ImageJob(path=path, slot=None if record.reason else record.slot))
        return Lease(id=lease_id, model=model, job=ExamineJob(images=jobs))

    def _lease_study(self, session: Session, study: Study, model: ModelRef) -> Lease | None:
        """None when the study needs no conclusion now; it is then no longer ready."""
        query = select(Image).filter_by(study_id=study.id).options(undefer_group("features"))
        images = session.scalars(query).all()
        records = [image.record for image in images]
        chosen = sorted(record.sop_uid for record in choose_views(records).chosen.values())
        have = {report.format for report in transitions.current_reports(study)}
        wanted = {c: transitions.wanted_formats(study, self.settings, c) for c in (True, False)}
        if chosen and chosen == study.chosen and wanted[bool(study.category)] <= have:
            transitions.close(study, self.settings, self.ledger.now())
            self.data.on_delivery()
            return None
        stale = [i for i in images if i.sop_uid in chosen and i.model_digest != model.digest]
        for image in stale:
            if image.file:
                transitions.examine_again(image, image.record)
            else:
                image.fault = "purged before the model changed; send the image again"
        if stale:
            return None
        study.lease_id = self._new_lease(session, model)
        job = StudyJob(
            images=[
                StudyImage(record=record, **dict(_features(image)))
                for image, record in zip(images, records, strict=True)
            ],
            formats=wanted[True],
            formats_without_category=wanted[False],
            predecessors=[report.issued for report in study.reports],
        )
        return Lease(id=study.lease_id, model=model, job=job)

    def _record_features(self, session: Session, lease: LeaseRow, outcome: Outcome) -> None:
        for image in session.scalars(select(Image).filter_by(lease_id=lease.id)):
            if outcome.failure:
                self._failed(session, image.study, outcome.failure)
                image.attempts += 1
                if image.attempts < MAX_ATTEMPTS:
                    continue
                message = f"{outcome.failure} ({MAX_ATTEMPTS} attempts)"
                found = ImageFeatures(failure=Failure(cause=Cause.WORKER, message=message))
            else:
                found = outcome.features[lease.image_ids.index(image.id)]
            image.features, image.thumbnail = found.vector, found.thumbnail
            image.pending, image.fault, image.model_digest = (
                False,
                found.failure.message if found.failure else None,
                lease.model_digest,
            )

    def _record_conclusion(self, session: Session, study: Study, outcome: Outcome) -> None:
        new, old, now = outcome.assessment, study.assessment, self.ledger.now()
        if not new:
            self._failed(session, study, str(outcome.failure))
            study.attempts += 1
            if study.attempts >= MAX_ATTEMPTS:
                study.state, study.reason, study.due_at = State.FAILED, outcome.failure, None
            return
        if not old or _report_identity(old) != _report_identity(new):
            study.issue += 1
            words = f"category {new.category}" if new.category else f"not assessed: {new.reason}"
            self.ledger.note(session, study, f"Model {new.model}: {words}")
            log.info("%s", "assessed" if new.category else words, extra={"study": study.id})
            study.seconds_to_result = now - max(image.received_at for image in study.images)
        study.result, study.category, study.borderline = (
            new.model_dump_json(),
            new.category,
            new.borderline,
        )
        selection = choose_views([image.record for image in study.images])
        study.chosen = sorted(record.sop_uid for record in selection.chosen.values())
        have = {report.format for report in transitions.current_reports(study)}
        study.reports += [
            ReportRow(
                issue=study.issue,
                category=new.category,
                packed=zlib.compress(report.content, 1),
                **report.issued.model_dump(),
            )
            for report in outcome.reports
            if report.issued.format not in have
        ]
        transitions.close(study, self.settings, now)

    def _failed(self, session: Session, study: Study, failure: str) -> None:
        self.ledger.note(session, study, f"Attempt failed: {failure}")
        log.warning("attempt failed: %s", failure, extra={"study": study.id})


def _features(image: Image) -> ImageFeatures:
    return ImageFeatures(
        vector=image.features or b"",
        thumbnail=image.thumbnail or b"",
        failure=Failure(cause=Cause.IMAGE, message=image.fault) if image.fault else None,
    )


def _report_identity(assessment: Assessment) -> object:
    """While this stays the same, the reports that are out still stand."""
    return assessment.category and (assessment.category, assessment.used, assessment.model_digest)
