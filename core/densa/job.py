"""The job interface: what the node hands to whoever runs the model, and what comes back.

The job has two steps. `examine` runs for each image as soon as it has arrived, and does nearly
all the work. `conclude` runs when the exam is ready. Both are idempotent.
"""

from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Protocol

from densa.assessment import Assessment
from densa.errors import DensaError
from densa.record import ImageRecord
from densa.terms import Frozen, Slot

MAX_BATCH = 4


class JobFailed(DensaError):
    """This piece of work crashed, hung or raised. Other work is unaffected."""


class CarrierBroken(DensaError):
    """No work can run, through no fault of the images."""


class ImageJob(Frozen):
    path: Path
    slot: Slot


class Finding(Frozen):
    """The network's features for one image, or why there are none."""

    features: bytes = b""
    reason: str | None = None


class StudyImage(Frozen):
    path: Path
    record: ImageRecord
    finding: Finding = Finding()


class IssuedReport(Frozen):
    study_uid: str
    series_uid: str
    sop_uid: str
    sop_class_uid: str
    number: int
    used: frozenset[str]


class StudyJob(Frozen):
    images: tuple[StudyImage, ...]
    previous: IssuedReport | None = None
    wants_report: bool = True


class Report(Frozen):
    issued: IssuedReport
    content: bytes
    """A DICOM Part 10 file."""


class Conclusion(Frozen):
    assessment: Assessment
    report: Report | None
    """None when there is no category to report, or the previous report still stands."""


class Carrier(Protocol):
    slots: int
    """How many pieces of work run at once."""
    model_digest: str
    """Findings made under another digest cannot be concluded from."""

    def check(self) -> None:
        """Raise `CarrierBroken` if work cannot run."""

    def examine(self, images: Sequence[ImageJob]) -> Future[list[Finding]]: ...

    def conclude(self, study: StudyJob) -> Future[Conclusion]: ...

    def close(self) -> None: ...
