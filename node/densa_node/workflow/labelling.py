"""Give a study the radiologist's category, now or when its images come."""

from collections import defaultdict

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from densa.densities import Unclear
from densa.grading.terms import Category
from densa.ris import RisEntry, Unmatched, accession_key
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.ledger import Ledger, session_of
from densa_node.storage.rows import EarlyLabel, Study
from densa_node.workflow.exams import readable_exam_of

EARLY_LABEL_DAYS = 90
_RIS = "(RIS export)"


def match(session: Session, entry: RisEntry) -> tuple[Category | Unclear | Unmatched, list[Study]]:
    """The entry's label, or why it has none; and the studies that it is about."""
    found = session.scalars(select(Study).where(Study.accession.in_(entry.spellings))).all()
    real = [study for study in found if not study.trial]
    studies, patients = [], defaultdict(list)
    for study in real or found:
        # A study that has lost a conflict, or been rejected whole, is nobody's exam.
        if (exam := readable_exam_of(study)).witnesses:
            studies.append(study)
            patients[accession_key(study.accession)].append(exam.source.patient)
    return entry.label_for(patients), studies


def has_images(study: Study) -> bool:
    return any(image.file for image in study.images)


def record_label(
    ledger: Ledger, study: Study, label: Category | None, actor: str, entry: RisEntry | None = None
) -> None:
    """`entry` is the row of an export that the label comes from."""
    if study.label != label:
        study.label, study.label_imported, study.reader = label, entry is not None, ""
        ledger.audit(session_of(study), actor, f"label {label or 'removed'}", study.id)
        ledger.note(study, f"Radiologist's label {label or 'removed'} ({actor})")
    if entry and entry.reader:
        study.reader = entry.reader


def record_keep(ledger: Ledger, study: Study, keep: bool, actor: str) -> None:
    if study.keep != keep:
        study.keep, words = keep, "kept for training" if keep else "no longer kept for training"
        ledger.audit(session_of(study), actor, words, study.id)
        ledger.note(study, f"Images {words} ({actor})")


def hold_label(ledger: Ledger, session: Session, entry: RisEntry, keep: bool) -> None:
    """Until its study comes."""
    session.merge(
        EarlyLabel(
            accession=entry.accession,
            may_lack_zeros=entry.may_lack_zeros,
            patient_id=entry.patient_id,
            label=entry.label,
            reader=entry.reader,
            keep=keep,
            received_at=ledger.now(),
        )
    )


def take_early_label(ledger: Ledger, study: Study) -> None:
    if study.trial or not (key := accession_key(study.accession)):
        return
    session = session_of(study)
    early = session.get(EarlyLabel, key) or session.get(EarlyLabel, key.lstrip("0"))
    if not early:
        return
    entry = RisEntry(
        early.accession, Category(early.label), early.may_lack_zeros, early.patient_id, early.reader
    )
    label, studies = match(session, entry)
    if isinstance(label, Category) and study in studies:
        session.delete(early)
        for one in studies:
            if not one.label:
                record_label(ledger, one, label, _RIS, entry)
            record_keep(ledger, one, one.keep or (early.keep and has_images(one)), _RIS)


def drop_imported_label(ledger: Ledger, study: Study) -> None:
    """For a study whose accession number was wrong: that label is another exam's."""
    if study.label_imported:
        record_label(ledger, study, None, "(accession number corrected)")


def forget_early_labels(session: Session, study: Study) -> None:
    """Those that name this study's patient or accession number."""
    is_theirs = EarlyLabel.accession == accession_key(study.accession)
    if study.patient_id:
        is_theirs |= EarlyLabel.patient_id == study.patient_id
    session.execute(delete(EarlyLabel).where(is_theirs))


def expire_early_labels(data: DataFolder) -> None:
    is_old = EarlyLabel.received_at < data.ledger.now() - EARLY_LABEL_DAYS * 86_400
    with data.ledger.reading() as session:
        if not session.scalar(select(EarlyLabel).where(is_old).limit(1)):
            return
    with data.ledger.writing(durable=False) as session:
        session.execute(delete(EarlyLabel).where(is_old))
