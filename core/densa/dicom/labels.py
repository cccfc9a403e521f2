"""Read the label of a view from free text, such as `R CC`, `LMLOID`, `RSMLO` or `CC, left`."""

import re
from dataclasses import dataclass

from densa.dicom.image_rules import Meaning, whole_word

VIEW_NAMES = ("XCCL", "XCCM", "XCC", "MLO", "LMO", "SIO", "ISO", "CC", "ML", "LM", "FB")
_SPELT_OUT = {
    r"MEDIO.?LATERAL.?OBLIQUE": "MLO",
    r"LATERO.?MEDIAL.?OBLIQUE": "LMO",
    r"MEDIO.?LATERAL": "ML",
    r"LATERO.?MEDIAL": "LM",
    r"[CK]RANIO.?[CK]AUDAL": "CC",
    r"CAUDO.?CRANIAL": "FB",
}
# The abbreviations of the ACR's Mammography Quality Control Manual, and S for spot.
_PREFIXES = {"M": Meaning.MAGNIFICATION, "S": Meaning.SPOT}
_SUFFIXES = {
    "ID": Meaning.IMPLANT_DISPLACED,
    "NP": Meaning.PARTIAL,
    **dict.fromkeys(("IMF", "TAN", "RL", "RM", "CV"), Meaning.SPECIAL_VIEW),
}
# After a space, these would be ordinary words.
_JOINED_SUFFIXES = {
    **dict.fromkeys(("RS", "RI", "AC", "AT", "AX"), Meaning.SPECIAL_VIEW),
    **_PREFIXES,
}
_ALL_SUFFIXES = _SUFFIXES | _JOINED_SUFFIXES
_LABEL = re.compile(
    whole_word(
        r"(?:(?P<side>LEFT|RIGHT|LT|RT|L|R)[ _-]?)??(?:(?P<prefixes>[MS]{1,2})(?(side)[ _-]?))??"
        rf"(?P<view>{'|'.join(VIEW_NAMES)})"
        rf"(?P<suffixes>(?:[ _-]?(?:{'|'.join(_SUFFIXES)})|{'|'.join(_JOINED_SUFFIXES)}){{0,3}})"
    )
)
_SIDE_WORD = re.compile(whole_word("LEFT|RIGHT|LT|RT"))
_SIDE_LETTER = re.compile(r"(?<![A-Z0-9/'])[LR](?![A-Z0-9/'])")


@dataclass(frozen=True)
class Labels:
    """What the labels in one text say."""

    sides: frozenset[str]
    views: frozenset[str]
    meanings: frozenset[Meaning]

    @property
    def names_several(self) -> bool:
        return len(self.sides) > 1 or len(self.views) > 1


def read_labels(text: str) -> Labels:
    """`text` is in upper case."""
    for words, name in _SPELT_OUT.items():
        text = re.sub(words, name, text)
    labels = list(_LABEL.finditer(text))
    sides = [*(label["side"] or "" for label in labels), *_SIDE_WORD.findall(text)]
    if labels or len(text) == 1:  # elsewhere, a single letter can mean anything
        sides += _SIDE_LETTER.findall(text)
    meanings = set()
    for label in labels:
        meanings |= {_PREFIXES[letter] for letter in label["prefixes"] or ""}
        suffixes = re.findall("|".join(_ALL_SUFFIXES), label["suffixes"])
        meanings |= {_ALL_SUFFIXES[suffix] for suffix in suffixes}
    return Labels(
        frozenset(side[0] for side in sides if side),
        frozenset(label["view"] for label in labels),
        frozenset(meanings),
    )
