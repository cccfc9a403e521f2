"""CBIS-DDSM, as TCIA delivers it or as the Kaggle JPEG copy."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import StrEnum
from pathlib import Path, PurePosixPath

from densa.tables import DENSITY, read_table
from densa_training.data.datasets.samples import Found, LeftOut, labelled

SOURCE = "cbis-ddsm"
_TABLE = re.compile(r"(mass|calc)_case_description_(train|test)_set.*\.csv", re.IGNORECASE)
# A number at the end marks a lesion's crop and mask. Newer downloads leave out kind and split.
_SUBJECT = re.compile(
    r"(?:(Mass|Calc)-(Training|Test)_)?(P_\d+)_(LEFT|RIGHT)_(CC|MLO)(_\d+)?(?:\.dcm)?"
)
_KINDS = ("mass", "calc")
_COLUMNS = {
    "patient": ["patient_id"],
    "density": DENSITY,
    "side": ["left or right breast"],
    "view": ["image view"],
}

_Image = tuple[str, str, str, str]


class Split(StrEnum):
    TRAINING = "training"
    TEST = "test"
    ALL = "all"


def recognises(files: Sequence[Path]) -> bool:
    return any(_TABLE.fullmatch(path.name) or _SUBJECT.search(str(path)) for path in files)


def read(files: Sequence[Path], split: Split) -> Iterator[Found]:
    densities: dict[_Image, set[str]] = defaultdict(set)  # tables have a row per lesion
    test_images: set[_Image] = set()
    for path in files:
        if table := _TABLE.fullmatch(path.name):
            for row in read_table(path, _COLUMNS):
                image = table[1].lower(), row["patient"], row["side"].upper(), row["view"].upper()
                densities[image].add(row["density"])
                if table[2].lower() == "test":
                    test_images.add(image)
    test_patients = {image[1] for image in test_images}
    absent = set(densities)
    for path, subject in _images(files):
        kind, part, patient, side, view, lesion = subject.groups()
        images = [(k, patient, side, view) for k in ([kind.lower()] if kind else _KINDS)]
        stated = {density for image in images for density in densities.get(image, ())}
        part = part or (Split.TRAINING if test_images.isdisjoint(images) else Split.TEST)
        if lesion:
            yield LeftOut(SOURCE, str(path), "lesion crop or mask")
            continue
        absent.difference_update(images)
        if split is not Split.ALL and part.lower() != split:
            yield LeftOut(SOURCE, str(path), f"in the {part.lower()} split (see --cbis-split)")
        elif split is Split.TRAINING and patient in test_patients:
            yield LeftOut(SOURCE, str(path), "patient is also in a test split")
        elif not stated:
            yield LeftOut(SOURCE, str(path), "no row in a *_case_description_*.csv of this folder")
        elif len(stated) > 1:
            yield LeftOut(SOURCE, str(path), "its rows give different densities")
        else:
            (density,) = stated
            yield labelled(
                path, SOURCE, f"{SOURCE}/{patient}", side=side, view=view, density=density
            )
    for image in sorted(absent):
        yield LeftOut(SOURCE, " ".join(image), "in the tables but not downloaded")


def _images(files: Sequence[Path]) -> Iterator[tuple[Path, re.Match[str]]]:
    """The tables' own paths match neither download, so images are found by subject name."""
    for path in files:
        if path.name == "dicom_info.csv":
            for row in read_table(path, {"path": ["image_path"], "subject": ["PatientID"]}):
                if subject := _SUBJECT.fullmatch(row["subject"]):
                    series_and_file = PurePosixPath(row["path"]).parts[-2:]
                    yield path.parent.parent.joinpath("jpeg", *series_and_file), subject
        elif path.suffix.lower() == ".dcm":
            subjects = filter(None, map(_SUBJECT.fullmatch, reversed(path.parts)))
            if subject := next(subjects, None):
                yield path, subject
