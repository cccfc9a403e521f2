"""Exams with pixels of their own, each with what happens to it after it is first sent."""

import random
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path

from pydicom import dcmread, uid

from densa.dicom.record import describe
from densa.grading.terms import SLOTS, Side
from densa.protocol.work import IssuedReport
from densa.reports.build import build_rejection_note
from densa_node.demo.synthetic import draw_breast, mammogram
from fault_site import Site
from harness import storescu
from support.processes import eventually

SHAPE = 384, 312
CORRECTED_NAME = "CORRECTED^NAME"


class Sequel(StrEnum):
    NOTHING = "nothing"
    LATE_LEFT = "left breast comes late"
    SENT_AGAIN = "sent again"
    CORRECTED = "name corrected"
    REJECTED = "left breast rejected"
    REJECTED_FIRST = "left breast rejected before it comes"
    CONFLICT = "also sent under another patient"
    RESOLVED = "conflict resolved"
    WITHDRAWN = "withdrawn"


@dataclass(frozen=True)
class Exam:
    """Its folder's name is its study UID and its patient's ID."""

    folder: Path
    sequel: Sequel
    after_report: bool
    """The sequel waits for the first report, so that there is something to supersede."""

    @property
    def uid(self) -> str:
        return self.folder.name

    def files(self, side: str = "?") -> list[Path]:
        return sorted(self.folder.glob(f"{side}-*.dcm"))

    @property
    def counted(self) -> list[Path]:
        """The images that the last report must rest on; none if it must have no category."""
        if self.sequel in (Sequel.CONFLICT, Sequel.WITHDRAWN):
            return []
        rejected = self.sequel in (Sequel.REJECTED, Sequel.REJECTED_FIRST)
        return self.files("R" if rejected else "?")


def draw(parent: Path, seed: int, chance: random.Random) -> Exam:
    """The right breast is the fattier, so that a lost left side shows."""
    exam = Exam(parent / uid.generate_uid(None), chance.choice(list(Sequel)), chance.random() < 0.7)
    exam.folder.mkdir(parents=True)
    densities = {Side.RIGHT: chance.uniform(0.15, 0.5), Side.LEFT: chance.uniform(0.4, 1)}
    for side, view in SLOTS:
        pixels = draw_breast(side, view, densities[side], seed, SHAPE)
        image = mammogram(pixels, side, view, StudyInstanceUID=exam.uid, PatientID=exam.uid)
        image.save_as(exam.folder / f"{side}-{view}.dcm", enforce_file_format=True)
    return exam


def send(site: Site, files: list[Path]) -> None:
    """As a modality does: until every image is acknowledged, and in no particular order."""
    chance = random.Random(str(files))
    files = chance.sample(files, len(files))
    for part in [files] if chance.random() < 0.7 else [[file] for file in files]:
        eventually(partial(storescu, site.port, part), 600, 0.3)


def begin(site: Site, exam: Exam) -> None:
    if exam.sequel is Sequel.REJECTED_FIRST:
        send(site, _rejection_notes(exam))
    else:
        send(site, exam.files("R" if exam.sequel is Sequel.LATE_LEFT else "?"))


def go_on(site: Site, exam: Exam) -> None:
    if exam.after_report and exam.sequel is not Sequel.REJECTED_FIRST:
        with suppress(AssertionError):  # a fault may have failed the study
            eventually(lambda: exam.uid in site.sink.reports, 30, 0.2)
    match exam.sequel:
        case Sequel.LATE_LEFT:
            send(site, exam.files("L"))
        case Sequel.SENT_AGAIN | Sequel.REJECTED_FIRST:
            send(site, exam.files())
        case Sequel.CORRECTED:
            send(site, _edited(exam, exam.folder, "PatientName", CORRECTED_NAME))
        case Sequel.REJECTED:
            send(site, _rejection_notes(exam))
        case Sequel.CONFLICT | Sequel.RESOLVED:
            send(site, _edited(exam, exam.folder / "twin", "PatientID", "SOMEONE ELSE"))
    if action := {Sequel.RESOLVED: "identity", Sequel.WITHDRAWN: "withdraw"}.get(exam.sequel):
        (study,) = site.call("GET", "/api/studies", params={"patient_id": exam.uid}).json()
        site.call("POST", f"/api/studies/{study['id']}/{action}")


def _edited(exam: Exam, folder: Path, keyword: str, value: str) -> list[Path]:
    folder.mkdir(exist_ok=True)
    for path in exam.files():
        image = dcmread(path)
        setattr(image, keyword, value)
        image.save_as(folder / path.name)
    return [folder / path.name for path in exam.files()]


def _rejection_notes(exam: Exam) -> list[Path]:
    paths = []
    for path in exam.files("L"):
        record = describe(dcmread(path))
        uids = record.model_dump(include={"study_uid", "series_uid", "sop_uid", "sop_class_uid"})
        target = IssuedReport(format="rejection-note", number=1, **uids)
        paths.append(path.with_name(f"note.{path.name}"))
        paths[-1].write_bytes(build_rejection_note(target, record, "113001").content)
        note = dcmread(paths[-1])
        note.Manufacturer = "Modality"  # the node drops its own
        note.save_as(paths[-1])
    return paths
