"""Find every study that matches a query, in an archive that cuts long answers short.

A cut answer is asked for again in parts: by how the patient ID ends, or else by the study's time or
its accession number. Not every archive says that it has cut an answer, so the longest answer so
far is always divided once. Any shorter answer cannot have met the limit.
"""

import re
import string
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase

from pydicom.dataset import Dataset

from densa.dicom.values import text
from densa_node.remote.archives.base import Answer, Keys

_TIME = "StudyTime"
_DIVIDING_KEYS = ("PatientID", _TIME, "AccessionNumber")  # a study may lack the last two
_WHOLE_DAY = "000000-235959.999999"
_LONGEST_ID = 64

Studies = dict[str, Dataset]
"""By Study Instance UID."""


class Search:
    def __init__(self) -> None:
        self._longest = 2  # nobody sets a limit of one

    def find(self, ask: Callable[[Keys], Answer], keys: Keys) -> Answer:
        """`is_cut` is set if studies are still known to be missing."""
        studies, is_cut = self._completed(ask, keys, ask(keys))
        return Answer(list(studies.values()), is_cut)

    def _completed(
        self, ask: Callable[[Keys], Answer], keys: Keys, answer: Answer
    ) -> tuple[Studies, bool]:
        studies = _by_uid(answer)
        self._longest = max(self._longest, len(studies))
        if not answer.is_cut and len(studies) < self._longest:
            return studies, False
        for keyword in _useful_keys(studies, answer.is_cut):
            if not (parts := _ask_in_parts(ask, keys, keyword, studies)):
                continue
            found, is_cut = dict(studies), False
            for narrower, part in parts:
                more, is_part_cut = self._completed(ask, narrower, part)
                found, is_cut = found | more, is_cut or is_part_cut
            return found, is_cut
        return studies, answer.is_cut


def _by_uid(answer: Answer) -> Studies:
    return {text(match, "StudyInstanceUID"): match for match in answer.matches}


def _useful_keys(studies: Studies, is_cut: bool) -> list[str]:
    """First those in which the studies differ. Missing studies may differ in the others too."""
    values = {key: {text(study, key) for study in studies.values()} for key in _DIVIDING_KEYS}
    stated = [key for key in _DIVIDING_KEYS if values[key] and "" not in values[key]]
    differing = [key for key in stated if len(values[key]) > 1]
    return differing + [key for key in stated if is_cut and key not in differing]


def _ask_in_parts(
    ask: Callable[[Keys], Answer], keys: Keys, keyword: str, known: Studies
) -> list[tuple[Keys, Answer]]:
    """Each narrower query with its answer; none if the archive cannot divide by this key."""
    values = sorted({text(study, keyword) for study in known.values()})
    divide = _time_ranges if keyword == _TIME else _endings
    parts: dict[frozenset[str], tuple[Keys, Answer]] = {}
    for wanted in divide(keys.get(keyword), values):
        narrower = keys | {keyword: wanted}
        answer = ask(narrower)
        if not all(_fits(text(match, keyword), keyword, wanted) for match in answer.matches):
            return []  # it ignores the key
        # An archive that ignores letter case gives some answers twice.
        parts.setdefault(frozenset(_by_uid(answer)), (narrower, answer))
    found = frozenset[str]().union(*parts)
    # A part that is cut itself may have lost a known study, but then it is as long as the whole.
    return list(parts.values()) if len(found) >= len(known) else []


def _fits(value: str, keyword: str, wanted: str) -> bool:
    if keyword == _TIME:
        first, last = wanted.split("-")
        return first[:6] <= _whole_seconds(value) <= last
    return fnmatchcase(value.upper(), wanted.upper().replace("[", "[[]"))


def _whole_seconds(time: str) -> str:
    return time.replace(":", "")[:6].ljust(6, "0")


def _time_ranges(asked: str | None, times: list[str]) -> Iterator[str]:
    """Two ranges, divided after the middle one of these times."""
    seconds = sorted({_whole_seconds(time) for time in times})
    if len(seconds) > 1 and all(re.fullmatch("[0-9]{6}", time) for time in seconds):
        first, last = (asked or _WHOLE_DAY).split("-")
        middle = seconds[(len(seconds) - 1) // 2]
        yield f"{first}-{middle}.999999"
        yield f"{_next_second(middle)}-{last}"


def _next_second(time: str) -> str:
    total = int(time[:2]) * 3600 + int(time[2:4]) * 60 + int(time[4:]) + 1
    return f"{total // 3600:02}{total // 60 % 60:02}{total % 60:02}"


def _endings(asked: str | None, values: list[str]) -> Iterator[str]:
    """Patterns that state one more of the last characters: `*7` becomes `7`, `*07`, `*17`..."""
    if asked is not None and (not asked.startswith("*") or len(asked) > _LONGEST_ID):
        return
    ending, seen = (asked or "*")[1:], "".join(values)
    if ending:
        yield ending
    for character in sorted(
        set(string.digits + string.ascii_letters + "-_./" + seen) - set("*?\\")
    ):
        yield f"*{character}{ending}"
