"""A result as it is kept for destinations that take no DICOM: a RIS, or a webhook."""

import json
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from pydicom.uid import generate_uid

from densa.dicom.order import Order, Values
from densa.dicom.record import ImageRecord
from densa.frozen import Stored
from densa.grading.assessment import Assessment
from densa.protocol.work import IssuedReport, Report
from densa.reports.header import now_at
from densa.reports.identity import identity_of

MESSAGE = "message"


class Message(Stored):
    uid: str
    issued_at: datetime
    assessment: Assessment
    study_uid: str
    identity: Values
    order: Order

    @property
    def filed_under(self) -> tuple[str, ...]:
        """What a RIS finds the exam by."""
        keywords = "PatientID", "IssuerOfPatientID", "AccessionNumber"
        return tuple(self.identity.get(keyword, "") for keyword in keywords)


def build_message(assessment: Assessment, source: ImageRecord, number: int) -> Report:
    message = Message(
        uid=generate_uid(None),
        issued_at=now_at(source),
        assessment=assessment,
        study_uid=source.study_uid,
        identity=identity_of(source),
        order=source.order or Order(),
    )
    issued = IssuedReport(
        format=MESSAGE,
        study_uid=source.study_uid,
        series_uid="",
        sop_uid=message.uid,
        sop_class_uid="",
        number=number,
    )
    return Report(issued=issued, content=message.model_dump_json().encode())


def json_line(assessment: Assessment, reports: Sequence[Path] = ()) -> str:
    """What `densa assess --json` prints, and a webhook gets."""
    return json.dumps(assessment.model_dump(mode="json") | {"reports": [*map(str, reports)]})
