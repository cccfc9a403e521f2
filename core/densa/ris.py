"""Join a RIS export to exams by accession number, for the node's labels and for training."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from densa.densities import Unclear, has_plain_scale, read_density
from densa.dicom.patient import Patient, all_agree
from densa.grading.terms import Category
from densa.tables import ACCESSION, DENSITY, Row, read_table

_OPTIONAL = {
    "reader": ("reader", "radiologist", "reading radiologist", "interpreting physician", "read by"),
    "patient": ("patient id", "mrn"),
}
_LONGEST_ACCESSION = 16


class Unmatched(StrEnum):
    """Why rows label nothing."""

    NO_ACCESSION = "no accession number"
    ROUNDED = "a spreadsheet has rounded the accession number"
    DENSITIES_DIFFER = "the accession number has rows with different densities"
    NO_STUDY = "no study has this accession number"
    SEVERAL_ACCESSIONS = "several accession numbers differ from this one only in leading zeros"
    SEVERAL_PATIENTS = "several patients have this accession number"
    OTHER_PATIENT = "the study with this accession number has another patient ID"


@dataclass(frozen=True)
class RisEntry:
    """An export's word on one accession number."""

    accession: str
    label: Category | Unclear | Unmatched
    may_lack_zeros: bool = False
    patient_id: str = ""
    reader: str = ""
    rows: Sequence[Row] = ()

    @property
    def spellings(self) -> list[str]:
        """The accession numbers that it may stand for."""
        widths = range(len(self.accession) + 1, _LONGEST_ACCESSION + 1)
        return [self.accession, *(self.accession.zfill(n) for n in widths if self.may_lack_zeros)]

    def label_for(
        self, patients: Mapping[str, Sequence[Patient]]
    ) -> Category | Unclear | Unmatched:
        """`patients` are those of the exams, by `accession_key`."""
        matches = [found for key in self.spellings if (found := patients.get(key))]
        if not isinstance(self.label, Category):
            return self.label
        if len(matches) != 1:
            return Unmatched.SEVERAL_ACCESSIONS if matches else Unmatched.NO_STUDY
        if not all_agree(matches[0]):
            return Unmatched.SEVERAL_PATIENTS
        if self.patient_id and patient_key(self.patient_id) != patient_key(matches[0][0].id):
            return Unmatched.OTHER_PATIENT
        return self.label


def read_density_table(path: Path) -> list[Row]:
    """A RIS export: `accession` and `density`, and perhaps `reader` and `patient`."""
    return read_table(path, {"accession": ACCESSION, "density": DENSITY}, _OPTIONAL)


def accession_key(accession: str) -> str:
    """Equal for accession numbers that match."""
    return accession.upper()


def entries_of(rows: Sequence[Row]) -> list[RisEntry]:
    """`rows` are those of one export."""
    grouped = defaultdict(list)
    for row in rows:
        grouped[accession_key(row["accession"])].append(row)
    trust_numbers = has_plain_scale(row["density"] for row in rows)
    # A spreadsheet drops the zeros of every number, or of none.
    has_zeros = any(re.fullmatch("0[0-9]+", accession) for accession in grouped)
    return [
        RisEntry(
            accession,
            _label(accession, (read_density(row["density"], trust_numbers) for row in same)),
            may_lack_zeros=accession.isdecimal() and not has_zeros,
            patient_id=same[-1]["patient"],
            reader=same[-1]["reader"][:64],
            rows=same,
        )
        for accession, same in grouped.items()
    ]


def _label(
    accession: str, densities: Iterable[Category | Unclear]
) -> Category | Unclear | Unmatched:
    if not accession:
        return Unmatched.NO_ACCESSION
    if re.fullmatch(r"\d([.,]\d+)?E\+\d+", accession):
        return Unmatched.ROUNDED
    stated = list(dict.fromkeys(densities))
    unclear = [density for density in stated if isinstance(density, Unclear)]
    return unclear[0] if unclear else Unmatched.DENSITIES_DIFFER if stated[1:] else stated[0]


def patient_key(patient_id: str) -> str:
    """A patient's ID as training knows it, so that one patient stays in one fold.

    Spreadsheets drop leading zeros, and taking two patients for one does no harm there.
    """
    return patient_id.upper().lstrip("0") or "0"
