"""The header rules that say which objects are whole-breast 2D mammograms fit for grading."""

import re

from pydicom import uid
from pydicom.dataset import Dataset

from densa.dicom.positioning import IMPLANT_DISPLACED, NIPPLE_IN_PROFILE, read_modifiers
from densa.dicom.values import numbers, text, texts
from densa.errors import UnusableImage

# Contact views reach about 1.1; magnification stands start at 1.5.
MAX_MAGNIFICATION = 1.25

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
# What ImageType, and failing that the free text, calls each kind of special image.
_IMAGE_TYPES = {
    "biopsy image": r"STEREO|SCOUT|PREFIRE|POSTFIRE|POSTBIOPSY|POSTMARKER",
    "recombined or high-energy contrast image": r"SUBTRACTION|ADDITION|RECOMBINED|HIGH_ENERGY",
}
_DESCRIPTIONS = {
    "spot compression view": r"SPOT|SPT",
    "magnification view": r"MAG|MAGNIFICATION",
    "specimen image": r"SPECIMEN",
    "biopsy image": r"BIOPSY|STEREO|STEREOTACTIC",
    "phantom or quality control image": r"PHANTOM|QC|FLAT.?FIELD",
    "recombined or high-energy contrast image": r"RECOMBINED|SUBTRACTION|(?:CC|MLO).DES",
}
_SYNTHETIC = r"[CSV]-?VIEW|V-PREVIEW|INSIGHT.?2D|INTELLIGENT.?2D|SYNTHETIC|SYNTHESI[SZ]ED"


def _mentions(words: str, description: str) -> bool:
    return re.search(rf"(?<![A-Z])(?:{words})(?![A-Z])", description.upper()) is not None


def is_synthetic(dataset: Dataset) -> bool:
    """Whether this is a 2D image computed from tomosynthesis."""
    generated = "GENERATED_2D" in text(dataset, "ImageType").upper()
    return generated or _mentions(_SYNTHETIC, text(dataset, "SeriesDescription"))


def check_picture(dataset: Dataset) -> None:
    """Raise `UnusableImage` unless this is one greyscale mammographic image, made for viewing."""
    _check_class(dataset)
    if not (numbers(dataset, "Rows") and numbers(dataset, "Columns")):
        raise UnusableImage("no image data")
    if not text(dataset, "PhotometricInterpretation").startswith("MONOCHROME"):
        raise UnusableImage("not a greyscale image")


def _check_class(dataset: Dataset) -> None:
    sop_class = uid.UID(text(dataset, "SOPClassUID"))
    intent = text(dataset, "PresentationIntentType").upper()
    if sop_class in _PROCESSING_CLASSES or intent == "FOR PROCESSING":
        raise UnusableImage("For Processing image (raw detector data)")
    if sop_class not in PRESENTATION_CLASSES:
        kind = sop_class.name.removesuffix(" Storage") if sop_class.keyword else "unknown class"
        raise UnusableImage(f"not a mammogram ({kind})")
    if text(dataset, "Modality").upper() != "MG":
        raise UnusableImage("not a mammogram (modality is not MG)")
    sliced = sop_class == uid.BreastTomosynthesisImageStorage or any(
        value.upper().startswith("TOMO") for value in texts(dataset, "ImageType")
    )
    if sop_class == uid.SecondaryCaptureImageStorage:  # how older Hologic systems wrap slices
        sliced |= _mentions("TOMO|TOMOSYNTHESIS", text(dataset, "SeriesDescription"))
    if max(numbers(dataset, "NumberOfFrames"), default=1) > 1 or (
        sliced and not is_synthetic(dataset)
    ):
        raise UnusableImage("tomosynthesis or other multi-frame image")


def check_purpose(dataset: Dataset) -> None:
    """Raise `UnusableImage` unless it is meant to show a patient's whole breast."""
    for keyword in ("QualityControlImage", "QualityControlSubject"):
        if text(dataset, keyword).upper() in ("YES", "BOTH"):
            raise UnusableImage("phantom or quality control image")
    if special := read_modifiers(dataset) - {IMPLANT_DISPLACED, NIPPLE_IN_PROFILE}:
        raise UnusableImage(f"{' and '.join(sorted(special))} view")
    for reason, words in _IMAGE_TYPES.items():
        if re.search(words, text(dataset, "ImageType").upper()):
            raise UnusableImage(reason)
    described = " ".join(
        text(dataset, keyword)
        for keyword in ("PaddleDescription", "SeriesDescription", "BodyPartExamined")
    )
    for reason, words in _DESCRIPTIONS.items():
        if _mentions(words, described):
            raise UnusableImage(reason)
    factors = numbers(dataset, "EstimatedRadiographicMagnificationFactor")
    if max(factors, default=1) > MAX_MAGNIFICATION:
        raise UnusableImage("magnification view")
