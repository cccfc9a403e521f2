"""The node's labelled studies, laid out as a data set for a retraining job."""

from pathlib import Path

from sqlalchemy import select

from densa.errors import DensaError
from densa.tables import csv_lines
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.rows import Study
from densa_node.workflow.exams import readable_exam_of


def export_labelled(data: DataFolder, folder: Path) -> None:
    """A manifest of the labelled studies' chosen views, beside links to their files."""
    folder.mkdir(parents=True)
    rows: list[list[object]] = []
    with data.ledger.reading() as session:
        for study in session.scalars(select(Study).where(Study.label.is_not(None))):
            files, exam = {image.id: image.file for image in study.images}, readable_exam_of(study)
            for copy in [] if exam.conflict else exam.chosen:
                if (name := files[copy.id]) and data.spool.path(name).exists():
                    (folder / name).hardlink_to(data.spool.path(name))
                    patient = study.patient_id or f"study-{study.id}"
                    rows.append([name, patient, *copy.record.slot, study.label, study.id])
    if not rows:
        raise DensaError("no labelled study still has its images; label some, and keep them")
    heading = ["path", "patient_id", "laterality", "view", "density", "exam"]
    (folder / "labels.csv").write_text("".join(csv_lines([heading, *rows])), "utf-8")
