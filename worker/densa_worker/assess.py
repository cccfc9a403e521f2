"""`densa assess`: the node's job, on files and folders."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from densa.grading.assembly import assemble
from densa.grading.assessment import Assessment
from densa.grading.failure import Cause, Failure
from densa.grading.file_exams import FileCopy, read_exams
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

_UNSEEN = ImageFeatures()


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
            headers = bar.track(files, description="Reading headers")
            exams, skipped = read_exams(headers, settings.group_by, settings.image_rules)
            for path, reason in skipped.items():
                yield Result(_without_result(None, reason, model), path=path)
            warming.result()
            results = threads.map(_Work(pool, model, formats).assess, exams)
            yield from bar.track(results, len(exams), description="Assessing")
        finally:
            threads.shutdown(wait=False, cancel_futures=True)


@dataclass(frozen=True)
class _Work:
    pool: Pool
    model: ModelRef
    formats: frozenset[ReportFormat]

    def assess(self, copies: Sequence[FileCopy]) -> Result:
        examined: dict[Path, ImageFeatures] = {}
        # A copy that cannot be decoded makes way for another, which is then examined in turn.
        while True:
            current = assemble(copies).copies.values()
            waiting = [c for c in current if not c.candidate.reason and c.path not in examined]
            if not waiting:
                break
            for start in range(0, len(waiting), self.pool.batch):
                batch = waiting[start : start + self.pool.batch]
                examined.update(zip((c.path for c in batch), self._examine(batch), strict=True))
            copies = [
                copy.model_copy(update={"failure": examined.get(copy.path, _UNSEEN).failure})
                for copy in copies
            ]
        images = [
            StudyImage(
                record=copy.record,
                exclusion=copy.exclusion,
                contested=copy.contested,
                **dict(examined.get(copy.path, _UNSEEN)),
            )
            for copy in current
        ]
        outcome = self.pool.run(self.model, StudyJob(images=images, formats=self.formats))
        if outcome.assessment:
            return Result(outcome.assessment, outcome.reports)
        return Result(_without_result(images[0].record.study_uid, outcome.failure, self.model))

    def _examine(self, batch: Sequence[FileCopy]) -> Sequence[ImageFeatures]:
        images = [ImageJob(path=copy.path.absolute(), slot=copy.record.slot) for copy in batch]
        outcome = self.pool.run(self.model, ExamineJob(images=images))
        if not outcome.failure:
            return outcome.features
        if len(batch) == 1:
            return [ImageFeatures(failure=Failure(cause=Cause.WORKER, message=outcome.failure))]
        return [found for copy in batch for found in self._examine([copy])]


def _without_result(study_uid: str | None, reason: str | None, model: ModelRef) -> Assessment:
    return Assessment(
        study_uid=study_uid, reason=reason, model=model.name, model_digest=model.digest
    )
