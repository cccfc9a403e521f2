"""Labels by hand, from a RIS export, before their images, and from the watched folder."""

import os

import pytest
from typer.testing import CliRunner

from densa.errors import DensaError
from densa_node.admin import actions, labels
from densa_node.admin.label_folder import folder_problems, import_new_exports, latest_exports
from densa_node.cli import admin
from densa_node.workflow.retention import remove_traces
from support.exams import changed, image
from support.processes import eventually
from support.rig import DAY


def receive(rig, *accessions):
    for accession in accessions:
        rig.send([image(AccessionNumber=accession, PatientID=f"P{len(rig.studies()) + 1}")])
    rig.run(after=31)


def given(rig):
    return [study["label"] for study in rig.studies()]


@pytest.fixture
def imported(rig, tmp_path):
    def run(rows, heading="Accession;Density", keep=False, overwrite=False):
        (table := tmp_path / "ris.csv").write_text(f"{heading}\n{rows}")
        return labels.import_labels(rig.data, table, keep, "test", overwrite)

    return run


def test_every_skipped_row_is_listed_with_its_value(rig, imported):
    receive(rig, "A1", "A2", "A3", "A3", "A4")
    outcome = imported("a1;b\nA3;a\nA2;BI-RADS 4 - suspicious\nA4;b\nA4;c\n;d\n1.2E+11;a\nA9;a")
    assert given(rig) == ["b", None, None, None, None] and outcome.waiting == 1
    assert [(row.row, row.value) for row in outcome.skipped] == [
        *[(3, "a"), (4, "BI-RADS 4 - suspicious"), (5, "b"), (6, "c"), (7, "d"), (8, "a")]
    ]


def test_lost_zeros_are_restored_when_the_match_is_unique(rig, imported):
    receive(rig, "00123", "045", "0045", "7", "07")
    imported("123;b\n45;c\n7;d")
    assert given(rig) == ["b", None, None, None, None]
    imported("045;c\n7;d")
    assert given(rig) == ["b", "c", None, "d", None]


def test_changes_are_counted_and_a_label_by_hand_is_not_overwritten_unasked(rig, imported):
    receive(rig, "A1", "A2", "A3", "A4")
    imported("A1;a\nA2;a\nA3;a")
    labels.set_label(rig.data, 3, "d", None, "ann")
    outcome = imported("A1;a\nA2;b\nA3;b\nA4;b")
    assert "3 studies: 1 new, 1 changed, 1 as they were" in outcome.message
    assert given(rig) == ["a", "b", "d", "b"] and "by hand" in outcome.skipped[0].reason
    assert imported("A3;b", overwrite=True).changed == 1


def test_a_label_waits_for_its_images_and_goes_to_no_other_patient(rig, imported):
    outcome = imported("123;c;P1\nB;d;P9\nC;a;", "Accession;Density;MRN", keep=True)
    assert (outcome.labelled, outcome.waiting) == (0, 3)
    receive(rig, "00123", "B")
    assert given(rig) == ["c", None] and rig.studies()[0]["keep"]
    rig.now += 91 * DAY
    remove_traces(rig.data)
    receive(rig, "C")
    assert given(rig)[-1] is None and labels.count_labels(rig.data).waiting == 0


def test_deleting_a_study_leaves_no_waiting_label_of_its_patient(rig, imported):
    receive(rig, "A1")
    imported("A2;c;P1\nA3;c;P7", "Accession;Density;Patient ID")
    actions.delete(rig.data, 1, "ann")
    assert labels.count_labels(rig.data).waiting == 1


def test_an_imported_label_follows_a_corrected_accession_number(rig, imported):
    rig.send(sent := [image(AccessionNumber="WRONG")])
    rig.run(after=31)
    imported("WRONG;a\nRIGHT;d")
    rig.send(changed(sent, AccessionNumber="RIGHT"))
    rig.run(after=31)
    assert given(rig) == ["d"]


def test_keeping_is_apart_from_the_label(rig, imported):
    receive(rig, "A1", "A2", "A3")
    labels.set_label(rig.data, 1, "c", True, "ann")
    assert "images are kept" in labels.set_label(rig.data, 1, None, True, "ann")
    labels.set_label(rig.data, 2, None, True, "ann")
    labels.set_label(rig.data, 2, "b", None, "ann")
    rig.purge()
    assert len(rig.files()) == 2
    with pytest.raises(DensaError, match="purged"):
        labels.set_label(rig.data, 3, "c", True, "ann")
    assert "were purged" in imported("A3;c", keep=True).message
    assert not rig.studies()[2]["keep"] and labels.count_labels(rig.data).trainable == 1
    with pytest.raises(DensaError, match="purged"):
        actions.reprocess(rig.data, 3, "test")


def test_an_import_that_labels_nothing_fails(start_node, tmp_path):
    node, content = start_node(), "accession,density\nA1,b\nA2,dense\n"
    answer = node.http("POST", "/api/labels", files={"table": ("ris.csv", content)})
    assert answer.status_code == 409 and "No study was labelled" in answer.json()["detail"]
    (table := tmp_path / "ris.csv").write_text(content)
    words = "labels", "import", str(table), "--data-dir", str(node.settings.data_dir)
    done = CliRunner().invoke(admin.app, words)
    assert done.exit_code == 1 and "dense" in done.output


def export(folder, name, content, age):
    (path := folder / name).write_text(content)
    os.utime(path, (path.stat().st_mtime - age,) * 2)


def test_the_watched_folder_is_read_in_order_and_once(make_rig, tmp_path):
    (folder := tmp_path / "ris").mkdir()
    rig = make_rig(label_dir=folder)
    receive(rig, "A1")
    export(folder, "z.csv", "accession,density\nA1,a", 300)
    export(folder, "a.csv", "accession,density\nA1,b", 200)
    export(folder, "half written.csv", "accession,density\nA1,c", 0)
    import_new_exports(rig.data)
    assert given(rig) == ["b"] and not list(folder_problems(rig.data))
    export(folder, "half written.csv", "accession,size\nA1,c", 100)
    rig.restart()
    import_new_exports(rig.data)
    assert "labelled nothing" in next(folder_problems(rig.data))
    assert "no column" in latest_exports(rig.data)[0].message
    assert sum("label" in line["text"] for line in rig.study()["timeline"]) == 2


def test_a_running_node_watches_the_folder(start_node, tmp_path):
    (folder := tmp_path / "ris").mkdir()
    node = start_node(label_dir=folder)
    export(folder, "today.csv", "accession,density\nA1,a", 100)
    eventually(lambda: "today.csv" in node.http("GET", "/labels").text)
    assert node.http("GET", "/api/labels").json()["waiting"] == 1
