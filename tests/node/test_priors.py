"""The earlier category in reports and on the study's page."""

import pytest

from densa_node.admin import actions, labels
from densa_node.demo.run import summary_of
from support.exams import DENSE, FATTY, changed, exam


def read(rig, density, day, **attributes):
    rig.send(images := exam(density, StudyDate=day, **attributes))
    rig.run()
    return images


def test_the_latest_earlier_category_is_given_and_a_change_is_flagged(make_rig, tmp_path):
    rig = make_rig(destinations=[{"address": str(tmp_path), "reports": ["cad-sr", "scorecard"]}])
    for density, day in ((FATTY, "20230101"), (DENSE, "20250301"), (DENSE, "20261201")):
        read(rig, density, day)
    read(rig, FATTY, "20260601")
    line = (
        "Earlier exam of 2025-03-01: density d, by Densa. "
        "Changed from dense to not dense, by 3 categories."
    )
    assert rig.studies()[-1]["category"] == "a" and rig.studies()[0]["prior"] is None
    for report in rig.reports()[-3:]:
        assert any(line in str(element.value) for element in report.iterall())
    assert "Changed" not in rig.reports()[-5].ImageComments


def test_the_radiologist_comes_before_densa_and_a_late_label_shows_on_the_page(rig):
    read(rig, DENSE, "20250301")
    read(rig, DENSE, "20260301")
    labels.set_label(rig.data, 1, "c", None, "ann")
    rig.run(after=31)
    today = rig.studies()[1]
    assert today["prior"] == {"category": "c", "study_date": "2025-03-01", "by": "radiologist"}
    assert today["assessment"]["prior"]["by"] == "densa" and len(today["reports"]) == 1


@pytest.mark.parametrize(
    "other",
    [
        {"PatientID": "synthetic"},
        {"PatientName": "SOMEONE^ELSE"},
        {"PatientBirthDate": "19800101"},
        {"IssuerOfPatientID": "SOUTH"},
    ],
)
def test_another_patient_is_no_prior(rig, other):
    read(rig, DENSE, "20250301", **{"IssuerOfPatientID": "NORTH"} | other)
    read(rig, FATTY, "20260301", IssuerOfPatientID="NORTH")
    assert "Earlier" not in summary_of(rig.reports()[-1])


@pytest.mark.parametrize("event", ["withdrawn", "conflict", "trial", "no ID"])
def test_an_exam_in_doubt_is_no_prior(rig, event):
    who = {"PatientID": "" if event == "no ID" else "P"}
    images = exam(StudyDate="20250301", **who)
    (rig.upload if event == "trial" else rig.send)(images)
    rig.run()
    if event == "withdrawn":
        actions.withdraw(rig.data, 1, "ann")
    if event == "conflict":
        labels.set_label(rig.data, 1, "d", None, "ann")
        rig.send(changed(images, PatientID="OTHER"))
    read(rig, FATTY, "20260301", **who)
    assert rig.studies()[-1]["category"] == "a" and rig.studies()[-1]["prior"] is None
