"""Read CSV and Excel tables as people save them, and write CSV that is safe to open."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from densa.errors import DensaError
from densa.grading.terms import CATEGORIES, Category

SUFFIXES = (".csv", ".tsv", ".txt", ".xls", ".xlsx")
ACCESSION = ("accession", "accession number", "accession no", "accession nr", "acc no")
DENSITY = ("density", "breast density", "acr", "acr density", "birads density", "composition")
_MAX_TITLE_ROWS = 30

Columns = Mapping[str, Sequence[str]]
"""Our name for a column, and the headings that it goes by."""


class MissingColumns(DensaError):
    pass


@dataclass(frozen=True)
class Row:
    number: int
    cells: dict[str, str]

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")


def read_table(path: Path, required: Columns, optional: Columns | None = None) -> list[Row]:
    """The rows below the first row that holds all required headings, on any sheet."""
    wanted = {**required, **(optional or {})}
    fewest = list(required)
    tables = []
    for grid in _grids(path):
        for start, row in enumerate(grid[:_MAX_TITLE_ROWS]):
            found = {name: _positions(row, headings) for name, headings in wanted.items()}
            missing = [name for name in required if not found[name]]
            fewest = min(fewest, missing, key=len)
            if not missing:
                tables.append(_rows(path, grid, start, found))
                break
    if not tables:
        named = "; ".join(" or ".join(f"'{h}'" for h in required[name][:3]) for name in fewest)
        raise MissingColumns(f"{path.name} has no column {named} (it must be UTF-8 or Excel)")
    return [row for table in tables for row in table]


def _rows(path: Path, grid: list[list[str]], start: int, found: dict[str, list[int]]) -> list[Row]:
    for name, positions in found.items():
        if len(positions) > 1:
            raise DensaError(f"{path.name} has more than one column for {name}")
    rows = []
    for number, row in enumerate(grid[start + 1 :], start + 2):
        cells = {name: row[at[0]].strip() for name, at in found.items() if at and at[0] < len(row)}
        if any(cells.values()) and row != grid[start]:
            rows.append(Row(number, cells))
    return rows


def _positions(row: Sequence[str], headings: Sequence[str]) -> list[int]:
    """Where the most preferred of these headings stands."""
    plain = [_plain(cell) for cell in row]
    matches = ([i for i, cell in enumerate(plain) if cell == _plain(h)] for h in headings)
    return next(filter(None, matches), [])


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def _grids(path: Path) -> Iterator[list[list[str]]]:
    try:
        if path.suffix.lower() in (".xls", ".xlsx"):
            book = CalamineWorkbook.from_path(path)
            for name in book.sheet_names:
                rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(False)
                yield [[_cell(value) for value in row] for row in rows]
        else:
            content = path.read_bytes().decode("utf-8-sig", errors="replace")
            for delimiter in ",;\t|":
                lines = StringIO(content, newline="")
                yield list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    except (CalamineError, csv.Error) as error:
        raise DensaError(f"{path.name} cannot be read as a table: {error}") from None


def _cell(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def parse_density(cell: str) -> Category | None:
    """a-d, 1-4 or I-IV in either case, perhaps after 'ACR' or before a description."""
    found = re.fullmatch(
        r"(?:(?:acr|bi-?rads|density|type|category)[ :-]*)*"
        r"([a-d]|iv|i{1,3}|[1-4])(?:[.,]0+)?(?: ?[-:(] ?[a-z]{4}.*)?",
        cell.strip().lower(),
    )
    for spellings in ("a b c d", "1 2 3 4", "i ii iii iv"):
        if found and found[1] in spellings.split():
            return CATEGORIES[spellings.split().index(found[1])]
    return None


def csv_lines(rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    for row in rows:
        line = StringIO()
        csv.writer(line).writerow(
            f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+@-]", cell) else cell
            for cell in row
        )
        yield line.getvalue()
