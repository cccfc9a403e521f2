"""The job's second step: from an exam's features to its assessment."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from densa.dicom.record import ImageRecord
from densa.grading.assembly import assemble, identity_source
from densa.grading.assessment import (
    Assessment,
    BreastGrade,
    ImageOutcome,
    cautions,
    deciding,
)
from densa.grading.terms import SLOTS, Side
from densa.protocol.work import StudyImage
from densa_worker.inference.grade import grade_breasts
from densa_worker.inference.model import Model


def conclude(images: Sequence[StudyImage], model: Model) -> Assessment:
    """`images` are one patient's exam."""
    exam = assemble(images)
    selection, obstacle = exam.selection, exam.conflict or exam.fault
    records = sorted((image.record for image in exam.copies.values()), key=lambda r: r.sop_uid)
    breasts: dict[Side, BreastGrade] = {}
    if obstacle:
        lacking = dict.fromkeys(Side, obstacle)
    else:
        features = {
            slot: np.frombuffer(exam.copies[record.sop_uid].vector, np.float32)
            for slot, record in selection.chosen.items()
        }
        breasts, lacking = grade_breasts(features, model, selection.scanner)
    reasons = selection.reasons | {
        record.sop_uid: lacking[side]
        for (side, _), record in selection.chosen.items()
        if side in lacking
    }
    used = [image.record for image in exam.chosen if image.record.sop_uid not in reasons]
    lead = identity_source(used) if used else exam.source
    result: dict[str, Any]
    if breasts:
        result = deciding(breasts).model_dump(exclude={"views", "view_scores"})
        result["notes"] = [*_missing_side(breasts, records, reasons), *cautions(breasts, selection)]
        if model.card.architecture.views == len(SLOTS):
            result["notes"] += ["This model grades both breasts together."]
    else:
        result = {"reason": obstacle or _joined(reasons.values())}
    return Assessment(
        study_uid=lead.study_uid,
        patient_id=lead.patient.id,
        accession=lead.accession,
        study_date=lead.study_date,
        model=model.card.name,
        model_digest=model.card.digest,
        breasts=breasts,
        images=[
            ImageOutcome(
                sop_uid=record.sop_uid,
                side=record.side,
                view=record.view,
                used=record.sop_uid not in reasons,
                reason=reasons.get(record.sop_uid),
            )
            for record in records
        ],
        **result,
    )


def _missing_side(
    breasts: dict[Side, BreastGrade], records: Sequence[ImageRecord], reasons: dict[str, str]
) -> Iterator[str]:
    for side in Side:
        if side not in breasts:
            why = _joined(reasons[r.sop_uid] for r in records if r.side is side) or "no image"
            yield f"Only one breast was assessed. {side.word.capitalize()} breast: {why}."


def _joined(reasons: Iterable[str]) -> str:
    return "; ".join(sorted(set(reasons)))
