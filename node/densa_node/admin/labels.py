"""Record the radiologists' own categories, by hand or from a RIS export."""

from collections import Counter
from pathlib import Path

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from densa.errors import DensaError
from densa.frozen import Frozen
from densa.grading.terms import Category
from densa.ris import RisEntry, Unmatched, entries_of, read_density_table
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.ledger import get_study
from densa_node.storage.rows import EarlyLabel, Image, Study
from densa_node.workflow import labelling

SET_BY_HAND = "the study has another label that was set by hand; overwrite it to change that"


class Shown(Frozen):
    """What a page showed when it was opened."""

    label: Category | None = None
    keep: bool = False


class SkippedRow(Frozen):
    row: int
    accession: str
    value: str
    reason: str


class LabelImport(Frozen):
    labelled: int
    """Studies that now have the table's label: the new, the changed, and those that had it."""
    new: int
    changed: int
    waiting: int
    """Labels that are kept until their images come."""
    skipped: list[SkippedRow]
    message: str


class LabelCounts(Frozen):
    labelled: int
    trainable: int
    """Labelled studies that still have their images."""
    waiting: int


def set_label(
    data: DataFolder,
    study_id: int,
    label: Category | None,
    keep: bool | None,
    actor: str,
    shown: Shown | None = None,
) -> str:
    """A `keep` of None leaves that as it is. Says how the study stands afterwards."""
    with data.ledger.writing() as session:
        study = get_study(session, study_id)
        if shown and (shown.label, shown.keep) != (study.label, study.keep):
            raise DensaError(
                f"Nothing was saved. The study has changed since this page was opened. "
                f"{_standing(study)} Reload the page."
            )
        if keep and not (study.keep or labelling.has_images(study)):
            raise DensaError(
                "Nothing was saved. The images have been purged, so they cannot be kept. Send "
                "the study again, or save the label alone."
            )
        labelling.record_label(data.ledger, study, label, actor)
        labelling.record_keep(data.ledger, study, study.keep if keep is None else keep, actor)
        return _standing(study)


def _standing(study: Study) -> str:
    label = f"Its label is {study.label}." if study.label else "It has no label."
    if not study.keep:
        return f"{label} Its images are not kept past the retention time."
    return f"{label} Its images are kept{' for training' if study.label else ''}."


def import_labels(
    data: DataFolder, table: Path, keep: bool, actor: str, overwrite: bool = False
) -> LabelImport:
    """Label studies by accession number. Rows that could mean two things label nothing."""
    run = _Import(data, keep, actor, overwrite)
    for entry in entries_of(read_density_table(table)):
        with data.ledger.writing(durable=False) as session:
            run.take(session, entry)
    outcome = run.outcome()
    with data.ledger.writing() as session:
        data.ledger.audit(session, actor, f"imported labels for {outcome.labelled} studies")
    return outcome


class _Import:
    def __init__(self, data: DataFolder, keep: bool, actor: str, overwrite: bool) -> None:
        self.ledger, self.keep, self.actor, self.overwrite = data.ledger, keep, actor, overwrite
        self.counts: Counter[str] = Counter()
        self.skipped: list[SkippedRow] = []

    def take(self, session: Session, entry: RisEntry) -> None:
        label, studies = labelling.match(session, entry)
        if label is Unmatched.NO_STUDY:
            labelling.hold_label(self.ledger, session, entry, self.keep)
            self.counts["waiting"] += 1
        elif not isinstance(label, Category):
            self._skip(entry, label)
        elif not self.overwrite and any(_is_contradicted(study, label) for study in studies):
            self._skip(entry, SET_BY_HAND)
        else:
            session.execute(delete(EarlyLabel).filter_by(accession=entry.accession))
            for study in studies:
                self._label(study, label, entry)

    def _label(self, study: Study, label: Category, entry: RisEntry) -> None:
        self.counts["same" if study.label == label else "changed" if study.label else "new"] += 1
        labelling.record_label(self.ledger, study, label, self.actor, entry)
        if self.keep and labelling.has_images(study):
            labelling.record_keep(self.ledger, study, True, self.actor)
        elif self.keep:
            self.counts["purged"] += 1

    def _skip(self, entry: RisEntry, reason: str) -> None:
        self.skipped += [
            SkippedRow(
                row=row.number, accession=row["accession"], value=row["density"], reason=reason
            )
            for row in entry.rows
        ]

    def outcome(self) -> LabelImport:
        new, changed, same, waiting, purged = (
            self.counts[name] for name in ("new", "changed", "same", "waiting", "purged")
        )
        labelled = new + changed + same
        sentences = [
            f"Labelled {labelled} studies: {new} new, {changed} changed, {same} as they were."
            if labelled
            else "No study was labelled.",
            *([f"The images of {purged} were purged, and cannot be kept."] if purged else []),
            *(
                [f"{waiting} labels match no study yet, and wait for their images."]
                if waiting
                else []
            ),
            *(
                f"Skipped {count}: {reason}."
                for reason, count in Counter(row.reason for row in self.skipped).items()
            ),
        ]
        return LabelImport(
            labelled=labelled,
            new=new,
            changed=changed,
            waiting=waiting,
            skipped=sorted(self.skipped, key=lambda skipped: skipped.row),
            message=" ".join(sentences),
        )


def _is_contradicted(study: Study, label: Category) -> bool:
    return study.label not in (None, label) and not study.label_imported


def count_labels(data: DataFolder) -> LabelCounts:
    labelled = select(func.count()).select_from(Study).where(Study.label.is_not(None))
    held = Study.id.in_(select(Image.study_id).where(Image.file.is_not(None)))
    with data.ledger.reading() as session:
        return LabelCounts(
            labelled=session.scalar(labelled),
            trainable=session.scalar(labelled.where(held)),
            waiting=session.scalar(select(func.count()).select_from(EarlyLabel)),
        )
