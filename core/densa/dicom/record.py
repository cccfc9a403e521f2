"""A header, reduced to the frozen facts that the rest of Densa works from."""

import hashlib
import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Self

from pydantic import Field
from pydicom.dataset import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

from densa.dicom.eligibility import check_picture, check_purpose, is_mammography
from densa.dicom.evidence import gather_evidence
from densa.dicom.file import parsing, read_header
from densa.dicom.image_rules import ImageRule, Meaning
from densa.dicom.order import Order, read_order
from densa.dicom.patient import Patient, read_patient
from densa.dicom.rejection import rejected_uids
from densa.dicom.values import number, read_date, text, texts
from densa.errors import UnusableImage
from densa.frozen import Stored
from densa.grading.terms import Side, Slot, View

MANUFACTURER = "Densa"
IDENTITY = (
    "SpecificCharacterSet",
    "PatientName",
    "PatientID",
    "IssuerOfPatientID",
    "PatientBirthDate",
    "PatientSex",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "StudyDescription",
    "AccessionNumber",
    "ReferringPhysicianName",
)
_RENDERING_GROUPS = (0x0028, 0x2050)  # Image Pixel, the LUTs and windows; Presentation LUT
_ABOUT_ENCODING = {
    0x0028_0000,
    0x0028_2110,
    0x0028_2112,
    0x0028_2114,
}  # group length; lossy


class ImageRecord(Stored):
    """One received object. With no `reason`, it has a side and a view and may be graded."""

    patient: Patient
    study_uid: str
    series_uid: str
    sop_uid: str
    sop_class_uid: str
    modality: str = ""
    mammography: bool = Field(default_factory=lambda fields: fields.get("modality") == "MG")
    """An X-ray image of a breast, of whatever kind."""
    accession: str = ""
    scanner: str = ""
    study_date: date | None = None
    acquired: str = ""
    series_number: int | None = None
    series_description: str = ""
    instance_number: float = 0
    size: tuple[int, int] | None = None
    """Rows and columns."""
    side: Side | None = None
    view: View | None = None
    synthetic: bool = False
    partial: bool = False
    doubtful: bool = False
    """Something in the header hints that it is no plain view."""
    is_copy: bool = Field(
        default_factory=lambda fields: fields.get("sop_class_uid") == SecondaryCaptureImageStorage
    )
    """A screen save, or another copy with text or marks burnt in."""
    secondary: bool = False
    """Made from another image, or annotated. Some devices say so of all their images."""
    lossy: bool = False
    implant: bool = False
    implant_displaced: bool = False
    own: bool = False
    viewable: bool = False
    """A 2D mammographic picture, gradable or not."""
    identity: dict[str, bytes] = {}
    """Patient and study attributes, byte for byte, for the reports to carry."""
    male: bool = Field(default_factory=lambda fields: _is_male(fields.get("identity", {})))
    order: Order | None = None
    """None in a record of Densa 0.1.0."""
    transfer_syntax: str = ""
    rendering: str = ""
    """A digest of the attributes that decide how the pixels are shown."""
    rejects: tuple[str, ...] = ()
    """For a rejection note, the SOP Instance UIDs that it takes back."""
    reason: str | None = None

    @property
    def slot(self) -> Slot:
        assert self.side and self.view, "only gradable images have a slot"
        return self.side, self.view

    @property
    def is_citable(self) -> bool:
        return all(map(is_uid, (self.study_uid, self.series_uid, self.sop_uid, self.sop_class_uid)))

    def left_out(self, reason: str | None) -> Self:
        """This record with a reason, unless it has one already."""
        return self.model_copy(update={"reason": self.reason or reason})

    def is_same_as(self, other: "ImageRecord") -> bool:
        """Whether two headers say the same, however their files are encoded. A record that an
        earlier release stored is silent on the facts that it did not read."""
        facts = (self.model_fields_set & other.model_fields_set) - {"transfer_syntax", "lossy"}
        return all(getattr(self, fact) == getattr(other, fact) for fact in facts)


def read_record(path: Path, rules: Sequence[ImageRule] = ()) -> ImageRecord:
    """Raises `UnusableImage` only when the file cannot be placed in any study."""
    dataset = read_header(path)
    with parsing():
        return describe(dataset, rules)


