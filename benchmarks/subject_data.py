"""The pictures that the subject network learns from, and the fifth that is kept for measuring it."""

from pathlib import Path

from densa_training.data.datasets import cbis, read_datasets
from densa_training.data.datasets.samples import Sample
from densa_training.data.datasets.site import site_patient
from densa_training.data.provenance import is_reserved

SOURCES = ("cbis-ddsm", "ddsm-normals", "dmid", "cdd-cesm")


def mammograms(folder: Path, reserved: bool) -> list[Path]:
    found = read_datasets([folder], cbis.Split.TRAINING)
    return [s.path for s in found if isinstance(s, Sample) and is_reserved(s.patient) == reserved]


def not_mammograms(data: Path, kind: str, reserved: bool) -> list[Path]:
    """`kind` is chest or subtracted. A file's name starts with its patient."""
    paths = sorted((data / "not-mammograms" / kind).iterdir())
    return [p for p in paths if is_reserved(site_patient(p.name.split("_")[0])) == reserved]
