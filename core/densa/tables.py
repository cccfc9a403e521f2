"""Read CSV and Excel tables as people save them, and write CSV that is safe to open."""

import csv
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from io import StringIO
from itertools import islice
from pathlib import Path

from charset_normalizer import from_bytes
from python_calamine import CalamineError, CalamineWorkbook

from densa.errors import DensaError

SUFFIXES = (".csv", ".tsv", ".txt", ".xls", ".xlsx")
ACCESSION = ("accession", "accession number", "accession no", "accession nr", "acc no", "acc")
# The plainest first: a column named ACR may hold assessments.
DENSITY = (
    *("breast composition", "composition", "density", "breast density", "tissue density"),
    *("density category", "birads density", "acr density", "acr composition", "acr"),
)
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]  # the last takes any bytes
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
    for grid, delimiter in _grids(path):
        for start, row in enumerate(grid[:_MAX_TITLE_ROWS]):
            found = {name: _positions(row, headings) for name, headings in wanted.items()}
            missing = [name for name in required if not found[name]]
            fewest = min(fewest, missing, key=len)
            if not missing:
                _check_quotes(path, grid, start, delimiter)
                tables.append(_rows(path, grid, start, found))
                break
    if not tables:
        named = "; ".join(" or ".join(f"'{h}'" for h in required[name][:3]) for name in fewest)
        raise MissingColumns(f"{path.name} has no column {named}")
    return [row for table in tables for row in table]


def _check_quotes(path: Path, grid: list[list[str]], start: int, delimiter: str) -> None:
    """A stray quote makes one cell of the rows that follow it. That cell then has as many
    delimiters to a line as the table has."""
    between = len(grid[start]) - 1
    for number, row in enumerate(grid[start + 1 :] if delimiter else [], start + 2):
        for cell in row:
            _, *later = cell.strip().splitlines() or [""]
            if later and (
                cell.count(delimiter) == between * len(later)
                or any(line.count(delimiter) == between for line in later)
            ):
                raise DensaError(
                    f"{path.name} has a quote in row {number} that is not closed there"
                )


def _rows(path: Path, grid: list[list[str]], start: int, found: dict[str, list[int]]) -> list[Row]:
    for name, positions in found.items():
        if len(positions) > 1:
            raise DensaError(f"{path.name} has more than one column for {name}")
    rows = []
    for number, row in enumerate(grid[start + 1 :], start + 2):
        cells = {
            name: _unwrapped(row[at[0]]) for name, at in found.items() if at and at[0] < len(row)
        }
        if any(cells.values()) and row != grid[start]:
            rows.append(Row(number, cells))
    return rows


def _unwrapped(cell: str) -> str:
    """Exports write `="00123"` to keep Excel from dropping the zeros."""
    return re.sub(r'^="(.*)"$', r"\1", cell.strip())


def _positions(row: Sequence[str], headings: Sequence[str]) -> list[int]:
    """Where the most preferred of these headings stands."""
    plain = [_plain(cell) for cell in row]
    matches = ([i for i, cell in enumerate(plain) if cell == _plain(h)] for h in headings)
    return next(filter(None, matches), [])


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def _grids(path: Path) -> Iterator[tuple[list[list[str]], str]]:
    """Each way to read the file as cells, with its delimiter; a workbook has none."""
    try:
        if path.suffix.lower() in (".xls", ".xlsx"):
            book = CalamineWorkbook.from_path(path)
            for name in book.sheet_names:
                rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(False)
                yield [[_cell(value) for value in row] for row in rows], ""
        else:
            content = str(
                from_bytes(path.read_bytes(), threshold=math.inf, cp_isolation=_ENCODINGS).best()
                or ""
            )
            for delimiter in ",;\t|":
                lines = StringIO(content, newline="")
                yield list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True)), delimiter
    except csv.Error as error:
        raise DensaError(
            f"{path.name} has a quote that is not closed, or is no table ({error})"
        ) from None
    except CalamineError as error:
        raise DensaError(f"{path.name} cannot be read as a table: {error}") from None


def _cell(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def csv_lines(rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    for row in rows:
        line = StringIO()
        csv.writer(line).writerow(
            f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+@-]", cell) else cell
            for cell in row
        )
        yield line.getvalue()


def csv_file(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """A table to download, in parts of many lines."""
    yield "\ufeff" + "".join(csv_lines([headings]))  # the mark makes Excel read UTF-8
    lines = csv_lines(rows)
    while part := "".join(islice(lines, 2000)):
        yield part
