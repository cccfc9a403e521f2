"""The node's labelled studies, laid out as a data set for a retraining job."""

from pathlib import Path

from sqlalchemy import select

from densa.errors import DensaError
from densa.grading.selection import choose_views
from densa.tables import csv_lines
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.rows import Study


def export_labelled(data: DataFolder, folder: Path) -> None:
    """A manifest of the labelled studies' chosen views, beside links to their files."""
    folder.mkdir(parents=True)
    rows: list[list[object]] = []
    with data.ledger.reading() as session:
        for study in session.scalars(select(Study).where(Study.label.is_not(None))):
            files = {image.sop_uid: image.file for image in study.images}
            chosen = choose_views([image.record for image in study.images]).chosen
            for (side, view), record in chosen.items():
                if name := files[record.sop_uid]:
                    (folder / name).hardlink_to(data.spool.path(name))
                    patient = study.patient_id or f"study-{study.id}"
                    rows.append([name, patient, side, view, study.label, study.id])
    if not rows:
        raise DensaError("no labelled study still has its images; label some, and keep them")
    heading = ["path", "patient_id", "laterality", "view", "density", "exam"]
    (folder / "labels.csv").write_text("".join(csv_lines([heading, *rows])), "utf-8")
