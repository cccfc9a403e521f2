"""The one way in, for C-STORE, STOW-RS and uploads: spool, ledger row, and study assembly."""

import hashlib
import json
import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import date

from sqlalchemy import select
from sqlalchemy.orm import Session

from densa.dicom.record import ImageRecord, read_record
from densa.errors import UnusableImage
from densa.grading.assembly import UID_CONFLICT, Grouping
from densa.grading.selection import choose_views
from densa.logs import describe_fault
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.rows import Image, Study
from densa_node.storage.spool import CANNOT_UNDERSTAND, OUT_OF_RESOURCES, Incoming, Refused
from densa_node.workflow.transitions import examine_again, reopen

log = logging.getLogger(__name__)

IDLE_SECONDS = 120
"""A transfer that is silent for this long is closed."""


class Intake:
    def __init__(self, data: DataFolder) -> None:
        self.data = data
        self.counts: Counter[str] = Counter()
        """Objects since the start, by what became of them."""
        self._open: Counter[int] = Counter()  # transfers under way, by study
        self._lock = threading.Lock()

    def transfer(self, sender: str) -> "Transfer":
        return Transfer(self, sender)

    def count(self, outcome: str) -> None:
        with self._lock:
            self.counts[outcome] += 1

    def join(self, study_id: int) -> None:
        with self._lock:
            self._open[study_id] += 1

    def leave(self, study_ids: Iterable[int]) -> list[int]:
        """Returns those to which no other transfer is adding."""
        with self._lock:
            self._open -= Counter(study_ids)
            return [study_id for study_id in study_ids if not self._open[study_id]]


class Transfer:
    """One association or one request."""

    def __init__(self, intake: Intake, sender: str) -> None:
        self.intake, self.data, self.sender = intake, intake.data, sender
        self.studies: set[int] = set()
        self._changed: set[int] = set()

    def receive(
        self, incoming: Incoming, check: Callable[[ImageRecord], None] | None = None
    ) -> ImageRecord:
        """Returns only once bytes and row are durable; otherwise raises `Refused`."""
        try:
            record = read_record(incoming.complete())
            if check:
                check(record)
            outcome = "own_report" if record.own else self._file(incoming, record)
        except Exception as error:
            refusal = error if isinstance(error, Refused) else _refusal(error)
            log.warning("refused an object from %s: %s", self.sender, refusal)
            self.intake.count("refused")
            raise refusal from None
        finally:
            incoming.close()
        self.intake.count(outcome)
        self.data.on_work()
        return record

    def end(self, cleanly: bool) -> None:
        """A study with the best kind of image in all four views need not wait any longer."""
        changed, self._changed = self._changed, set()
        idle = self.intake.leave(changed)
        if not (cleanly and idle):
            return
        ledger = self.data.ledger
        with ledger.writing(durable=False) as session:
            for study in filter(None, (session.get(Study, study_id) for study_id in idle)):
                if study.due_at and choose_views([i.record for i in study.images]).is_complete:
                    study.due_at = min(study.due_at, ledger.now())
        self.data.on_work()

    def _file(self, incoming: Incoming, record: ImageRecord) -> str:
        incoming.make_durable()
        with self.data.releasing() as (session, release):
            study = self._study(session, record)
            twins = session.scalars(select(Image).where(Image.sop_uid == record.sop_uid)).all()
            known = next((twin for twin in twins if twin.study_id == study.id), None)
            # A second copy is wanted only if the first is gone or could not be used.
            wanted = not (known and known.file and not known.fault and self._is_held(known.file))
            if self.sender not in study.senders:
                study.senders = [*study.senders, self.sender]
                self.data.ledger.note(session, study, f"Receiving from {self.sender}")
                if not wanted and not study.due_at:
                    reopen(study, self.data.ledger.now())  # its archive may want the report too
            if wanted:
                release([known] if known else [])
                with session.no_autoflush:  # a new row is whole only after both steps
                    image = known or self._image(session, study, record, twins)
                    self._hold(session, image, incoming, record)
        self.studies.add(study.id)
        if wanted and study.id not in self._changed:
            self._changed.add(study.id)
            self.intake.join(study.id)
        incoming.close(keep=wanted)
        return "stored" if wanted else "duplicate"

    def _is_held(self, name: str) -> bool:
        return self.data.spool.path(name).exists()

    def _study(self, session: Session, record: ImageRecord) -> Study:
        key, now = _exam_key(record, self.data.settings.group_by), self.data.ledger.now()
        study = session.scalar(select(Study).where(Study.key == key))
        if not study:
            today = date.fromtimestamp(now)
            study = Study(
                key=key,
                study_uid=record.study_uid,
                patient_id=record.patient.id,
                patient_name=record.patient.name,
                accession=record.accession,
                study_date=record.study_date,
                received_at=now,
                age=max(0, (today - (record.study_date or today)).days),
            )
            session.add(study)
            session.flush()
        return study

    def _image(
        self, session: Session, study: Study, record: ImageRecord, twins: Iterable[Image]
    ) -> Image:
        image = Image(study=study, sop_uid=record.sop_uid, age=study.age)
        session.add(image)
        limit = self.data.settings.max_age_days
        if limit and study.age > limit:
            image.reason = f"the study is older than the limit of {limit} days"
        for twin in twins:
            # Nobody can tell which identity is right. A report that is out cannot be unsent.
            image.reason = UID_CONFLICT
            if not twin.study.reports:
                twin.reason, twin.pending = UID_CONFLICT, False
                reopen(twin.study, twin.study.due_at or self.data.ledger.now())
            for one, other in ((study, twin.study), (twin.study, study)):
                text = f"An image has the same UID as one in study {other.id}"
                self.data.ledger.note(session, one, text)
            log.warning(
                "shares an image UID with study %d", twin.study_id, extra={"study": study.id}
            )
        return image

    def _hold(
        self, session: Session, image: Image, incoming: Incoming, record: ImageRecord
    ) -> None:
        study, now = image.study, self.data.ledger.now()
        image.header, image.file, image.received_at = record.model_dump_json(), incoming.name, now
        image.study_uid, image.series_uid = record.study_uid, record.series_uid
        image.modality = record.modality
        examine_again(image, record)
        study.accession = study.accession or record.accession
        if record.viewable:
            study.scanner = study.scanner or record.scanner
        if study.result and not study.due_at:
            self.data.ledger.note(session, study, "Reopened by a late image")
        reopen(study, now + self.data.settings.quiet_seconds)


def _exam_key(record: ImageRecord, grouping: Grouping) -> str:
    who, exam = record.patient, grouping.date_of(record) or record.study_uid
    identity = [who.id, who.issuer, who.name, str(who.birth_date), str(exam)]
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()


def _refusal(error: Exception) -> Refused:
    """Anything but a faulty object is the node's trouble, and worth the sender's retry."""
    status = CANNOT_UNDERSTAND if isinstance(error, UnusableImage) else OUT_OF_RESOURCES
    return Refused(status, describe_fault(error))
