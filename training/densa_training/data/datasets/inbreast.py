"""INbreast, with its `.xls` or `.csv`."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from densa.errors import DensaError
from densa.tables import SUFFIXES, read_table
from densa_training.data.datasets.samples import Found, LeftOut, labelled

SOURCE = "inbreast"
# The tables say "removed" for the patient; the file name has a code for her.
_IMAGE = re.compile(r"(?P<file>\d+)_(?P<patient>[0-9a-f]+)_MG_[LR]_[A-Z]+_ANON\.dcm")
_COLUMNS = {
    "file": ["File Name"],
    "side": ["Laterality"],
    "view": ["View"],
    "date": ["Acquisition date"],
    "density": ["ACR"],
}


def recognises(files: Sequence[Path]) -> bool:
    return any(_IMAGE.fullmatch(path.name) for path in files)


def read(files: Sequence[Path]) -> Iterator[Found]:
    tables = [p for p in files if p.stem.lower() == SOURCE and p.suffix.lower() in SUFFIXES]
    if not tables:
        raise DensaError("found INbreast images, but neither INbreast.xls nor INbreast.csv")
    rows = {row["file"]: row for row in read_table(tables[0], _COLUMNS) if row["file"]}
    for path in files:
        if not (name := _IMAGE.fullmatch(path.name)):
            continue
        if row := rows.pop(name["file"], None):
            yield labelled(
                path,
                SOURCE,
                f"{SOURCE}/{name['patient']}",
                side=row["side"],
                view=row["view"],
                density=row["density"],
                exam=row["date"],
            )
        else:
            yield LeftOut(SOURCE, str(path), "no row in the table")
    for file in rows:
        yield LeftOut(SOURCE, file, "in the table but not downloaded")
