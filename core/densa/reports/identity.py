"""The source's patient, study and order, as a report carries them."""

import re

from pydicom.charset import convert_encodings, decode_bytes
from pydicom.dataset import Dataset

from densa.dicom.order import REQUEST, Order, Values
from densa.dicom.record import ImageRecord
from densa.dicom.values import item

_REQUIRED = ("PatientName", "PatientID", "StudyID", "AccessionNumber", "ReferringPhysicianName")
_DATES = ("PatientBirthDate", "StudyDate")
_TIME = re.compile(r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?")
_DELIMITERS = set(b"^=")  # each returns to the first character set, PS3.5 6.1.2.5.3


def identity_of(source: ImageRecord) -> Values:
    """The patient and study attributes, decoded."""
    as_sent, tidied = _split(source)
    encodings = convert_encodings(tidied.pop("SpecificCharacterSet", "").split("\\"))
    return tidied | {
        keyword: decode_bytes(value, encodings, _DELIMITERS).strip()
        for keyword, value in as_sent.items()
    }


def copy_identity(report: Dataset, source: ImageRecord) -> None:
    """Names keep their bytes and character set."""
    as_sent, tidied = _split(source)
    report.update(item(**tidied, **as_sent))


def _split(source: ImageRecord) -> tuple[dict[str, bytes], Values]:
    """The attributes that go as they were sent, and the others, which are emptied if no reader
    would accept them."""
    as_sent = {**dict.fromkeys(_REQUIRED, b""), **source.identity}
    character_set, sex, time, *_ = (
        as_sent.pop(keyword, b"").decode("ascii", "replace").strip(" \0")
        for keyword in ("SpecificCharacterSet", "PatientSex", "StudyTime", *_DATES)
    )
    time = time.replace(":", "")
    tidied = {"SpecificCharacterSet": character_set} if character_set else {}
    tidied["PatientSex"] = sex if sex in ("F", "M", "O") else ""
    tidied["StudyTime"] = time if _TIME.fullmatch(time) else ""
    for keyword, day in zip(_DATES, (source.patient.birth_date, source.study_date), strict=True):
        tidied[keyword] = day.isoformat().replace("-", "") if day else ""
    return {keyword: value.rstrip(b" \0") for keyword, value in as_sent.items()}, tidied


def copy_order(report: Dataset, order: Order) -> None:
    """The report has its Study Instance UID, and its content if it is a document."""
    if order.time_zone:
        report.TimezoneOffsetFromUTC = order.time_zone
    if order.patient_issuer:
        report.IssuerOfPatientIDQualifiersSequence = _sequence(order.patient_issuer)
    if order.accession_issuer:
        report.IssuerOfAccessionNumberSequence = _sequence(order.accession_issuer)
    is_document, requests = "ContentSequence" in report, []
    for request in order.requests:
        entry = item(StudyInstanceUID=report.StudyInstanceUID)
        if is_document:  # PS3.3 C.17.2 wants these even when they are empty
            entry.update(item(**dict.fromkeys(REQUEST, ""), ReferencedStudySequence=[]))
            entry.RequestedProcedureCodeSequence = []
        for keyword, value in request.values.items():
            if is_document or not keyword.endswith("ImagingServiceRequest"):
                setattr(entry, keyword, value)
        if request.procedure_code:
            entry.RequestedProcedureCodeSequence = _sequence(request.procedure_code)
        if issuer := request.accession_issuer or order.accession_issuer:
            entry.IssuerOfAccessionNumberSequence = _sequence(issuer)
        requests.append(entry)
    if requests:
        keyword = "ReferencedRequestSequence" if is_document else "RequestAttributesSequence"
        setattr(report, keyword, requests)


def _sequence(values: Values) -> list[Dataset]:
    return [item(**values)]
