"""The header that all report formats share: the source's patient and study, in our series."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, generate_uid

from densa import __version__
from densa.dicom.implementation import IMPLEMENTATION_UID, IMPLEMENTATION_VERSION
from densa.dicom.order import Order
from densa.dicom.record import MANUFACTURER, ImageRecord
from densa.dicom.values import item
from densa.grading.assembly import identity_source
from densa.grading.assessment import Assessment
from densa.grading.terms import ReportFormat
from densa.protocol.work import IssuedReport, StudyImage
from densa.reports.identity import copy_identity, copy_order
from densa.reports.wording import PRIVATE_SCHEME

REJECTION_NOTE = "rejection-note"


class Series(NamedTuple):
    number: int
    modality: str
    description: str


SERIES: dict[str, Series] = {
    ReportFormat.TID_1500: Series(9001, "SR", "Densa breast density"),
    ReportFormat.CAD_SR: Series(9002, "SR", "Densa breast density only, no lesion CAD"),
    ReportFormat.CAD_SR_SRT: Series(9003, "SR", "Densa breast density only, no lesion CAD"),
    ReportFormat.SCORECARD: Series(9004, "OT", "Densa density scorecard, not a mammogram"),
    ReportFormat.TID_1500_TEXT: Series(9005, "SR", "Densa breast density, as text"),
    REJECTION_NOTE: Series(9006, "KO", "Densa rejection note"),
}


@dataclass(frozen=True)
class Subject:
    """What a report is built from."""

    assessment: Assessment
    images: Sequence[StudyImage]
    format: ReportFormat
    predecessor: IssuedReport | None
    device_uid: str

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

    @cached_property
    def issued_at(self) -> datetime:
        return now_at(self.source)


def now_at(source: ImageRecord) -> datetime:
    """The time in the source's zone, since one zone holds for all times in an object."""
    offset = source.order and source.order.time_zone
    return datetime.now().astimezone(datetime.strptime(offset, "%z").tzinfo if offset else None)


def reference(target: ImageRecord | IssuedReport) -> Dataset:
    return item(ReferencedSOPClassUID=target.sop_class_uid, ReferencedSOPInstanceUID=target.sop_uid)


def place_in_study(report: Dataset, source: ImageRecord, series: Series, now: datetime) -> None:
    """Make it the first object of a new series of ours."""
    copy_identity(report, source)
    report.file_meta = FileMetaDataset()
    report.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    report.file_meta.ImplementationClassUID = IMPLEMENTATION_UID
    report.file_meta.ImplementationVersionName = IMPLEMENTATION_VERSION
    report.StudyInstanceUID = source.study_uid
    copy_order(report, source.order or Order())
    report.SeriesInstanceUID, report.SOPInstanceUID = generate_uid(None), generate_uid(None)
    report.SeriesNumber, report.Modality, report.SeriesDescription = series
    report.InstanceNumber = 1
    report.Manufacturer = report.ManufacturerModelName = MANUFACTURER
    report.SoftwareVersions = __version__
    report.ContentDate = report.SeriesDate = f"{now:%Y%m%d}"
    # Viewers list the newest series first, and a correction can follow within the second.
    report.ContentTime = report.SeriesTime = f"{now:%H%M%S.%f}"


def complete_header(report: Dataset, subject: Subject) -> None:
    """Everything but the content. A successor stays in its predecessor's series."""
    before = subject.predecessor
    place_in_study(report, subject.source, SERIES[subject.format], subject.issued_at)
    report.DeviceUID = subject.device_uid
    if before:
        report.InstanceNumber = before.number + 1
        # As text, OHIF shows only the first report of a series, which is the superseded one.
        is_text = subject.format is ReportFormat.TID_1500_TEXT
        if before.study_uid == report.StudyInstanceUID and not is_text:
            report.SeriesInstanceUID = before.series_uid
    if "ContentSequence" not in report:
        return
    report.CompletionFlag, report.VerificationFlag = "COMPLETE", "UNVERIFIED"
    report.ReferencedPerformedProcedureStepSequence = []
    report.PerformedProcedureCodeSequence = []
    report.setdefault("CurrentRequestedProcedureEvidenceSequence", by_study(subject.cited))
    report.CodingSchemeIdentificationSequence = [
        item(CodingSchemeDesignator=PRIVATE_SCHEME, CodingSchemeName="Densa's own concepts")
    ]
    if before:
        report.PredecessorDocumentsSequence = by_study([before])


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
