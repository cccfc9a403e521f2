"""Fill the columns by which QIDO-RS finds and describes a study or an image."""

from collections.abc import Mapping

from densa.dicom.record import ImageRecord
from densa.reports.identity import identity_of
from densa_node.storage.rows import Row

STUDY_COLUMNS = {
    "PatientID": "patient_id",
    "IssuerOfPatientID": "issuer",
    "PatientName": "patient_name",
    "PatientBirthDate": "birth_date",
    "PatientSex": "sex",
    "AccessionNumber": "accession",
    "StudyDate": "date",
    "StudyTime": "time",
    "StudyID": "identifier",
    "StudyDescription": "description",
    "ReferringPhysicianName": "referrer",
}
"""The columns of `StudyAttributes`, by DICOM keyword."""


def comparable_name(name: str) -> str:
    return name.upper().rstrip("^")


def study_columns(source: ImageRecord) -> dict[str, str]:
    identity = identity_of(source)
    columns = {column: identity.get(keyword, "") for keyword, column in STUDY_COLUMNS.items()}
    names = ("patient_name", "referrer")
    return columns | {f"{name}_upper": comparable_name(columns[name]) for name in names}


def image_columns(record: ImageRecord) -> dict[str, object]:
    return {
        "sop_class_uid": record.sop_class_uid,
        "series_number": record.series_number,
        "series_description": record.series_description,
        "number": int(record.instance_number),
    }


def set_columns(row: Row, columns: Mapping[str, object]) -> None:
    for name, value in columns.items():
        setattr(row, name, value)
