"""The node's labelled studies, laid out as a data set for a retraining job."""

import csv
from collections.abc import Collection
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import selectinload

from densa.errors import DensaError
from densa.protocol.retraining import FEATURES_FILE
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.job_files import MANIFEST
from densa_node.storage.rows import SHADOWS_REAL_STUDY, Image, Study
from densa_node.workflow.exams import readable_exam_of

_COLUMNS = ["patient_id", "laterality", "view", "density", "exam", "scanner"]


def export_labelled(data: DataFolder, folder: Path, digests: Collection[str] = ()) -> int:
    """Write the labelled studies' chosen views into a job's folder, and count their patients.

    A study is given as its stored features if a model with one of these `digests` made them, and
    otherwise as links to its images.
    """
    images: list[list[object]] = []
    features: list[list[object]] = []
    site = (folder / MANIFEST).parent
    labelled = select(Study).where(Study.label.is_not(None), ~SHADOWS_REAL_STUDY)
    labelled = labelled.options(selectinload(Study.images).undefer(Image.features))
    with data.ledger.reading() as session:
        for study in session.scalars(labelled.execution_options(yield_per=200)):
            exam, rows = readable_exam_of(study), {image.id: image for image in study.images}
            chosen = [] if exam.conflict else [rows[copy.id] for copy in exam.chosen]
            has_features = all(i.features and i.model_digest in digests for i in chosen)
            for image in chosen:
                patient = study.patient_id or f"study-{study.id}"
                cells = [patient, *image.record.slot, study.label, study.id, exam.selection.scanner]
                if has_features and image.features:
                    features.append([image.features.hex(), *cells])
                elif image.file and data.spool.path(image.file).exists():
                    site.mkdir(exist_ok=True)
                    (site / image.file).hardlink_to(data.spool.path(image.file))
                    images.append([image.file, *cells])
    if not (images or features):
        lack = "has been graded by this network, or " if digests else ""
        raise DensaError(f"no labelled study {lack}still has its images; label some, and keep them")
    for name, first, rows_of_table in (
        (MANIFEST, "path", images),
        (FEATURES_FILE, "features", features),
    ):
        if rows_of_table:
            with (folder / name).open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows([[first, *_COLUMNS], *rows_of_table])
    return len({row[1] for row in images + features})
