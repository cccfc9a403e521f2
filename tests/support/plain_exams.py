"""Exams whose category is written in a pixel, and a worker that reads it from there."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np

from densa.errors import UnreadableFile
from densa.files import verified
from densa.grading.assessment import BreastGrade
from densa.grading.failure import Cause, Failure
from densa.grading.terms import Side
from densa.model_card import read_card
from densa.protocol.work import ExamineJob, ImageFeatures, Outcome
from densa_node.demo.synthetic import mammogram
from densa_worker.inference.job import run_job

cards = {}


def shifted(rank, model_name):
    """The promoted model reads everything one category denser."""
    return min(3, rank + (model_name == "denser"))


def examine(image, model):
    try:
        with verified(image.path, image.checksum):
            rank = shifted(image.path.read_bytes()[-2], model.name)
    except (OSError, UnreadableFile):
        return ImageFeatures(failure=Failure(cause=Cause.FILE, message="unreadable"))
    return ImageFeatures(vector=np.float32([rank, model.name == "denser"]).tobytes())


def grade_breasts(features, model, scanner):
    assert all(vector[1] == (model.card.name == "denser") for vector in features.values())
    breasts = {}
    for side in Side:
        if own := [slot for slot in features if slot[0] is side]:
            probabilities = np.eye(4)[int(max(features[slot][0] for slot in own))]
            breasts[side] = BreastGrade.of(probabilities, views=[view for _, view in own])
    return breasts, {}


def work_on(lease):
    if isinstance(lease.job, ExamineJob):
        return Outcome(features=[examine(image, lease.model) for image in lease.job.images])
    if lease.model.digest not in cards:
        cards[lease.model.digest] = read_card(lease.model.folder)
    return run_job(lease.job, SimpleNamespace(card=cards[lease.model.digest]))


@dataclass
class Picture:
    uid: str
    slot: tuple
    rank: int
    name: str


@dataclass
class Exam:
    """What the sender and the admin have said about one patient's exam."""

    patient: str
    pictures: list = field(default_factory=list)
    name: str = "DOE^A"
    taken_out: set = field(default_factory=set)
    has_twin: bool = False
    contested: bool = False
    withdrawn: bool = False

    @property
    def counted(self):
        return [picture for picture in self.pictures if picture.uid not in self.taken_out]

    @property
    def in_doubt(self):
        return self.contested or len({picture.name for picture in self.counted}) > 1

    def category(self, model_name):
        latest = {picture.slot: picture.rank for picture in self.counted}
        if self.in_doubt or self.withdrawn or not latest:
            return None
        return "abcd"[shifted(max(latest.values()), model_name)]

    def dataset(self, picture, patient=None):
        return mammogram(
            np.full((4, 4), picture.rank, np.uint16),
            *picture.slot,
            PatientID=patient or self.patient,
            PatientName=picture.name,
            StudyInstanceUID=picture.uid.rpartition(".")[0],
            SeriesInstanceUID=f"{picture.uid}.1",
            SOPInstanceUID=picture.uid,
            InstanceNumber=picture.uid.rpartition(".")[2],
        )
