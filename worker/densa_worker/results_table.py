"""The table of `densa assess --csv`, and the file from which a long run resumes."""

import csv
import os
from collections.abc import Iterable, Sequence
from io import StringIO
from pathlib import Path

from densa.errors import DensaError
from densa.files import new_checksum, write_atomically
from densa.grading.terms import ReportFormat
from densa.protocol.work import ModelRef
from densa.reports.study_table import COLUMNS, study_row
from densa.tables import csv_file, csv_lines
from densa_worker.assess import Copies, Result
from densa_worker.inputs import Inputs

_FAILED = "failed"


def table_line(result: Result, inputs: Inputs, formats: frozenset[ReportFormat]) -> str:
    exam = result.exam
    folders = {inputs.folder_of(copy.path) for copy in exam.chosen or result.copies}
    known = {
        "id": _exam_id(result.copies, formats),
        "patient_name": exam.source.patient.name,
        "state": _state(result),
        "scanner": exam.selection.scanner or exam.source.scanner,
        # A folder's name need not be valid text.
        "folder": os.fsencode(_common(folders)).decode(errors="replace"),
    }
    return "".join(csv_lines([study_row(known, result.assessment)]))


def _common(folders: set[Path]) -> str:
    if len({folder.is_absolute() for folder in folders}) > 1:
        folders = {folder.absolute() for folder in folders}
    return os.path.commonpath(list(folders)) or "."


def _state(result: Result) -> str:
    """As the node would name it."""
    if result.assessment.category:
        return "assessed"
    if result.exam.conflict:
        return "conflict"
    return _FAILED if result.failed else "not_assessed"


def _digest(value: object) -> str:
    digest = new_checksum()
    digest.update(repr(value).encode())
    return digest.hexdigest()[:16]


def _study_keys(copies: Copies) -> list[str]:
    """One for each study that the exam has images from."""
    return sorted({_digest((copy.record.patient.id, copy.record.study_uid)) for copy in copies})


def _exam_id(copies: Copies, formats: frozenset[ReportFormat]) -> str:
    """The study's key, and after a hyphen a digest of everything that its result was made from."""
    files = []
    for copy in copies:
        header = copy.model_dump_json(include={"record", "exclusion", "contested"})
        files.append((header, copy.size, copy.modified_ns))
    return f"{_study_keys(copies)[0]}-{_digest((sorted(files), sorted(map(str, formats))))}"


class ResultsFile:
    """A table that gets each row as soon as it is known, and keeps those of earlier runs."""

    def __init__(self, path: Path, model: ModelRef, formats: frozenset[ReportFormat]) -> None:
        self.path, self._formats = path, formats
        self.finished = 0
        """How many of this run's exams an earlier one has assessed."""
        self._rows = self._read(model.digest) if path.exists() else []
        if other := next((row for row in self._rows if row["model_digest"] != model.digest), None):
            raise DensaError(
                f"{path} has results of model {other['model']} ({other['model_digest']}), and not "
                f"of {model.name} ({model.digest}); choose another --out"
            )

    def unfinished(self, exams: Sequence[Copies]) -> list[Copies]:
        """The exams that are new, have changed or had failed. Their old rows are removed."""
        done = {row["id"] for row in self._rows if row["state"] != _FAILED}
        by_id = {_exam_id(copies, self._formats): copies for copies in exams}
        waiting = [copies for exam_id, copies in by_id.items() if exam_id not in done]
        self.finished = len(exams) - len(waiting)
        again = {key for copies in waiting for key in _study_keys(copies)}

        def stands(row: dict[str, str]) -> bool:
            if row["id"] in by_id:
                return row["id"] in done
            return row["id"].partition("-")[0] not in again

        self._write(filter(stands, self._rows))
        return waiting

    def append(self, line: str) -> None:
        with self.path.open("ab") as file:
            file.write(line.encode())

    def _write(self, rows: Iterable[dict[str, str]]) -> None:
        content = "".join(csv_file(COLUMNS, (list(row.values()) for row in rows)))
        write_atomically(self.path.resolve(), content.encode())

    def _read(self, digest: str) -> list[dict[str, str]]:
        """Without a last row that an interrupted run has left unfinished."""
        if not self.path.is_file():
            raise DensaError(f"--out {self.path} is not a plain file")
        content = self.path.read_bytes()
        if content.endswith(f",{digest}".encode()):  # a whole row that lacks only its line end
            content += b"\n"
        whole_lines, line_end, _ = content.rpartition(b"\n")
        try:
            lines = StringIO((whole_lines + line_end).decode("utf-8-sig"), newline="")
            rows = [row for row in csv.reader(lines) if any(map(str.strip, row))]
        except (UnicodeDecodeError, csv.Error):
            raise self._changed("it is not CSV in UTF-8") from None
        if content and rows[:1] != [list(COLUMNS)]:
            raise self._changed(
                f"its first line is not the {len(COLUMNS)} headings, in their order and with commas"
            )
        if rows and len(rows[-1]) < len(COLUMNS):  # it was cut at a line break within a cell
            rows.pop()
        for number, row in enumerate(rows[1:], 1):
            if len(row) != len(COLUMNS) or not row[COLUMNS.index("model_digest")]:
                raise self._changed(f"row {number} below the headings is not a study's result")
        return [dict(zip(COLUMNS, row, strict=True)) for row in rows[1:]]

    def _changed(self, cause: str) -> DensaError:
        return DensaError(
            f"{self.path} is not as `densa assess` wrote it: {cause}. The run cannot be resumed "
            "from it; choose another --out"
        )
