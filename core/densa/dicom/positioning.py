"""Read side, view and view modifiers from a header, through a fixed chain of attributes."""

import re
from collections.abc import Iterable

from pydicom.dataset import Dataset

from densa.dicom.values import functional_group, text
from densa.errors import UnusableImage
from densa.grading.terms import Side, View

IMPLANT_DISPLACED = "implant displaced"
NIPPLE_IN_PROFILE = "nipple in profile"


def _by_code(names: dict[str, str]) -> dict[str, str]:
    return {code: name for name, codes in names.items() for code in codes.split()}


# CID 4014 and 4015. SCT and SRT (or SNM3) values cannot collide, so the scheme is not read.
_VIEWS = _by_code(
    {
        "CC": "399162004 R-10242",
        "MLO": "399368009 R-10226",
        "ML": "399260004 R-10224",
        "LM": "399352003 R-10228",
        "LMO": "399099002 R-10230",
        "XCCL": "399192008 R-1024A Y-X1770",
        "XCCM": "399101009 R-1024B Y-X1771",
        "XCC": "399265009 R-102CF",
        "FB": "399196006 R-10244",
        "SIO": "399188001 R-102D0",
        "ISO": "441555000 R-40AAA",
        "specimen": "127457009 G-8310",
    }
)
_MODIFIERS = _by_code(
    {
        IMPLANT_DISPLACED: "399209000 R-102D5",
        NIPPLE_IN_PROFILE: "442581004 R-40AB3",
        "spot compression": "399055006 R-102D7",
        "magnification": "399163009 R-102D6",
        "rolled": "399197002 R-102D3 399226006 R-102D4 414493004 R-102CA 415670009 R-102C9",
        "cleavage": "399161006 R-102D2",
        "axillary tail": "399011000 R-102D1",
        "tangential": "399110001 R-102C2",
        "anterior compression": "441752004 P2-00161",
        "infra-mammary fold": "442593008 R-40ABE",
        "axillary tissue": "442580003 R-40AB2",
    }
)
_VIEW_NAMES = {name.upper(): name for name in _VIEWS.values()}
# Image labels such as "R CC", "LMLO", "RCCID" or "Left MLO".
_LABEL = re.compile(
    r"(?<![A-Z])(?:(?P<side>LEFT|RIGHT|L|R)[ _-]?)?"
    rf"(?P<view>{'|'.join(sorted(_VIEW_NAMES, key=len, reverse=True))})"
    r"(?P<displaced>[ _-]?ID)?(?![A-Z])"
)


def _labels(dataset: Dataset, *keywords: str) -> list[re.Match[str]]:
    return [found for key in keywords for found in _LABEL.finditer(text(dataset, key).upper())]


def _agreed(what: str, *sources: Iterable[str]) -> str:
    """The value given by the first source that speaks, which must speak with one voice."""
    for source in sources:
        values = set(source) - {""}
        if len(values) > 1:
            raise UnusableImage(f"the header contradicts itself about the {what}")
        if values:
            return values.pop()
    raise UnusableImage(f"the header does not give the {what}")


def read_side(dataset: Dataset) -> Side:
    stated = [
        text(dataset, "ImageLaterality"),
        text(dataset, "Laterality"),
        text(functional_group(dataset, "FrameAnatomySequence"), "FrameLaterality"),
        *(label["side"] or "" for label in _labels(dataset, "ViewPosition")),
    ]
    described = [label["side"] or "" for label in _labels(dataset, "SeriesDescription")]
    letter = _agreed("side", *([side[:1].upper() for side in s] for s in (stated, described)))
    if letter not in list(Side):
        raise UnusableImage("the side is neither left nor right")
    return Side(letter)


def read_view(dataset: Dataset) -> View:
    stated = [
        _VIEWS.get(text(item, "CodeValue").upper(), "")
        for item in dataset.get("ViewCodeSequence") or []
    ]
    if text(dataset, "ViewPosition"):
        positions = _labels(dataset, "ViewPosition")
        stated += [_VIEW_NAMES[label["view"]] for label in positions] or ["non-standard"]
    # CBIS-DDSM, and sites that copied its conversion, hold the view in PatientOrientation.
    described = _labels(dataset, "SeriesDescription", "PatientOrientation")
    name = _agreed("view", stated, (_VIEW_NAMES[label["view"]] for label in described))
    if name not in list(View):
        raise UnusableImage(f"{name} view")
    return View(name)


def read_modifiers(dataset: Dataset) -> set[str]:
    """The modifiers' names. They belong inside the view code, but some devices put them beside."""
    found = {
        _MODIFIERS.get(text(item, "CodeValue").upper(), "modified")
        for holder in (dataset, *(dataset.get("ViewCodeSequence") or []))
        for item in holder.get("ViewModifierCodeSequence") or []
        if text(item, "CodeValue")
    }
    if any(label["displaced"] for label in _labels(dataset, "ViewPosition", "SeriesDescription")):
        found.add(IMPLANT_DISPLACED)
    return found
