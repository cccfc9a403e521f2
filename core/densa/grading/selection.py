"""Choose one image for each side and view, by rules that ignore the order of arrival."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from densa.dicom.eligibility import SLICE
from densa.dicom.record import ImageRecord
from densa.grading.terms import SLOTS, ImageType, Slot

IMPLANT = "implant in view; only implant-displaced views are graded"
MALE = "male patient; density categories are for women's breasts"
BETWEEN_SCANNERS = " + "
MAX_REPEATS = 6
"""More images of one view in one series are the slices of a volume, whatever their headers say."""
# What ranks an image below another of its view, the gravest first, and the reason that is given.
_DRAWBACKS = {
    "doubtful": "possibly a special view; a plain image of this view is preferred",
    "is_copy": "secondary capture or annotated copy; the original of this view is preferred",
    "synthetic": "synthetic 2D image; the 2D image of this view is preferred",
    "partial": "partial view; another image of this view is preferred",
    "secondary": "secondary image; the primary image of this view is preferred",
}
_REPEAT = "repeated view; a later or lossless image of this view is preferred"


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
        best = [i for i in self.chosen.values() if not (i.doubtful or i.synthetic or i.partial)]
        return len(best) == len(SLOTS)

    @property
    def scanner(self) -> str:
        """The name of the device that took the chosen images, or the names of all that did."""
        return BETWEEN_SCANNERS.join(sorted({image.scanner for image in self.chosen.values()}))

    @property
    def image_type(self) -> ImageType:
        if any(image.synthetic for image in self.chosen.values()):
            return ImageType.SYNTHETIC
        if any(image.implant_displaced for image in self.chosen.values()):
            return ImageType.IMPLANT_DISPLACED
        return ImageType.PLAIN_2D


def choose_views(records: Sequence[ImageRecord]) -> Selection:
    """`records` are one patient's exam, each SOP Instance UID once."""
    implants = {r.side for r in records if r.implant or r.implant_displaced}
    is_male = any(record.male and record.mammography for record in records)
    repeats = Counter((r.series_uid, r.slot) for r in records if not r.reason)
    chosen: dict[Slot, ImageRecord] = {}
    reasons: dict[str, str] = {}
    eligible: dict[str, Slot] = {}
    for record in sorted(records, key=_merit, reverse=True):
        if record.reason:
            reasons[record.sop_uid] = record.reason
        elif is_male:
            reasons[record.sop_uid] = MALE
        elif repeats[record.series_uid, record.slot] > MAX_REPEATS:
            reasons[record.sop_uid] = SLICE
        elif record.side in implants and not record.implant_displaced:
            reasons[record.sop_uid] = IMPLANT
        else:
            eligible[record.sop_uid] = record.slot
            best = chosen.setdefault(record.slot, record)
            if best is not record:
                reasons[record.sop_uid] = _passed_over(record, best)
    return Selection({slot: chosen[slot] for slot in SLOTS if slot in chosen}, reasons, eligible)


def _merit(record: ImageRecord) -> tuple[list[bool], str, bool, float, str]:
    # A view is repeated because the earlier one fell short, so of equals the latest wins.
    return (
        [not getattr(record, drawback) for drawback in _DRAWBACKS],
        record.acquired,
        not record.lossy,
        record.instance_number,
        record.sop_uid,
    )


def _passed_over(record: ImageRecord, better: ImageRecord) -> str:
    for drawback, reason in _DRAWBACKS.items():
        if getattr(record, drawback) and not getattr(better, drawback):
            return reason
    return _DRAWBACKS["partial"] if record.partial else _REPEAT
