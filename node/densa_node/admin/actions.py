"""What an admin can do to a study."""

from densa.errors import DensaError
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.ledger import get_study
from densa_node.storage.rows import Delivery, State
from densa_node.workflow import transitions


def process_now(data: DataFolder, study_id: int, actor: str) -> None:
    """Stop waiting for more images."""
    with data.ledger.writing() as session:
        study = get_study(session, study_id)
        if study.due_at:
            study.due_at = min(study.due_at, data.ledger.now())
            data.ledger.audit(session, actor, "asked to process now", study_id)
    data.on_work()


def reprocess(data: DataFolder, study_id: int, actor: str) -> None:
    """From the pixels up, with the active model. Only a changed result is reported again."""
    with data.ledger.writing() as session:
        study = get_study(session, study_id)
        if not all(image.file for image in study.images if image.record.viewable):
            raise DensaError("its images have been purged; send the study again")
        for image in study.images:
            transitions.examine_again(image, image.record)
        study.chosen = None
        transitions.reopen(study, data.ledger.now())
        data.ledger.note(session, study, f"Reprocessing ({actor})")
        data.ledger.audit(session, actor, "asked to reprocess", study_id)
    data.on_work()


def resend(data: DataFolder, study_id: int, actor: str) -> None:
    """The current reports, under their own UIDs, to the destinations of today's settings."""
    with data.ledger.writing() as session:
        study, now = get_study(session, study_id), data.ledger.now()
        if study.due_at or study.state == State.FAILED:
            raise DensaError("the study has no finished result to send")
        known = {place.name for place in data.settings.all_destinations}
        for report in study.reports:
            for delivery in list(report.deliveries):
                if delivery.due_at and delivery.destination not in known:
                    report.deliveries.remove(delivery)
        transitions.close(study, data.settings, now)
        again: list[Delivery] = [
            delivery
            for report in transitions.current_reports(study)
            for delivery in report.deliveries
            if report.packed and delivery.destination in known
        ]
        if not again:
            raise DensaError("no destination takes a report of this study")
        for delivery in again:
            delivery.due_at, delivery.attempts, delivery.delivered_at = now, 0, None
        transitions.refresh_state(study, now)
        data.ledger.audit(session, actor, "asked to resend", study_id)
    data.on_resend()


def delete(data: DataFolder, study_id: int, actor: str) -> None:
    """The study, its images and its reports. What a PACS has received stays there."""
    with data.releasing() as (session, release):
        study = get_study(session, study_id)
        release(study.images)
        session.delete(study)
        data.ledger.audit(session, actor, "deleted", study_id)
