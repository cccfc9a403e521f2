"""Find the category of a patient's latest earlier exam."""

from sqlalchemy import func, select

from densa.grading.assessment import Prior
from densa_node.storage.ledger import session_of
from densa_node.storage.rows import Study
from densa_node.workflow.exams import StudyExam, readable_exam_of
from densa_node.workflow.owed import is_held

_MOST_CONSIDERED = 20
"""A test patient, or a placeholder ID, can have thousands of exams."""


def find_prior(study: Study, exam: StudyExam) -> Prior | None:
    """Of that exam, the radiologist's category if it is known, and otherwise Densa's. An exam
    whose identity is in doubt, or differs in anything, is another patient's."""
    if not (study.patient_id and study.study_date and exam.witnesses) or exam.conflict:
        return None
    query = select(Study).where(
        Study.patient_id == study.patient_id,
        # Through a function, so that SQLite searches by patient and not by date.
        func.date(Study.study_date) < study.study_date.isoformat(),
        Study.label.is_not(None) | Study.category.is_not(None),
        Study.study_uid != study.study_uid,
        ~Study.trial,
    )
    latest_first = Study.study_date.desc(), Study.label.is_(None), Study.id.desc()
    for other in session_of(study).scalars(query.order_by(*latest_first).limit(_MOST_CONSIDERED)):
        theirs = readable_exam_of(other)
        if theirs.conflict or not any(copy.record.viewable for copy in theirs.witnesses):
            continue
        if theirs.source.patient.agrees_with(exam.source.patient) and (
            other.label or not is_held(other)
        ):
            return Prior(
                category=other.label or other.category,
                study_date=other.study_date,
                by="radiologist" if other.label else "densa",
            )
    return None
