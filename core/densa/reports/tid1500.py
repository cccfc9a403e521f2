"""The default report: a Comprehensive SR after TID 1500, Measurement Report."""

from collections.abc import Sequence

from pydicom.dataset import Dataset
from pydicom.uid import ComprehensiveSRStorage, generate_uid

from densa.dicom.record import ImageRecord
from densa.grading.assessment import Grade, deciding
from densa.grading.terms import CATEGORIES, ReportFormat, Side
from densa.reports import content, wording
from densa.reports.content import CONTAINS, INFERRED, MODIFIER, OBSERVATION, SELECTED, Code
from densa.reports.header import Subject

_TITLE = Code("126000", "DCM", "Imaging Measurement Report")
# Under the standard title OHIF draws the groups on the images, and under any other shows the text.
_TEXT_TITLE = Code("REPORT", wording.PRIVATE_SCHEME, "Breast Density Report")
_LANGUAGE = Code("121049", "DCM", "Language of Content Item and Descendants")
_ENGLISH = Code("en-US", "RFC5646", "English (United States)")
_PROCEDURE = Code("121058", "DCM", "Procedure reported")
_IMAGING = Code("363679005", "SCT", "Imaging procedure")
_MEASUREMENTS = Code("126010", "DCM", "Imaging Measurements")
_GROUP = Code("125007", "DCM", "Measurement Group")
_TRACKING_NAME = Code("112039", "DCM", "Tracking Identifier")
_TRACKING_UID = Code("112040", "DCM", "Tracking Unique Identifier")
_FINDING = Code("121071", "DCM", "Finding")
_SITE = Code("363698007", "SCT", "Finding Site")
_BREAST = Code("76752008", "SCT", "Breast")
_LATERALITY = Code("272741003", "SCT", "Laterality")
_LATERALITIES = {
    Side.RIGHT: Code("24028007", "SCT", "Right"),
    Side.LEFT: Code("7771000", "SCT", "Left"),
    None: Code("51440002", "SCT", "Bilateral"),
}
_SOURCE = Code("260753009", "SCT", "Source")
_MEASURED_ON = Code("121112", "DCM", "Source of Measurement")
_PERCENT = Code("%", "UCUM", "%")
_ONE_TO_FOUR = Code("{1:4}", "UCUM", "range: 1:4")
_IMAGES = Code("{images}", "UCUM", "images")
_COMMENT = Code("121106", "DCM", "Comment")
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
    measurements = content.container(CONTAINS, _MEASUREMENTS, *groups)
    report = content.container(
        None,
        _TITLE if subject.format is ReportFormat.TID_1500 else _TEXT_TITLE,
        content.coded(MODIFIER, _LANGUAGE, _ENGLISH),
        *_observer(subject),
        content.coded(MODIFIER, _PROCEDURE, _IMAGING),
        _in_words(subject),  # the template is extensible, and a reader looks here first
        measurements,
    )
    report.ContinuityOfContent = measurements.ContinuityOfContent = "CONTINUOUS"
    report.SOPClassUID = ComprehensiveSRStorage
    return content.with_template(report, "1500")


def _observer(subject: Subject) -> list[Dataset]:
    """TID 1002, with TID 1004 for a device."""
    kind, device = Code("121005", "DCM", "Observer Type"), Code("121007", "DCM", "Device")
    model = wording.model_version(subject.assessment)
    return [
        content.coded(OBSERVATION, kind, device),
        _uid(Code("121012", "DCM", "Device Observer UID"), subject.device_uid),
        content.text(OBSERVATION, Code("121013", "DCM", "Device Observer Name"), wording.ALGORITHM),
        content.text(OBSERVATION, Code("121015", "DCM", "Device Observer Model Name"), model),
    ]


def _uid(name: Code, value: str) -> Dataset:
    return content.content_item(OBSERVATION, "UIDREF", name, UID=value)


def _in_words(subject: Subject) -> Dataset:
    headline, *rest = wording.summary(subject.assessment, subject.predecessor is not None)
    return content.container(
        CONTAINS,
        Code("121111", "DCM", "Summary"),
        content.text(CONTAINS, Code("121077", "DCM", "Conclusion"), headline),
        content.text(CONTAINS, _COMMENT, "\r\n".join(rest)),
    )


def _group(
    name: str, grade: Grade | None, side: Side | None, images: Sequence[ImageRecord], comment: str
) -> Dataset:
    """TID 1501. OHIF shows five lines of a group: its comment, and then its first numbers."""
    anchors = [_anchor(image, at_top=name == _STUDY) for image in images]
    laterality = content.coded(MODIFIER, _LATERALITY, _LATERALITIES[side])
    group = content.container(
        CONTAINS,
        _GROUP,
        content.text(OBSERVATION, _TRACKING_NAME, name),
        _uid(_TRACKING_UID, generate_uid(None)),
        content.coded(CONTAINS, _FINDING, _coded(wording.BREAST_COMPOSITION)),
        content.coded(MODIFIER, _SITE, _BREAST, laterality),
        *_result(grade, anchors),
        *(content.image(CONTAINS, _MEASURED_ON, image) for image in images),
        content.text(CONTAINS, _COMMENT, comment),
    )
    return content.with_template(group, "1501")


def _result(grade: Grade | None, anchors: Sequence[Dataset]) -> list[Dataset]:
    if not grade:
        return [content.number(CONTAINS, _private("GRADED", "Images graded"), 0, _IMAGES, *anchors)]
    items = []
    for letter, probability in zip(CATEGORIES, grade.probabilities, strict=True):
        chance = _private(f"P-{letter.upper()}", f"Probability of category {letter}")
        items.append(content.number(CONTAINS, chance, round(100 * probability, 1), _PERCENT))
    score = _private("SCORE", "Density score, 1 (a) to 4 (d)")
    items.append(content.number(CONTAINS, score, grade.score, _ONE_TO_FOUR, *anchors))
    category = _coded(wording.COMPOSITIONS[grade.category])
    items.append(content.coded(CONTAINS, _coded(wording.BREAST_COMPOSITION), category))
    if grade.borderline:
        rival = _private(f"NEAR-{grade.borderline.upper()}", f"Borderline with {grade.borderline}")
        items.append(content.coded(CONTAINS, _private("BORDERLINE", "Borderline mark"), rival))
    return items


def _anchor(image: ImageRecord, at_top: bool) -> Dataset:
    """A line on the image's left edge, where it cannot pass for a finding.

    OHIF fails on a group without coordinates. It writes the group's text to the right of them,
    so beside an outline of the breast the text would often be off the screen.
    """
    rows = image.size[0] if image.size else _USUAL_ROWS
    start, end = (0.02, 0.12) if at_top else (0.68, 0.78)
    return content.content_item(
        INFERRED,
        "SCOORD",
        _SOURCE,
        [content.image(SELECTED, _SOURCE, image)],
        GraphicType="POLYLINE",
        GraphicData=[0, round(start * rows), 0, round(end * rows)],
    )
