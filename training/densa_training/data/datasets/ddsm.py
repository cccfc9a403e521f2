"""DDSM case folders, Mini-DDSM's included: an `.ics` file beside four images."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from densa_training.data.datasets.samples import Film, Found, LeftOut, labelled

SOURCE = "ddsm"
_FORMATS = (".ljpeg", ".pgm", ".png", ".jpg", ".jpeg")  # nearest to the original first
_VIEW = re.compile(
    r"^(LEFT|RIGHT)_(CC|MLO) +LINES +(\d+) +PIXELS_PER_LINE +(\d+) +BITS_PER_PIXEL +(\d+)", re.M
)


def recognises(files: Sequence[Path]) -> bool:
    return any(path.suffix.lower() == ".ics" for path in files)


def read(files: Sequence[Path]) -> Iterator[Found]:
    folders = defaultdict(list)
    for path in files:
        folders[path.parent].append(path)
    for path in files:
        if path.suffix.lower() == ".ics":
            yield from _case(path, folders[path.parent])


def _case(ics: Path, siblings: Sequence[Path]) -> Iterator[Found]:
    content = ics.read_text("ascii", errors="replace")
    fields = dict(re.findall(r"^(DENSITY|DIGITIZER) +(\S+)", content, re.M))
    case = ics.stem.upper().replace("-", "_")
    digitiser = fields.get("DIGITIZER", "")
    if digitiser == "HOWTEK":  # two sites had one, each with its own calibration
        digitiser += "-MGH" if case.startswith("A") else "-ISMD"
    views = _VIEW.findall(content)
    if not views:
        yield LeftOut(SOURCE, str(ics), "the .ics file lists no views")
    for side, view, rows, columns, bits in views:
        stem = f"{case}.{side}_{view}"
        images = [
            path
            for suffix in _FORMATS
            for path in siblings
            if path.suffix.lower() == suffix and path.stem.upper() in (stem, f"{stem}.LJPEG")
        ]
        yield labelled(
            images[0] if images else ics.with_name(stem),
            SOURCE,
            f"{SOURCE}/{case}",
            side=side,
            view=view,
            density=fields.get("DENSITY", ""),
            film=Film(digitiser, int(rows), int(columns), int(bits)),
        )
