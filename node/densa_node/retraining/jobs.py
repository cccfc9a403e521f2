"""Retraining jobs, on the node's side: queue them, lease them, and take in their results."""

import re
import shutil
import threading
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from densa.bundled import bundled_recipes
from densa.errors import DensaError
from densa.files import files_under, write_atomically
from densa.frozen import Frozen
from densa.model_card import CARD_FILE, WEIGHTS_FILE
from densa.protocol.retraining import (
    CALIBRATE,
    COMPARE,
    COMPARISON_FILE,
    MIN_CALIBRATION_PATIENTS,
    SPEC_FILE,
    Comparison,
    JobRequest,
    JobSpec,
    Status,
    supervise,
)
from densa.protocol.work import ModelRef
from densa_node.retraining.models import Models
from densa_node.retraining.site_data import export_labelled
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.job_files import job_folder, tidy_job
from densa_node.storage.ledger import NotFound
from densa_node.storage.rows import OPEN_JOB_STATES, JobState, TrainingJob

LOCAL_WORKER = "this node"
LEASE_SECONDS = 60


class JobSummary(Frozen):
    id: int
    created_at: float
    request: JobRequest
    state: JobState
    worker: str | None
    progress: dict[str, Any]
    error: str | None
    model: str | None
    has_report: bool
    comparison: Comparison | None


