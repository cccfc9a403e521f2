"""What every data set reader yields."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from densa.densities import Unclear, read_density
from densa.grading.terms import Category, Side, Slot, View


@dataclass(frozen=True)
class Film:
    """How a DDSM film was scanned, from its `.ics` file."""

    digitiser: str
    rows: int
    columns: int
    bits: int


@dataclass(frozen=True)
class Image:
    """One view of a breast."""

    path: Path
    source: str
    patient: str
    """Unique across sources, as `collection/identifier`."""
    exam: str
    slot: Slot
    film: Film | None = field(default=None, kw_only=True)
    scanner: str = field(default="", kw_only=True)


@dataclass(frozen=True)
class Sample(Image):
    """One labelled image."""

    label: Category


@dataclass(frozen=True)
class LeftOut:
    source: str
    item: str
    reason: str


Found = Sample | LeftOut
AnyImage = TypeVar("AnyImage", bound=Image)

_SIDES = {"L": Side.LEFT, "LEFT": Side.LEFT, "R": Side.RIGHT, "RIGHT": Side.RIGHT}


def labelled(
    path: Path,
    source: str,
    patient: str,
    *,
    side: str,
    view: str,
    density: str,
    exam: str = "",
    film: Film | None = None,
    scanner: str = "",
    trust_numbers: bool = True,
) -> Found:
    """A sample from the words of a table, or the reason why they do not make one."""
    label = read_density(density, trust_numbers)
    if side.upper() not in _SIDES:
        reason = "side is neither left nor right"
    elif view.upper() not in list(View):
        reason = "view is neither CC nor MLO"
    elif isinstance(label, Unclear):
        reason = label
    elif not path.is_file():
        reason = "image file not found"
    else:
        slot = _SIDES[side.upper()], View(view.upper())
        return Sample(path, source, patient, exam, slot, label, film=film, scanner=scanner)
    return LeftOut(source, str(path), reason)
