"""Gather all that a header says about an image's side, view and kind.

Attributes of the image itself are believed. Text that may describe the whole exam, such as a
protocol's name, only raises a doubt.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from pydicom.datadict import tag_for_keyword
from pydicom.dataset import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

from densa.dicom import view_codes
from densa.dicom.image_rules import IN_ANY_TEXT, IN_ATTRIBUTE, REASONS, ImageRule, Meaning
from densa.dicom.labels import Labels, read_labels
from densa.dicom.values import Attribute, functional_group, items, number, text
from densa.errors import UnusableImage
from densa.grading.terms import Side, View

# Contact views reach about 1.1; magnification stands start at 1.5.
MAX_MAGNIFICATION = 1.25
_GE_GROUP, _GE_CREATOR, _GE_LABEL = 0x0045, "GEMS_SENO_02", 0x1B
_LONGEST_LABEL = 16
_LONGEST_TEXT = 1024
_DOUBTFUL = {*REASONS, Meaning.TOMOSYNTHESIS, Meaning.SYNTHETIC}
_SITE_SIDES = {Meaning.LEFT: "L", Meaning.RIGHT: "R"}
_SITE_VIEWS = {Meaning.CC: "CC", Meaning.MLO: "MLO"}
_TOMOSYNTHESIS = re.compile(r"(?<![A-Z])(?:TOMO|TOMOSYNTHESIS|DBT)(?![A-Z])")
_COMBINED_EXAM = re.compile(r"2D|COMBO|WITH|W/| W |\+")


@dataclass
class Evidence:
    meanings: set[Meaning] = field(default_factory=set)
    modifiers: set[str] = field(default_factory=set)
    """The names of the coded view modifiers that make it a special view."""
    sides: list[Iterable[str]] = field(default_factory=list)
    """What each source says, the most trusted first."""
    views: list[Iterable[str]] = field(default_factory=list)

    def side(self) -> Side:
        letter = _first_stated("side", self.sides)
        if letter not in list(Side):
            raise UnusableImage("the side is neither left nor right")
        return Side(letter)

    def view(self) -> View:
        name = _first_stated("view", self.views)
        if name not in list(View):
            raise UnusableImage(f"{name} view")
        return View(name)

    @property
    def is_2d(self) -> bool:
        """Whether it is stated to be 2D. An image that was computed from tomosynthesis, or taken
        with it, can carry the attributes of a slice."""
        return not self.meanings.isdisjoint({Meaning.SYNTHETIC, Meaning.PLAIN_2D})

    @property
    def is_slice(self) -> bool:
        """Whether it is a slice or a projection of tomosynthesis."""
        return Meaning.TOMOSYNTHESIS in self.meanings and not self.is_2d


def _first_stated(what: str, sources: Iterable[Iterable[str]]) -> str:
    for source in sources:
        values = set(source) - {""}
        if len(values) > 1:
            raise UnusableImage(f"the header contradicts itself about the {what}")
        if values:
            return values.pop()
    raise UnusableImage(f"the header does not give the {what}")


def gather_evidence(dataset: Dataset, rules: Sequence[ImageRule] = ()) -> Evidence:
    """`rules` are the site's own."""
    return _Gatherer(dataset, rules).gather()


