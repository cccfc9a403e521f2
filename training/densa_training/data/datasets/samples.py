"""What every data set reader yields."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from densa.grading.terms import Category, Side, Slot, View
from densa.tables import parse_density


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
) -> Found:
    """A sample from the words of a table, or the reason why they do not make one."""
    label = parse_density(density)
    if side.upper() not in _SIDES:
        reason = "side is neither left nor right"
    elif view.upper() not in list(View):
        reason = "view is neither CC nor MLO"
    elif label is None:
        reason = "density is not one of a-d, 1-4 or I-IV" if density else "no density"
    elif not path.is_file():
        reason = "image file not found"
    else:
        slot = _SIDES[side.upper()], View(view.upper())
        return Sample(path, source, patient, exam, slot, label, film=film)
    return LeftOut(source, str(path), reason)
