"""The job itself: examine images, conclude a study. Every worker and `densa assess` run this."""

from densa.protocol.work import ExamineJob, Outcome, StudyJob
from densa.reports.build import build_reports
from densa_worker.inference.conclude import conclude
from densa_worker.inference.examine import examine
from densa_worker.inference.model import Model


def run_job(job: ExamineJob | StudyJob, model: Model, threads: int = 1) -> Outcome:
    if isinstance(job, ExamineJob):
        return Outcome(features=examine(job.images, model, threads))
    assessment = conclude(job.images, model)
    if assessment.category:
        assessment = assessment.model_copy(update={"prior": job.prior})
    return Outcome(assessment=assessment, reports=build_reports(assessment, job))
