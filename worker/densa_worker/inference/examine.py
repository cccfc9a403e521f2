"""The job's first step: from each image's file to its features and thumbnail."""

from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np

from densa.errors import UnreadableFile, UnusableImage
from densa.grading.failure import Cause, Failure
from densa.model_card import Preprocessing
from densa.protocol.work import ImageFeatures, ImageJob
from densa_worker.imaging.breast import resized
from densa_worker.imaging.pictures import Picture, read_dicom
from densa_worker.imaging.preprocessing import Crop, crop_breast
from densa_worker.inference.model import Model
from densa_worker.inference.threads import in_threads

THUMBNAIL_SIZE = 310


def examine(images: Sequence[ImageJob], model: Model, threads: int = 1) -> list[ImageFeatures]:
    prepare = partial(_prepare, settings=model.card.preprocessing)
    prepared = in_threads(prepare, images, threads)
    examined = [found for found, _ in prepared]
    gradable = {
        index: (crop, image.slot)
        for index, (image, (_, crop)) in enumerate(zip(images, prepared, strict=True))
        if image.slot and crop is not None
    }
    crops, slots = [crop for crop, _ in gradable.values()], [slot for _, slot in gradable.values()]
    embedded = model.embed(crops, slots, threads)
    for index, features in zip(gradable, embedded, strict=True):
        change: dict[str, object] = {"vector": features.tobytes()}
        if not np.isfinite(features).all():
            change = {"failure": Failure(cause=Cause.WORKER, message="the network overflowed")}
        examined[index] = examined[index].model_copy(update=change)
    return examined


def _prepare(image: ImageJob, settings: Preprocessing) -> tuple[ImageFeatures, Crop | None]:
    thumbnail = b""
    try:
        picture = read_dicom(image.path, image.checksum)
        thumbnail = _thumbnail(picture)
        crop = crop_breast(picture, image.slot[1], settings) if image.slot else None
    except UnreadableFile as error:
        return ImageFeatures(failure=Failure(cause=Cause.FILE, message=str(error))), None
    except UnusableImage as error:
        failure = Failure(cause=Cause.IMAGE, message=str(error))
        return ImageFeatures(thumbnail=thumbnail, failure=failure if image.slot else None), None
    return ImageFeatures(thumbnail=thumbnail), crop


def _thumbnail(picture: Picture) -> bytes:
    rows, columns = (max(1, n * THUMBNAIL_SIZE // max(picture.shape)) for n in picture.shape)
    grey = cv2.convertScaleAbs(resized(picture, rows, columns), alpha=255)
    return cv2.imencode(".jpg", grey, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()
