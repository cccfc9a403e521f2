"""Every kind of event, in random order, held against a plain account of what was sent.

Ledger, spool, workflow and reports are real. The network is replaced by a rule that reads the
category from a pixel, and the archives by lists. `STATE_MACHINE_RUNS=500` searches for longer.
"""

import os
import shutil
import tempfile
from collections import defaultdict
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import pytest
from hypothesis import note, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)
from pydicom import dcmread
from sqlalchemy import select

from densa.errors import DensaError
from densa.grading.terms import SLOTS, Side
from densa.protocol.work import ExamineJob, Outcome
from densa.settings import Settings
from densa_node.admin import actions
from densa_node.remote.peers import NoAnswer, Rejected, Unreachable
from densa_node.storage.rows import Image, ReportRow, Study
from densa_node.workflow import delivery
from densa_worker.inference import conclude
from support.exams import cited, rejection_note, stated
from support.plain_exams import Exam, Picture, grade_breasts, work_on
from support.rig import QUIET, WORKER, Rig

PATIENTS = "ANN", "BEA"
OLD, NEW = "PACS@127.0.0.1:1", "PACS@127.0.0.1:2"  # two addresses of one archive
SECOND = {"name": "second", "address": "VNA@127.0.0.1:3", "reject_superseded": True}


class Killed(BaseException):
    """The node dies between sending a report and recording that."""


SLOT_SETS = [0], [2], [0, 1], [2, 3], [0, 1, 2, 3]
VIEW_SETS, RANKS = st.sampled_from(SLOT_SETS), st.integers(0, 3)
NAMES = "DOE^A", "ROE^A"
ANSWERS = "stores", "is down", "refuses", "stores and aborts", "stores and the node dies"


