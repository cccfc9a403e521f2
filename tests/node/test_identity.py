"""Whose exam it is: conflicts, their resolution, and trials."""

import pytest

from densa.errors import DensaError
from densa_node.admin import actions, labels
from support.exams import changed, cited, image, lopsided, rejection_note, uids
from support.rig import QUIET

pytestmark = pytest.mark.quick

JANE = {"PatientID": "A", "PatientName": "DOE^JANE", "IssuerOfPatientID": "NORTH"}


def test_an_unsent_report_is_held_when_its_images_come_under_another_patient(site, pacs):
    pacs.stop()
    site.send(images := lopsided(PatientID="A"))
    site.run()
    site.send(changed(images, PatientID="B"))
    pacs.start()
    site.run_with_retries()
    first, second = site.studies()
    assert pacs.received == [] and site.states() == ["conflict"] * 2
    assert (first["category"], first["reports"][0]["deliveries"][0]["status"]) == (None, "not_sent")
    assert [s["conflict"]["other_studies"][0]["id"] for s in (first, second)] == [2, 1]


@pytest.mark.parametrize("other", [{"PatientID": "B"}, {"IssuerOfPatientID": "SOUTH"}])
def test_a_sent_report_is_withdrawn_without_any_worker(site, pacs, other):
    site.send(images := lopsided(**JANE))
    site.run()
    site.send(changed(images[:1], **other))
    site.deliver()
    assert pacs.got() == [("A", "d"), ("A", None)] and site.states() == ["conflict"] * 2
    assert pacs.received[1].IssuerOfPatientID == "NORTH"


def test_a_report_that_got_no_answer_is_withdrawn_too(site, pacs):
    pacs.aborts_on = {"A"}
    site.send(images := lopsided(PatientID="A"))
    site.run()
    pacs.aborts_on = set()
    site.restart()
    site.send(changed(images, PatientID="B"))
    site.run_with_retries()
    assert pacs.got() == [("A", "d"), ("A", None)]


def test_choosing_a_study_reports_it_alone_and_the_choice_can_be_changed(site, pacs):
    site.send(images := lopsided(PatientID="A"))
    site.run()
    site.send(changed(images[:3], PatientID="B"))
    site.run()
    actions.choose_identity(site.data, 2, None, "ann")
    site.send(changed(images[3:], PatientID="B"))
    site.send([*images, image(PatientID="A", StudyInstanceUID=images[0].StudyInstanceUID)])
    site.run_with_retries()
    assert site.states() == ["not_assessed", "delivered"]
    assert pacs.got() == [("A", "d"), ("A", None), ("B", "d")]
    actions.choose_identity(site.data, 1, None, "ann")
    site.run_with_retries()
    assert dict(pacs.got()) == {"A": "d", "B": None}


@pytest.mark.parametrize("way_out", ["delete", "reprocess", "exclude", "reject"])
def test_only_a_choice_ends_a_conflict(site, pacs, way_out):
    site.send(images := lopsided(PatientID="A"))
    site.send(changed(images[:1], PatientID="B"))
    {
        "delete": lambda: actions.delete(site.data, 2, "ann"),
        "reprocess": lambda: actions.reprocess(site.data, 1, "ann"),
        "exclude": lambda: actions.exclude_image(site.data, 1, 1, "ann"),
        "reject": lambda: site.send([rejection_note(images[:1])]),
    }[way_out]()
    site.run_with_retries()
    assert site.states()[0] == "conflict" and not pacs.received
    actions.choose_identity(site.data, 1, None, "ann")
    site.run()
    assert pacs.got() == [("A", "d")]


@pytest.mark.parametrize(
    "difference",
    [
        {"PatientName": "DOE^JANE^M"},
        {"PatientName": "DOE ^JANE"},
        {"PatientBirthDate": None},
        {"IssuerOfPatientID": None},
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_missing_part_leaves_one_exam_under_its_fullest_identity(site, pacs, difference, order):
    images = lopsided(**JANE)
    site.send((images[:2] + changed(images[2:], **difference))[::order])
    site.run()
    (report,) = pacs.received
    assert cited(report) == uids(images) and site.study()["category"] == "d"
    assert (report.PatientBirthDate, report.IssuerOfPatientID) == ("19700101", "NORTH")


@pytest.mark.parametrize(
    "difference",
    [{"PatientName": "ROE^ANN"}, {"PatientBirthDate": "19800101"}, {"IssuerOfPatientID": "SOUTH"}],
)
def test_a_real_difference_is_a_conflict_until_one_identity_is_chosen(site, pacs, difference):
    images = lopsided(**JANE)
    site.send(images[:2])
    site.run(after=QUIET)
    site.send(changed(images[2:], **difference))
    site.run(after=QUIET)
    assert site.states() == ["conflict"] and [c for _, c in pacs.got()] == ["a", None]
    assert (pacs.received[1].PatientName, pacs.received[1].IssuerOfPatientID) == (
        "DOE^JANE",
        "NORTH",
    )
    with pytest.raises(DensaError, match="name an image"):
        actions.choose_identity(site.data, 1, None, "ann")
    right = site.study()["conflict"]["identities"][1]["image_ids"][0]
    actions.choose_identity(site.data, 1, right, "ann")
    site.run()
    assert cited(pacs.received[2]) == uids(images[2:])
    assert all(pacs.received[2].get(key) == value for key, value in difference.items())
    site.send(changed(images[:2], **difference))
    site.run(after=QUIET)
    assert cited(pacs.received[3]) == uids(images)


def test_there_is_nothing_to_choose_without_a_conflict(rig):
    rig.send(lopsided())
    with pytest.raises(DensaError, match="not in doubt"):
        actions.choose_identity(rig.data, 1, None, "ann")


@pytest.mark.parametrize("trial_first", [False, True])
def test_trials_never_touch_real_studies(make_rig, pacs, tmp_path, trial_first):
    rig = make_rig(destinations=[{"address": pacs.address, "senders": ["MG1", "CONSOLE"]}])
    images = lopsided(PatientID="A", AccessionNumber="7")

    def try_things():
        rig.upload([*images[:2], rejection_note(images[2:])])
        rig.upload(changed(images, PatientID="RENAMED"))

    if trial_first:
        try_things()
    rig.send(images)
    rig.run()
    if not trial_first:
        try_things()
    rig.run_with_retries()
    (tmp_path / "ris.csv").write_text("accession,density\n7,c")
    labels.import_labels(rig.data, tmp_path / "ris.csv", False, "ann")
    assert pacs.got() == [("A", "d")]
    assert {(s["trial"], s["state"], s["label"]) for s in rig.studies()} == {
        (False, "delivered", "c"),
        (True, "assessed", None),
    }
