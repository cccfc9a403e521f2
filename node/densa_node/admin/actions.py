"""What an admin can do to a study."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from densa.errors import DensaError
from densa.grading.assembly import Exclusion
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.database import DiskFull
from densa_node.storage.ledger import NotFound, get_study, session_of
from densa_node.storage.rows import Image, State, Study
from densa_node.workflow.erasure import erase
from densa_node.workflow.evidence import contest, decide_identity
from densa_node.workflow.exams import readable_exam_of
from densa_node.workflow.lifecycle import Lifecycle

MAX_COMPACTED_BYTES = 100 * 2**20
"""A larger ledger would keep senders waiting for more than a moment."""


@contextmanager
def _acting(data: DataFolder, study_id: int, actor: str, action: str) -> Iterator[Study]:
    """One transaction on a study, entered in its timeline and in the audit trail."""
    with data.ledger.writing() as session:
        study = get_study(session, study_id)
        data.ledger.note(study, f"{action[0].upper()}{action[1:]} ({actor})")
        data.ledger.audit(session, actor, action, study_id)
        yield study


def process_now(data: DataFolder, study_id: int, actor: str) -> None:
    """Stop waiting for more images."""
    with data.ledger.writing() as session:
        study = get_study(session, study_id)
        if study.due_at:
            _end_wait(data, study)
            data.ledger.audit(session, actor, "asked to process now", study_id)


def finish_upload(data: DataFolder, study_id: int) -> None:
    """Assess a trial at once, as its files have all come together."""
    with data.ledger.writing() as session:
        _end_wait(data, get_study(session, study_id))


def _end_wait(data: DataFolder, study: Study) -> None:
    if study.due_at:
        Lifecycle(data).set_due(study, min(study.due_at, data.ledger.now()))


def reprocess(data: DataFolder, study_id: int, actor: str) -> None:
    """From the pixels up, with the active model. Only a changed result is reported again."""
    with _acting(data, study_id, actor, "asked to reprocess") as study:
        counted = {
            copy.id for copy in readable_exam_of(study).copies.values() if copy.record.viewable
        }
        purged = any(image.id in counted and not image.file for image in study.images)
        if purged and study.state not in (State.WITHDRAWN, State.FAILED):
            raise DensaError("its images have been purged; send the study again")
        Lifecycle(data).reprocess(study)


def resend(data: DataFolder, study_id: int, actor: str) -> None:
    """The current reports, under their own UIDs, to the destinations of today's settings."""
    with _acting(data, study_id, actor, "asked to resend") as study:
        if study.state == State.WAITING or not study.issue:
            raise DensaError("the study has no finished result to send")
        known = {place.name for place in data.destinations}
        for delivery in study.deliveries:
            if delivery.destination not in known:
                delivery.due_at = None
            elif delivery.report in study.current_reports and delivery.report.packed:
                delivery.due_at = delivery.delivered_at = delivery.error = None
                delivery.attempts = 0
        Lifecycle(data).update_deliveries(study)
        if not any(delivery.due_at for delivery in study.deliveries):
            purged = any(not report.packed for report in study.current_reports)
            hint = " that it still has; a scorecard is purged with the images" if purged else ""
            raise DensaError(f"no destination takes a report of this study{hint}")
    data.on_resend()


def withdraw(data: DataFolder, study_id: int, actor: str) -> None:
    """Take the category back from every destination, until the study is reprocessed."""
    with _acting(data, study_id, actor, "withdrew the result") as study:
        Lifecycle(data).withdraw(study)


def exclude_image(data: DataFolder, study_id: int, image_id: int, actor: str) -> None:
    """Grade the study without this image, whichever copies of it may follow."""
    with _acting(data, study_id, actor, f"excluded image {image_id}") as study:
        copies = _copies(study, image_id)
        if any(image.excluded_as for image in copies if not image.replaced):
            raise DensaError("this image does not count as it is")
        for image in copies:
            image.exclusion = Exclusion.BY_ADMIN
        Lifecycle(data).images_changed(study)


def include_image(data: DataFolder, study_id: int, image_id: int, actor: str) -> None:
    """Undo an admin's exclusion of an image, or its loss in a choice of identity."""
    with _acting(data, study_id, actor, f"let image {image_id} count again") as study:
        copies, life = _copies(study, image_id), Lifecycle(data)
        if any(image.exclusion == Exclusion.REJECTED for image in copies):
            raise DensaError("a rejection note took this image back, which cannot be undone")
        if not any(image.excluded_as for image in copies if not image.replaced):
            raise DensaError("this image is not excluded")
        for image in copies:
            image.exclusion, image.disowned = None, False
            contest(life, image)
        life.images_changed(study)


def choose_identity(data: DataFolder, study_id: int, image_id: int | None, actor: str) -> None:
    """End a conflict in favour of this study; if its images disagree, in favour of this one's
    patient."""
    with _acting(data, study_id, actor, "chose this identity") as study:
        witness = _image(study, image_id) if image_id else None
        decide_identity(Lifecycle(data), study, witness)


def delete(data: DataFolder, study_id: int, actor: str, force: bool = False) -> None:
    """The study, its images and its reports. What a PACS has received stays there."""
    try:
        _delete(data, study_id, actor, force)
    except DiskFull:  # the images' space lets the ledger record that they are gone
        with data.ledger.reading() as session:
            for image in get_study(session, study_id).images:
                if image.file:
                    data.spool.path(image.file).unlink(missing_ok=True)
        _delete(data, study_id, actor, force)
    if data.ledger.path.stat().st_size <= MAX_COMPACTED_BYTES:
        with suppress(DiskFull):
            data.ledger.compact()


def _delete(data: DataFolder, study_id: int, actor: str, force: bool) -> None:
    with data.ledger.writing() as session:
        study = get_study(session, study_id)
        if not force and (misled := _left_with_old_category(study)):
            raise DensaError(
                f"{', '.join(misled)} may hold a category that no longer stands, and has yet to "
                "be told; wait for that delivery, or force the deletion"
            )
        erase(data, session, [study], actor)


def _left_with_old_category(study: Study) -> list[str]:
    old = [d for d in study.deliveries if d.sent and d.report.issue < study.issue]
    waiting = [d for r in study.current_reports for d in r.deliveries if d.due_at]
    told_before = {delivery.destination for delivery in old if delivery.report.category}
    return sorted(told_before & {delivery.destination for delivery in waiting})


def _image(study: Study, image_id: int) -> Image:
    image = session_of(study).get(Image, image_id)
    if not image or image.study_id != study.id:
        raise NotFound(f"study {study.id} has no image {image_id}")
    return image


def _copies(study: Study, image_id: int) -> list[Image]:
    sop_uid = _image(study, image_id).sop_uid
    return [image for image in study.images if image.sop_uid == sop_uid]