class _Gatherer:
    def __init__(self, dataset: Dataset, rules: Sequence[ImageRule]) -> None:
        self.dataset, self.rules, self.found = dataset, rules, Evidence()
        self.holders = [
            dataset,
            *items(dataset, "XRay3DAcquisitionSequence"),
            functional_group(dataset, "XRay3DFrameTypeSequence"),
            functional_group(dataset, "FrameAnatomySequence"),
        ]

    def gather(self) -> Evidence:
        self._read_standard_attributes()
        self._apply_site_rules()
        self._read_image_texts()
        self._read_exam_texts()
        self._read_measurements()
        if any(labels.meanings & _DOUBTFUL for labels in self._private_labels()):
            self.found.meanings.add(Meaning.DOUBT)
        return self.found

    def _raw_text(self, attribute: Attribute) -> str:
        stated = (text(holder, attribute) for holder in self.holders)
        return " ".join(dict.fromkeys(filter(None, stated)))[:_LONGEST_TEXT].upper()

    def _text(self, attribute: Attribute) -> str:
        """In upper case, without the words that mean nothing at this site."""
        words = self._raw_text(attribute)
        tag = tag_for_keyword(attribute) if isinstance(attribute, str) else attribute
        for rule in self.rules:
            if rule.means is Meaning.NOTHING and rule.tag == tag:
                words = rule.pattern.sub(" ", words)
        return words.strip()

    def _read_standard_attributes(self) -> None:
        found, position = self.found, self._text("ViewPosition")
        labels = read_labels(position)
        lateralities = ("ImageLaterality", "Laterality", "FrameLaterality")
        found.sides.append([*(self._text(name)[:1] for name in lateralities), *labels.sides])
        is_known = labels.views or labels.sides or self._site_says("ViewPosition")
        unknown = ["non-standard"] if position and not is_known else []
        found.views.append([*view_codes.coded_views(self.dataset), *labels.views, *unknown])
        found.meanings |= _meanings(position, labels)
        found.modifiers = view_codes.coded_modifiers(self.dataset)
        for name, meaning in (
            (view_codes.IMPLANT_DISPLACED, Meaning.IMPLANT_DISPLACED),
            (view_codes.NIPPLE_IN_PROFILE, Meaning.PARTIAL),
        ):
            if name in found.modifiers:
                found.modifiers.remove(name)
                found.meanings.add(meaning)
        for keyword, patterns in IN_ATTRIBUTE.items():
            if words := self._text(keyword):
                found.meanings |= {meaning for meaning, p in patterns.items() if p.search(words)}

    def _site_says(self, keyword: str | None = None) -> set[Meaning]:
        """The meanings that the site's rules find, in one attribute or in all."""
        return {
            rule.means
            for rule in self.rules
            if rule.tag and (not keyword or rule.tag == tag_for_keyword(keyword))
            if rule.pattern.search(self._raw_text(rule.tag))
        }

    def _apply_site_rules(self) -> None:
        meanings = self._site_says()
        self.found.meanings |= meanings
        sides = frozenset(side for meaning, side in _SITE_SIDES.items() if meaning in meanings)
        views = frozenset(view for meaning, view in _SITE_VIEWS.items() if meaning in meanings)
        self._add_position(Labels(sides, views, frozenset()))

    def _read_image_texts(self) -> None:
        for words in (
            self._ge_label(),
            view_codes.uncoded_view_text(self.dataset).upper(),
            *map(self._text, ("ViewName", "AcquisitionDeviceProcessingDescription", "ImageType")),
            *map(self._text, ("FrameType", "BodyPartExamined")),
        ):
            labels = read_labels(words)
            self.found.meanings |= _meanings(words, labels)
            self._add_position(labels)
        # A paddle's name says nothing of the view: one for CC may be used for an MLO.
        self.found.meanings |= _meanings(self._text("PaddleDescription"), read_labels(""))
        self.found.sides.append(view_codes.coded_sides(self.dataset))
        # CBIS-DDSM, and sites that copied its conversion, hold the view in Patient Orientation.
        self.found.views.append(read_labels(self._text("PatientOrientation")).views)

    def _read_exam_texts(self) -> None:
        """A series' description is about this image if it names one view, or else does not repeat
        the study's. A protocol or comment is if it names this image's view."""
        of_study = self._raw_text("StudyDescription")
        words = self._text("SeriesDescription")
        labels = read_labels(words)
        is_own = labels.views or self._raw_text("SeriesDescription") != of_study
        if is_own and not labels.names_several:
            self._believe(words, labels)
        else:
            self._doubt(words, labels)
            # No patient's exam includes a phantom.
            self.found.meanings |= _meanings(words, labels) & {Meaning.PHANTOM}
        for keyword in ("ProtocolName", "ImageComments"):
            labels = read_labels(words := self._text(keyword))
            if labels.views and not (labels.names_several or self._is_contradicted(labels)):
                self._believe(words, labels)
            elif self._raw_text(keyword) != of_study:
                self._doubt(words, labels)
        if (words := self._text("PerformedProcedureStepDescription")) != of_study:
            self._doubt(words, read_labels(words))

    def _believe(self, words: str, labels: Labels) -> None:
        self.found.meanings |= _meanings(words, labels)
        self.found.meanings |= self._mention_of_tomosynthesis(words)
        self._add_position(labels)

    def _doubt(self, words: str, labels: Labels) -> None:
        if _meanings(words, labels) & _DOUBTFUL:
            self.found.meanings.add(Meaning.DOUBT)

    def _mention_of_tomosynthesis(self, words: str) -> set[Meaning]:
        if not _TOMOSYNTHESIS.search(words):
            return set()
        if text(self.dataset, "SOPClassUID") == SecondaryCaptureImageStorage:
            return {Meaning.TOMOSYNTHESIS}  # how older Hologic systems wrap slices
        return set() if self.found.is_2d or _COMBINED_EXAM.search(words) else {Meaning.DOUBT}

    def _add_position(self, labels: Labels) -> None:
        """Use a label's side and view where no better source gives them."""
        if not labels.names_several:
            if self._is_contradicted(labels):
                self.found.meanings.add(Meaning.DOUBT)
            self.found.sides.append(labels.sides)
            self.found.views.append(labels.views)

    def _is_contradicted(self, labels: Labels) -> bool:
        """Whether the better sources give another side or view."""
        for sources, stated in ((self.found.sides, labels.sides), (self.found.views, labels.views)):
            known = {value for source in sources for value in source if value}
            if known and not stated <= known:
                return True
        return False

    def _read_measurements(self) -> None:
        for holder in self.holders:
            if number(holder, "EstimatedRadiographicMagnificationFactor", 1) > MAX_MAGNIFICATION:
                self.found.meanings.add(Meaning.MAGNIFICATION)
            to_breast = number(holder, "DistanceSourceToPatient", 0)
            if 0 < MAX_MAGNIFICATION * to_breast < number(holder, "DistanceSourceToDetector", 0):
                self.found.meanings.add(Meaning.DOUBT)

    def _ge_label(self) -> str:
        """GE's Clinical View. Anonymisers keep it and drop its private creator."""
        for block in range(0x10, 0x20):
            if text(self.dataset, _GE_GROUP << 16 | block) == _GE_CREATOR:
                return self._text(_GE_GROUP << 16 | block << 8 | _GE_LABEL)
        return "" if 0x0045_0010 in self.dataset else self._text(0x0045_101B)

    def _private_labels(self) -> Iterator[Labels]:
        """The private values, of any vendor, that are nothing but the label of a view."""
        for tag in list(self.dataset.keys()):
            value = self.dataset.get_item(tag).value if tag.is_private else None
            if isinstance(value, bytes | str) and len(value) <= _LONGEST_LABEL:
                words = value.decode("latin-1") if isinstance(value, bytes) else value
                if re.fullmatch(r"[LR][A-Z _-]{3,}\0?", words):
                    yield read_labels(self._text(tag))


def _meanings(words: str, labels: Labels) -> set[Meaning]:
    if not words:
        return set()
    return {meaning for meaning, p in IN_ANY_TEXT.items() if p.search(words)} | labels.meanings
