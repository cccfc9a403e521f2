"""The radiologists' own categories: recording them, and their agreement with the model."""

from collections import Counter
from pathlib import Path

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from densa.frozen import Frozen
from densa.grading.agreement import Agreement, measure_agreement
from densa.grading.terms import Category
from densa.ris import Unmatched, entries_by_accession, read_density_table
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.ledger import get_study
from densa_node.storage.rows import Image, Study
from densa_node.workflow.exams import readable_exam_of


class SkippedRow(Frozen):
    row: int
    reason: str


class LabelImport(Frozen):
    labelled: int
    skipped: list[SkippedRow]
    message: str


class SiteAgreement(Agreement):
    labelled: int
    trainable: int
    """Labelled studies that still have their images."""


def set_label(
    data: DataFolder, study_id: int, label: Category | None, keep: bool, actor: str
) -> None:
    with data.ledger.writing() as session:
        _label(data, session, get_study(session, study_id), label, keep, actor)


def import_labels(data: DataFolder, table: Path, keep: bool, actor: str) -> LabelImport:
    """Label studies by accession number. Rows that could mean two things label nothing."""
    labelled = 0
    skipped: list[SkippedRow] = []
    for accession, entry in entries_by_accession(read_density_table(table)).items():
        with data.ledger.writing(durable=False) as session:
            found = session.scalars(select(Study).filter_by(accession=accession)).all()
            real = [study for study in found if not study.trial]
            exams = {study: readable_exam_of(study) for study in real or found}
            # A study that has lost a conflict, or been rejected whole, is nobody's exam.
            studies = [study for study, exam in exams.items() if exam.witnesses]
            label = entry.label_for([exams[study].source.patient for study in studies])
            if isinstance(label, Unmatched):
                skipped += [SkippedRow(row=row.number, reason=label) for row in entry.rows]
                continue
            for study in studies:
                _label(data, session, study, label, keep or study.keep, actor)
            labelled += len(studies)
    with data.ledger.writing() as session:
        data.ledger.audit(session, actor, f"imported labels for {labelled} studies")
    message = f"Labelled {labelled} studies."
    for reason, count in Counter(row.reason for row in skipped).items():
        first = next(row.row for row in skipped if row.reason == reason)
        message += f" Skipped {count}, from row {first}: {reason}."
    return LabelImport(labelled=labelled, skipped=skipped, message=message)


def _label(
    data: DataFolder, session: Session, study: Study, label: Category | None, keep: bool, actor: str
) -> None:
    keep = keep and label is not None
    if (study.label, study.keep) != (label, keep):
        study.label, study.keep = label, keep
        words = f"label {label or 'removed'}{', kept for training' if keep else ''}"
        data.ledger.audit(session, actor, words, study.id)
        data.ledger.note(study, f"Radiologist's {words} ({actor})")


def agreement(data: DataFolder) -> SiteAgreement:
    """Per study, between the label and the category that the node last gave."""
    labelled = Study.label.is_not(None)
    with data.ledger.reading() as session:
        query = select(Study.label, Study.category, func.count()).where(labelled)
        counts = session.execute(query.group_by(Study.label, Study.category)).all()
        held = Study.images.any(Image.file.is_not(None))
        trainable = session.scalar(select(func.count()).select_from(Study).where(labelled, held))
    pairs = Counter({(Category(a), Category(b)): n for a, b, n in counts if a and b})
    return SiteAgreement(
        labelled=sum(n for *_, n in counts),
        trainable=trainable,
        **measure_agreement(pairs).model_dump(),
    )
