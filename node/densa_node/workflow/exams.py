"""A study's rows as an exam, and whether its result still fits that exam."""

from collections.abc import Iterable, Sequence

from sqlalchemy import bindparam, select

from densa.dicom.record import ImageRecord
from densa.grading.assembly import Copy, Exam, assemble, identity_source
from densa.grading.assessment import Assessment
from densa.grading.failure import Failure
from densa.reports.identity import identity_of
from densa_node.storage.ledger import session_of
from densa_node.storage.rows import Image, Study

PROBABILITY_NOISE = 0.02
"""A probability can move this much between two runs on the same picture."""
MOST_FOR_COMPLETE = 100
"""A study with more objects always waits for its quiet time. To read them all after each
transfer would cost the square of their number."""
_BEYOND_MOST = (
    select(Image.id).where(Image.study_id == bindparam("study")).offset(MOST_FOR_COMPLETE).limit(1)
)


class HeldCopy(Copy):
    id: int


StudyExam = Exam[HeldCopy]


def copy_of(image: Image) -> HeldCopy:
    return HeldCopy(
        id=image.id,
        record=image.record,
        failure=Failure(cause=image.cause, message=image.failure) if image.failure else None,
        exclusion=image.excluded_as,
        contested=image.contested,
    )


def exam_of(study: Study) -> StudyExam:
    """Raises `DamagedRow` rather than leave out an image that might count."""
    return _assembled(image for image in study.images if not image.excluded_as or image.is_readable)


def readable_exam_of(study: Study) -> StudyExam:
    """For showing a study or taking its category away, which a damaged row must not prevent."""
    return _assembled(image for image in study.images if image.is_readable)


def _assembled(images: Iterable[Image]) -> StudyExam:
    return assemble([copy_of(image) for image in images if not image.replaced])


def is_complete(study: Study) -> bool:
    """Whether nothing more is to be expected: the best kind of image is in for all four views,
    and a correction that has reached one of them has reached them all."""
    if session_of(study).scalar(_BEYOND_MOST, {"study": study.id}):
        return False
    exam, graded = readable_exam_of(study), max(study.chosen or [0])
    replaced = {image.sop_uid for image in study.images if image.replaced}
    corrected = {copy.id > graded and copy.record.sop_uid in replaced for copy in exam.chosen}
    return exam.selection.is_complete and not exam.conflict and len(corrected) == 1


def category_holds(study: Study, exam: StudyExam) -> bool:
    """Whether the study has a category, and every image behind it still counts, as the same
    view of the same patient."""

    def still_counts(image: Image) -> bool:
        if not image.is_readable:
            return not image.excluded_as  # a damaged row is no evidence against the result
        then, now = image.record, exam.copies.get(image.sop_uid)
        same_view = exam.selection.eligible.get(image.sop_uid) == then.slot
        return bool(now and same_view and now.record.patient.agrees_with(then.patient))

    return bool(study.category) and all(map(still_counts, study.cited_images))


def supersedes(new: Assessment, study: Study, exam: StudyExam) -> bool:
    """Whether a new assessment needs reports of its own. Otherwise the study's result stands."""
    old = study.assessment
    if not old or old.category != new.category or _header_was_corrected(study, exam):
        return True
    if not new.category:
        return False
    if not category_holds(study, exam) or _statements(old) != _statements(new):
        return True
    if old.model_digest != new.model_digest:
        return study.chosen is None  # an admin asked for the new model's report
    return old.used == new.used and _largest_shift(old, new) > PROBABILITY_NOISE


def _statements(assessment: Assessment) -> object:
    """What a report says in words."""
    breasts = {side: (b.category, b.borderline, b.views) for side, b in assessment.breasts.items()}
    return assessment.borderline, breasts, assessment.notes


def _largest_shift(old: Assessment, new: Assessment) -> float:
    return max(
        abs(before - after)
        for side, breast in old.breasts.items()
        for before, after in zip(breast.probabilities, new.breasts[side].probabilities, strict=True)
    )


def _header_was_corrected(study: Study, exam: StudyExam) -> bool:
    """Whether newer copies of the cited images would give the reports another header."""
    cited = [image for image in study.cited_images if image.is_readable]
    uids = {image.sop_uid for image in cited}
    current = [copy for uid, copy in exam.copies.items() if uid in uids]
    if not current or {copy.id for copy in current} == {image.id for image in cited}:
        return False
    before, after = [image.record for image in cited], [copy.record for copy in current]
    orders = [identity_source(records).order for records in (before, after)]
    return _header(before) != _header(after) or (all(orders) and orders[0] != orders[1])


def _header(records: Sequence[ImageRecord]) -> object:
    references = {(r.study_uid, r.series_uid, r.sop_uid, r.sop_class_uid) for r in records}
    return identity_of(identity_source(records)), references
