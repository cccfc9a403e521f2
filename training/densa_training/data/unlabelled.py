"""Read a site's studies without their labels."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from densa.files import files_under
from densa.grading.assembly import Grouping, assemble
from densa.grading.file_exams import read_exams
from densa.grading.terms import SLOTS, Slot
from densa.model_card import Preprocessing
from densa.settings import load_settings
from densa.tables import SUFFIXES, MissingColumns
from densa_training.data.cases import Views, laterality_of, preprocess
from densa_training.data.datasets import cbis, read_datasets
from densa_training.data.datasets.samples import Image, LeftOut
from densa_training.data.datasets.site import site_patient
from densa_training.data.provenance import without_reserved


def read_unlabelled(
    paths: Sequence[Path], split: cbis.Split, reserve: bool
) -> list[Image | LeftOut]:
    """Each path is read as DICOM studies, or as a data set if that finds more images."""
    found: list[Image | LeftOut] = []
    for path in dict.fromkeys(path.resolve() for path in paths):
        listed: Sequence[Image | LeftOut] = []
        with suppress(MissingColumns):
            listed = read_datasets([path], split)
        is_cbis = any(item.source == cbis.SOURCE for item in listed)  # its split must hold
        studies = [] if is_cbis else list(_studies(path))
        found += listed if _count(listed) >= max(1, _count(studies)) else studies
    return without_reserved(found) if reserve else found


def _count(found: Sequence[Image | LeftOut]) -> int:
    return sum(isinstance(item, Image) for item in found)


def _studies(folder: Path) -> Iterator[Image | LeftOut]:
    """The views that the node would choose."""
    files = [path for path in files_under([folder]) if path.suffix.lower() not in SUFFIXES]
    exams, skipped = read_exams(files, Grouping.STUDY, load_settings().image_rules)
    for path, why in skipped.items():
        yield LeftOut(folder.name, str(path), why)
    for number, exam in enumerate(map(assemble, exams)):
        patient = site_patient(exam.source.patient.id or "")
        for uid, copy in exam.copies.items():
            if reason := exam.selection.reasons.get(uid) or exam.conflict:
                yield LeftOut(folder.name, str(copy.path), reason)
            else:
                yield Image(copy.path, folder.name, patient, f"{folder} {number}", copy.record.slot)


def build_views(
    found: Sequence[Image | LeftOut], settings: Preprocessing, views: int, cache: Path | None
) -> tuple[list[Views], list[LeftOut]]:
    """What a network of this many views can grade, and what was left out."""
    cropped, left_out = preprocess(found, settings, cache)
    groups: dict[tuple[str, str, str, str], dict[Slot, Path]] = defaultdict(dict)
    for image, crop in cropped:
        key = image.source, image.patient, image.exam, laterality_of(image, views)
        groups[key][image.slot] = crop
    cases = []
    for key, crops in groups.items():
        slots = tuple(slot for slot in SLOTS if slot in crops)
        if len(slots) >= views:
            cases.append(Views(*key, slots, tuple(crops[slot] for slot in slots)))
    return cases, left_out
