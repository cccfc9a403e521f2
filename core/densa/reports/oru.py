"""A result as HL7 v2.5.1 ORU^R01 messages."""

import hashlib
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, NamedTuple

import hl7

from densa import NOTICE
from densa.grading.assessment import Assessment
from densa.grading.terms import Category, Side
from densa.hl7_settings import Hl7
from densa.reports import wording
from densa.reports.message import Message

Field = str | Sequence[str | Sequence[str]]
"""Plain text; or components, each of them text or subcomponents."""
_SYNTAX = hl7.parse("MSH|^~\\&|")


class Status(StrEnum):
    """HL7 table 0085."""

    PRELIMINARY = "P"
    CORRECTED = "C"
    WITHDRAWN = "W"
    NO_RESULT = "X"


class Oru(NamedTuple):
    control_id: str
    content: bytes


def build_orus(message: Message, earlier: Sequence[Message], settings: Hl7) -> list[Oru]:
    """`earlier` are the study's messages that this RIS may have, from the last that it is known
    to have. A category that it has filed under another order is withdrawn there first."""
    standing = {one.filed_under: one for one in earlier if one.assessment.category}
    orus = []
    for place, old in standing.items():
        if place != message.filed_under:
            reason = "the images now belong to another order"
            lost = old.assessment.model_copy(update={"category": None, "reason": reason})
            changes = {
                "uid": f"{old.uid} moved",
                "issued_at": message.issued_at,
                "assessment": lost,
            }
            orus.append(_oru(old.model_copy(update=changes), Status.WITHDRAWN, settings))
    is_known = any(one.filed_under == message.filed_under for one in earlier)
    if message.assessment.category:
        status = Status.CORRECTED if is_known else Status.PRELIMINARY
    else:
        status = Status.WITHDRAWN if message.filed_under in standing else Status.NO_RESULT
    return [*orus, _oru(message, status, settings)]


def _oru(message: Message, status: Status, settings: Hl7) -> Oru:
    control_id = hashlib.sha256(message.uid.encode()).hexdigest()[:20].upper()
    segments = [
        _segment("PID", _patient(message)),
        _segment("OBR", _request(message, status, settings)),
        *(_segment("OBX", fields) for fields in _observations(message, status, settings)),
    ]
    header = _header(message, control_id, settings)
    if not all(str(segment).isascii() for segment in (_segment("MSH", header), *segments)):
        header[18] = "UNICODE UTF-8"
    oru = _SYNTAX.create_message([_segment("MSH", header), *segments])
    return Oru(control_id, str(oru).encode())


def _segment(name: str, fields: dict[int, Field]) -> hl7.Segment:
    values = [_field(name), *(_field(fields.get(n, "")) for n in range(1, max(fields) + 1))]
    if name == "MSH":
        values[1:3] = _SYNTAX[0][1], _SYNTAX[0][2]  # the delimiters themselves
    return _SYNTAX.create_segment(values)


def _field(value: Field) -> hl7.Field:
    components = [
        _SYNTAX.create_component(_trimmed([_escaped(text) for text in _parts(component)]))
        for component in _parts(value)
    ]
    return _SYNTAX.create_field([_SYNTAX.create_repetition(_trimmed(components))])


def _parts(value: Any) -> Sequence[Any]:
    return [value] if isinstance(value, str) else value


def _trimmed(parts: list[Any]) -> list[Any]:
    while parts and not str(parts[-1]):
        parts.pop()
    return parts


def _escaped(text: str) -> str:
    """The library would spell letters beyond ASCII as bytes of no stated character set."""
    return "".join(_SYNTAX.escape(letter) if letter.isascii() else letter for letter in text)


def _time(message: Message) -> str:
    return f"{message.issued_at:%Y%m%d%H%M%S%z}"


