"""The default report: a Comprehensive SR after TID 1500, Measurement Report."""

from collections.abc import Sequence

import numpy as np
from highdicom import sr
from pydicom.dataset import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import ComprehensiveSRStorage, generate_uid

from densa.dicom.record import ImageRecord
from densa.grading.assessment import Grade, deciding
from densa.grading.terms import CATEGORIES, ReportFormat, Side
from densa.reports import wording
from densa.reports.header import Subject

_TITLE = Code("126000", "DCM", "Imaging Measurement Report")
# Under the standard title OHIF draws the groups on the images, and under any other shows the text.
_TEXT_TITLE = Code("REPORT", wording.PRIVATE_SCHEME, "Breast Density Report")
_BREAST = Code("76752008", "SCT", "Breast")
_LATERALITIES = {
    Side.RIGHT: Code("24028007", "SCT", "Right"),
    Side.LEFT: Code("7771000", "SCT", "Left"),
    None: Code("51440002", "SCT", "Bilateral"),
}
_PERCENT = Code("%", "UCUM", "%")
_ONE_TO_FOUR = Code("{1:4}", "UCUM", "range: 1:4")
_IMAGES = Code("{images}", "UCUM", "images")
_COMMENT = Code("121106", "DCM", "Comment")
_CONTAINS = sr.RelationshipTypeValues.CONTAINS
_STUDY = "Study"
_USUAL_ROWS = 2048  # for a record of Densa 0.1.0, which has no size


def _coded(term: wording.Term) -> Code:
    return Code(term.sct, "SCT", term.meaning)


def _private(value: str, meaning: str) -> Code:
    return Code(value, wording.PRIVATE_SCHEME, meaning)


def build(subject: Subject) -> Dataset:
    assessment, breasts = subject.assessment, subject.assessment.breasts
    whole = deciding(breasts) if breasts else None
    extent = next(iter(breasts)) if len(breasts) == 1 else None
    groups = [_group(_STUDY, whole, extent, subject.cited, wording.short_headline(assessment))]
    for side, breast in breasts.items():
        images = [record for record in subject.cited if record.side is side]
        name = wording.BREASTS[side].meaning
        comment = f"{name}, density {wording.letter(breast.category, breast.borderline)}"
        groups.append(_group(name, breast, side, images, comment))
    device = sr.DeviceObserverIdentifyingAttributes(
        uid=subject.device_uid, name=wording.ALGORITHM, model_name=wording.model_version(assessment)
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
    headline, *rest = wording.summary(subject.assessment, subject.predecessor is not None)
    summary = sr.ContainerContentItem(
        Code("121111", "DCM", "Summary"), is_content_continuous=False, relationship_type=_CONTAINS
    )
    summary.ContentSequence = sr.ContentSequence(
        [
            sr.TextContentItem(Code("121077", "DCM", "Conclusion"), headline, _CONTAINS),
            sr.TextContentItem(_COMMENT, "\r\n".join(rest), _CONTAINS),
        ]
    )
    return summary


def _group(
    name: str, grade: Grade | None, side: Side | None, images: Sequence[ImageRecord], comment: str
) -> sr.MeasurementsAndQualitativeEvaluations:
    """OHIF shows five lines of a group: its comment, and then its first numbers."""
    composition = _coded(wording.BREAST_COMPOSITION)
    anchors = [_anchor(image, at_top=name == _STUDY) for image in images]
    measurements, evaluations = [], []
    if grade:
        category = _coded(wording.COMPOSITIONS[grade.category])
        evaluations.append(sr.QualitativeEvaluation(composition, category))
        for letter, probability in zip(CATEGORIES, grade.probabilities, strict=True):
            chance = _private(f"P-{letter.upper()}", f"Probability of category {letter}")
            measurements.append(sr.Measurement(chance, round(100 * probability, 1), _PERCENT))
        score = _private("SCORE", "Density score, 1 (a) to 4 (d)")
        measurements.append(
            sr.Measurement(score, grade.score, _ONE_TO_FOUR, referenced_coordinates=anchors)
        )
        if grade.borderline:
            rival = _private(
                f"NEAR-{grade.borderline.upper()}", f"Borderline with {grade.borderline}"
            )
            mark = _private("BORDERLINE", "Borderline mark")
            evaluations.append(sr.QualitativeEvaluation(mark, rival))
    else:
        graded = _private("GRADED", "Images graded")
        measurements.append(sr.Measurement(graded, 0, _IMAGES, referenced_coordinates=anchors))
    group = sr.MeasurementsAndQualitativeEvaluations(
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
    group[0].ContinuityOfContent = "SEPARATE"  # or dsr2html runs the values together
    group[0].ContentSequence.append(sr.TextContentItem(_COMMENT, comment, _CONTAINS))
    return group


def _anchor(image: ImageRecord, at_top: bool) -> sr.CoordinatesForMeasurement:
    """A line on the image's left edge, where it cannot pass for a finding.

    OHIF fails on a group without coordinates. It writes the group's text to the right of them,
    so beside an outline of the breast the text would often be off the screen.
    """
    rows = image.size[0] if image.size else _USUAL_ROWS
    start, end = (0.02, 0.12) if at_top else (0.68, 0.78)
    return sr.CoordinatesForMeasurement(
        "POLYLINE",
        np.array([(0, round(start * rows)), (0, round(end * rows))], float),
        sr.SourceImageForRegion(image.sop_class_uid, image.sop_uid),
    )
