"""Who an image is of, and whether two headers can mean the same person."""

import re
from collections.abc import Iterable
from datetime import date
from itertools import combinations, product

from pydicom.dataset import Dataset

from densa.dicom.values import items, read_date, text
from densa.frozen import Stored

_MIDDLE_NAME = 2  # PS3.5 6.2.1.1: family, given, middle, prefix, suffix


class Patient(Stored):
    id: str
    issuer: str = ""
    name: str = ""
    other_spellings: tuple[str, ...] = ()
    """The name in further scripts, such as kanji."""
    birth_date: date | None = None

    def has_other_issuer(self, other: "Patient") -> bool:
        return bool(self.issuer and other.issuer) and self.issuer != other.issuer

    def agrees_with(self, other: "Patient") -> bool:
        """The IDs are equal, and nothing that both state differs. A missing part is no
        difference."""
        if self.id != other.id or self.has_other_issuer(other):
            return False
        if self.birth_date and other.birth_date and self.birth_date != other.birth_date:
            return False
        pairs = product((self.name, *self.other_spellings), (other.name, *other.other_spellings))
        return any(_names_agree(*pair) for pair in pairs)

    @property
    def stated_parts(self) -> int:
        """How complete this identity is."""
        parts = [self.issuer, self.birth_date, *self.other_spellings, *_name_parts(self.name)]
        return sum(map(bool, parts))


def all_agree(patients: Iterable[Patient]) -> bool:
    return all(one.agrees_with(other) for one, other in combinations(set(patients), 2))


def read_patient(dataset: Dataset) -> Patient:
    qualifiers = items(dataset, "IssuerOfPatientIDQualifiersSequence") or [Dataset()]
    groups = (group.strip("^ ").upper() for group in text(dataset, "PatientName").split("="))
    name, *others = [group for group in groups if group] or [""]
    return Patient(
        id=text(dataset, "PatientID"),
        issuer=text(dataset, "IssuerOfPatientID") or text(qualifiers[0], "UniversalEntityID"),
        name=name,
        other_spellings=others,
        birth_date=read_date(dataset, "PatientBirthDate"),
    )


def _name_parts(name: str) -> list[str]:
    """A name's components, without spaces or punctuation."""
    return [re.sub(r"\W", "", part) for part in name.split("^")]


def _names_agree(one: str, other: str) -> bool:
    first, second = _name_parts(one), _name_parts(other)
    if "".join(first) == "".join(second):  # "DOE JANE" and "DOE^JANE"
        return True
    for position, pair in enumerate(zip(first, second, strict=False)):
        shorter, longer = sorted(pair, key=len)
        is_initial = position == _MIDDLE_NAME and shorter == longer[:1]
        if shorter and shorter != longer and not is_initial:
            return False
    return True
