"""A header, reduced to the frozen facts that the rest of Densa works from."""

import hashlib
import json
import re
from contextlib import suppress
from datetime import date
from enum import StrEnum
from pathlib import Path
from typing import Self

from pydicom.dataset import Dataset

from densa.dicom.eligibility import check_picture, check_purpose, is_synthetic
from densa.dicom.file import numbers, parsing, read_header, text
from densa.dicom.positioning import (
    IMPLANT_DISPLACED,
    NIPPLE_IN_PROFILE,
    read_modifiers,
    read_side,
    read_view,
)
from densa.errors import UnusableImage
from densa.frozen import Frozen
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


class Grouping(StrEnum):
    """What makes one exam of a patient's images."""

    STUDY = "study"
    DATE = "date"


class Patient(Frozen):
    """Who an image is of. Name and birth date count too: IDs collide, or are left empty."""

    id: str
    issuer: str = ""
    name: str = ""
    birth_date: date | None = None


class ImageRecord(Frozen):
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

    def exam_key(self, grouping: Grouping) -> str:
        """Equal for images that may be combined, and for no others."""
        by_date = grouping is Grouping.DATE and self.study_date and self.patient.id
        exam = str(self.study_date) if by_date else self.study_uid
        who = self.patient
        identity = [who.id, who.issuer, who.name, str(who.birth_date), exam]
        return hashlib.sha256(json.dumps(identity).encode()).hexdigest()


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
    modifiers = read_modifiers(dataset)
    return ImageRecord(
        patient=_patient(dataset),
        study_uid=text(dataset, "StudyInstanceUID"),
        series_uid=text(dataset, "SeriesInstanceUID"),
        sop_uid=text(dataset, "SOPInstanceUID"),
        sop_class_uid=text(dataset, "SOPClassUID"),
        modality=text(dataset, "Modality").upper(),
        accession=text(dataset, "AccessionNumber"),
        scanner=text(dataset, "StationName") or text(dataset, "ManufacturerModelName"),
        study_date=read_date(dataset, "StudyDate"),
        acquired=_acquired(dataset),
        instance_number=max(numbers(dataset, "InstanceNumber"), default=0),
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
        reason=reason,
    )


def read_date(dataset: Dataset, keyword: str) -> date | None:
    """None for an absent or impossible date. Old devices write 1965.01.01."""
    try:
        return date.fromisoformat(re.sub(r"[.-]", "", text(dataset, keyword)))
    except ValueError:
        return None


def _identity(dataset: Dataset) -> dict[str, bytes]:
    """To be called before the elements are read, while they still hold the sender's bytes."""
    identity = {}
    for keyword in IDENTITY:
        if keyword in dataset:
            raw = dataset.get_item(keyword).value
            identity[keyword] = raw if isinstance(raw, bytes) else text(dataset, keyword).encode()
    return identity


def _patient(dataset: Dataset) -> Patient:
    qualifiers = dataset.get("IssuerOfPatientIDQualifiersSequence") or [Dataset()]
    spellings = [part.strip("^ ") for part in text(dataset, "PatientName").split("=")]
    return Patient(
        id=text(dataset, "PatientID"),
        issuer=text(dataset, "IssuerOfPatientID") or text(qualifiers[0], "UniversalEntityID"),
        name=next(filter(None, spellings), "").upper(),
        birth_date=read_date(dataset, "PatientBirthDate"),
    )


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
