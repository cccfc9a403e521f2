"""What a header says about the exam's order, its issuers and its time zone, for the reports."""

import re

from pydicom.dataset import Dataset

from densa.dicom.values import items, text
from densa.frozen import Stored

Values = dict[str, str]
"""By DICOM keyword."""

_UNIVERSAL = ("UniversalEntityID", "UniversalEntityIDType")
_PATIENT_ISSUER = (*_UNIVERSAL, "IdentifierTypeCode")
_ACCESSION_ISSUER = ("LocalNamespaceEntityID", *_UNIVERSAL)
_CODE = ("CodeValue", "CodingSchemeDesignator", "CodeMeaning")
REQUEST = (
    "AccessionNumber",
    "RequestedProcedureID",
    "RequestedProcedureDescription",
    "PlacerOrderNumberImagingServiceRequest",
    "FillerOrderNumberImagingServiceRequest",
)
_MAX_REQUESTS = 16


class Request(Stored):
    """One requested procedure."""

    values: Values = {}
    accession_issuer: Values = {}
    procedure_code: Values = {}


class Order(Stored):
    time_zone: str = ""
    """The offset from UTC of the header's times, such as `-0500`."""
    patient_issuer: Values = {}
    accession_issuer: Values = {}
    requests: tuple[Request, ...] = ()


def read_order(dataset: Dataset) -> Order:
    offset = text(dataset, "TimezoneOffsetFromUTC").replace(":", "")
    return Order(
        time_zone=offset if re.fullmatch(r"[+-](0\d|1[0-4])[0-5]\d", offset) else "",
        patient_issuer=_first(dataset, "IssuerOfPatientIDQualifiersSequence", _PATIENT_ISSUER),
        accession_issuer=_accession_issuer(dataset),
        requests=_requests(dataset),
    )


def _values(dataset: Dataset, keywords: tuple[str, ...]) -> Values:
    return {keyword: value for keyword in keywords if (value := text(dataset, keyword))}


def _first(dataset: Dataset, sequence: str, keywords: tuple[str, ...]) -> Values:
    return next((_values(one, keywords) for one in items(dataset, sequence)), {})


def _accession_issuer(dataset: Dataset) -> Values:
    return _first(dataset, "IssuerOfAccessionNumberSequence", _ACCESSION_ISSUER)


def _requests(dataset: Dataset) -> list[Request]:
    stated = items(dataset, "RequestAttributesSequence")[:_MAX_REQUESTS]
    accession = text(dataset, "AccessionNumber")
    accessions = {text(one, "AccessionNumber") for one in stated} - {""}
    if accession and accessions and accession not in accessions:
        # An archive has moved the exam to another order, and left the old one in the sequence.
        return [Request(values={"AccessionNumber": accession})]
    requests = []
    for one in stated or [dataset]:
        values = _values(dataset, REQUEST) if len(stated) < 2 else {}
        values |= _values(one, REQUEST)
        if accession and values:
            values.setdefault("AccessionNumber", accession)
        code = _first(one, "RequestedProcedureCodeSequence", _CODE)
        request = Request(
            values=values,
            accession_issuer=_accession_issuer(one),
            procedure_code=code if len(code) == len(_CODE) else {},
        )
        if values and request not in requests:
            requests.append(request)
    return requests
