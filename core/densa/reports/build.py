"""Build the reports that a job asks for, all from one assessment."""

from collections.abc import Callable
from io import BytesIO

from pydicom.dataset import Dataset

from densa.dicom.record import ImageRecord
from densa.grading.assembly import citable
from densa.grading.assessment import Assessment
from densa.grading.terms import ReportFormat
from densa.protocol.work import IssuedReport, Report, StudyJob
from densa.reports import cad_sr, rejection_note, scorecard, tid1500
from densa.reports.content import keep_encoded
from densa.reports.header import REJECTION_NOTE, Subject, complete_header

_BUILDERS: dict[ReportFormat, Callable[[Subject], Dataset]] = {
    ReportFormat.TID_1500: tid1500.build,
    ReportFormat.TID_1500_TEXT: tid1500.build,
    ReportFormat.CAD_SR: lambda subject: cad_sr.build(subject, legacy_codes=False),
    ReportFormat.CAD_SR_SRT: lambda subject: cad_sr.build(subject, legacy_codes=True),
    ReportFormat.SCORECARD: scorecard.build,
}


def build_reports(assessment: Assessment, study: StudyJob) -> list[Report]:
    """The reports that the job asks for. Only a mammography study gets any."""
    images = citable(study.images)
    if not images:
        return []
    predecessors = {report.format: report for report in study.predecessors}
    reports = []
    for form in sorted(study.formats if assessment.category else study.formats_without_category):
        subject = Subject(assessment, images, form, predecessors.get(form), study.device_uid)
        dataset = _BUILDERS[form](subject)
        complete_header(dataset, subject)
        reports.append(_encoded(dataset, form))
    return reports


def build_rejection_note(target: IssuedReport, source: ImageRecord, title: str) -> Report:
    return _encoded(rejection_note.build(target, source, title), REJECTION_NOTE)


def _encoded(dataset: Dataset, form: str) -> Report:
    if "ContentSequence" in dataset:
        keep_encoded(dataset)
    dataset.save_as(content := BytesIO(), enforce_file_format=True)
    issued = IssuedReport(
        format=form,
        study_uid=dataset.StudyInstanceUID,
        series_uid=dataset.SeriesInstanceUID,
        sop_uid=dataset.SOPInstanceUID,
        sop_class_uid=dataset.SOPClassUID,
        number=dataset.InstanceNumber,
    )
    return Report(issued=issued, content=content.getvalue())
