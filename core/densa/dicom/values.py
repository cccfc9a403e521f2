"""Read an attribute's values, tolerating what real devices write, and make small data sets."""

import math
import re
from datetime import date
from functools import lru_cache
from typing import Any

from pydicom.dataset import Dataset
from pydicom.errors import BytesLengthException
from pydicom.sequence import Sequence
from pydicom.tag import Tag

Attribute = str | int
"""A keyword or a tag."""
_tag = lru_cache(maxsize=1024)(Tag)  # pydicom first tries to read a keyword as a number


def texts(dataset: Dataset, attribute: Attribute) -> list[str]:
    """An attribute's values as stripped strings; none when it is absent, empty or no text."""
    if (tag := _tag(attribute)) not in dataset:
        return []
    try:
        element = dataset[tag]
    except BytesLengthException:
        return []
    if element.VR == "SQ" or not (count := element.VM):
        return []
    values = element.value if count > 1 else [element.value]
    if isinstance(element.value, bytes):  # a private attribute, or one written with the wrong VR
        values = element.value.decode("latin-1").split("\\")
    return [str(value).strip(" \0") for value in values]


def text(dataset: Dataset, attribute: Attribute) -> str:
    return "\\".join(texts(dataset, attribute))


def numbers(dataset: Dataset, keyword: str) -> list[float]:
    """An attribute's values as numbers, with a decimal point or comma; none unless all are
    finite numbers."""
    try:
        values = [float(value.replace(",", ".")) for value in texts(dataset, keyword)]
    except (ValueError, OverflowError):
        return []
    return values if all(map(math.isfinite, values)) else []


def number(dataset: Dataset, keyword: str, default: float) -> float:
    """An attribute's first value as a number."""
    return next(iter(numbers(dataset, keyword)), default)


def items(dataset: Dataset, keyword: str) -> list[Dataset]:
    """A sequence's items; none when it is absent or was not written as a sequence."""
    value = dataset.get(keyword)
    return list(value) if isinstance(value, Sequence) else []


def functional_group(dataset: Dataset, keyword: str) -> Dataset:
    """The first frame's item of a functional group; empty for a classic single-frame image."""
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for frame in items(dataset, groups)[:1]:
            if found := items(frame, keyword):
                return found[0]
    return Dataset()


def read_date(dataset: Dataset, keyword: str) -> date | None:
    """None for an absent or impossible date. Old devices write 1965.01.01."""
    try:
        return date.fromisoformat(re.sub(r"[.-]", "", text(dataset, keyword)))
    except ValueError:
        return None


def item(**attributes: Any) -> Dataset:
    """A data set with these attributes, by keyword."""
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset
