"""The header that all report formats share: the source's patient and study, in our series."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from io import BytesIO
from typing import Any

from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.filereader import read_dataset
from pydicom.uid import ExplicitVRLittleEndian, generate_uid

from densa import __version__
from densa.dicom.record import MANUFACTURER, ImageRecord
from densa.grading.assembly import identity_source
from densa.grading.assessment import Assessment
from densa.grading.terms import ReportFormat
from densa.protocol.work import IssuedReport, StudyImage
from densa.reports.wording import PRIVATE_SCHEME

_SERIES = {
    ReportFormat.TID_1500: (9001, "Densa breast density"),
    ReportFormat.TID_1500_TEXT: (9005, "Densa breast density, as text"),
    ReportFormat.CAD_SR: (9002, "Densa breast density only, no lesion CAD"),
    ReportFormat.CAD_SR_SRT: (9003, "Densa breast density only, no lesion CAD"),
    ReportFormat.SCORECARD: (9004, "Densa density scorecard, not a mammogram"),
}
_REQUIRED = ("PatientName", "PatientID", "StudyID", "AccessionNumber", "ReferringPhysicianName")


@dataclass(frozen=True)
class Subject:
    """What a report is built from."""

    assessment: Assessment
    images: Sequence[StudyImage]
    format: ReportFormat
    predecessor: IssuedReport | None

    @property
    def used(self) -> list[StudyImage]:
        return [image for image in self.images if image.record.sop_uid in self.assessment.used]

    @property
    def cited(self) -> list[ImageRecord]:
        """The images behind the result; with no result, those that were looked at."""
        return [image.record for image in self.used or self.images]

    @property
    def source(self) -> ImageRecord:
        """The image whose patient and study attributes the report takes."""
        # Grouped by date, the images have several studies, and a successor must not change its.
        home = self.predecessor and self.predecessor.study_uid
        return identity_source([r for r in self.cited if r.study_uid == home] or self.cited)


def item(**attributes: Any) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def reference(target: ImageRecord | IssuedReport) -> Dataset:
    return item(ReferencedSOPClassUID=target.sop_class_uid, ReferencedSOPInstanceUID=target.sop_uid)


def place_in_study(report: Dataset, source: ImageRecord, series: tuple[int, str]) -> None:
    """Make it the first object of a new series of ours, with this number and description."""
    now = datetime.now()
    _copy_identity(report, source)
    report.file_meta = FileMetaDataset(item(TransferSyntaxUID=ExplicitVRLittleEndian))
    report.StudyInstanceUID = source.study_uid
    report.SeriesInstanceUID, report.SOPInstanceUID = generate_uid(None), generate_uid(None)
    report.SeriesNumber, report.SeriesDescription = series
    report.InstanceNumber = 1
    report.Manufacturer = report.ManufacturerModelName = MANUFACTURER
    report.SoftwareVersions = __version__
    report.ContentDate = report.SeriesDate = f"{now:%Y%m%d}"
    report.ContentTime = report.SeriesTime = f"{now:%H%M%S}"


def complete_header(report: Dataset, subject: Subject) -> None:
    """Everything but the content. A successor stays in its predecessor's series."""
    before = subject.predecessor
    place_in_study(report, subject.source, _SERIES[subject.format])
    if before:
        report.InstanceNumber = before.number + 1
        if before.study_uid == report.StudyInstanceUID:
            report.SeriesInstanceUID = before.series_uid
    if "ContentSequence" not in report:
        return
    report.Modality = "SR"
    report.CompletionFlag, report.VerificationFlag = "COMPLETE", "UNVERIFIED"
    report.ReferencedPerformedProcedureStepSequence = []
    report.PerformedProcedureCodeSequence = []
    report.setdefault("CurrentRequestedProcedureEvidenceSequence", by_study(subject.cited))
    report.CodingSchemeIdentificationSequence = [
        item(CodingSchemeDesignator=PRIVATE_SCHEME, CodingSchemeName="Densa's own concepts")
    ]
    if before:
        report.PredecessorDocumentsSequence = by_study([before])


def identity_of(source: ImageRecord) -> Dataset:
    """The patient and study attributes, decoded."""
    dataset = Dataset()
    _copy_identity(dataset, source)
    decoded = read_dataset(BytesIO(_encoded(dataset)), False, True)
    decoded.decode()
    decoded.SpecificCharacterSet = "ISO_IR 192"
    return decoded


def _encoded(dataset: Dataset) -> bytes:
    content = BytesIO()
    dataset.save_as(content, implicit_vr=False, little_endian=True)
    return content.getvalue()


def _copy_identity(report: Dataset, source: ImageRecord) -> None:
    """Names keep their bytes and character set. Values that no reader would accept are emptied."""
    identity = {**dict.fromkeys(_REQUIRED, b""), **source.identity}
    plain = {
        keyword: identity.pop(keyword, b"").decode("ascii", "replace").strip(" \0")
        for keyword in ("SpecificCharacterSet", "PatientSex", "StudyTime")
    }
    if plain["SpecificCharacterSet"]:
        report.SpecificCharacterSet = plain["SpecificCharacterSet"].split("\\")
    report.update(item(**{keyword: value.rstrip(b" \0") for keyword, value in identity.items()}))
    report.PatientSex = plain["PatientSex"] if plain["PatientSex"] in ("F", "M", "O") else ""
    time = plain["StudyTime"].replace(":", "")
    valid = re.fullmatch(r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?", time)
    report.StudyTime = time if valid else ""
    dates = {"PatientBirthDate": source.patient.birth_date, "StudyDate": source.study_date}
    for keyword, day in dates.items():
        setattr(report, keyword, day.isoformat().replace("-", "") if day else "")


def by_study(targets: Iterable[ImageRecord | IssuedReport]) -> list[Dataset]:
    """PS3.3 C.17.2.1, the Hierarchical SOP Instance Reference macro."""
    studies: dict[str, dict[str, list[Dataset]]] = defaultdict(lambda: defaultdict(list))
    for target in targets:
        studies[target.study_uid][target.series_uid].append(reference(target))
    return [
        item(
            StudyInstanceUID=study_uid,
            ReferencedSeriesSequence=[
                item(SeriesInstanceUID=series_uid, ReferencedSOPSequence=references)
                for series_uid, references in series.items()
            ],
        )
        for study_uid, series in studies.items()
    ]
