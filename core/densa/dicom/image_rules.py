"""The table of words by which a header says what kind of image it describes.

A site adds its own rows in the settings, as `ImageRule`s.
"""

import re
from enum import StrEnum
from functools import cached_property

from pydantic import Field, field_validator
from pydicom.datadict import tag_for_keyword

from densa.dicom.file import PER_FRAME_GROUPS
from densa.frozen import Frozen


class Meaning(StrEnum):
    """What a word says about an image."""

    SPOT = "spot"
    MAGNIFICATION = "magnification"
    BIOPSY = "biopsy"
    SPECIMEN = "specimen"
    PHANTOM = "phantom"
    CONTRAST = "contrast"
    TOMOSYNTHESIS = "tomosynthesis"
    SPECIAL_VIEW = "special-view"
    SYNTHETIC = "synthetic"
    PLAIN_2D = "2d"
    """It is no slice, whatever else speaks of tomosynthesis."""
    PARTIAL = "partial"
    COPY = "copy"
    IMPLANT_DISPLACED = "implant-displaced"
    DOUBT = "doubt"
    """It may be a special image, so any plain view is preferred."""
    LEFT = "left"
    RIGHT = "right"
    CC = "cc"
    MLO = "mlo"
    NOTHING = "nothing"
    """The built-in rules are not to see this word."""


# The meanings that leave an image out. Of several, the first gives the reason.
REASONS = {
    Meaning.PHANTOM: "phantom or quality control image",
    Meaning.BIOPSY: "biopsy image",
    Meaning.SPECIMEN: "specimen image",
    Meaning.CONTRAST: "recombined or high-energy contrast image",
    Meaning.SPOT: "spot compression view",
    Meaning.MAGNIFICATION: "magnification view",
    Meaning.SPECIAL_VIEW: "special view",
}


def whole_word(pattern: str) -> str:
    return rf"(?<![A-Z])(?:{pattern})(?![A-Z])"


def _compiled(patterns: dict[Meaning, str]) -> dict[Meaning, re.Pattern[str]]:
    return {meaning: re.compile(pattern) for meaning, pattern in patterns.items()}


