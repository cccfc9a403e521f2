"""Mammography CAD SR, TID 4000.

The templates are not extensible and their order matters. They code a category per image only,
so the result per breast and study is a calculated value from 1 to 4 with the letter beside it.
"""

from collections.abc import Sequence

from pydicom.dataset import Dataset
from pydicom.uid import MammographyCADSRStorage

from densa.dicom.record import ImageRecord
from densa.dicom.values import item
from densa.grading.assessment import deciding
from densa.grading.terms import Category, Side
from densa.reports import content, wording
from densa.reports.content import (
    ACQUISITION,
    CONTAINS,
    INFERRED,
    MODIFIER,
    OBSERVATION,
    PROPERTIES,
    Code,
)
from densa.reports.header import Subject, by_study
from densa.reports.wording import Term

_LATERALITY = Term("272741003", "G-C171", "Laterality")
_ESTIMATED = Term("414135002", "R-10260", "Estimated")
_ANALYSIS = Term("133890006", "P5-B3414", "Breast composition analysis")
_DCM = {
    111001: "Algorithm Name",
    111003: "Algorithm Version",
    111004: "Analysis Performed",
    111012: "Certainty of Finding",
    111017: "CAD Processing and Findings Summary",
    111024: "Failed Analyses",
    111027: "Image Laterality",
    111028: "Image Library",
    111031: "Image View",
    111033: "Impression Description",
    111034: "Individual Impression/Recommendation",
    111036: "Mammography CAD Report",
    111056: "Rendering Intent",
    111059: "Single Image Finding",
    111062: "Successful Analyses",
    111064: "Summary of Detections",
    111065: "Summary of Analyses",
    111150: "Presentation Required: Rendering device is expected to present",
    111222: "Succeeded",
    111223: "Partially Succeeded",
    111224: "Failed",
    111225: "Not Attempted",
    111242: "All algorithms succeeded; with findings",
    111244: "Not all algorithms succeeded; with findings",
    111245: "No algorithms succeeded; without findings",
    112034: "Calculation Description",
    112039: "Tracking Identifier",
    121049: "Language of Content Item and Descendants",
    121401: "Derivation",
}
# By whether any image was analysed, and whether any failed: the two summaries' values.
_OUTCOMES = {
    (True, False): (111242, 111222),
    (True, True): (111244, 111223),
    (False, True): (111245, 111224),
    (False, False): (111245, 111225),
}

Concept = int | Term | tuple[str, str, str]
"""A DCM code, a SNOMED term, or a value, scheme and meaning."""


def build(subject: Subject, legacy_codes: bool) -> Dataset:
    return _Tree(subject, legacy_codes).root()


class _Tree:
    def __init__(self, subject: Subject, legacy_codes: bool) -> None:
        self.subject, self.assessment, self.legacy_codes = subject, subject.assessment, legacy_codes
        self.used = [image.record for image in subject.used]
        self.failed = [image.record for image in subject.images if image.unusable]
        self.library = self.used + self.failed or subject.cited

    def root(self) -> Dataset:
        overall, analyses = _OUTCOMES[bool(self.used), bool(self.failed)]
        attempts = [
            self.container(INFERRED, name, self.analysis(images))
            for name, images in ((111062, self.used), (111024, self.failed))
            if images
        ]
        report = self.container(
            None,
            111036,
            self.coded(MODIFIER, 121049, ("en", "RFC5646", "English")),
            self.container(CONTAINS, 111028, *map(self.library_entry, self.library)),
            self.coded(CONTAINS, 111017, overall, *self.impression()),
            self.coded(CONTAINS, 111064, 111225),
            self.coded(CONTAINS, 111065, analyses, *attempts),
        )
        report.SOPClassUID = MammographyCADSRStorage
        report.CurrentRequestedProcedureEvidenceSequence = by_study(self.library)
        return content.with_template(report, "4000")

    def library_entry(self, image: ImageRecord) -> Dataset:
        context = []
        if image.side:
            context.append(self.coded(ACQUISITION, 111027, wording.BREASTS[image.side]))
        if image.view:
            context.append(self.coded(ACQUISITION, 111031, wording.VIEWS[image.view]))
        return content.image(CONTAINS, None, image, *context)

    def impression(self) -> list[Dataset]:
        breasts = self.assessment.breasts
        lines = wording.summary(self.assessment, self.subject.predecessor is not None)
        words = " ".join([*lines, "Density only: no lesion detection was run."])
        values = [self.calculated(side, breast.category) for side, breast in breasts.items()]
        if len(breasts) == len(Side):
            values.insert(0, self.calculated(None, deciding(breasts).category))
        findings = map(self.finding, self.used)
        return [self.text(PROPERTIES, 111033, words), *self.algorithm(), *values, *findings]

    def calculated(self, side: Side | None, category: Category) -> Dataset:
        return self.number(
            ("CATEGORY", wording.PRIVATE_SCHEME, "BI-RADS density category, 1 (a) to 4 (d)"),
            category.rank + 1,
            ("{1:4}", "UCUM", "range: 1:4"),
            self.coded(MODIFIER, _LATERALITY, wording.BREASTS[side]),
            self.coded(MODIFIER, 121401, _ESTIMATED),
            self.text(INFERRED, 112034, category),
        )

    def finding(self, image: ImageRecord) -> Dataset:
        """Each image carries its breast's category, so that a workstation shows one answer."""
        side, view = image.slot
        breast = self.assessment.breasts[side]
        composition = wording.COMPOSITIONS[breast.category]
        finding = self.coded(
            CONTAINS,
            111059,
            wording.BREAST_COMPOSITION,
            self.coded(MODIFIER, 111056, 111150),
            self.text(OBSERVATION, 112039, f"{side} {view}"),
            *self.algorithm(),
            self.number(111012, round(100 * max(breast.probabilities)), ("%", "UCUM", "Percent")),
            self.coded(PROPERTIES, wording.BREAST_COMPOSITION, composition),
        )
        return self.container(INFERRED, 111034, self.coded(MODIFIER, 111056, 111150), finding)

    def analysis(self, images: Sequence[ImageRecord]) -> Dataset:
        links = [
            item(
                RelationshipType=PROPERTIES,
                ReferencedContentItemIdentifier=[1, 2, self.library.index(image) + 1],
            )
            for image in images
        ]
        return self.coded(CONTAINS, 111004, _ANALYSIS, *self.algorithm(), *links)

    def algorithm(self) -> list[Dataset]:
        return [
            self.text(PROPERTIES, 111001, wording.ALGORITHM),
            self.text(PROPERTIES, 111003, wording.model_version(self.assessment)),
        ]

    def container(self, relation: str | None, name: Concept, *children: Dataset) -> Dataset:
        return content.container(relation, self.code(name), *children)

    def coded(self, relation: str, name: Concept, value: Concept, *children: Dataset) -> Dataset:
        return content.coded(relation, self.code(name), self.code(value), *children)

    def text(self, relation: str, name: Concept, value: str) -> Dataset:
        return content.text(relation, self.code(name), value)

    def number(self, name: Concept, value: int, unit: Concept, *children: Dataset) -> Dataset:
        return content.number(PROPERTIES, self.code(name), value, self.code(unit), *children)

    def code(self, concept: Concept) -> Code:
        if isinstance(concept, int):
            return Code(str(concept), "DCM", _DCM[concept])
        if not isinstance(concept, Term):
            return Code(*concept)
        if self.legacy_codes:
            return Code(concept.srt, "SRT", concept.meaning)
        return Code(concept.sct, "SCT", concept.meaning)
