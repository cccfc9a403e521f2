"""Grouping, readiness, late images and duplicates."""

import copy
from datetime import date, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid

from densa.protocol.work import Outcome
from densa_node.admin import actions
from densa_node.demo.run import summary_of
from densa_node.storage.spool import Incoming, Refused
from densa_node.workflow.intake import MAX_HOLD_SECONDS
from support.exams import (
    DENSE,
    FATTY,
    cited,
    encoded,
    exam,
    image,
    lopsided,
    modified,
    uids,
    wavelet,
)
from support.rig import QUIET, WORKER, work_on


def days_ago(days):
    return f"{date.today() - timedelta(days=days):%Y%m%d}"


def test_four_views_are_reported_once_the_transfer_has_ended(rig):
    transfer = rig.send(images := exam(), end=False)
    rig.run()
    assert rig.study()["state"] == "waiting"
    transfer.end(cleanly=True)
    rig.run()
    assert rig.study()["state"] == "delivered"
    assert [cited(report) for report in rig.reports()] == [uids(images)]


def test_the_quiet_time_does_not_run_while_a_transfer_is_open(rig):
    images = lopsided()
    transfer = rig.send([*images[:2], image(PatientID="BETWEEN")], end=False)
    rig.run(after=10 * QUIET)
    rig.send(images[2:], transfer=transfer)
    rig.run()
    assert [cited(report) for report in rig.reports()] == [uids(images)]


def test_the_quiet_time_starts_when_the_transfer_ends(rig):
    transfer = rig.send(exam()[:2], end=False)
    rig.run(after=100)
    transfer.end(cleanly=False)
    rig.run(after=29)
    assert rig.states() == ["waiting"]
    rig.run(after=2)
    assert rig.states() == ["delivered"]


def test_an_association_that_never_closes_holds_no_study_for_long(rig):
    rig.send([*exam(), *exam(PatientID="B")[:2], *exam(PatientID="C")], end=False)
    rig.run(after=QUIET)
    assert rig.states() == ["delivered", "waiting", "waiting"]
    rig.run(after=MAX_HOLD_SECONDS)
    assert rig.states() == ["delivered"] * 3


def test_a_second_open_transfer_holds_the_study(rig):
    images = exam()
    other = rig.send(images[:1], end=False)
    rig.send(images[1:])
    rig.run()
    assert not rig.reports()
    other.end(cleanly=True)
    rig.run()
    assert len(rig.reports()) == 1


@pytest.mark.parametrize(
    ("images", "note"),
    [
        (lambda: exam()[:3], "Left breast assessed from one view (CC)"),
        (lambda: exam()[:2], "Only one breast was assessed"),
        (lambda: exam(SeriesDescription="C-View"), "synthetic 2D"),
    ],
)
def test_anything_less_waits_for_the_quiet_time_and_says_so(rig, images, note):
    rig.send(images())
    rig.run(after=29)
    assert not rig.reports()
    rig.run(after=2)
    assert note in summary_of(*rig.reports())


def test_the_denser_breast_decides(rig):
    rig.send(exam(FATTY, StudyInstanceUID="1.2")[:2] + exam(DENSE, StudyInstanceUID="1.2")[2:])
    rig.run()
    result = rig.study()["assessment"]
    assert (
        result["breasts"]["R"]["category"]
        < result["breasts"]["L"]["category"]
        == result["category"]
    )


def test_a_late_view_gives_a_successor_and_a_late_spot_view_does_not(rig):
    images = exam(StudyInstanceUID="1.2")
    rig.send(images[:3])
    rig.run(after=QUIET)
    rig.send(images[3:])
    rig.run()
    rig.send([image(StudyInstanceUID="1.2", PaddleDescription="SPOT")])
    rig.run(after=QUIET)
    first, second = rig.reports()
    predecessor = second.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0]
    assert predecessor.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == first.SOPInstanceUID
    assert cited(second) == uids(images) and "Replaces" in summary_of(second)
    assert rig.study()["state"] == "delivered"
    assert rig.study()["images"][-1]["reason"] == "spot compression view"


def test_a_late_implant_withdraws_the_category(rig, tmp_path):
    rig.send([image(StudyInstanceUID="1.2")])
    rig.run(after=QUIET)
    rig.send([image("L", "MLO", StudyInstanceUID="1.2", BreastImplantPresent="YES")])
    rig.run(after=QUIET)
    assert "not assessed: implant" in summary_of(rig.reports()[1])
    assert rig.study()["category"] is None and len(list((tmp_path / "outbox").iterdir())) == 2


