"""What one object says about others: rejection notes, and UIDs that arrive in two studies."""

import logging
from collections.abc import Sequence

from sqlalchemy import bindparam, select

from densa.dicom.patient import all_agree
from densa.errors import DensaError
from densa.grading.assembly import Exclusion
from densa_node.storage.ledger import session_of
from densa_node.storage.rows import Image, Rejection, Study
from densa_node.workflow.exams import readable_exam_of
from densa_node.workflow.lifecycle import Lifecycle

log = logging.getLogger(__name__)

# These run for every object that arrives, and building one takes longer than running it.
_HAS_UID = Image.sop_uid == bindparam("uid")
_TWINS = select(Image).join(Study).where(_HAS_UID, ~Study.trial, Study.id != bindparam("study"))
_NOTES = (
    select(Rejection.note_id)
    .join(Image)
    .join(Study)
    .where(Rejection.sop_uid == bindparam("uid"), Study.trial == bindparam("trial"))
)
_DISOWNED = select(Image.id).where(Image.study_id == bindparam("study"), Image.disowned).limit(1)


def twins_of(image: Image) -> Sequence[Image]:
    """The rows of other studies that have its SOP Instance UID. A trial has none, and is none."""
    if image.study.trial:
        return []
    return session_of(image).scalars(_TWINS, {"uid": image.sop_uid, "study": image.study_id}).all()


def contest(life: Lifecycle, image: Image) -> None:
    """Put the image and its twins in doubt. Nobody but an admin can tell whose it is."""
    if image.disowned:
        return
    for twin in twins_of(image):
        if twin.disowned:
            continue
        image.contested = True
        if twin.contested:
            continue
        twin.contested = True
        for one, other in ((image, twin), (twin, image)):
            text = f"An image has the same UID as one in study {other.study_id}"
            life.ledger.note(one.study, text)
        log.warning(
            "shares an image UID with study %d", twin.study_id, extra={"study": image.study_id}
        )
        with life.contained(twin.study):
            life.images_changed(twin.study)


def decide_identity(life: Lifecycle, study: Study, witness: Image | None) -> None:
    """Let this study, under the patient of `witness`, be the right one, and set the rest aside.

    Another study that shares an image loses all of its images: they came with the same header.
    """
    own = [image for image in study.images if not image.replaced and image.is_readable]
    if not (any(image.disowned for image in own) or readable_exam_of(study).conflict):
        raise DensaError("the study's identity is not in doubt")
    patients = {image.record.patient for image in own if image.record.viewable}
    if not (witness or all_agree(patients)):
        raise DensaError("its images differ in identity; name an image of the right patient")
    chosen = witness.record.patient if witness else None
    others = {patient for patient in patients if chosen and not patient.agrees_with(chosen)}
    for image in own:
        patient = image.record.patient
        # One that could be either patient's is not known to be this one's.
        image.disowned = patient != chosen and any(patient.agrees_with(other) for other in others)
    kept = [image for image in own if not image.disowned]
    losers = {twin.study for image in kept for twin in twins_of(image)}
    for loser in losers:
        life.ledger.note(loser, f"The identity of study {study.id} was chosen instead")
        for image in loser.images:
            image.disowned, image.contested = True, False
        life.images_changed(loser)
    for image in study.images:
        image.contested = False
    life.images_changed(study)


def apply_rejections(life: Lifecycle, note: Image, uids: Sequence[str]) -> None:
    """Take back the images that are here, and remember the note for those that come later."""
    session = session_of(note)
    session.add_all(Rejection(note_id=note.id, sop_uid=uid) for uid in uids)
    cited = select(Rejection.sop_uid).filter_by(note_id=note.id)
    query = select(Image).join(Study).where(Image.sop_uid.in_(cited))
    images = session.scalars(query.where(Study.trial == note.study.trial)).all()
    for image in images:
        image.exclusion = Exclusion.REJECTED
    for study in {image.study for image in images}:
        life.ledger.note(study, "A rejection note took images back")
        if study is not note.study:
            with life.contained(study):
                life.images_changed(study)


def inherited_exclusion(image: Image, earlier: Sequence[Image]) -> Exclusion | None:
    """What was decided about a new copy before it came. `earlier` are its study's other copies."""
    note = session_of(image).scalar(_NOTES, {"uid": image.sop_uid, "trial": image.study.trial})
    earlier_exclusions = {copy.exclusion for copy in earlier}
    if note or Exclusion.REJECTED in earlier_exclusions:
        return Exclusion.REJECTED
    return Exclusion.BY_ADMIN if Exclusion.BY_ADMIN in earlier_exclusions else None


def is_disowned(image: Image) -> bool:
    """Whether a new copy states an identity that has lost in this study, and none that counts."""
    if not session_of(image).scalar(_DISOWNED, {"study": image.study_id}):
        return False
    patient = image.record.patient
    others = [other for other in image.study.images if other is not image and other.is_readable]
    agreeing = [other for other in others if other.record.patient.agrees_with(patient)]
    counts = any(not (other.disowned or other.replaced) for other in agreeing)
    return not counts and any(other.disowned for other in agreeing)
