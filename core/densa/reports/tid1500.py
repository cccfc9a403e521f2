"""The default report: a Comprehensive SR after TID 1500, Measurement Report."""

from collections.abc import Sequence

from highdicom import sr
from pydicom.dataset import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import ComprehensiveSRStorage, generate_uid

from densa.dicom.record import ImageRecord
from densa.grading.assessment import Grade, deciding
from densa.grading.terms import CATEGORIES, ReportFormat, Side
from densa.reports import wording
from densa.reports.header import Subject

_DEVICE_UID = "2.25.190422386143516349162470573204818237551"
_TITLE = Code("126000", "DCM", "Imaging Measurement Report")
# Under the standard title OHIF looks for outlines to draw, finds none, and shows no text.
_TEXT_TITLE = Code("REPORT", wording.PRIVATE_SCHEME, "Breast Density Report")
_BREAST = Code("76752008", "SCT", "Breast")
_LATERALITIES = {
    Side.RIGHT: Code("24028007", "SCT", "Right"),
    Side.LEFT: Code("7771000", "SCT", "Left"),
    None: Code("51440002", "SCT", "Bilateral"),
}
_PERCENT = Code("%", "UCUM", "%")


def _coded(term: wording.Term) -> Code:
    return Code(term.sct, "SCT", term.meaning)


def _private(value: str, meaning: str) -> Code:
    return Code(value, wording.PRIVATE_SCHEME, meaning)


def build(subject: Subject) -> Dataset:
    assessment, breasts = subject.assessment, subject.assessment.breasts
    whole = deciding(breasts) if breasts else None
    extent = next(iter(breasts)) if len(breasts) == 1 else None
    groups = [_group("Study", whole, extent, subject.cited)]
    for side, breast in breasts.items():
        images = [record for record in subject.cited if record.side is side]
        groups.append(_group(wording.BREASTS[side].meaning, breast, side, images))
    device = sr.DeviceObserverIdentifyingAttributes(
        uid=_DEVICE_UID, name=wording.ALGORITHM, model_name=wording.model_version(assessment)
    )
    root = sr.MeasurementReport(
        sr.ObservationContext(
            None, sr.ObserverContext(sr.CodedConcept("121007", "DCM", "Device"), device)
        ),
        Code("363679005", "SCT", "Imaging procedure"),
        groups,
        title=_TITLE if subject.format is ReportFormat.TID_1500 else _TEXT_TITLE,
    )[0]
    # The template is extensible. The result in words goes first, where a reader looks.
    root.ContentSequence.insert(len(root.ContentSequence) - 1, _in_words(subject))
    report = Dataset(root)
    report.SOPClassUID = ComprehensiveSRStorage
    return report


def _in_words(subject: Subject) -> sr.ContainerContentItem:
    contains = sr.RelationshipTypeValues.CONTAINS
    headline, *rest = wording.summary(subject.assessment, subject.predecessor is not None)
    summary = sr.ContainerContentItem(
        Code("121111", "DCM", "Summary"), is_content_continuous=False, relationship_type=contains
    )
    summary.ContentSequence = sr.ContentSequence(
        [
            sr.TextContentItem(Code("121077", "DCM", "Conclusion"), headline, contains),
            sr.TextContentItem(Code("121106", "DCM", "Comment"), "\r\n".join(rest), contains),
        ]
    )
    return summary


def _group(
    name: str, grade: Grade | None, side: Side | None, images: Sequence[ImageRecord]
) -> sr.MeasurementsAndQualitativeEvaluations:
    composition = _coded(wording.BREAST_COMPOSITION)
    measurements, evaluations = [], []
    if grade:
        category = _coded(wording.COMPOSITIONS[grade.category])
        evaluations.append(sr.QualitativeEvaluation(composition, category))
        score = _private("SCORE", "Density score, 1 (a) to 4 (d)")
        measurements.append(sr.Measurement(score, grade.score, Code("{1:4}", "UCUM", "range: 1:4")))
        for letter, probability in zip(CATEGORIES, grade.probabilities, strict=True):
            chance = _private(f"P-{letter.upper()}", f"Probability of category {letter}")
            measurements.append(sr.Measurement(chance, round(100 * probability, 1), _PERCENT))
        if grade.borderline:
            rival = _private(
                f"NEAR-{grade.borderline.upper()}", f"Borderline with {grade.borderline}"
            )
            mark = _private("BORDERLINE", "Borderline mark")
            evaluations.append(sr.QualitativeEvaluation(mark, rival))
    return sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(generate_uid(None), name),
        finding_type=composition,
        finding_sites=[sr.FindingSite(_BREAST, _LATERALITIES[side])],
        measurements=measurements,
        qualitative_evaluations=evaluations,
        source_images=[
            sr.SourceImageForMeasurementGroup(image.sop_class_uid, image.sop_uid)
            for image in images
        ],
    )