def test_implant_displaced_views_are_used(rig):
    implant = {"StudyInstanceUID": "1.2", "BreastImplantPresent": "YES"}
    displaced = image(ViewCodeSequence=modified("399209000"), **implant)
    rig.send([*exam(**implant), displaced])
    rig.run(after=QUIET)
    assert cited(*rig.reports()) == uids([displaced])


def test_an_image_that_arrives_during_the_conclusion_voids_it(rig):
    images = exam()
    rig.send(images[:3])
    rig.run()
    rig.now += QUIET
    lease = rig.queue.claim(WORKER)
    rig.send(images[3:])
    rig.queue.finish(lease.id, work_on(lease))
    rig.run()
    assert [cited(report) for report in rig.reports()] == [uids(images)]


def test_a_study_sent_again_in_another_syntax_gives_no_second_report(rig):
    rig.send(images := exam())
    rig.run()
    rig.send(map(wavelet, images))
    rig.run(after=QUIET)
    assert (len(rig.reports()), len(rig.files()), rig.study()["state"]) == (1, 4, "delivered")


def test_a_sound_copy_replaces_a_damaged_one(rig):
    rig.send([encoded(sound := image())[:-9000]])
    rig.run(after=QUIET)
    assert (rig.study()["state"], rig.study()["reason"]) == (
        "not_assessed",
        "pixel data is cut short",
    )
    rig.send([sound])
    rig.run(after=QUIET)
    assert (rig.study()["state"], len(rig.files())) == ("delivered", 1)


def test_our_own_report_is_dropped_and_leaves_timers_alone(rig):
    rig.send(exam())
    rig.run()
    before = rig.study()
    rig.send(rig.reports(), sender="PACS")
    assert rig.study() == before and len(rig.files()) == 4


def test_two_patients_under_one_study_uid_are_never_combined(rig):
    one, other = (
        exam(StudyInstanceUID="1.2")[::2],
        exam(StudyInstanceUID="1.2", PatientID="B")[1::2],
    )
    rig.send(one + other)
    rig.run(after=QUIET)
    assert [cited(report) for report in rig.reports()] == [uids(one), uids(other)]


@pytest.mark.parametrize(("grouping", "count"), [("study", 4), ("date", 1)])
def test_a_study_uid_for_each_image(make_rig, grouping, count):
    rig = make_rig(group_by=grouping)
    for dataset in (images := exam()):
        dataset.StudyInstanceUID = uid.generate_uid()
    rig.send(images)
    rig.run(after=QUIET)
    assert len(rig.reports()) == count
    assert set().union(*map(cited, rig.reports())) == uids(images)


def test_today_goes_before_priors_and_the_age_limit_holds(make_rig):
    rig = make_rig(max_age_days=1000)
    for age in (2000, 700, 0):
        rig.send(exam(StudyDate=days_ago(age)))
    while not rig.reports():
        lease = rig.queue.claim(WORKER)
        rig.queue.finish(lease.id, work_on(lease))
    assert rig.reports()[0].StudyDate == days_ago(0)
    rig.run(after=QUIET)
    assert [study["state"] for study in rig.studies()] == ["not_assessed", "delivered", "delivered"]
    assert "older than" in rig.studies()[0]["reason"]


def test_a_uid_never_becomes_a_path(rig, tmp_path):
    rig.send([image(SOPInstanceUID="../../../escaped", StudyInstanceUID="../../study")])
    rig.run(after=QUIET)
    assert "not a valid UID" in rig.study()["reason"]
    assert not list(tmp_path.parent.rglob("*escaped*"))


def test_an_image_that_keeps_killing_workers_costs_only_itself(rig):
    rig.send([image(PatientID="POISON")])
    (poison,) = rig.files()
    rig.send(exam())
    rig.now += QUIET
    for _ in range(30):
        rig.now += 2
        if lease := rig.queue.claim(WORKER):
            if poison in [getattr(one, "path", None) for one in lease.job.images]:
                rig.now += 16  # its worker dies and says nothing
                rig.queue.expire()
            else:
                rig.queue.finish(lease.id, work_on(lease))
    failed, sound = rig.studies()
    assert (failed["state"], failed["reason"]) == ("failed", "the worker was lost (3 attempts)")
    assert sum(one["used"] for one in sound["images"]) == 4


