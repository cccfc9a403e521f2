"""Enter one received object in the ledger: find its study, and tell a copy from a correction."""

from collections.abc import Sequence
from datetime import date

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from densa.dicom.record import ImageRecord
from densa.grading.assembly import find_exam
from densa.grading.failure import Cause
from densa.settings import PULL_SENDER
from densa_node.storage.attributes import image_columns, set_columns, study_columns
from densa_node.storage.rows import Image, State, Study, StudyAttributes
from densa_node.storage.spool import Incoming
from densa_node.workflow.evidence import apply_rejections, contest, inherited_exclusion, is_disowned
from densa_node.workflow.lifecycle import Lifecycle, examine_again
from densa_node.workflow.owed import is_routed

# These run for every object that arrives, and building one takes longer than running it.
_COPIES = select(Image).where(Image.sop_uid == bindparam("uid")).order_by(Image.id)
_OF_PATIENT = (
    select(Study)
    .where(Study.patient_id == bindparam("patient"), Study.trial == bindparam("trial"))
    .order_by(Study.id)
)
_BY_STUDY = _OF_PATIENT.where(Study.study_uid == bindparam("study"))
_BY_STUDY_OR_DATE = _OF_PATIENT.where(
    Study.id.in_(select(Image.study_id).where(Image.study_uid == bindparam("study")))
    | (Study.study_date == bindparam("day"))
)


