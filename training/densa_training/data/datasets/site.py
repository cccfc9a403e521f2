"""A site's own data: a manifest of images, or DICOM studies with a table from the RIS."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from densa.grading.assembly import Exam, Grouping, assemble
from densa.grading.file_exams import FileCopy, read_exams
from densa.grading.terms import Category
from densa.ris import Unmatched, accession_key, entries_by_accession, patient_key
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
_EXAM = {"exam": ["exam", "study", "study id", "study uid", *ACCESSION, "study date", "date"]}


def site_patient(patient_id: str) -> str:
    """One name space for all of a site's folders, so that a patient in two stays in one fold."""
    return f"site/{patient_key(patient_id)}"


def read_manifest(table: Path, source: str) -> list[Found]:
    return [_listed(row, table, source) for row in read_table(table, _MANIFEST, _EXAM)]


def _listed(row: Row, table: Path, source: str) -> Found:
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
    entries = entries_by_accession(rows)
    labels = {key: entry.label_for(patients[key]) for key, entry in entries.items() if key}
    for exam in assembled:
        yield from _samples(exam, labels.get(accession_key(exam.source.accession)), source)
    for accession in sorted(key for key in labels if not patients[key]):
        yield LeftOut(source, accession, Unmatched.NO_STUDY)


def _samples(
    exam: Exam[FileCopy], label: Category | Unmatched | None, source: str
) -> Iterator[Found]:
    patient, study_uid = exam.source.patient, exam.source.study_uid
    for uid, copy in exam.copies.items():
        reason = exam.selection.reasons.get(uid) or exam.conflict
        if reason:
            yield LeftOut(source, str(copy.path), reason)
        elif not patient.id:
            yield LeftOut(source, str(copy.path), "no patient ID")
        elif isinstance(label, Category):
            key = f"{patient.id} {study_uid}"
            yield Sample(copy.path, source, site_patient(patient.id), key, copy.record.slot, label)
        else:
            reason = label or "its accession number is not in the table"
            yield LeftOut(source, str(copy.path), reason)
