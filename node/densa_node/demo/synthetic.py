"""Draw a mammography exam of nobody, for the demo, the tests and the benchmarks."""

from datetime import date
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

from densa.dicom.values import item
from densa.grading.terms import SLOTS, Side, View
from densa.reports.wording import VIEWS

_ROWS, _COLUMNS = 768, 624


def draw_breast(
    side: Side, view: View, density: float, seed: int, shape: tuple[int, int] = (_ROWS, _COLUMNS)
) -> NDArray[np.uint16]:
    """Twelve bits. `density`, from 0 to 1, is how much of it is drawn as gland."""
    random = np.random.default_rng([seed, SLOTS.index((side, view))])

    def clouds(size: float) -> NDArray[Any]:
        coarse = random.standard_normal(
            (int(_ROWS / size) + 2, int(_COLUMNS / size) + 2), np.float32
        )
        return cv2.resize(coarse, (_COLUMNS, _ROWS), interpolation=cv2.INTER_CUBIC)

    y, x = np.mgrid[0 : 1 : _ROWS * 1j, 0 : 1 : _COLUMNS * 1j].astype(np.float32)
    depth, middle = random.uniform(0.62, 0.8), 0.5 if view is View.CC else 0.58
    above = 0.44 if view is View.CC else 0.66
    radius = np.hypot(x / depth, (y - middle) / np.where(y < middle, above, 0.94 - middle))
    thickness = np.clip((1 - radius) * 9, 0, 1) ** 0.5
    spread = np.hypot((x / depth - 0.55) / 0.75, (y - middle) / 0.42) + 0.1 * clouds(60)
    mottle = 0.5 * clouds(22) + 0.4 * clouds(9) + 0.3 * clouds(4)
    gland = 1 / (1 + np.exp(-2.2 * (mottle + 6 * (0.8 * density - 0.08 - spread))))
    strands = sum(np.exp(-np.abs(clouds(size)) * size / 2.5) for size in (18, 34, 55))
    # Strands show in a fatty breast, and the gland of a dense one is even.
    fat = 0.3 + (0.035 + 0.06 * (1 - density) ** 2) * strands + 0.012 * mottle
    tissue = fat + gland * (0.36 + 0.05 * (1 - 0.9 * density**2) * mottle)
    if view is View.MLO:
        muscle = np.clip((0.3 - x - 0.5 * y) * 40, 0, 1)
        tissue += muscle * (0.66 - 0.4 * x - tissue) * 0.85
    picture = cv2.resize((tissue * thickness).astype(np.float32), shape[::-1])
    picture += (picture > 0.02) * 0.006 * random.standard_normal(shape, np.float32)
    pixels = (np.clip(picture, 0, 1) * 4095).astype(np.uint16)
    return np.ascontiguousarray(pixels[:, ::-1] if side is Side.RIGHT else pixels)


def mammogram(pixels: NDArray[np.uint16], side: Side, view: View, **attributes: Any) -> Dataset:
    """A Digital Mammography image, For Presentation."""
    code = item(
        CodeValue=VIEWS[view].sct, CodingSchemeDesignator="SCT", CodeMeaning=VIEWS[view].meaning
    )
    dataset = item(
        SOPClassUID=uid.DigitalMammographyXRayImageStorageForPresentation,
        SeriesInstanceUID=uid.generate_uid(None),
        Modality="MG",
        Manufacturer="Synthetic",
        StationName="SYNTHETIC",
        PatientName="SYNTHETIC^NOT A PATIENT",
        PatientID="SYNTHETIC",
        PatientBirthDate="19700101",
        PatientSex="F",
        StudyDate=f"{date.today():%Y%m%d}",
        StudyTime="090000",
        StudyID="1",
        AccessionNumber="DEMO",
        ReferringPhysicianName="",
        ImageType=["DERIVED", "PRIMARY", ""],
        PresentationIntentType="FOR PRESENTATION",
        PresentationLUTShape="IDENTITY",
        ImageLaterality=side.value,
        ViewPosition=view.value,
        ViewCodeSequence=[code],
        WindowCenter=2048,
        WindowWidth=4096,
    )
    dataset.file_meta = FileMetaDataset(item(TransferSyntaxUID=uid.ExplicitVRLittleEndian))
    dataset.set_pixel_data(pixels, "MONOCHROME2", 12)
    dataset.update(item(**attributes))
    return dataset


def draw_exam(
    density: float, seed: int = 0, shape: tuple[int, int] = (_ROWS, _COLUMNS), **attributes: Any
) -> list[Dataset]:
    attributes.setdefault("StudyInstanceUID", uid.generate_uid(None))
    return [
        mammogram(draw_breast(*slot, density, seed, shape), *slot, **attributes) for slot in SLOTS
    ]