def _header(message: Message, control_id: str, settings: Hl7) -> dict[int, Field]:
    return {
        3: settings.sending_application.split("^"),
        4: settings.sending_facility.split("^"),
        5: settings.receiving_application.split("^"),
        6: settings.receiving_facility.split("^"),
        7: _time(message),
        9: ("ORU", "R01", "ORU_R01"),
        10: control_id,
        11: settings.processing_id,
        12: "2.5.1",
    }


def _universal(issuer: dict[str, str]) -> tuple[str, str]:
    return issuer.get("UniversalEntityID", ""), issuer.get("UniversalEntityIDType", "")


def _patient(message: Message) -> dict[int, Field]:
    identity = message.identity
    issuer = identity.get("IssuerOfPatientID", ""), *_universal(message.order.patient_issuer)
    name = next(filter(None, identity["PatientName"].split("=")), "")
    family, given, middle, prefix, suffix, *_ = (*name.split("^"), "", "", "", "")
    return {
        1: "1",
        3: (identity["PatientID"], "", "", issuer),
        5: (family, given, middle, suffix, prefix),
        7: identity["PatientBirthDate"],
        8: identity["PatientSex"],
    }


def _request(message: Message, status: Status, settings: Hl7) -> dict[int, Field]:
    identity, issuer = message.identity, message.order.accession_issuer
    accession = identity["AccessionNumber"]
    orders = (request.values for request in message.order.requests)
    order = next((one for one in orders if one.get("AccessionNumber") == accession), {})
    filler = accession, issuer.get("LocalNamespaceEntityID", ""), *_universal(issuer)
    return {
        1: "1",
        2: order.get("PlacerOrderNumberImagingServiceRequest", ""),
        3: filler if accession else "",
        4: settings.service.split("^"),
        7: identity["StudyDate"] and identity["StudyDate"] + identity["StudyTime"][:6],
        18: accession,
        19: order.get("RequestedProcedureID", ""),
        22: _time(message),
        24: "RAD",
        # Table 0123 has no W, and its X would tell the RIS that the order was cancelled.
        25: "C" if status in (Status.CORRECTED, Status.WITHDRAWN) else "P",
    }


def _coded(category: Category) -> Field:
    term = wording.COMPOSITIONS[category]
    return (
        term.sct,
        term.meaning,
        "SCT",
        category,
        f"BI-RADS density {category}",
        wording.PRIVATE_SCHEME,
    )


def _findings(assessment: Assessment) -> dict[str, Field]:
    """By the name of the observation in the settings."""
    if not (category := assessment.category):
        return {}
    found: dict[str, Field] = {
        "category": _coded(category),
        **{side.word: _coded(breast.category) for side, breast in assessment.breasts.items()},
        "dense": ("Y", "Yes", "HL70136") if category.is_dense else ("N", "No", "HL70136"),
        "sentence": wording.MQSA[category],
    }
    if assessment.prior:
        found["prior"] = wording.earlier(assessment.prior, category)
    return found


def _observations(message: Message, status: Status, settings: Hl7) -> list[dict[int, Field]]:
    """A correction names every finding, so that the RIS drops one that no longer stands."""
    assessment = message.assessment
    if not assessment.category:
        notes = [wording.headline(assessment)]
    else:
        borderline = [f"Borderline with {assessment.borderline}."] if assessment.borderline else []
        notes = [*borderline, *assessment.notes]
    context = {
        "notes": " ".join([*notes, NOTICE]),
        "model": wording.model_version(assessment),
        "study_uid": message.study_uid,
    }
    values = _findings(assessment) | context
    is_correction = status in (Status.CORRECTED, Status.WITHDRAWN)
    rows: list[dict[int, Field]] = []
    for name, identifier in settings.observations:
        if identifier and (name in values or is_correction or name == "category"):
            is_coded = name in ("category", "dense", *(side.word for side in Side))
            rows.append(
                {
                    1: str(len(rows) + 1),
                    2: "CWE" if is_coded else "ST" if name == "study_uid" else "TX",
                    3: identifier.split("^"),
                    5: values.get(name, ""),
                    11: Status.WITHDRAWN if is_correction and name not in values else status,
                }
            )
    return rows
