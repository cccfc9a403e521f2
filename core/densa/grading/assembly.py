"""Put received objects together into exams. The node, `densa assess` and training all use this.

`find_exam` says where an object belongs. `assemble` says which copy of each image counts, which
images are graded, and whether the exam may have a category at all.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from typing import Generic, TypeVar

from densa.dicom.patient import all_agree
from densa.dicom.record import ImageRecord
from densa.frozen import Frozen
from densa.grading.failure import Failure
from densa.grading.selection import Selection, choose_views

UID_CONFLICT = "conflict: its images also arrived under another patient or study"
IDENTITY_CONFLICT = "conflict: its images differ in the patient's name, birth date or issuer of ID"


class Grouping(StrEnum):
    """What makes one exam of a patient's images."""

    STUDY = "study"
    DATE = "date"

    def date_of(self, record: ImageRecord) -> date | None:
        """The day by which this object joins its patient's other studies, if it does."""
        return record.study_date if self is Grouping.DATE and record.patient.id else None


class Exclusion(StrEnum):
    """Why an image does not count, whatever its header and pixels say."""

    REJECTED = "rejected"
    BY_ADMIN = "by_admin"
    OTHER_IDENTITY = "other_identity"

    @property
    def reason(self) -> str:
        return {
            Exclusion.REJECTED: "taken back by a rejection note",
            Exclusion.BY_ADMIN: "excluded by an admin",
            Exclusion.OTHER_IDENTITY: "an admin chose another identity",
        }[self]


class Copy(Frozen):
    """One arrival of an object, and what has been learnt about it since."""

    record: ImageRecord
    failure: Failure | None = None
    exclusion: Exclusion | None = None
    contested: bool = False
    """Its SOP Instance UID also arrived in another exam."""

    @property
    def unusable(self) -> str | None:
        """What is wrong with its own pixels."""
        return self.failure.message if self.failure and self.failure.cause.is_permanent else None

    @property
    def candidate(self) -> ImageRecord:
        """The record as the choice of views sees it."""
        if self.exclusion:
            silent = dict.fromkeys(("implant", "implant_displaced", "male"), False)
            return self.record.model_copy(update={"reason": self.exclusion.reason, **silent})
        return self.record.left_out(self.unusable)


C = TypeVar("C", bound=Copy)
K = TypeVar("K")


@dataclass(frozen=True)
class Exam(Generic[C]):
    copies: dict[str, C]
    """The copy that counts for each SOP Instance UID, in their order of arrival."""
    selection: Selection

    @property
    def chosen(self) -> list[C]:
        uids = {record.sop_uid for record in self.selection.chosen.values()}
        return [copy for uid, copy in self.copies.items() if uid in uids]

    @property
    def witnesses(self) -> list[C]:
        """The objects that say whose exam it is: its mammograms, if it has any."""
        counted = [copy for copy in self.copies.values() if not copy.exclusion]
        return [copy for copy in counted if copy.record.viewable] or counted

    @property
    def conflict(self) -> str | None:
        """Why the patient's identity is in doubt, if it is."""
        if any(copy.contested for copy in self.copies.values()):
            return UID_CONFLICT
        return None if all_agree(c.record.patient for c in self.witnesses) else IDENTITY_CONFLICT

    @property
    def fault(self) -> str | None:
        """The node's own failure on an image that the category needs. Grading the other images
        alone could give a lower category."""
        return next((copy.failure.message for copy in self.chosen if copy.failure), None)

    @property
    def source(self) -> ImageRecord:
        """The image whose patient and study attributes stand for the exam."""
        copies = self.chosen or self.witnesses or list(self.copies.values())
        return identity_source([copy.record for copy in copies])


def assemble(arrivals: Sequence[C]) -> Exam[C]:
    """`arrivals` are the objects of one exam, the oldest first.

    The newest copy of an image wins, unless an older one with the same header is better.
    """
    copies: dict[str, C] = {}
    for copy in arrivals:
        older = copies.get(copy.record.sop_uid)
        if older and _is_worse(copy, older) and copy.record.is_same_as(older.record):
            continue
        copies.pop(copy.record.sop_uid, None)
        copies[copy.record.sop_uid] = copy
    return Exam(copies, choose_views([copy.candidate for copy in copies.values()]))


def _is_worse(copy: Copy, older: Copy) -> bool:
    if copy.unusable:
        return not older.unusable
    return copy.record.lossy and not (older.record.lossy or older.failure)


def citable(images: Sequence[C]) -> list[C]:
    """The mammograms that a report may refer to. Excluded ones serve only if there is no other."""
    found = [i for i in images if i.record.mammography and i.record.is_citable]
    return [image for image in found if not image.exclusion] or found


def identity_source(records: Sequence[ImageRecord]) -> ImageRecord:
    """The record that says most about patient and order; of equals, the last to arrive."""
    return max(reversed(records), key=lambda r: r.patient.stated_parts + bool(r.accession))


def find_exam(record: ImageRecord, exams: Mapping[K, Sequence[ImageRecord]]) -> K | None:
    """The exam that an object joins, or None if it starts a new one.

    `exams` are those with its patient ID and either its study UID or its `Grouping.date_of`.
    Each needs only some of its records: earlier copies of this object, one from this study if
    there is one, and otherwise any.
    """

    def may_join(known: Sequence[ImageRecord]) -> bool:
        others = [one for one in known if one.patient.has_other_issuer(record.patient)]
        if any(one.sop_uid == record.sop_uid for one in others):
            return False  # the same image under another patient is no correction
        # Two sites may share an ID. Within one study that is a conflict, and has to be seen.
        return not others or any(one.study_uid == record.study_uid for one in known)

    def closeness(key: K) -> tuple[bool, bool]:
        has_copy = any(one.sop_uid == record.sop_uid for one in exams[key])
        return has_copy, all(one.patient.agrees_with(record.patient) for one in exams[key])

    possible = [key for key, known in exams.items() if may_join(known)]
    if len(possible) > 1:
        return max(possible, key=closeness)
    return possible[0] if possible else None
