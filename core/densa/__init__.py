"""What all parts of Densa share, and `assess`, its one function for other programs."""

from collections.abc import Iterable
from importlib.metadata import entry_points
from os import PathLike
from typing import TYPE_CHECKING, TypeAlias, Union

if TYPE_CHECKING:
    from pydicom import Dataset

    from densa.grading.assessment import Assessment

__version__ = "0.2.0"

NOTICE = (
    "Automated, unverified result. Densa is not a certified medical device; "
    "the interpreting physician assigns the category."
)

PathName: TypeAlias = str | PathLike[str]
Source: TypeAlias = Union[PathName, "Dataset"]


def assess(
    sources: Source | Iterable[Source],
    *,
    model: PathName | None = None,
    device: str | None = None,
    config: PathName | None = None,
) -> "list[Assessment]":
    """Assess mammograms as `densa assess` does, and return one assessment for each exam.

    `sources` are files, folders, DICOMDIRs, zips or pydicom datasets, in any order and of any
    number of patients. An exam that cannot be graded has no `category`, and a `reason`. A file
    that cannot be read is skipped with a warning.

    `model` is a bundled model's name or a model folder, `device` is auto, cpu or cuda:N, and
    `config` is a settings file. A wrong one, or a missing path, raises `densa.errors.DensaError`.

    Densa is not a certified medical device. The results are automated and unverified.
    """
    run = entry_points(group="densa.library")["assess"].load()
    return run(sources, model, device, config)
