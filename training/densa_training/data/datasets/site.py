"""A site's own data: a manifest of images, or DICOM studies with a table from the RIS."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from densa.densities import has_plain_scale
from densa.grading.assembly import Exam, Grouping, assemble
from densa.grading.file_exams import FileCopy, read_exams
from densa.grading.terms import Category
from densa.ris import accession_key, entries_of, patient_key
from densa.settings import load_settings
from densa.tables import ACCESSION, DENSITY, Row, read_table
from densa_training.data.datasets.samples import Found, LeftOut, Sample, labelled

_MANIFEST = {
    "path": ["path", "file", "file name", "file path", "image", "image path"],
    "patient": ["patient_id", "patient"],
    "side": ["laterality", "side"],
    "view": ["view", "view position"],
    "density": DENSITY,
}
_OPTIONAL = {
    "exam": ["exam", "study", "study id", "study uid", *ACCESSION, "study date", "date"],
    "scanner": ["scanner", "station name"],
}


def site_patient(patient_id: str) -> str:
    """One name space for all of a site's folders, so that a patient in two stays in one fold."""
    return f"site/{patient_key(patient_id)}"


def read_manifest(table: Path, source: str) -> list[Found]:
    rows = read_table(table, _MANIFEST, _OPTIONAL)
    trust_numbers = has_plain_scale(row["density"] for row in rows)
    return [_listed(row, table, source, trust_numbers) for row in rows]


def _listed(row: Row, table: Path, source: str, trust_numbers: bool) -> Found:
    if not row["patient"]:
        return LeftOut(source, f"{table} row {row.number}", "no patient ID")
    return labelled(
        table.parent / row["path"].replace("\\", "/"),
        source,
        site_patient(row["patient"]),
        side=row["side"],
        view=row["view"],
        density=row["density"],
        exam=f"{row['patient']} {row['exam']}",
        scanner=row["scanner"],
        trust_numbers=trust_numbers,
    )


def read_studies(rows: Sequence[Row], files: Sequence[Path], source: str) -> Iterator[Found]:
    """The views that the node would choose, labelled through their accession number."""
    exams, skipped = read_exams(files, Grouping.STUDY, load_settings().image_rules)
    for path, reason in skipped.items():
        yield LeftOut(source, str(path), reason)
    assembled = [assemble(copies) for copies in exams]
    patients = defaultdict(list)
    for exam in assembled:
        patients[accession_key(exam.source.accession)].append(exam.source.patient)
    labels: dict[str, str] = {}
    for entry in entries_of(rows):
        label = entry.label_for(patients)
        matched = [key for key in entry.spellings if key and key in patients]
        labels |= dict.fromkeys(matched, label)
        if not matched:
            yield LeftOut(source, entry.accession or f"row {entry.rows[0].number}", label)
    for exam in assembled:
        yield from _samples(exam, labels.get(accession_key(exam.source.accession)), source)


def _samples(exam: Exam[FileCopy], label: str | None, source: str) -> Iterator[Found]:
    patient, study_uid = exam.source.patient, exam.source.study_uid
    for uid, copy in exam.copies.items():
        reason = exam.selection.reasons.get(uid) or exam.conflict
        if reason:
            yield LeftOut(source, str(copy.path), reason)
        elif not patient.id:
            yield LeftOut(source, str(copy.path), "no patient ID")
        elif isinstance(label, Category):
            key = f"{patient.id} {study_uid}"
            place = copy.path, source, site_patient(patient.id), key, copy.record.slot
            yield Sample(*place, label, scanner=exam.selection.scanner)
        else:
            reason = label or "its accession number is not in the table"
            yield LeftOut(source, str(copy.path), reason)
