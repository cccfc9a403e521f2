"""Read the coded view and its modifiers (CID 4014 and 4015), and a coded side.

SCT and SRT (or SNM3) values cannot collide, so the coding scheme is not read.
"""

from pydicom.dataset import Dataset

from densa.dicom.values import items, text

IMPLANT_DISPLACED = "implant displaced"
NIPPLE_IN_PROFILE = "nipple in profile"


def _by_code(names: dict[str, str]) -> dict[str, str]:
    return {code: name for name, codes in names.items() for code in codes.split()}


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
_SIDES = _by_code({"L": "80248007 T-04030 7771000 G-A101", "R": "73056007 T-04020 24028007 G-A100"})
_BREAST = {"76752008", "T-04000", "80248007", "T-04030", "73056007", "T-04020"}


def _value(code: Dataset) -> str:
    return text(code, "CodeValue").upper()


def coded_views(dataset: Dataset) -> set[str]:
    return {_VIEWS.get(_value(code), "") for code in items(dataset, "ViewCodeSequence")} - {""}


def uncoded_view_text(dataset: Dataset) -> str:
    """What a view code of the vendor's own says in words."""
    unknown = [code for code in items(dataset, "ViewCodeSequence") if _value(code) not in _VIEWS]
    return " ".join(text(code, "CodeMeaning") or _value(code) for code in unknown)


def coded_modifiers(dataset: Dataset) -> set[str]:
    """The modifiers' names. They belong inside the view code, but some devices put them beside."""
    return {
        _MODIFIERS.get(_value(code), "modified")
        for holder in (dataset, *items(dataset, "ViewCodeSequence"))
        for code in items(holder, "ViewModifierCodeSequence")
        if _value(code)
    }


def _anatomy(dataset: Dataset) -> set[str]:
    regions = items(dataset, "AnatomicRegionSequence")
    modifiers = [
        one for region in regions for one in items(region, "AnatomicRegionModifierSequence")
    ]
    return set(map(_value, regions + modifiers))


def coded_sides(dataset: Dataset) -> set[str]:
    return {_SIDES[value] for value in _anatomy(dataset) if value in _SIDES}


def is_coded_as_breast(dataset: Dataset) -> bool:
    return not _BREAST.isdisjoint(_anatomy(dataset))
