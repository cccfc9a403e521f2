"""`densa assess`: the node's job, on files and folders."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from densa.dicom.record import ImageRecord, read_record
from densa.errors import UnusableImage
from densa.grading.assessment import Assessment
from densa.grading.selection import UID_CONFLICT
from densa.grading.terms import ReportFormat
from densa.protocol.work import (
    ExamineJob,
    ImageFeatures,
    ImageJob,
    ModelRef,
    Report,
    StudyImage,
    StudyJob,
)
from densa.settings import Settings
from densa.terminal import progress_bar
from densa_worker.runtime.pool import Pool

_Exam = dict[str, list[tuple[Path, ImageRecord]]]
"""The copies of each image, by SOP Instance UID."""


@dataclass(frozen=True)
class Result:
    assessment: Assessment
    reports: Sequence[Report] = ()
    path: Path | None = None
    """Set for a file that belongs to no study because it cannot be read."""


def assess_files(
    files: Sequence[Path], model: ModelRef, settings: Settings, formats: frozenset[ReportFormat]
) -> Iterator[Result]:
    pool = Pool(settings.device, settings.workers, settings.job_seconds)
    threads = ThreadPoolExecutor(pool.size + 1)
    with closing(pool), progress_bar() as bar:
        try:
            warming = threads.submit(pool.warm, model)
            exams: dict[str, _Exam] = defaultdict(lambda: defaultdict(list))
            for path in bar.track(files, description="Reading headers"):
                try:
                    record = read_record(path)
                except UnusableImage as error:
                    yield Result(_without_result(None, str(error), model), path=path)
                    continue
                if not record.own:
                    exams[record.exam_key(settings.group_by)][record.sop_uid].append((path, record))
            warming.result()
            owners = Counter(sop_uid for exam in exams.values() for sop_uid in exam)
            work = _Work(pool, model, formats, {uid for uid, n in owners.items() if n > 1})
            results = threads.map(work.assess, exams.values())
            yield from bar.track(results, len(exams), description="Assessing")
        finally:
            threads.shutdown(wait=False, cancel_futures=True)


@dataclass(frozen=True)
class _Work:
    pool: Pool
    model: ModelRef
    formats: frozenset[ReportFormat]
    conflicts: set[str]

    def assess(self, exam: _Exam) -> Result:
        images = {
            uid: StudyImage(
                record=copies[0][1].left_out(UID_CONFLICT if uid in self.conflicts else None)
            )
            for uid, copies in exam.items()
        }
        # A copy that cannot be decoded makes way for the next copy of the same image.
        waiting = {uid: list(exam[uid]) for uid, image in images.items() if not image.record.reason}
        while waiting:
            batch = [waiting[uid].pop(0) for uid in list(waiting)[: self.pool.batch]]
            for (_, record), found in zip(batch, self._examine(batch), strict=True):
                images[record.sop_uid] = StudyImage(record=record, features=found)
                if not (found.reason and waiting[record.sop_uid]):
                    del waiting[record.sop_uid]
        job = StudyJob(images=tuple(images.values()), formats=self.formats)
        outcome = self.pool.run(self.model, job)
        if outcome.assessment:
            return Result(outcome.assessment, outcome.reports)
        return Result(_without_result(job.images[0].record.study_uid, outcome.failure, self.model))

    def _examine(self, batch: Sequence[tuple[Path, ImageRecord]]) -> Sequence[ImageFeatures]:
        images = [
            ImageJob(path=path.absolute(), slot=None if record.reason else record.slot)
            for path, record in batch
        ]
        outcome = self.pool.run(self.model, ExamineJob(images=tuple(images)))
        if not outcome.failure:
            return outcome.features
        if len(batch) == 1:
            return [ImageFeatures(reason=outcome.failure)]
        return [found for image in batch for found in self._examine([image])]


def _without_result(study_uid: str | None, reason: str | None, model: ModelRef) -> Assessment:
    return Assessment(
        study_uid=study_uid, reason=reason, model=model.name, model_digest=model.digest
    )
