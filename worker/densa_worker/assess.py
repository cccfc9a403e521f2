"""`densa assess`: the node's job, on files and folders."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from densa.grading.assembly import Exam, assemble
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
from densa_worker.inputs import Inputs
from densa_worker.runtime.pool import Pool

Copies = Sequence[FileCopy]
"""The files of one exam, the oldest first."""
_UNSEEN = ImageFeatures()
_CHANGED = ImageFeatures(
    failure=Failure(cause=Cause.FILE, message="a file was changed or removed during the run")
)


@dataclass(frozen=True)
class Result:
    copies: Copies
    assessment: Assessment
    reports: Sequence[Report] = ()
    failed: bool = False
    """The fault lay with this machine and not with the images, so another try may succeed."""

    @property
    def exam(self) -> Exam[FileCopy]:
        return assemble(self.copies)


@dataclass(frozen=True)
class Assessor:
    pool: Pool
    model: ModelRef
    settings: Settings
    formats: frozenset[ReportFormat] = frozenset()

    def assess(
        self,
        inputs: Inputs,
        on_skipped: Callable[[str, str], None],
        select: Callable[[Sequence[Copies]], Sequence[Copies]] = list,
    ) -> Iterator[Result]:
        """The result of each exam that `select` keeps. `on_skipped` gets the name of each file
        that belongs to no exam, and the reason."""
        threads = ThreadPoolExecutor(self.pool.size + 1)
        with progress_bar() as bar:
            try:
                warming = threads.submit(self.pool.warm, self.model)
                files = bar.track(list(inputs.names), description="Reading headers")
                found, unread = read_exams(files, self.settings.group_by, self.settings.image_rules)
                skipped = inputs.skipped | {inputs.names[p]: why for p, why in unread.items()}
                for name, reason in skipped.items():
                    on_skipped(name, reason)
                exams = select(found)
                warming.result()
                results = threads.map(self._assess_exam, exams)
                yield from bar.track(results, len(exams), description="Assessing")
            finally:
                threads.shutdown(wait=False, cancel_futures=True)

    def _assess_exam(self, copies: Copies) -> Result:
        examined: dict[Path, ImageFeatures] = {}
        # A copy that cannot be decoded makes way for another, which is then examined in turn.
        while True:
            exam = assemble(copies)
            current = exam.copies.values()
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
            return Result(copies, outcome.assessment, outcome.reports, failed=bool(exam.fault))
        without_result = Assessment(
            study_uid=exam.source.study_uid,
            patient_id=exam.source.patient.id,
            accession=exam.source.accession,
            study_date=exam.source.study_date,
            reason=outcome.failure,
            model=self.model.name,
            model_digest=self.model.digest,
        )
        return Result(copies, without_result, failed=True)

    def _examine(self, batch: Copies) -> Sequence[ImageFeatures]:
        images = [ImageJob(path=copy.path.absolute(), slot=copy.record.slot) for copy in batch]
        outcome = self.pool.run(self.model, ExamineJob(images=images))
        if not outcome.failure:
            # The pixels of a file that was replaced may be another patient's than its record's.
            pairs = zip(batch, outcome.features, strict=True)
            return [_CHANGED if copy.has_changed() else found for copy, found in pairs]
        if len(batch) == 1:
            return [ImageFeatures(failure=Failure(cause=Cause.WORKER, message=outcome.failure))]
        return [found for copy in batch for found in self._examine([copy])]
