"""What is graded and what is refused? python benchmarks/gradability.py DATA [--unseen DIR...] [--other DIR...]

DATA holds the training sets and not-mammograms/; only the fifth of their patients that the subject
network did not learn from is used. `--unseen` adds data sets of real mammograms, and `--other`
folders of other anatomy.
"""

import argparse
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pydicom
from pydicom.pixels.utils import pixel_array

from densa.errors import UnusableImage
from densa.files import files_under
from densa.grading.terms import View
from densa.model_card import PREPROCESSING_VERSION, Preprocessing
from densa_training.data.datasets import cbis, read_datasets
from densa_training.data.datasets.samples import Sample
from densa_training.data.loading import load_picture
from densa_training.subject.examples import Material, make_picture, small_breasts
from densa_worker.imaging.breast import resized
from densa_worker.imaging.pictures import Picture
from densa_worker.imaging.preprocessing import crop_breast
from densa_worker.imaging.subject import Subject
from hard_breasts import HARD
from subject_data import SOURCES, mammograms, not_mammograms

DRAWN = 200


def report(title: str, pictures: Iterable[Picture]) -> None:
    """Print how many pictures each version of the preprocessing refuses."""
    refused: Counter[int] = Counter()
    versions, count = range(1, PREPROCESSING_VERSION + 1), 0
    for picture in pictures:
        count += 1
        for version in versions:
            try:
                crop_breast(picture, View.CC, Preprocessing(height=64, width=64, version=version))
            except UnusableImage:
                refused[version] += 1
    print(f"| {title} | {count} | {' | '.join(str(refused[v]) for v in versions)} |", flush=True)


def placements(picture: Picture) -> Iterator[Picture]:
    """The whole picture and its left half, each in four turns, in a mammogram's proportions."""
    for turn in range(4):
        turned = np.rot90(picture, turn)
        for part in (turned, turned[:, : turned.shape[1] // 2]):
            yield resized(np.ascontiguousarray(part, np.float32), 1024, 800)


def any_dicom(path: Path) -> Picture:
    """The first frame in grey, whatever the modality."""
    dataset = pydicom.dcmread(path)
    pixels = pixel_array(dataset, index=0).astype(np.float32)
    grey = pixels.mean(2) if pixels.ndim == 3 else pixels
    grey = (grey - grey.min()) / np.ptp(grey)
    return 1 - grey if dataset.PhotometricInterpretation == "MONOCHROME1" else grey


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--unseen", nargs="+", type=Path, default=[])
    parser.add_argument("--other", nargs="+", type=Path, default=[])
    options = parser.parse_args()
    print("| Pictures | Count | Refused by version 1 | Refused by version 2 |")
    kept = [mammograms(options.data / name, reserved=True) for name in SOURCES]
    for name, paths in zip(SOURCES, kept, strict=True):
        report(name, map(load_picture, paths))
    for folder in options.unseen:
        found = read_datasets([folder], cbis.Split.TEST)
        report(
            f"{folder.name}, unseen",
            (load_picture(s.path, s.film) for s in found if isinstance(s, Sample)),
        )
    some = [path for paths in kept for path in paths[:: max(1, len(paths) // 50)]]
    for title, change in HARD.items():
        report(title, (change(load_picture(path)) for path in some))
    chests = map(load_picture, not_mammograms(options.data, "chest", reserved=True))
    report("chest films", (placed for chest in chests for placed in placements(chest)))
    others = map(any_dicom, files_under(options.other))
    report("other anatomy", (placed for other in others for placed in placements(other)))
    # They were squashed square, which would give them away.
    subtractions = map(load_picture, not_mammograms(options.data, "subtracted", reserved=True))
    report("subtractions", (resized(picture, 512, 300) for picture in subtractions))
    material, random = Material([small_breasts(some)], [], []), np.random.default_rng(1)
    for subject in (Subject.IMPLANT, Subject.PADDLE):
        report(f"{subject}, drawn", (make_picture(subject, material, random) for _ in range(DRAWN)))
