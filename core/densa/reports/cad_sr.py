"""Mammography CAD SR, TID 4000. highdicom cannot build this class, so it is plain pydicom.

The templates are not extensible and their order matters. They code a category per image only,
so the result per breast and study is a calculated value from 1 to 4 with the letter beside it.
"""

from collections.abc import Sequence
from typing import Any

from pydicom.dataset import Dataset
from pydicom.uid import MammographyCADSRStorage

from densa.dicom.record import ImageRecord
from densa.dicom.values import item
from densa.grading.assessment import deciding
from densa.grading.terms import Category, Side
from densa.reports import wording
from densa.reports.header import Subject, by_study, reference
from densa.reports.wording import Term

_CONTAINS, _PROPERTIES, _INFERRED = "CONTAINS", "HAS PROPERTIES", "INFERRED FROM"
_MODIFIER, _ACQUISITION = "HAS CONCEPT MOD", "HAS ACQ CONTEXT"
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
            self.container(_INFERRED, name, self.analysis(images))
            for name, images in ((111062, self.used), (111024, self.failed))
            if images
        ]
        report = self.container(
            None,
            111036,
            self.coded(_MODIFIER, 121049, ("en", "RFC5646", "English")),
            self.container(_CONTAINS, 111028, *map(self.library_entry, self.library)),
            self.coded(_CONTAINS, 111017, overall, *self.impression()),
            self.coded(_CONTAINS, 111064, 111225),
            self.coded(_CONTAINS, 111065, analyses, *attempts),
        )
        report.ContentTemplateSequence = [item(MappingResource="DCMR", TemplateIdentifier="4000")]
        report.SOPClassUID = MammographyCADSRStorage
        report.CurrentRequestedProcedureEvidenceSequence = by_study(self.library)
        return report

    def library_entry(self, image: ImageRecord) -> Dataset:
        context = []
        if image.side:
            context.append(self.coded(_ACQUISITION, 111027, wording.BREASTS[image.side]))
        if image.view:
            context.append(self.coded(_ACQUISITION, 111031, wording.VIEWS[image.view]))
        return self.node(
            _CONTAINS, "IMAGE", None, context, ReferencedSOPSequence=[reference(image)]
        )

    def impression(self) -> list[Dataset]:
        breasts = self.assessment.breasts
        lines = wording.summary(self.assessment, self.subject.predecessor is not None)
        words = " ".join([*lines, "Density only: no lesion detection was run."])
        values = [self.calculated(side, breast.category) for side, breast in breasts.items()]
        if len(breasts) == len(Side):
            values.insert(0, self.calculated(None, deciding(breasts).category))
        findings = map(self.finding, self.used)
        return [self.text(_PROPERTIES, 111033, words), *self.algorithm(), *values, *findings]

    def calculated(self, side: Side | None, category: Category) -> Dataset:
        return self.number(
            ("CATEGORY", wording.PRIVATE_SCHEME, "BI-RADS density category, 1 (a) to 4 (d)"),
            category.rank + 1,
            ("{1:4}", "UCUM", "range: 1:4"),
            self.coded(_MODIFIER, _LATERALITY, wording.BREASTS[side]),
            self.coded(_MODIFIER, 121401, _ESTIMATED),
            self.text(_INFERRED, 112034, category),
        )

    def finding(self, image: ImageRecord) -> Dataset:
        """Each image carries its breast's category, so that a workstation shows one answer."""
        side, view = image.slot
        breast = self.assessment.breasts[side]
        composition = wording.COMPOSITIONS[breast.category]
        finding = self.coded(
            _CONTAINS,
            111059,
            wording.BREAST_COMPOSITION,
            self.coded(_MODIFIER, 111056, 111150),
            self.text("HAS OBS CONTEXT", 112039, f"{side} {view}"),
            *self.algorithm(),
            self.number(111012, round(100 * max(breast.probabilities)), ("%", "UCUM", "Percent")),
            self.coded(_PROPERTIES, wording.BREAST_COMPOSITION, composition),
        )
        return self.container(_INFERRED, 111034, self.coded(_MODIFIER, 111056, 111150), finding)

    def analysis(self, images: Sequence[ImageRecord]) -> Dataset:
        links = [
            item(
                RelationshipType=_PROPERTIES,
                ReferencedContentItemIdentifier=[1, 2, self.library.index(image) + 1],
            )
            for image in images
        ]
        return self.coded(_CONTAINS, 111004, _ANALYSIS, *self.algorithm(), *links)

    def algorithm(self) -> list[Dataset]:
        return [
            self.text(_PROPERTIES, 111001, wording.ALGORITHM),
            self.text(_PROPERTIES, 111003, wording.model_version(self.assessment)),
        ]

    def container(self, relation: str | None, name: Concept, *children: Dataset) -> Dataset:
        return self.node(relation, "CONTAINER", name, children, ContinuityOfContent="SEPARATE")

    def coded(self, relation: str, name: Concept, value: Concept, *children: Dataset) -> Dataset:
        return self.node(relation, "CODE", name, children, ConceptCodeSequence=self.code(value))

    def text(self, relation: str, name: Concept, value: str) -> Dataset:
        return self.node(relation, "TEXT", name, (), TextValue=str(value))

    def number(self, name: Concept, value: int, unit: Concept, *children: Dataset) -> Dataset:
        measured = item(NumericValue=str(value), MeasurementUnitsCodeSequence=self.code(unit))
        return self.node(_PROPERTIES, "NUM", name, children, MeasuredValueSequence=[measured])

    def node(
        self,
        relation: str | None,
        kind: str,
        name: Concept | None,
        children: Sequence[Dataset],
        **value: Any,
    ) -> Dataset:
        optional = {
            "RelationshipType": relation,
            "ConceptNameCodeSequence": name and self.code(name),
            "ContentSequence": list(children),
        }
        return item(ValueType=kind, **value, **{key: v for key, v in optional.items() if v})

    def code(self, concept: Concept) -> list[Dataset]:
        if isinstance(concept, int):
            concept = str(concept), "DCM", _DCM[concept]
        elif isinstance(concept, Term):
            coded = (concept.srt, "SRT") if self.legacy_codes else (concept.sct, "SCT")
            concept = *coded, concept.meaning
        value, scheme, meaning = concept
        return [item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]
