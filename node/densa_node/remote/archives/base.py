"""What the DIMSE and DICOMweb archives have in common."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from pydicom.dataset import Dataset

from densa.dicom.eligibility import RADIOGRAPHY, is_breast
from densa.dicom.values import text

Keys = dict[str, str]
"""A query, by DICOM keyword."""
Sink = Callable[[bytes, str, str], None]
"""Takes a Part 10 file, its Study Instance UID and its SOP Instance UID."""

STUDY_FIELDS = (
    "StudyInstanceUID",
    "StudyDate",
    "StudyTime",
    "AccessionNumber",
    "PatientID",
    "ModalitiesInStudy",
    "NumberOfStudyRelatedSeries",
    "NumberOfStudyRelatedInstances",
)
KEY_OBJECTS = "KO"


class Answer(NamedTuple):
    matches: list[Dataset]
    is_cut: bool
    """The archive has said that there are more. Some cut their answers in silence."""


class Archive(Protocol):
    def searching(
        self, modalities: Sequence[str]
    ) -> AbstractContextManager[Callable[[Keys], Answer]]:
        """A function that asks for studies. It may also find some without these modalities."""

    def fetch(self, study: Dataset) -> bool:
        """Fetch the mammograms and rejection notes of a match. False if it has no mammogram."""


def may_be_mammography(match: Dataset) -> bool:
    """Whether a series or instance is, as far as the archive has told."""
    modality = text(match, "Modality").upper()
    if modality in RADIOGRAPHY:
        return "BodyPartExamined" not in match or is_breast(text(match, "BodyPartExamined"))
    return modality in ("MG", "")


def to_fetch(matches: Sequence[Dataset]) -> list[Dataset]:
    """A study's series or instances that Densa needs. Key objects come first, so that an image
    that one of them rejects is never graded."""
    images = list(filter(may_be_mammography, matches))
    notes = [match for match in matches if text(match, "Modality").upper() == KEY_OBJECTS]
    return notes + images if images else []