class Site(RuleBasedStateMachine):
    def __init__(self, denser_model, patch):
        super().__init__()
        self.folder, self.denser_model = Path(tempfile.mkdtemp()), denser_model
        self.rig = Rig(Settings(data_dir=self.folder, send_to=[OLD], destinations=[SECOND]))
        self.rig.work_on = work_on
        self.exams = {patient: Exam(patient) for patient in PATIENTS}
        self.received = {"PACS": defaultdict(list), "VNA": defaultdict(list)}
        self.answer = {"PACS": "stores", "VNA": "stores"}
        self.lease = self.transfer = None
        self.results = {}
        patch.setattr(delivery, "send", self.archive)

    # The other systems

    def archive(self, peer, _, content, sop_uid, before_sending):
        title = peer.dimse_address[0]
        if (answer := self.answer[title]) == "is down":
            raise Unreachable("down")
        before_sending()
        if answer == "refuses":
            raise Rejected("refused")
        report = dcmread(BytesIO(content))
        if report.Modality == "SR":
            self.check_arrival(report, self.received[title][report.PatientID])
        if answer == "stores and aborts":
            raise NoAnswer("aborted")
        if answer == "stores and the node dies":
            self.answer[title] = "stores"
            raise Killed

    def check_arrival(self, report, earlier):
        exam = self.exams.get(report.PatientID)
        if stated(report):
            assert exam and not exam.in_doubt, "a category left under an identity in doubt"
            assert not exam.withdrawn and not cited(report) & exam.taken_out
        with self.rig.data.ledger.reading() as session:
            issue = session.scalar(select(ReportRow.issue).filter_by(sop_uid=report.SOPInstanceUID))
        assert all(issue >= before for before, _ in earlier), "a superseded report came last"
        earlier.append((issue, report))

    def send(self, datasets, stay_open=False):
        self.transfer = self.rig.send(datasets, end=not stay_open, transfer=self.transfer)

    def study(self, patient):
        with self.rig.data.ledger.reading() as session:
            return session.scalar(select(Study).filter_by(patient_id=patient))

    def picked(self, patient, pick):
        pictures = self.exams[patient].pictures
        return [pictures[pick % len(pictures)]] if pictures else []

    @initialize(slots=VIEW_SETS, rank=RANKS)
    def begin(self, slots, rank):
        """One exam for things to happen to, and a bystander's."""
        self.send_new_images("BEA", [0, 1, 2, 3], 1)
        self.send_new_images("ANN", slots, rank)
        self.advance(QUIET)

    # One rule draws the event evenly, or Hypothesis would leave most kinds out of most runs.
    @rule(chance=st.randoms(use_true_random=True))
    def something_happens(self, chance):
        pick, rank, either = chance.randrange(99), chance.randrange(4), chance.random() < 0.5
        events = {
            self.send_new_images: ("ANN", chance.choice(SLOT_SETS), rank, chance.random() < 0.2),
            self.send_everything_again: ("ANN",),
            self.correct_the_pixels: ("ANN", pick, rank),
            self.correct_the_name: ("ANN", pick if rank == 0 else None, NAMES[either]),
            self.reject: ("ANN", pick, rank == 0),
            self.send_under_another_patient: ("ANN", pick),
            self.upload_a_trial: ("ANN", pick),
            self.choose_the_identity: ("ANN",),
            self.exclude: ("ANN", pick),
            self.act: ("ANN", ["withdraw", "resend", "reprocess", "reprocess"][rank]),
            self.promote_or_roll_back: (),
            self.restart: (chance.choice([OLD, NEW]), either),
            self.change_an_archive: ("VNA", chance.choice(ANSWERS)),
            self.purge: (either,),
            self.set_the_clock_back: (),
        }
        (event,) = chance.choices(
            list(events), [4 if e == self.send_new_images else 1 for e in events]
        )
        note(f"{event.__name__}{events[event]}")
        event(*events[event])
        if self.lease:  # it was handed out before the event
            self.rig.queue.finish(*self.lease)
            self.lease = None
        self.no_fault_of_the_node_changes_a_category()
        if chance.random() < 0.3:
            self.change_an_archive("PACS", chance.choice(ANSWERS))
        sequels = [self.deliver, self.work, self.work_without_delivering, self.start_a_conclusion]
        sequel = chance.choice([*sequels, *sequels, self.lose_files, self.let_workers_die])
        note(sequel.__name__)
        sequel()
        if chance.random() < 0.15:
            self.every_destination_ends_with_the_current_result()

    # What senders do

    def send_new_images(self, patient, slots, rank, stay_open=False):
        exam = self.exams[patient]
        for slot in slots:
            uid = f"1.{PATIENTS.index(patient) + 1}.{len(exam.pictures) + 1}"
            exam.pictures.append(Picture(uid, SLOTS[slot], rank if slot > 1 else 0, exam.name))
        self.send(map(exam.dataset, exam.pictures[-len(slots) :]), stay_open)

    def send_everything_again(self, patient):
        self.send(map(self.exams[patient].dataset, self.exams[patient].pictures))

    def correct_the_pixels(self, patient, pick, rank):
        for picture in self.picked(patient, pick):
            picture.rank = rank
            self.send([self.exams[patient].dataset(picture)])

    def correct_the_name(self, patient, pick, name):
        exam = self.exams[patient]
        exam.name = name if pick is None else exam.name
        for picture in exam.pictures if pick is None else self.picked(patient, pick):
            picture.name = name
            self.send([exam.dataset(picture)])

    def reject(self, patient, pick, in_advance):
        exam = self.exams[patient]
        coming = f"1.{PATIENTS.index(patient) + 1}.{len(exam.pictures) + 1}"
        advance = [Picture(coming, SLOTS[0], 0, exam.name)]
        for picture in advance if in_advance else self.picked(patient, pick):
            exam.taken_out.add(picture.uid)
            self.send([rejection_note([exam.dataset(picture)], PatientName="")])

    def send_under_another_patient(self, patient, pick):
        exam = self.exams[patient]
        for picture in [] if exam.has_twin else self.picked(patient, pick):
            exam.has_twin = exam.contested = True
            self.send([exam.dataset(picture, f"NOT-{patient}")])

    def upload_a_trial(self, patient, pick):
        exam = self.exams[patient]
        self.rig.upload([exam.dataset(one, "TRIAL") for one in self.picked(patient, pick)])

    # What the admin does

    def choose_the_identity(self, patient):
        exam = self.exams[patient]
        if exam.contested and len({picture.name for picture in exam.pictures}) == 1:
            actions.choose_identity(self.rig.data, self.study(patient).id, None, "ann")
            exam.contested = False

    def exclude(self, patient, pick):
        exam = self.exams[patient]
        for picture in self.picked(patient, pick):
            if picture.uid not in exam.taken_out:
                own = {"sop_uid": picture.uid, "study_id": self.study(patient).id}
                with self.rig.data.ledger.reading() as session:
                    image_id = session.scalar(select(Image.id).filter_by(**own))
                actions.exclude_image(self.rig.data, own["study_id"], image_id, "ann")
                exam.taken_out.add(picture.uid)

    def act(self, patient, action):
        if study := self.study(patient):
            with suppress(DensaError):  # such as reprocessing what is purged
                getattr(actions, action)(self.rig.data, study.id, "ann")
                if action != "resend":
                    self.exams[patient].withdrawn = action == "withdraw"

    def promote_or_roll_back(self):
        if self.rig.models.previous():
            self.rig.models.roll_back("ann")
        else:
            self.rig.models.promote(self.rig.models.add(self.denser_model).name, "ann", True)

    def restart(self, address, with_second):
        self.rig.restart(send_to=[address], destinations=[SECOND] if with_second else [])
        self.transfer = None

    # What happens to the node

    def change_an_archive(self, title, answer):
        self.answer[title] = answer

    def lose_files(self):
        """Those of the left breast, which is the denser. Every other one is garbled instead."""
        with self.rig.data.ledger.reading() as session:
            held = select(Image).filter_by(study_id=self.study("ANN").id).where(Image.file > "")
            left = [image for image in session.scalars(held) if image.record.side is Side.LEFT]
        for image in left:
            path = self.rig.data.spool.path(image.file)
            if image.id % 2:
                path.write_bytes(bytes(100))
            else:
                path.unlink(missing_ok=True)
        self.work()

    def work(self):
        for _ in range(4):
            self.advance(QUIET)

    def let_workers_die(self):
        self.rig.work_on = lambda lease: Outcome(failure="the worker process crashed")
        self.work()
        self.rig.work_on = work_on

    def work_without_delivering(self):
        self.rig.run(after=QUIET, deliver=False)

    def start_a_conclusion(self):
        """Its outcome comes back after the next event."""
        self.rig.now += QUIET
        while lease := self.rig.queue.claim(WORKER):
            if not isinstance(lease.job, ExamineJob):
                self.lease = lease.id, work_on(lease)
                return
            self.rig.queue.finish(lease.id, work_on(lease))

    def purge(self, and_change_the_model):
        self.rig.purge(100)
        if and_change_the_model:
            self.promote_or_roll_back()

    def set_the_clock_back(self):
        self.advance(-3600)

    def advance(self, seconds):
        self.rig.run(after=seconds, deliver=False)
        self.no_fault_of_the_node_changes_a_category()
        self.deliver()

    def deliver(self):
        try:
            self.rig.deliver()
        except Killed:
            self.rig.restart()
            self.transfer = None

    # What must hold

    @invariant()
    def no_fault_of_the_node_changes_a_category(self):
        for patient, exam in self.exams.items():
            if not (study := self.study(patient)) or not study.issue:
                continue
            issue, before, names = self.results.get(patient, (0, None, {}))
            if issue == study.issue:
                assert study.category == before
                continue
            now = {picture.uid: picture.name for picture in exam.counted}
            was_overturned = not names.items() <= now.items()
            expected = exam.category(study.assessment.model)
            assert study.category == expected or (
                study.category is None and (was_overturned or not before)
            )
            used = {uid: now[uid] for uid in study.assessment.used}
            self.results[patient] = study.issue, study.category, used

    def every_destination_ends_with_the_current_result(self):
        self.answer = dict.fromkeys(self.answer, "stores")
        self.send([])
        for seconds in (700, QUIET, QUIET, QUIET, 300):
            self.advance(seconds)
        for patient, exam in self.exams.items():
            if not (study := self.study(patient)):
                continue
            assert (
                study.state not in ("waiting", "delivering") or not self.rig.settings.destinations
            )
            if study.state != "failed" and not study.note:
                assert study.category == exam.category(study.assessment.model)
            for place in self.rig.settings.all_destinations:
                reports = self.received[place.dimse_address[0]][patient]
                if reports or place.name != "second":
                    assert (stated(reports[-1][1]) if reports else None) == study.category
                if reports and study.category:
                    assert reports[-1][0] == study.issue
                    assert reports[-1][1].PatientName == exam.counted[0].name

    def recover(self):
        """Whatever has happened, the sender and the admin can get the right result delivered."""
        self.every_destination_ends_with_the_current_result()
        self.restart(NEW, with_second=True)
        for patient, exam in self.exams.items():
            self.correct_the_name(patient, None, exam.name)
            self.choose_the_identity(patient)
            self.act(patient, "reprocess")
        self.every_destination_ends_with_the_current_result()
        for patient, exam in self.exams.items():
            if exam.counted:
                study = self.study(patient)
                assert (study.state, study.note) == ("delivered", None)

    def teardown(self):
        try:
            self.recover()
        finally:
            self.rig.data.ledger.close()
            shutil.rmtree(self.folder)


def test_any_mix_of_events_leaves_every_destination_right(denser_model):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(conclude, "grade_breasts", grade_breasts)
        runs = int(os.environ.get("STATE_MACHINE_RUNS", 15))
        run_state_machine_as_test(
            lambda: Site(denser_model, patch),
            settings=settings(max_examples=runs, stateful_step_count=40),
        )
