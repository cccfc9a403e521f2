"""Read the radiologists' density categories from a table's cells, and refuse what is ambiguous."""

import re
import unicodedata
from collections.abc import Iterable
from enum import StrEnum

from densa.grading.terms import CATEGORIES, Category


class Unclear(StrEnum):
    EMPTY = "no density"
    UNKNOWN = "density is not one of a-d, 1-4 or I-IV"
    SEVERAL = "the cell states more than one density"
    ASSESSMENT = "this may be a BI-RADS assessment, and not a density"
    SCALE = "the column also holds 0, 5, 6 or assessments, so its numbers may not be densities 1-4"


_DESCRIPTIONS = {
    Category.A: r"(?:almost |predominantly |mostly )?(?:entirely )?\bfat(?:ty)?\b",
    Category.B: r"scattered(?: areas of)?(?: fibro-?glandular)?",
    Category.C: r"heterogene?ous(?:ly)?(?: dense)?",
    Category.D: r"extremely dense",
}
# The rest of the sentences of BI-RADS and MQSA, and the shares of the 4th edition.
_SENTENCE_ENDS = (
    r"which (?:may|could|can) (?:obscure(?: detection of)? small masses|lower the sensitivity of "
    r"mammography)|which lowers the sensitivity of mammography|[<>]? ?\d\d(?: ?%? ?- ?\d\d)? ?%"
)
_ABOUT_DENSITY = {"density", "densities", "composition", "acr", "type", "tissue", "glandular"}
_ABOUT_EITHER = {"bi", "rads", "birads", "category"}
_FILLERS = {"the", "there", "breast", "breasts", "is", "are", "parenchyma"}
_HEDGES = {"not", "no", "or", "to", "vs", "versus", "left", "right", "l", "r"}
_ASSESSMENTS = (
    r"negative|benign|suspicious|malignan|incomplete|^\D*(?:[056]|4 ?[abc])(?:\.0+)?(?!\w)"
)
_LETTERS = {category.value: category for category in CATEGORIES}
_NUMBERS = {
    **dict(zip("1234", CATEGORIES, strict=True)),
    **dict(zip(("i", "ii", "iii", "iv"), CATEGORIES, strict=True)),
}


def _plain(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", cell).lower().split())


def read_density(cell: str, trust_numbers: bool = True) -> Category | Unclear:
    """A letter, a number, a BI-RADS description or an MQSA sentence; or several that agree."""
    if not (text := _plain(cell)):
        return Unclear.EMPTY
    described = {c for c, pattern in _DESCRIPTIONS.items() if re.search(pattern, text)}
    rest = re.sub("|".join([_SENTENCE_ENDS, *_DESCRIPTIONS.values()]), " ", text)
    words = re.findall(r"\w+|[?+]", re.sub(r"(?<=\d)[.,]0+\b", "", rest))
    letters, numbers = ({codes[w] for w in words if w in codes} for codes in (_LETTERS, _NUMBERS))
    unknown = set(words) - {*_LETTERS, *_NUMBERS, *_ABOUT_DENSITY, *_ABOUT_EITHER, *_FILLERS}
    if len(stated := described | letters | numbers) > 1:
        return Unclear.SEVERAL
    if re.search(_ASSESSMENTS, rest):
        return Unclear.UNKNOWN if text[0] in "056" and len(words) == 1 else Unclear.ASSESSMENT
    # After a letter, the words of another language may follow.
    is_explained = re.match(r"(?:\w+[ :-]+)*?[a-d] ?[-:(=.] ?\w{4}", text)
    if not stated or (unknown and not (is_explained and _are_plain_words(unknown))):
        return Unclear.UNKNOWN
    if not (described or letters):
        if _ABOUT_EITHER & set(words) and not _ABOUT_DENSITY & set(words):
            return Unclear.ASSESSMENT
        if not trust_numbers:
            return Unclear.SCALE
    return stated.pop()


def _are_plain_words(words: set[str]) -> bool:
    return all(map(str.isalpha, words)) and words.isdisjoint(_HEDGES)


def has_plain_scale(column: Iterable[str]) -> bool:
    """Whether a bare number in this column can be taken for a density from 1 to 4."""
    cells = (re.sub(_SENTENCE_ENDS, " ", _plain(cell)) for cell in set(column))
    return not any(re.search(_ASSESSMENTS, cell) for cell in cells)