def describe(dataset: Dataset, rules: Sequence[ImageRule] = ()) -> ImageRecord:
    """`rules` are the site's own words for kinds of image."""
    identity = _identity(dataset)
    for keyword in ("StudyInstanceUID", "SOPInstanceUID", "SOPClassUID"):
        if not text(dataset, keyword):
            raise UnusableImage(f"the header has no {keyword}")
    side = view = reason = None
    viewable, evidence = False, gather_evidence(dataset, rules)
    # An image that is left out still tells which breast has an implant.
    with suppress(UnusableImage):
        side = evidence.side()
        view = evidence.view()
    try:
        check_picture(dataset, evidence)
        viewable = True
        check_purpose(evidence)
        _check_uids(dataset)
        view, side = evidence.view(), evidence.side()
    except UnusableImage as error:
        reason = str(error)
    meanings, rejects = evidence.meanings, rejected_uids(dataset)
    rows, columns = _whole_number(dataset, "Rows"), _whole_number(dataset, "Columns")
    is_secondary = "SECONDARY" in map(str.upper, texts(dataset, "ImageType"))
    is_annotated = text(dataset, "BurnedInAnnotation").upper() == "YES"
    is_capture = text(dataset, "SOPClassUID") == SecondaryCaptureImageStorage
    return ImageRecord(
        patient=read_patient(dataset),
        study_uid=text(dataset, "StudyInstanceUID"),
        series_uid=text(dataset, "SeriesInstanceUID"),
        sop_uid=text(dataset, "SOPInstanceUID"),
        sop_class_uid=text(dataset, "SOPClassUID"),
        modality=text(dataset, "Modality").upper(),
        mammography=is_mammography(dataset),
        male=_is_male(identity),
        accession=text(dataset, "AccessionNumber"),
        scanner=text(dataset, "StationName") or text(dataset, "ManufacturerModelName"),
        study_date=read_date(dataset, "StudyDate"),
        acquired=_acquired(dataset),
        series_number=_whole_number(dataset, "SeriesNumber"),
        series_description=text(dataset, "SeriesDescription")[:64],
        size=(rows, columns) if rows and columns else None,
        instance_number=_whole_number(dataset, "InstanceNumber") or 0,
        side=side,
        view=view,
        synthetic=Meaning.SYNTHETIC in meanings,
        partial=Meaning.PARTIAL in meanings,
        doubtful=Meaning.DOUBT in meanings,
        is_copy=is_capture or (is_secondary and is_annotated) or Meaning.COPY in meanings,
        secondary=is_secondary or is_annotated,
        lossy=text(dataset, "LossyImageCompression") == "01",
        implant=text(dataset, "BreastImplantPresent").upper() == "YES",
        implant_displaced=Meaning.IMPLANT_DISPLACED in meanings,
        own=text(dataset, "Manufacturer") == MANUFACTURER and text(dataset, "Modality") != "MG",
        viewable=viewable,
        identity=identity,
        order=read_order(dataset),
        transfer_syntax=text(getattr(dataset, "file_meta", Dataset()), "TransferSyntaxUID"),
        rendering=_rendering(dataset),
        rejects=rejects,
        reason="rejection note" if rejects else reason,
    )


def _identity(dataset: Dataset) -> dict[str, bytes]:
    """To be called before the elements are read, while they still hold the sender's bytes."""
    identity = {}
    for keyword in IDENTITY:
        if keyword in dataset:
            raw = dataset.get_item(keyword).value
            identity[keyword] = raw if isinstance(raw, bytes) else text(dataset, keyword).encode()
    return identity


def _is_male(identity: dict[str, bytes]) -> bool:
    return identity.get("PatientSex", b"").strip(b" \0").upper() in (b"M", b"MALE")


def _rendering(dataset: Dataset) -> str:
    digest = hashlib.sha256()
    for tag in sorted(dataset.keys() - _ABOUT_ENCODING):
        if tag.group in _RENDERING_GROUPS:
            with suppress(Exception):  # a damaged value is the decoder's to judge
                digest.update(json.dumps([tag, dataset[tag].to_json_dict(None, 0)]).encode())
    return digest.hexdigest()[:16]


def _whole_number(dataset: Dataset, keyword: str) -> int | None:
    value = number(dataset, keyword, math.inf)
    return int(value) if abs(value) < 2**31 else None  # PS3.5 6.2, the range of IS


def is_uid(value: str) -> bool:
    """Leading zeros are not allowed either, but devices write them and archives take them."""
    return len(value) <= 64 and re.fullmatch(r"[0-9]+(\.[0-9]+)*", value) is not None


def _check_uids(dataset: Dataset) -> None:
    """A report has to cite these, and a PACS refuses a report with malformed ones."""
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"):
        if not is_uid(text(dataset, keyword)):
            raise UnusableImage(f"the {keyword} is missing or not a valid UID")


def _acquired(dataset: Dataset) -> str:
    """When the image was taken, as text that sorts in time order."""
    if moment := text(dataset, "AcquisitionDateTime"):
        return moment
    for kind in ("Acquisition", "Content", "Series"):
        if time := text(dataset, f"{kind}Time"):
            return (text(dataset, f"{kind}Date") or text(dataset, "StudyDate")) + time
    return ""