# Patterns for text in upper case.
IN_ANY_TEXT = _compiled(
    {
        Meaning.SPOT: r"SPOT|SPT|" + whole_word("CONED?|FOCAL.?COMP[A-Z]*|ZIELAUFNAHME"),
        Meaning.MAGNIFICATION: (
            r"MAGNIF|VERGR[O\xd6]|AGRANDI|(?<![A-Z])(?:SPO?T|MICRO|[LR])?MAGN?S?(?![A-Z])"
        ),
        Meaning.BIOPSY: (
            r"BIOPS|STEREO|PRE.?FIRE|POST.?FIRE|POST.?MARKER|LOCALI[SZ]ATION|"
            + whole_word("BX|SCOUT|(?:NEEDLE|WIRE).?LOC")
        ),
        Meaning.SPECIMEN: r"SPECIMEN",
        Meaning.PHANTOM: r"PHANTOM|FLAT.?FIELD|" + whole_word("QC"),
        Meaning.CONTRAST: r"RECOMBINED|SUBTRACT|HIGH.?ENERGY|" + whole_word("(?:CC|MLO).DES"),
        Meaning.TOMOSYNTHESIS: (
            r"(?:TOMO[A-Z]*|DBT|3D)[^A-Z]*(?:RECON|PROJ|SLICE|SLAB|PLANE|VOL)|INSIGHT.?3D"
        ),
        Meaning.SPECIAL_VIEW: whole_word(
            "EXAGGERATED|ROLLED|CLEAVAGE|TANGENTIAL|AXILLARY.?TAIL|GALACTO[A-Z]*|DUCTO[A-Z]*"
        ),
        Meaning.SYNTHETIC: (
            r"GENERATED.?2D|INSIGHT.?2D|INTELLIGENT.?2D|SYNTHETIC|"
            + whole_word("[CSV]-?VIEW|V-PREVIEW|SYNTHESI[SZ]ED")
        ),
        Meaning.PARTIAL: r"NIPPLE.?IN.?PROFILE",
        Meaning.COPY: r"SCREEN.?(?:SAVE|SHOT|CAPTURE)|KEY.?IMAGE|ANNOTAT|" + whole_word("COPY"),
        Meaning.IMPLANT_DISPLACED: r"IMPLANT.?DISPLACED|EKLUND",
    }
)
_IN_IMAGE_TYPE = _compiled(
    {
        Meaning.TOMOSYNTHESIS: r"(?:^|\\)(?:TOMO|VOLUME)",
        Meaning.PLAIN_2D: r"TOMO.?2D",
        Meaning.CONTRAST: r"ADDITION",
    }
)
# Further patterns, which hold in one attribute only.
IN_ATTRIBUTE = {
    "ImageType": _IN_IMAGE_TYPE,
    "FrameType": _IN_IMAGE_TYPE,
    "PaddleDescription": _compiled(
        {Meaning.MAGNIFICATION: r"(?<!I)MAG", Meaning.BIOPSY: whole_word("LOC|PERF[A-Z]*|OPEN")}
    ),
    "AcquisitionDeviceProcessingDescription": _compiled({Meaning.TOMOSYNTHESIS: r"^TOMO(?!.*2D)"}),
    "VolumetricProperties": _compiled({Meaning.TOMOSYNTHESIS: r"VOLUME|SAMPLED|MIXED"}),
    "TomoClass": _compiled({Meaning.TOMOSYNTHESIS: r"TOMOSYNTHESIS"}),
    "ConcatenationUID": _compiled({Meaning.TOMOSYNTHESIS: r"."}),
    "SliceLocation": _compiled({Meaning.DOUBT: r"[1-9]"}),
    "QualityControlImage": _compiled({Meaning.PHANTOM: r"YES|BOTH"}),
    "QualityControlSubject": _compiled({Meaning.PHANTOM: r"YES"}),
    "PartialView": _compiled({Meaning.PARTIAL: r"YES"}),
}


def _tag_of(attribute: str) -> int | None:
    digits = re.sub(r"[(), ]", "", attribute)
    return int(digits, 16) if re.fullmatch(r"[0-9A-Fa-f]{8}", digits) else tag_for_keyword(digits)


class ImageRule(Frozen):
    """A site's rule: in this attribute, any of these words has this meaning."""

    attribute: str
    """A DICOM keyword, or a tag such as `(0045,101B)`."""
    words: tuple[str, ...] = Field(min_length=1)
    means: Meaning

    @field_validator("attribute")
    @classmethod
    def _known(cls, attribute: str) -> str:
        tag = _tag_of(attribute)
        if tag is None:
            raise ValueError(f"{attribute} is neither a DICOM keyword nor a tag like (0045,101B)")
        if tag >= PER_FRAME_GROUPS:
            raise ValueError("attributes from (5200,9230) on are not read")
        return attribute

    @field_validator("words", mode="before")
    @classmethod
    def _listed(cls, words: object) -> object:
        return [words] if isinstance(words, str) else words

    @field_validator("words")
    @classmethod
    def _not_blank(cls, words: tuple[str, ...]) -> tuple[str, ...]:
        if not all(word.strip() for word in words):
            raise ValueError("a word is empty")
        return words

    @field_validator("means", mode="before")
    @classmethod
    def _in_any_case(cls, means: object) -> object:
        return means.strip().lower().replace(" ", "-") if isinstance(means, str) else means

    @cached_property
    def tag(self) -> int | None:
        return _tag_of(self.attribute)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Finds the words in upper-case text, unless they are part of a longer word or number."""
        return re.compile("|".join(_standing_alone(word.strip().upper()) for word in self.words))


def _standing_alone(word: str) -> str:
    def kind_of(character: str) -> str:
        return r"\d" if character.isdigit() else r"[^\W\d_]" if character.isalpha() else "(?!)"

    return f"(?<!{kind_of(word[0])}){re.escape(word)}(?!{kind_of(word[-1])})"
