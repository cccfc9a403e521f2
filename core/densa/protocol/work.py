"""The job interface between the node and whoever runs the model.

The job has two steps. Images are examined as soon as they have arrived, which is nearly all the
work; a study is concluded when it is ready. Both steps are idempotent. Workers take leases from
a `WorkSource`: the ledger itself in the node's process, or the node's HTTP side elsewhere.
"""

from concurrent.futures import Future
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal, Protocol

from pydantic import Field

from densa.dicom.implementation import local_device_uid
from densa.frozen import Frozen
from densa.grading.assembly import Copy
from densa.grading.assessment import Assessment, Prior
from densa.grading.failure import Failure
from densa.grading.terms import ReportFormat, Slot

CPU_BATCH, GPU_BATCH = 4, 64
"""The most images in one lease."""


class ImageJob(Frozen):
    path: Path
    slot: Slot | None
    """None for an image that is left out, and needs only a thumbnail."""
    checksum: str | None = None
    """Of the bytes that were received."""


class ExamineJob(Frozen):
    images: tuple[ImageJob, ...]


class ImageFeatures(Frozen):
    """The network's features for one image, or why there are none."""

    vector: bytes = b""
    thumbnail: bytes = b""
    failure: Failure | None = None


class StudyImage(Copy):
    vector: bytes = b""
    thumbnail: bytes = b""


class IssuedReport(Frozen):
    format: ReportFormat | Literal["rejection-note", "message"]
    study_uid: str
    series_uid: str
    sop_uid: str
    sop_class_uid: str
    number: int


class StudyJob(Frozen):
    images: tuple[StudyImage, ...]
    """In their order of arrival."""
    formats: frozenset[ReportFormat] = frozenset()
    """The reports to build if there is a category."""
    formats_without_category: frozenset[ReportFormat] = frozenset()
    predecessors: tuple[IssuedReport, ...] = ()
    prior: Prior | None = None
    """It is only reported, and has no part in the grading."""
    device_uid: str = Field(default_factory=local_device_uid)
    """The installation that issues the reports."""


class Report(Frozen):
    issued: IssuedReport
    content: bytes
    """A DICOM Part 10 file."""


class Outcome(Frozen):
    """Features for an `ExamineJob`, an assessment and reports for a `StudyJob`, or a failure."""

    features: tuple[ImageFeatures, ...] = ()
    assessment: Assessment | None = None
    reports: tuple[Report, ...] = ()
    failure: str | None = None


class ModelRef(Frozen):
    name: str
    digest: str
    """Features made under one digest mean nothing under another."""
    folder: Path


class Lease(Frozen):
    id: str
    model: ModelRef
    job: ExamineJob | StudyJob


class WorkerProblem(Frozen):
    """Why a worker had to hand its last lease back."""

    model_digest: str
    cause: str


class Worker(Frozen):
    name: str
    device: str
    slots: int
    """How many leases it works on at once."""
    batch: int
    """The most images that it takes in one lease."""
    leases: tuple[str, ...] = ()
    problem: WorkerProblem | None = None


class WorkSource(Protocol):
    def claim(self, worker: Worker) -> Lease | None:
        """The most urgent work there is."""

    def finish(self, lease_id: str, outcome: Outcome | None) -> None:
        """With no outcome the work is handed back, and nothing is held against it."""

    def heartbeat(self, worker: Worker) -> float:
        """Renew the worker's leases; returns how many seconds they now last."""


class Backlog(WorkSource, Protocol):
    """The source as a dispatcher in the node's process sees it."""

    def leases_waiting(self) -> int:
        """How many leases it would take to hand out the work that is ready."""

    def workers(self) -> list[Worker]:
        """Those that are alive."""


class Dispatcher(Protocol):
    ready: Future[None]
    """Done when work can start, or with the error that prevents it for good."""

    def notify(self) -> None:
        """Say that there may be work. Never blocks."""

    def problem(self) -> str | None:
        """Why no work can be done now, if that is so."""

    def close(self) -> None:
        """Let work in hand finish, and take no more."""


def load_dispatcher(name: str) -> Any:
    """A callable from settings, backlog and model to a `Dispatcher`."""
    return entry_points(group="densa.dispatchers")[name].load()
