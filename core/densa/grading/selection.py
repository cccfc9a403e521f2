"""Choose one image for each side and view, by rules that ignore the order of arrival."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydicom.uid import SecondaryCaptureImageStorage

from densa.dicom.record import ImageRecord
from densa.grading.terms import SLOTS, Slot

IMPLANT = "implant in view; only implant-displaced views are graded"


@dataclass(frozen=True)
class Selection:
    chosen: dict[Slot, ImageRecord]
    reasons: dict[str, str]
    """Why each other image is left out, by SOP Instance UID."""
    eligible: dict[str, Slot]
    """The chosen images, and those that only lost to a better image of their view."""

    @property
    def is_complete(self) -> bool:
        """Whether the best kind of image is in for all four standard views."""
        best = [image for image in self.chosen.values() if not (image.synthetic or image.partial)]
        return len(best) == len(SLOTS)


def choose_views(records: Sequence[ImageRecord]) -> Selection:
    """`records` are one patient's exam, each SOP Instance UID once."""
    implants = {r.side for r in records if r.implant or r.implant_displaced}
    chosen: dict[Slot, ImageRecord] = {}
    reasons: dict[str, str] = {}
    eligible: dict[str, Slot] = {}
    for record in sorted(records, key=_merit, reverse=True):
        if record.reason:
            reasons[record.sop_uid] = record.reason
        elif record.side in implants and not record.implant_displaced:
            reasons[record.sop_uid] = IMPLANT
        else:
            eligible[record.sop_uid] = record.slot
            best = chosen.setdefault(record.slot, record)
            if best is not record:
                reasons[record.sop_uid] = _passed_over(record, best)
    return Selection({slot: chosen[slot] for slot in SLOTS if slot in chosen}, reasons, eligible)


def _merit(record: ImageRecord) -> tuple[bool, bool, bool, str, bool, float, str]:
    # A view is repeated because the earlier one fell short, so the latest wins.
    return (
        record.sop_class_uid != SecondaryCaptureImageStorage,  # a screen save, or a CAD's overlay
        not record.synthetic,
        not record.partial,
        record.acquired,
        not record.lossy,
        record.instance_number,
        record.sop_uid,
    )


def _passed_over(record: ImageRecord, better: ImageRecord) -> str:
    is_capture = record.sop_class_uid == SecondaryCaptureImageStorage
    if is_capture and better.sop_class_uid != SecondaryCaptureImageStorage:
        return "secondary capture; the original of this view is preferred"
    if record.synthetic and not better.synthetic:
        return "synthetic 2D image; the 2D image of this view is preferred"
    if record.partial:
        return "partial view; another image of this view is preferred"
    return "repeated view; a later or lossless image of this view is preferred"