def test_a_conclusion_that_keeps_failing_ends_visibly_and_can_be_repeated(rig):
    rig.send([image()])
    rig.run()
    rig.now += QUIET
    while lease := rig.queue.claim(WORKER):
        rig.queue.finish(lease.id, Outcome(failure="the worker process crashed"))
        rig.now += QUIET
    assert (rig.study()["state"], rig.study()["reason"]) == ("failed", "the worker process crashed")
    actions.reprocess(rig.data, rig.study()["id"], "test")
    rig.run()
    assert rig.study()["state"] == "delivered"


def test_a_heartbeat_keeps_a_lease_and_a_late_result_is_dropped(rig):
    rig.send([image()])
    lease = rig.queue.claim(WORKER)
    rig.now += 10
    rig.queue.heartbeat(WORKER.model_copy(update={"leases": (lease.id,)}))
    rig.now += 10
    rig.queue.expire()
    assert rig.queue.claim(WORKER) is None
    rig.now += 10
    rig.queue.expire()
    rig.queue.finish(lease.id, work_on(lease))
    rig.now += 2
    assert rig.queue.claim(WORKER).job == lease.job


def test_a_restart_keeps_what_was_acknowledged_and_drops_the_rest(rig):
    rig.send(exam()[:2])
    rig.queue.claim(WORKER)
    for durable in (False, True):
        (unanswered := Incoming(rig.data.spool)).write(encoded(image()))
        unanswered.complete()
        if durable:
            unanswered.make_durable()
    rig.data.spool.mark([path.name for path in rig.data.spool.folder.iterdir()])
    rig.restart()
    rig.run(after=QUIET)
    assert (rig.study()["state"], len(rig.files())) == ("delivered", 2)


def test_the_time_that_the_node_was_down_is_not_quiet_time(rig):
    images = exam()
    rig.send(images[:2], end=False)
    rig.now += 3600
    rig.restart()
    rig.run(after=5)
    rig.send(images[2:])
    rig.run()
    assert [cited(report) for report in rig.reports()] == [uids(images)]


def test_what_is_not_dicom_is_refused_and_leaves_nothing(rig):
    with pytest.raises(Refused, match="not a DICOM file"):
        rig.send([b"a letter"])
    assert not rig.files() and not rig.studies()


def test_a_header_that_claims_gigabytes_is_refused(rig):
    sequence = b"\x00\x50\x10\x00SQ\0\0\xff\xff\xff\xff\xfe\xff\x00\xe0\xff\xff\xff\xff"
    with pytest.raises(Refused, match="too large"):
        rig.send([encoded(image(PixelData=None)) + sequence + b"\x42\x00\x11\x00OB\0\0\0\0\0\x7f"])


def test_reprocessing_reports_only_a_changed_result(rig):
    rig.send(exam())
    rig.run()
    actions.reprocess(rig.data, rig.study()["id"], "test")
    rig.run()
    assert (len(rig.reports()), rig.study()["state"]) == (1, "delivered")


@settings(max_examples=8)
@given(st.data())
def test_any_order_of_arrival_ends_in_the_same_reports(make_rig, tmp_path_factory, data):
    rig = make_rig(data_dir=tmp_path_factory.mktemp("order"))
    exams = {
        who: exam(PatientID=who, StudyInstanceUID="1.2", AcquisitionTime="1000") for who in "AB"
    }
    early = image(density=FATTY, PatientID="A", StudyInstanceUID="1.2", AcquisitionTime="0900")
    arrivals = [*exams["A"], *exams["B"], early, copy.deepcopy(exams["B"][0])]
    for index in data.draw(st.permutations(range(len(arrivals)))):
        rig.send([arrivals[index]])
        rig.run(after=data.draw(st.sampled_from([0, 0, QUIET])))
    rig.run(after=QUIET)
    reports = rig.reports()
    assert {report.PatientID: cited(report) for report in reports} == {
        w: uids(e) for w, e in exams.items()
    }
    assert len({frozenset(cited(report)) for report in reports}) == len(reports)
    assert {study["state"] for study in rig.studies()} == {"delivered"}
