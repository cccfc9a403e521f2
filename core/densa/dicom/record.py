"""A header, reduced to the frozen facts that the rest of Densa works from."""

import hashlib
import json
import re
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Self

from pydicom.dataset import Dataset

from densa.dicom.eligibility import check_picture, check_purpose, is_synthetic
from densa.dicom.file import parsing, read_header
from densa.dicom.patient import Patient, read_patient
from densa.dicom.positioning import (
    IMPLANT_DISPLACED,
    NIPPLE_IN_PROFILE,
    read_modifiers,
    read_side,
    read_view,
)
from densa.dicom.rejection import rejected_uids
from densa.dicom.values import numbers, read_date, text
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
    accession: str = ""
    scanner: str = ""
    study_date: date | None = None
    acquired: str = ""
    instance_number: float = 0
    side: Side | None = None
    view: View | None = None
    synthetic: bool = False
    partial: bool = False
    lossy: bool = False
    implant: bool = False
    implant_displaced: bool = False
    own: bool = False
    viewable: bool = False
    """A 2D mammographic picture, gradable or not."""
    identity: dict[str, bytes] = {}
    """Patient and study attributes, byte for byte, for the reports to carry."""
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
        """Whether two headers say the same, however their files are encoded."""
        encoding = {"transfer_syntax": other.transfer_syntax, "lossy": other.lossy}
        return self.model_copy(update=encoding) == other


def read_record(path: Path) -> ImageRecord:
    """Raises `UnusableImage` only when the file cannot be placed in any study."""
    dataset = read_header(path)
    with parsing():
        return describe(dataset)


def describe(dataset: Dataset) -> ImageRecord:
    identity = _identity(dataset)
    for keyword in ("StudyInstanceUID", "SOPInstanceUID", "SOPClassUID"):
        if not text(dataset, keyword):
            raise UnusableImage(f"the header has no {keyword}")
    side = view = reason = None
    viewable = False
    # An image that is left out still tells which breast has an implant.
    with suppress(UnusableImage):
        side = read_side(dataset)
        view = read_view(dataset)
    try:
        check_picture(dataset)
        viewable = True
        check_purpose(dataset)
        _check_uids(dataset)
        view, side = read_view(dataset), read_side(dataset)
    except UnusableImage as error:
        reason = str(error)
    modifiers, rejects = read_modifiers(dataset), rejected_uids(dataset)
    return ImageRecord(
        patient=read_patient(dataset),
        study_uid=text(dataset, "StudyInstanceUID"),
        series_uid=text(dataset, "SeriesInstanceUID"),
        sop_uid=text(dataset, "SOPInstanceUID"),
        sop_class_uid=text(dataset, "SOPClassUID"),
        modality=text(dataset, "Modality").upper(),
        accession=text(dataset, "AccessionNumber"),
        scanner=text(dataset, "StationName") or text(dataset, "ManufacturerModelName"),
        study_date=read_date(dataset, "StudyDate"),
        acquired=_acquired(dataset),
        instance_number=_instance_number(dataset),
        side=side,
        view=view,
        synthetic=is_synthetic(dataset),
        partial=text(dataset, "PartialView").upper() == "YES" or NIPPLE_IN_PROFILE in modifiers,
        lossy=text(dataset, "LossyImageCompression") == "01",
        implant=text(dataset, "BreastImplantPresent").upper() == "YES",
        implant_displaced=IMPLANT_DISPLACED in modifiers,
        own=text(dataset, "Manufacturer") == MANUFACTURER and text(dataset, "Modality") != "MG",
        viewable=viewable,
        identity=identity,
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


def _rendering(dataset: Dataset) -> str:
    digest = hashlib.sha256()
    for tag in sorted(dataset.keys() - _ABOUT_ENCODING):
        if tag.group in _RENDERING_GROUPS:
            with suppress(Exception):  # a damaged value is the decoder's to judge
                digest.update(json.dumps([tag, dataset[tag].to_json_dict(None, 0)]).encode())
    return digest.hexdigest()[:16]


def _instance_number(dataset: Dataset) -> float:
    number = max(numbers(dataset, "InstanceNumber"), default=0)
    return number if abs(number) < 2**31 else 0  # PS3.5 6.2, the range of IS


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
