"""Decide what a study needs once its wait is over and its images have been examined."""

from densa.ris import accession_key
from densa_node.storage.attributes import set_columns, study_columns
from densa_node.storage.rows import Study
from densa_node.workflow.exams import StudyExam, category_holds, exam_of
from densa_node.workflow.labelling import drop_imported_label, take_early_label
from densa_node.workflow.lifecycle import Lifecycle, examine_again

PURGED = "images that the active model has not seen were purged; send the whole exam again"
STANDS = (
    "The result stands. Newer images were not graded, because the others were purged before the "
    "model changed. Send the whole exam again to have it graded anew"
)


def review(life: Lifecycle, study: Study, model_digest: str) -> StudyExam | None:
    """The exam, if a worker is to grade it. Otherwise the study has ended its wait, or has
    images to be examined again."""
    exam = exam_of(study)
    if exam.conflict:
        life.conflict(study, exam.conflict)
        return None
    listed_under = accession_key(study.accession)
    _take_details(study, exam)
    if listed_under != accession_key(study.accession):
        drop_imported_label(life.ledger, study)
    take_early_label(life.ledger, study)
    chosen = [copy.id for copy in exam.chosen]
    stale = [i for i in study.images if i.id in chosen and i.model_digest != model_digest]
    holds = category_holds(study, exam)
    if exam.fault:
        life.give_up(study, exam.fault)
    elif chosen == study.chosen and holds and study.assessment:
        life.keep_result(study)
    elif not all(image.file for image in stale):
        # Features of two models cannot be mixed, and these cannot be made again.
        if holds and len(chosen) == len(study.cited):
            life.keep_result(study, STANDS)
        else:
            life.give_up(study, PURGED)
    elif stale:
        for image in stale:
            examine_again(image)
    else:
        return exam
    return None


def _take_details(study: Study, exam: StudyExam) -> None:
    """List the study under its corrected name and order, and the images that are graded."""
    if exam.copies:
        source = exam.source
        study.patient_name, study.study_date = source.patient.name, source.study_date
        study.accession = source.accession or study.accession
        set_columns(study.attributes, study_columns(source))
    if exam.chosen:
        study.scanner, study.image_type = exam.selection.scanner, exam.selection.image_type
