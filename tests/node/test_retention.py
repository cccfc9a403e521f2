"""What is kept for how long, and that what is deleted is gone."""

import pytest

from densa.errors import DensaError
from densa.protocol.retraining import JobRequest
from densa_node.admin import actions, labels
from densa_node.retraining.jobs import TrainingJobs
from support.exams import changed, exam, image
from support.peers import run
from support.processes import DENSA
from support.rig import QUIET, traces


def assessed(rig, pacs):
    rig.upload(exam())


def not_assessed(rig, pacs):
    rig.send([image(PaddleDescription="SPOT")])


def delivered(rig, pacs):
    rig.send(exam())


def withdrawn(rig, pacs):
    rig.send(exam())
    actions.withdraw(rig.data, 1, "ann")


def delivering(rig, pacs):
    pacs.status = 0xA700
    rig.send(exam())


def conflict(rig, pacs):
    rig.send([one := image(), *changed([one], PatientID="B")])


def failed(rig, pacs):
    rig.send(exam())
    rig.files()[0].unlink()


@pytest.mark.parametrize(
    ("reach", "days"),
    [
        (assessed, 7),
        (not_assessed, 7),
        (delivered, 7),
        (withdrawn, 7),
        (delivering, 90),
        (conflict, 90),
        (failed, 90),
    ],
)
def test_every_state_has_a_retention(make_rig, pacs, reach, days):
    rig = make_rig(send_to=[pacs.address], identity_retention_days=100)
    reach(rig, pacs)
    rig.run_with_retries()
    rig.purge(days - 0.1)
    assert set(rig.states()) == {reach.__name__} and rig.files()
    rig.purge(0.2)
    assert set(rig.states()) == {reach.__name__} and not rig.files()
    assert not any(one["has_thumbnail"] for one in rig.studies()[0]["images"])
    rig.purge(100 - days)
    assert rig.states() == (["delivering"] if reach is delivering else [])


def test_a_report_outlasts_its_images_and_identity_is_kept_by_default(make_rig, pacs):
    rig = make_rig(destinations=[{"address": pacs.address, "reports": ["tid1500", "scorecard"]}])
    rig.send(exam())
    rig.run(deliver=False)
    rig.purge(400)
    rig.run()
    assert sorted(report.Modality for report in pacs.received) == ["OT", "SR"]
    assert rig.states() == ["delivered"]


def test_a_study_that_is_kept_for_training_stays(make_rig):
    rig = make_rig(identity_retention_days=10)
    rig.send(exam())
    rig.run()
    labels.set_label(rig.data, 1, "c", True, "ann")
    rig.purge(400)
    assert len(rig.files()) == 4 and rig.study()["keep"]


def test_a_deleted_study_leaves_no_trace_of_its_patient(rig):
    for number in range(40):  # enough rows for SQLite to split and merge its pages
        who = f"PATIENT{number:02}"
        rig.send([image(PatientID=who, PatientName=f"{who}^ANN", AccessionNumber=who)])
        labels.set_label(rig.data, number + 1, "c", False, "ann")
    rig.run(after=QUIET)
    jobs = TrainingJobs(rig.data, rig.models)
    running = jobs.start(JobRequest(method="calibrate", site_labels=True), "ann")
    (out := jobs.folder(running) / "out").mkdir()
    (out / "predictions.csv").write_text("patient_id,label\nPATIENT00,c\n")
    for number in range(0, 40, 2):
        assert traces(rig.settings.data_dir, f"PATIENT{number:02}")
        actions.delete(rig.data, number + 1, "ann")
        assert traces(rig.settings.data_dir, f"PATIENT{number:02}") == []
    assert jobs.describe(running)[0].state == "cancelled" and len(rig.files()) == 20


@pytest.mark.parametrize("door", ["delete", "compact"])
def test_stray_copies_of_a_row_go_too(rig, door):
    rig.send(exam())
    with rig.data.ledger.writing() as session:
        execute = session.connection().exec_driver_sql
        execute("PRAGMA secure_delete = OFF")  # as when SQLite moves a row between pages
        execute("INSERT INTO pulls VALUES ('STRAY' || hex(zeroblob(9)), 0), ('KEPT', 0)")
        execute("DELETE FROM pulls WHERE study_uid LIKE 'STRAY%'")
    rig.data.ledger.empty_log(1)
    assert traces(rig.settings.data_dir, "TRAY0000")
    if door == "delete":
        actions.delete(rig.data, 1, "ann")
    else:
        run(*DENSA, "compact", "--data-dir", rig.settings.data_dir)
    assert traces(rig.settings.data_dir, "TRAY0000") == []


def test_a_deleted_study_leaves_a_finished_jobs_predictions(rig):
    rig.send([image(PatientID="007x")])
    labels.set_label(rig.data, 1, "c", False, "ann")
    jobs = TrainingJobs(rig.data, rig.models)
    jobs.cancel(job := jobs.start(JobRequest(method="default", site_labels=True), "ann"), "ann")
    (out := jobs.folder(job) / "out").mkdir()
    (out / "predictions.csv").write_text("patient_id,label\n7X,c\nOTHER,b\n")
    actions.delete(rig.data, 1, "ann")
    assert (out / "predictions.csv").read_text().split() == ["patient_id,label", "OTHER,b"]


def test_deleting_does_not_lose_a_withdrawal_unless_forced(site, pacs):
    site.send(exam())
    site.run()
    actions.withdraw(site.data, 1, "ann")
    with pytest.raises(DensaError, match="has yet to be told"):
        actions.delete(site.data, 1, "ann")
    actions.delete(site.data, 1, "ann", force=True)
    assert not site.studies()
