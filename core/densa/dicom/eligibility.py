"""The header rules that say which objects are whole-breast 2D mammograms fit for grading."""

import re

from pydicom import uid
from pydicom.dataset import Dataset

from densa.dicom.evidence import Evidence
from densa.dicom.image_rules import REASONS
from densa.dicom.values import number, numbers, text
from densa.dicom.view_codes import is_coded_as_breast
from densa.errors import UnusableImage

SLICE = "tomosynthesis or other multi-frame image"
PRESENTATION_CLASSES = {
    uid.DigitalMammographyXRayImageStorageForPresentation,
    uid.BreastTomosynthesisImageStorage,  # may hold a synthetic 2D image
    uid.DigitalXRayImageStorageForPresentation,
    uid.ComputedRadiographyImageStorage,
    uid.SecondaryCaptureImageStorage,
}
_PROCESSING_CLASSES = {
    uid.DigitalMammographyXRayImageStorageForProcessing,
    uid.DigitalXRayImageStorageForProcessing,
    uid.BreastProjectionXRayImageStorageForProcessing,
}
_BREAST_CLASSES = {
    uid.DigitalMammographyXRayImageStorageForPresentation,
    uid.DigitalMammographyXRayImageStorageForProcessing,
    uid.BreastTomosynthesisImageStorage,
}
RADIOGRAPHY = ("CR", "DX")
"""The modalities under which plate systems send mammograms."""


def is_breast(body_part: str) -> bool:
    return re.search(r"BREAST|MAMM", body_part.upper()) is not None


def is_mammography(dataset: Dataset) -> bool:
    """Whether the header says that this is an X-ray image of a breast, of whatever kind."""
    modality = text(dataset, "Modality").upper()
    if modality == "MG" or (not modality and text(dataset, "SOPClassUID") in _BREAST_CLASSES):
        return True
    shows_breast = is_breast(text(dataset, "BodyPartExamined")) or is_coded_as_breast(dataset)
    return modality in (*RADIOGRAPHY, "") and shows_breast


def check_picture(dataset: Dataset, evidence: Evidence) -> None:
    """Raise `UnusableImage` unless this is one greyscale mammographic image, made for viewing."""
    sop_class = uid.UID(text(dataset, "SOPClassUID"))
    intent = text(dataset, "PresentationIntentType").upper()
    if sop_class in _PROCESSING_CLASSES or intent == "FOR PROCESSING":
        raise UnusableImage("For Processing image (raw detector data)")
    if sop_class not in PRESENTATION_CLASSES:
        kind = sop_class.name.removesuffix(" Storage") if sop_class.keyword else "unknown class"
        raise UnusableImage(f"not a mammogram ({kind})")
    if not is_mammography(dataset):
        raise UnusableImage("not a mammogram (modality is not MG, nor CR or DX of a breast)")
    is_volume = sop_class == uid.BreastTomosynthesisImageStorage and not evidence.is_2d
    if is_volume or evidence.is_slice or number(dataset, "NumberOfFrames", 1) > 1:
        raise UnusableImage(SLICE)
    if not (numbers(dataset, "Rows") and numbers(dataset, "Columns")):
        raise UnusableImage("no image data")
    if not text(dataset, "PhotometricInterpretation").upper().startswith("MONOCHROME"):
        raise UnusableImage("not a greyscale image")


def check_purpose(evidence: Evidence) -> None:
    """Raise `UnusableImage` unless it is meant to show a patient's whole breast."""
    if evidence.modifiers:
        raise UnusableImage(f"{' and '.join(sorted(evidence.modifiers))} view")
    for meaning, reason in REASONS.items():
        if meaning in evidence.meanings:
            raise UnusableImage(reason)
