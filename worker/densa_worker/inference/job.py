"""The job itself: examine images, conclude a study. Every worker and `densa assess` run this."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import cv2
import numpy as np

from densa.dicom.record import ImageRecord
from densa.errors import UnusableImage
from densa.grading.assessment import (
    Assessment,
    BreastGrade,
    Grade,
    ImageOutcome,
    cautions,
    deciding,
)
from densa.grading.selection import choose_views
from densa.grading.terms import SLOTS, Side, Slot
from densa.model_card import Preprocessing
from densa.protocol.work import ExamineJob, ImageFeatures, ImageJob, Outcome, StudyImage, StudyJob
from densa.reports.build import build_reports
from densa_worker.imaging.breast import resized
from densa_worker.imaging.pictures import Picture, read_dicom
from densa_worker.imaging.preprocessing import Crop, crop_breast
from densa_worker.inference.model import Features, Model

THUMBNAIL_SIZE = 310


def run_job(job: ExamineJob | StudyJob, model: Model, threads: int = 1) -> Outcome:
    if isinstance(job, ExamineJob):
        return Outcome(features=examine(job.images, model, threads))
    assessment = conclude(job.images, model)
    return Outcome(assessment=assessment, reports=build_reports(assessment, job))


def examine(images: Sequence[ImageJob], model: Model, threads: int = 1) -> list[ImageFeatures]:
    prepare = partial(_prepare, settings=model.card.preprocessing)
    with ThreadPoolExecutor(threads) as pool:
        prepared = list((pool.map if threads > 1 else map)(prepare, images))
    examined = [found for found, _ in prepared]
    gradable = {
        index: (crop, image.slot)
        for index, (image, (_, crop)) in enumerate(zip(images, prepared, strict=True))
        if image.slot and crop is not None
    }
    embedded = model.embed([c for c, _ in gradable.values()], [s for _, s in gradable.values()])
    for index, features in zip(gradable, embedded, strict=True):
        usable = np.isfinite(features).all()
        change = {"vector": features.tobytes()} if usable else {"reason": "the network overflowed"}
        examined[index] = examined[index].model_copy(update=change)
    return examined


def _prepare(image: ImageJob, settings: Preprocessing) -> tuple[ImageFeatures, Crop | None]:
    thumbnail = b""
    try:
        picture = read_dicom(image.path)
        thumbnail = _thumbnail(picture)
        crop = crop_breast(picture, image.slot[1], settings) if image.slot else None
    except UnusableImage as error:
        return ImageFeatures(thumbnail=thumbnail, reason=str(error) if image.slot else None), None
    return ImageFeatures(thumbnail=thumbnail), crop


def _thumbnail(picture: Picture) -> bytes:
    rows, columns = (max(1, n * THUMBNAIL_SIZE // max(picture.shape)) for n in picture.shape)
    grey = cv2.convertScaleAbs(resized(picture, rows, columns), alpha=255)
    return cv2.imencode(".jpg", grey, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()


def conclude(images: Sequence[StudyImage], model: Model) -> Assessment:
    """`images` are one patient's exam."""
    records = sorted(
        (image.record.left_out(image.features.reason) for image in images),
        key=lambda record: record.sop_uid,
    )
    selection = choose_views(records)
    examined = {image.record.sop_uid: image.features for image in images}
    features = {
        slot: np.frombuffer(examined[record.sop_uid].vector, np.float32)
        for slot, record in selection.chosen.items()
    }
    breasts, lacking = _grade(features, model)
    reasons = selection.reasons | {
        record.sop_uid: lacking[side]
        for (side, _), record in selection.chosen.items()
        if side in lacking
    }
    used = [record for record in records if record.sop_uid not in reasons]
    lead = (used or records)[0]
    result: dict[str, Any]
    if breasts:
        result = deciding(breasts).model_dump(exclude={"views", "view_scores"})
        result["notes"] = [*_missing_side(breasts, records, reasons), *cautions(breasts, selection)]
        if model.card.architecture.views == len(SLOTS):
            result["notes"] += ["This model grades both breasts together."]
    else:
        result = {"reason": _joined(reasons.values())}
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


def _grade(
    features: dict[Slot, Features], model: Model
) -> tuple[dict[Side, BreastGrade], dict[Side, str]]:
    """The breasts that can be graded, and for the others what the model lacks."""
    views, calibration = model.card.architecture.views, model.card.calibration
    breasts, lacking = {}, {}
    for side in Side:
        own = [slot for slot in features if slot[0] is side]
        wanted = [slot for slot in SLOTS if views == len(SLOTS) or slot[0] is side]
        present = [slot for slot in wanted if slot in features]
        if own and len(present) < views:
            missing = ", ".join(" ".join(slot) for slot in wanted if slot not in features)
            lacking[side] = f"model {model.card.name} also needs {missing}"
        elif own:
            logits = model.logits([features[slot] for slot in present])
            alone = (Grade.of(row).score for row in calibration.probabilities(logits))
            breasts[side] = BreastGrade.of(
                calibration.probabilities(logits.mean(0)).tolist(),
                views=[view for _, view in own],
                view_scores=dict(zip((v for _, v in own), alone, strict=True))
                if views == 1
                else {},
            )
    return breasts, lacking


def _missing_side(
    breasts: dict[Side, BreastGrade], records: Sequence[ImageRecord], reasons: dict[str, str]
) -> Iterator[str]:
    for side in Side:
        if side not in breasts:
            why = _joined(reasons[r.sop_uid] for r in records if r.side is side) or "no image"
            yield f"Only one breast was assessed. {side.word.capitalize()} breast: {why}."


def _joined(reasons: Iterable[str]) -> str:
    return "; ".join(sorted(set(reasons)))