class TrainingJobs:
    def __init__(self, data: DataFolder, models: Models) -> None:
        self.data, self.ledger, self.settings = data, data.ledger, data.settings
        self.models = models
        self.stopping = threading.Event()
        # With a broker, a training worker gets the time to make itself known.
        self._remote_until = self.ledger.now() + (10 if self.settings.broker else 0)

    def folder(self, job_id: int) -> Path:
        return job_folder(self.settings.data_dir, job_id)

    def start(self, request: JobRequest, actor: str) -> int:
        """Its inputs are fixed now, whatever is labelled, purged or promoted later."""
        self._check(request)
        with self.ledger.writing() as session:
            job_id = (session.scalar(select(func.max(TrainingJob.id))) or 0) + 1
            while self.folder(job_id).exists():  # not ours, so never to be tidied
                job_id += 1
            job = TrainingJob(
                id=job_id,
                created_at=self.ledger.now(),
                request=request.model_dump(mode="json"),
                state=JobState.FAILED,
                error="its inputs could not be gathered",
            )
            session.add(job)
            session.flush()
        try:
            self._gather(job.id, request)
        except BaseException:  # a job that could not start leaves nothing behind
            shutil.rmtree(self.folder(job.id), ignore_errors=True)
            with self.ledger.writing() as session:
                session.delete(self._job(session, job.id))
            raise
        with self.ledger.writing() as session:
            job = self._job(session, job.id)
            job.state, job.error = JobState.QUEUED, None
            self.ledger.audit(session, actor, f"started job {job.id} ({request.method})")
        return job.id

    def cancel(self, job_id: int, actor: str) -> None:
        with self.ledger.writing() as session:
            job = self._job(session, job_id)
            if job.state not in OPEN_JOB_STATES:
                raise DensaError(f"job {job_id} is {job.state} already")
            job.state = JobState.CANCELLED
            self.ledger.audit(session, actor, f"cancelled job {job_id}")
        self._tidy(job_id)

    def describe(self, job_id: int | None = None) -> list[JobSummary]:
        """One job, or the latest hundred."""
        with self.ledger.reading() as session:
            latest = select(TrainingJob).order_by(TrainingJob.id.desc()).limit(100)
            jobs = session.scalars(latest) if job_id is None else [self._job(session, job_id)]
            return [
                JobSummary(
                    id=job.id,
                    created_at=job.created_at,
                    request=job.request,
                    state=job.state,
                    worker=job.worker,
                    progress=job.progress,
                    error=job.error,
                    model=job.model,
                    has_report=(self.folder(job.id) / "out/report.html").exists(),
                    comparison=self._comparison(job),
                )
                for job in jobs
                if job_id or (job.request and job.progress is not None)  # not a damaged row
            ]

    def count(self) -> int:
        with self.ledger.reading() as session:
            return session.scalar(select(func.count(TrainingJob.id))) or 0

    def _comparison(self, job: TrainingJob) -> Comparison | None:
        with suppress(OSError, ValidationError):
            if job.state == JobState.DONE:
                content = (self.folder(job.id) / "out" / COMPARISON_FILE).read_bytes()
                comparison = Comparison.model_validate_json(content)
                return comparison.with_names(str(job.model), comparison.active.name)
        return None

    def claim(self, worker: str) -> JobSpec | None:
        """The oldest job that nobody else is running. A worker gets its own back at once."""
        now = self.ledger.now()
        if worker != LOCAL_WORKER:
            self._remote_until = now + LEASE_SECONDS
        free = (TrainingJob.expires_at < now) | (TrainingJob.worker == worker)
        oldest = (
            select(TrainingJob)
            .where(TrainingJob.state.in_(OPEN_JOB_STATES), free)
            .order_by(TrainingJob.id)
        )
        with self.ledger.writing(durable=False) as session:
            if not (job := session.scalar(oldest.limit(1))):
                return None
            job.state, job.worker, job.expires_at = JobState.RUNNING, worker, now + LEASE_SECONDS
        try:
            return JobSpec.model_validate_json((self.folder(job.id) / SPEC_FILE).read_bytes())
        except (OSError, ValidationError):
            self._finish(job.id, f"its {SPEC_FILE} is missing or damaged")
            return None

    def update(self, job_id: int, status: Status) -> bool:
        """False when the worker should stop: the job was cancelled, or given to another."""
        if status.worker != LOCAL_WORKER:
            self._remote_until = self.ledger.now() + LEASE_SECONDS
        with self.ledger.writing(durable=False) as session:
            job = self._job(session, job_id)
            if (job.state, job.worker) != (JobState.RUNNING, status.worker):
                return False
            job.expires_at, job.progress = self.ledger.now() + LEASE_SECONDS, status.progress
        if status.done or status.error:
            self._finish(job_id, status.error)
        return True

    def run_next(self) -> bool:
        """Run a job beside the node, unless there is a training worker to do it."""
        # A wait of more than one lease can only come of a clock that was set back.
        if self.stopping.is_set() or 0 < self._remote_until - self.ledger.now() <= LEASE_SECONDS:
            return False
        if not (spec := self.claim(LOCAL_WORKER)):
            return False

        def carry_on(status: Status) -> bool:
            return not self.stopping.is_set() and self.update(spec.id, status)

        ending = supervise(self.folder(spec.id), LOCAL_WORKER, carry_on)
        if self.stopping.wait(0.5 if ending and ending.error else 0):
            return False  # a service manager signals the job too; it resumes at the next start
        if not (ending and self.update(spec.id, ending)):
            self._tidy(spec.id)
        return True

    def _check(self, request: JobRequest) -> None:
        methods = [CALIBRATE, COMPARE, *bundled_recipes()]
        if request.method not in methods:
            raise DensaError(f"the method must be one of: {', '.join(methods)}")
        if unknown := set(request.data) - set(self.settings.training_data):
            raise DensaError(f"not in the training_data setting: {', '.join(sorted(unknown))}")
        if not (request.data or request.site_labels):
            raise DensaError("choose the site's labels, a data folder, or both")
        if request.folds == 1:
            raise DensaError("use 2 or more folds, or 0 for none")
        if (request.method == COMPARE) != bool(request.candidate):
            raise DensaError("a candidate goes with the method compare, and only with it")
        if request.candidate:
            self.models.named(request.candidate)
        if request.per_scanner and request.method != CALIBRATE:
            raise DensaError("only a calibration can be per scanner")
        for change in request.settings:
            if not re.fullmatch(r"\s*\w+\.[\w-]+\s*=.*", change):
                raise DensaError(f"the recipe change {change} does not read section.key=value")

    def _gather(self, job_id: int, request: JobRequest) -> None:
        folder = self.folder(job_id)
        models = {"active": self.models.find("")}
        if request.candidate:
            models["candidate"] = self.models.named(request.candidate)
        for role, model in models.items():
            (folder / role).mkdir(parents=True, exist_ok=True)
            for name in (WEIGHTS_FILE, CARD_FILE):
                shutil.copyfile(model.folder / name, folder / role / name)
        if request.site_labels:
            self._export_site(folder, request, list(models.values()))
        kind = "calibrated" if request.method == CALIBRATE else request.method
        spec = JobSpec(
            id=job_id,
            name=f"{kind}-{date.today():%Y%m%d}-{job_id}",
            request=request,
            folders={name: self.settings.training_data[name].absolute() for name in request.data},
            backbone_dir=self.settings.backbone_dir and self.settings.backbone_dir.absolute(),
            device=self.settings.device,
            files=[str(path.relative_to(folder)) for path in files_under([folder])],
        )
        write_atomically(folder / SPEC_FILE, spec.model_dump_json().encode())

    def _export_site(self, folder: Path, request: JobRequest, models: Sequence[ModelRef]) -> None:
        """Stored features serve if the job trains nothing, and its models share their network."""
        digests = self.models.sharing_features(models[0])
        is_one_network = all(model.digest in digests for model in models)
        are_usable = request.method in (CALIBRATE, COMPARE) and is_one_network
        patients = export_labelled(self.data, folder, digests if are_usable else ())
        if request.method == CALIBRATE and not request.data and patients < MIN_CALIBRATION_PATIENTS:
            raise DensaError(
                f"calibration needs {MIN_CALIBRATION_PATIENTS} patients, not {patients}"
            )

    def _finish(self, job_id: int, error: str | None) -> None:
        out, name = self.folder(job_id) / "out", None
        try:
            if not error:
                comparison = Comparison.model_validate_json((out / COMPARISON_FILE).read_bytes())
                name = comparison.candidate.name
                if (out / "model").exists():
                    name = self.models.add_unless_known(out / "model").name
                self.models.record(comparison)
        except (DensaError, OSError) as fault:
            error = f"its results cannot be taken in: {fault}"
        with self.ledger.writing() as session:
            job = self._job(session, job_id)
            if job.state != JobState.CANCELLED:
                job.state = JobState.FAILED if error else JobState.DONE
                job.error, job.model = error, name
        self._tidy(job_id)

    def _tidy(self, job_id: int) -> None:
        with self.ledger.reading() as session:
            cancelled = self._job(session, job_id).state == JobState.CANCELLED
        tidy_job(self.folder(job_id), keep_results=not cancelled)

    def _job(self, session: Session, job_id: int) -> TrainingJob:
        if job := session.get(TrainingJob, job_id):
            return job
        raise NotFound(f"there is no job {job_id}")
