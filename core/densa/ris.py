"""Join a RIS export to exams by accession number, for the node's labels and for training."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from densa.dicom.patient import Patient, all_agree
from densa.grading.terms import Category
from densa.tables import ACCESSION, DENSITY, Row, parse_density, read_table


class Unmatched(StrEnum):
    """Why rows label nothing."""

    NO_ACCESSION = "no accession number"
    NO_DENSITY = "density is not one of a-d, 1-4 or I-IV"
    DENSITIES_DIFFER = "the accession number has rows with different densities"
    NO_STUDY = "no study has this accession number"
    SEVERAL_PATIENTS = "several patients have this accession number"


@dataclass(frozen=True)
class RisEntry:
    """An export's rows for one accession number."""

    accession: str
    rows: Sequence[Row]

    def label_for(self, patients: Sequence[Patient]) -> Category | Unmatched:
        """`patients` are those of the exams that have this accession number."""
        labels = {parse_density(row["density"]) for row in self.rows}
        if not self.accession:
            return Unmatched.NO_ACCESSION
        if None in labels:
            return Unmatched.NO_DENSITY
        if len(labels) > 1:
            return Unmatched.DENSITIES_DIFFER
        if not patients:
            return Unmatched.NO_STUDY
        if not all_agree(patients):
            return Unmatched.SEVERAL_PATIENTS
        return next(filter(None, labels))


def read_density_table(path: Path) -> list[Row]:
    """A RIS export: `accession` and `density`."""
    return read_table(path, {"accession": ACCESSION, "density": DENSITY})


def accession_key(accession: str) -> str:
    """Equal for accession numbers that match."""
    return accession.upper()


def entries_by_accession(rows: Iterable[Row]) -> dict[str, RisEntry]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[accession_key(row["accession"])].append(row)
    return {accession: RisEntry(accession, same) for accession, same in grouped.items()}


def patient_key(patient_id: str) -> str:
    """A patient's ID as training knows it, so that one patient stays in one fold.

    Spreadsheets drop leading zeros, and taking two patients for one does no harm there.
    """
    return patient_id.upper().lstrip("0") or "0"
