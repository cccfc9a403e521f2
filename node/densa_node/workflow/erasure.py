"""Delete studies from every place in which the node keeps anything of them."""

from collections.abc import Sequence
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from densa_node.storage.admin_rows import DeletedStudy
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.job_files import erase_predictions, job_folder, tidy_job, uses_studies
from densa_node.storage.ledger import READER_SECONDS, afterwards
from densa_node.storage.rows import OPEN_JOB_STATES, JobState, Study, TrainingJob
from densa_node.storage.upgrade import erase_from_copies
from densa_node.workflow.labelling import forget_early_labels


def erase(data: DataFolder, session: Session, studies: Sequence[Study], actor: str) -> None:
    """What a PACS has received stays there.

    The files outside the ledger go first: after a crash the study is still there to be deleted
    again, rather than its traces without it.
    """
    ids = [study.id for study in studies]
    for job in session.scalars(select(TrainingJob)):
        folder = job_folder(data.settings.data_dir, job.id)
        if uses_studies(folder, ids):
            if job.state in OPEN_JOB_STATES:
                job.state, job.error = JobState.CANCELLED, "one of its studies was deleted"
            tidy_job(folder, keep_results=job.state == JobState.DONE)
        erase_predictions(folder, [study.patient_id or f"study-{study.id}" for study in studies])
    erase_from_copies(data.ledger.path, ids)
    for study in studies:
        forget_early_labels(session, study)
        data.release(study.images)
        session.add(_exam_of(study))
        session.delete(study)
        data.ledger.audit(session, actor, "deleted", study.id)
    afterwards(session, partial(data.ledger.empty_log, READER_SECONDS))


def _exam_of(study: Study) -> DeletedStudy:
    """Some sites build the accession number from the patient ID, which must not stay."""
    names_patient = study.patient_id and study.patient_id.casefold() in study.accession.casefold()
    accession = "" if names_patient else study.accession
    return DeletedStudy(
        id=study.id, study_uid=study.study_uid, accession=accession, study_date=study.study_date
    )
