"""Identity, copies and grouping, as the node, `densa assess` and training share them."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from densa.dicom.record import describe
from densa.grading.assembly import IDENTITY_CONFLICT, UID_CONFLICT, Copy, Grouping, assemble
from densa.grading.failure import Cause, Failure
from densa.grading.file_exams import read_exams
from support.exams import changed, exam, image, rejection_note, save, uids, wavelet

pytestmark = pytest.mark.quick

JANE = {"PatientName": "DOE^JANE^MARIE", "IssuerOfPatientID": "NORTH"}


def patient(**attributes):
    return describe(image(SpecificCharacterSet="ISO_IR 192", **attributes)).patient


def exams_of(datasets, folder, grouping=Grouping.STUDY):
    paths = save(datasets, folder)
    for second, path in enumerate(paths):
        os.utime(path, (second, second))
    return [assemble(copies) for copies in read_exams(sorted(paths), grouping)[0]]


def chosen(one):
    return {copy.record.sop_uid for copy in one.chosen}


@pytest.mark.parametrize(
    ("change", "agrees"),
    [
        ({"PatientName": "Doe^Jane^Marie^^"}, True),
        ({"PatientName": "DOE ^JANE"}, True),
        ({"PatientName": "DOE^JANE^M."}, True),
        ({"PatientName": "DOE, JANE MARIE"}, True),
        ({"PatientName": "DOE"}, True),
        ({"PatientName": None}, True),
        ({"PatientBirthDate": None}, True),
        ({"PatientBirthDate": "00000000"}, True),
        ({"IssuerOfPatientID": None}, True),
        ({"PatientName": "DOE^JOAN"}, False),
        ({"PatientName": "DOE^JANET"}, False),
        ({"PatientName": "DOE^JANE^K"}, False),
        ({"PatientName": "ROE"}, False),
        ({"PatientBirthDate": "19700102"}, False),
        ({"IssuerOfPatientID": "SOUTH"}, False),
        ({"PatientID": "OTHER"}, False),
        ({"PatientID": None}, False),
    ],
)
def test_a_missing_part_is_not_a_difference(change, agrees):
    one, other = patient(**JANE), patient(**JANE | change)
    assert one.agrees_with(other) == other.agrees_with(one) == agrees


def test_a_name_agrees_with_one_of_its_scripts():
    both = patient(PatientName="Yamada^Hanako=山田^花子")
    assert both.agrees_with(patient(PatientName="=山田^花子"))
    assert not both.agrees_with(patient(PatientName="=田中^花子"))


PATIENTS = st.fixed_dictionaries(
    {
        "PatientID": st.sampled_from(["", "1", "1A"]),
        "IssuerOfPatientID": st.sampled_from(["", "A", "B"]),
        "PatientName": st.sampled_from(["", "ONE^ANN", "TWO^BEA"]),
    }
)


@given(PATIENTS, PATIENTS, st.sampled_from(Grouping))
def test_only_one_patients_images_are_graded_together(tmp_path_factory, one, other, grouping):
    images = [image(StudyInstanceUID="1.2", **who) for who in (one, other)]
    found = exams_of(images, tmp_path_factory.mktemp("pair"), grouping)
    differ = any(one[key] and other[key] and one[key] != other[key] for key in one)
    if one["PatientID"] != other["PatientID"]:
        assert [e.conflict for e in found] == [None, None]
    else:
        assert [e.conflict for e in found] == [IDENTITY_CONFLICT if differ else None]


def test_by_date_two_sites_that_share_an_id_stay_apart(tmp_path):
    images = [image(IssuerOfPatientID=site) for site in ("NORTH", "SOUTH", "NORTH")]
    found = exams_of(images, tmp_path, Grouping.DATE)
    assert sorted(len(e.copies) for e in found) == [1, 2] and not any(e.conflict for e in found)


@pytest.mark.parametrize("other", [{"PatientID": "B"}, {"IssuerOfPatientID": "SOUTH"}])
def test_the_same_uids_under_another_patient_are_in_conflict(tmp_path, other):
    images = exam(**JANE)
    found = exams_of(images + changed(images, **other), tmp_path)
    assert [e.conflict for e in found] == [UID_CONFLICT] * 2


def test_the_newest_copy_wins(tmp_path):
    images = exam(**JANE)
    (one,) = exams_of(images + changed(images, PatientName="ROE^ANN"), tmp_path)
    assert (one.conflict, one.source.patient.name, chosen(one)) == (None, "ROE^ANN", uids(images))


def test_a_damaged_copy_makes_way_only_for_one_with_the_same_header():
    damage = Failure(cause=Cause.IMAGE, message="cut short")
    sound = Copy(record=describe(original := image()))
    recoded = Copy(record=describe(wavelet(*changed([original]))), failure=damage)
    corrected = Copy(record=describe(*changed([original], WindowCenter=1000)), failure=damage)
    assert assemble([sound, recoded]).chosen == [sound]
    assert assemble([sound, corrected]).chosen == []


@pytest.mark.parametrize("cause", [Cause.FILE, Cause.WORKER])
def test_a_fault_of_the_node_leaves_no_image_out(cause):
    lost = Copy(record=describe(image()), failure=Failure(cause=cause, message="gone"))
    assert (assemble([lost]).chosen, assemble([lost]).fault) == ([lost], "gone")


@pytest.mark.parametrize(
    ("title", "counted"),
    [("113001", 2), ("113037", 2), ("113038", 2), ("113039", 4), ("113000", 4)],
)
def test_a_rejection_note_takes_images_out(tmp_path, title, counted):
    images = exam()
    (one,) = exams_of([rejection_note(images[2:], title), *images], tmp_path)
    assert chosen(one) == uids(images[:counted])
