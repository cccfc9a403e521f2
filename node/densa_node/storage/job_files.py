"""The folders of retraining jobs, and the patient data in them."""

import csv
import shutil
from collections.abc import Collection
from io import StringIO
from pathlib import Path

from densa.files import write_atomically
from densa.protocol.retraining import FEATURES_FILE
from densa.ris import patient_key

MANIFEST = "site/labels.csv"
_WORKING_FILES = ("site", "active", "candidate", "cache", "out/checkpoints")


def job_folder(data_dir: Path, job_id: int) -> Path:
    return data_dir / "training" / str(job_id)


def tidy_job(folder: Path, keep_results: bool) -> None:
    """A job that has ended keeps no images."""
    for name in _WORKING_FILES if keep_results else (*_WORKING_FILES, "out"):
        shutil.rmtree(folder / name, ignore_errors=True)
    (folder / FEATURES_FILE).unlink(missing_ok=True)


def uses_studies(folder: Path, study_ids: Collection[int]) -> bool:
    """Whether the job's inputs hold any of these studies."""
    tables = (csv.DictReader(_lines(folder / name)) for name in (MANIFEST, FEATURES_FILE))
    exams = {row["exam"] for table in tables for row in table}
    return any(str(study_id) in exams for study_id in study_ids)


def erase_predictions(folder: Path, patient_ids: Collection[str]) -> None:
    """Remove these patients' rows from the job's `predictions.csv`."""
    path, keys = folder / "out/predictions.csv", {_plain(one) for one in patient_ids}
    rows = list(csv.reader(_lines(path)))
    kept = rows[:1] + [row for row in rows[1:] if row and _plain(row[0]) not in keys]
    if len(kept) < len(rows):
        csv.writer(content := StringIO()).writerows(kept)
        write_atomically(path, content.getvalue().encode())


def _plain(patient_id: str) -> str:
    return patient_key(patient_id.lstrip("'"))  # `csv_lines` guards formulas with an apostrophe


def _lines(path: Path) -> StringIO:
    return StringIO(path.read_text("utf-8") if path.exists() else "", newline="")
