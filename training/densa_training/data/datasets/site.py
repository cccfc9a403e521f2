"""A site's own data: a manifest of images, or DICOM studies with a table from the RIS."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from densa.dicom.record import Grouping, ImageRecord, read_record
from densa.errors import UnusableImage
from densa.grading.selection import choose_views
from densa.tables import ACCESSION, DENSITY, Row, read_table
from densa_training.data.datasets.samples import Found, LeftOut, labelled

_MANIFEST = {
    "path": ["path", "file", "file name", "file path", "image", "image path"],
    "patient": ["patient_id", "patient"],
    "side": ["laterality", "side"],
    "view": ["view", "view position"],
    "density": DENSITY,
}
_EXAM = {"exam": ["exam", "study", "study id", "study uid", *ACCESSION, "study date", "date"]}


def site_patient(patient_id: str) -> str:
    """One name space for all of a site's folders, so that a patient in two stays in one fold.

    Spreadsheets drop leading zeros, and taking two patients for one does no harm here.
    """
    return f"site/{patient_id.upper().lstrip('0') or '0'}"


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
    densities = defaultdict(set)
    for row in rows:
        densities[row["accession"].upper()].add(row["density"].lower())
    exams: dict[str, dict[str, tuple[Path, ImageRecord]]] = defaultdict(dict)
    owners = defaultdict(set)
    for path in files:
        try:
            record = read_record(path)
        except UnusableImage as error:
            yield LeftOut(source, str(path), str(error))
            continue
        exams[record.exam_key(Grouping.STUDY)][record.sop_uid] = path, record
        owners[record.accession.upper()].add(record.patient)
    for key, images in exams.items():
        reasons = choose_views([record for _, record in images.values()]).reasons
        for path, record in images.values():
            accession = record.accession.upper()
            stated = densities.get(accession) if accession else None
            if record.sop_uid in reasons:
                yield LeftOut(source, str(path), reasons[record.sop_uid])
            elif not record.patient.id:
                yield LeftOut(source, str(path), "no patient ID")
            elif not stated:
                yield LeftOut(source, str(path), "its accession number is not in the table")
            elif len(stated) > 1 or len(owners[accession]) > 1:
                yield LeftOut(source, str(path), "its accession number is ambiguous")
            else:
                (side, view), (density,) = record.slot, stated
                patient = site_patient(record.patient.id)
                yield labelled(
                    path, source, patient, side=side, view=view, density=density, exam=key
                )
    for accession in sorted(densities.keys() - owners.keys()):
        yield LeftOut(source, accession, "in the table but no images found")