class Filing:
    """The steps for one object, within one transaction."""

    def __init__(self, life: Lifecycle, session: Session, record: ImageRecord, trial: bool) -> None:
        self.life, self.data, self.session = life, life.data, session
        self._copies = session.scalars(_COPIES, {"uid": record.sop_uid}).all()
        self.study = self._find_study(record, trial) or self._new_study(record, trial)
        self.record = self._within_age_limit(record)
        self.keeps_file = False
        self.is_duplicate = False

    def add(self, incoming: Incoming, sender: str, due_at: float) -> None:
        """A study that this changes is looked at again at `due_at`."""
        if sender == PULL_SENDER and self.study.finished_at and not self.study.deliveries:
            # It came before there was a destination. Being fetched again must not report it.
            self.study.senders = []
        earlier = [image for image in self._copies if image.study_id == self.study.id]
        current = [image for image in earlier if not image.replaced]
        same = [i for i in current if i.is_readable and self.record.is_same_as(i.record)]
        identical = [image for image in same if image.checksum == incoming.checksum]
        if identical:
            self._renew_file(identical[-1], incoming, due_at)
        elif same and self._is_sound_in_another_syntax(same[-1]):
            self.is_duplicate = True
        else:
            # A picture with the same header may yet have to stand in for a damaged newcomer.
            replaced = [i for i in current if i not in same or not self.record.viewable]
            self._add_copy(incoming, earlier, replaced, due_at)
        self.life.set_due(self.study, due_at)
        self._add_sender(sender)

    def _find_study(self, record: ImageRecord, trial: bool) -> Study | None:
        day = self.data.settings.group_by.date_of(record)
        values = {
            "patient": record.patient.id,
            "trial": trial,
            "study": record.study_uid,
            "day": day,
        }
        found = self.session.scalars(_BY_STUDY_OR_DATE if day else _BY_STUDY, values)
        # The column ignores letter case, for the sake of searches.
        studies = [study for study in found if study.patient_id == record.patient.id]
        if len(studies) == 1 and studies[0].study_uid == record.study_uid and not self._copies:
            return studies[0]  # the usual case, in which no record could say otherwise
        return find_exam(record, {study: self._sample(study, record) for study in studies})

    def _sample(self, study: Study, record: ImageRecord) -> list[ImageRecord]:
        """The few records that `find_exam` needs, however many the study has."""
        copies = [copy for copy in self._copies if copy.study_id == study.id]
        images = [copy for copy in copies if not (copy.replaced or copy.disowned)]
        own = select(Image).filter_by(study_id=study.id, replaced=False, disowned=False)
        for query in (own, own.filter_by(study_uid=record.study_uid)):
            images += self.session.scalars(query.order_by(Image.id).limit(1))
        return [image.record for image in images if image.is_readable]

    def _new_study(self, record: ImageRecord, trial: bool) -> Study:
        now = self.data.ledger.now()
        study = Study(
            study_uid=record.study_uid,
            patient_id=record.patient.id,
            patient_name=record.patient.name,
            accession=record.accession,
            study_date=record.study_date,
            received_at=now,
            age=_days_old(record, now),
            trial=trial,
            attributes=StudyAttributes(**study_columns(record)),
        )
        self.session.add(study)
        self.session.flush()
        return study

    def _within_age_limit(self, record: ImageRecord) -> ImageRecord:
        """The limit keeps old exams from being graded. It never takes a category away."""
        limit, study = self.data.settings.max_age_days, self.study
        if not limit or study.category or _days_old(record, study.received_at) <= limit:
            return record
        too_old = record.left_out(f"the study is older than the limit of {limit} days")
        return too_old.model_copy(update={"viewable": False})

    def _is_sound_in_another_syntax(self, held: Image) -> bool:
        """Then the newcomer adds nothing, and a codec's rounding must not change the result."""
        record = held.record
        if record.transfer_syntax == self.record.transfer_syntax:
            return False
        if held.pending or held.failure or (record.lossy and not self.record.lossy):
            return False
        return bool(held.file) and self.data.spool.path(str(held.file)).exists()

    def _renew_file(self, image: Image, incoming: Incoming, due_at: float) -> None:
        """The same bytes again. They are kept, since the old file may be purged or damaged."""
        self.keeps_file = self.is_duplicate = True
        was_purged = not image.file
        self.data.release([image])
        image.file = incoming.name
        set_columns(image, image_columns(self.record))
        self.life.set_purged(self.study, False)
        has_failed = image.cause is not None and not Cause(image.cause).is_permanent
        if image.pending or has_failed or was_purged:
            examine_again(image)
        if has_failed or self.study.state == State.FAILED or self.study.note:
            self.life.images_changed(self.study, due_at)

    def _add_copy(
        self, incoming: Incoming, earlier: Sequence[Image], replaced: Sequence[Image], due_at: float
    ) -> None:
        study, record, ledger = self.study, self.record, self.data.ledger
        self.keeps_file = True
        self.data.release(replaced)
        for image in replaced:
            image.replaced, image.pending, image.lease_id = True, False, None
        image = Image(
            study=study,
            study_uid=record.study_uid,
            series_uid=record.series_uid,
            sop_uid=record.sop_uid,
            modality=record.modality,
            **image_columns(record),
            header=record.model_dump_json(),
            file=incoming.name,
            checksum=incoming.checksum,
            received_at=ledger.now(),
            age=study.age,
            pending=record.viewable,
            exclusion=None,  # unless it is given, setting it to None below costs an update
        )
        self.session.add(image)
        self.session.flush()
        image.exclusion, image.disowned = inherited_exclusion(image, earlier), is_disowned(image)
        if self._copies:
            contest(self.life, image)
        if record.rejects:
            apply_rejections(self.life, image, record.rejects)
        study.accession = study.accession or record.accession
        if record.viewable:
            study.scanner = study.scanner or record.scanner
        if study.state not in (State.WAITING, State.CONFLICT, State.WITHDRAWN):
            ledger.note(study, f"Reopened by a {'new copy of an' if earlier else 'late'} image")
        with self.life.contained(study):
            self.life.images_changed(study, due_at)

    def _add_sender(self, sender: str) -> None:
        study, places = self.study, self.data.destinations
        if sender in study.senders:
            return
        unrouted = [place for place in places if not is_routed(study, place)]
        study.senders = [*study.senders, sender]
        self.data.ledger.note(study, f"Receiving from {sender}")
        if any(is_routed(study, place) for place in unrouted):
            with self.life.contained(study):
                self.life.update_deliveries(study)


def _days_old(record: ImageRecord, at: float) -> int:
    today = date.fromtimestamp(at)
    return max(0, (today - (record.study_date or today)).days)
