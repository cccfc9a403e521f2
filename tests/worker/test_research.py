"""`densa assess --csv`, its resuming, and `densa.assess`."""

import copy
import csv
import os
import sys
from io import BytesIO, StringIO
from zipfile import ZipFile

import pytest
from pydicom import Dataset, dcmread, uid
from typer.testing import CliRunner

import densa
from densa.errors import DensaError
from densa.protocol.work import ExamineJob, Outcome, StudyJob
from densa.reports.study_table import COLUMNS
from densa_node.admin.search import Search, export_csv
from densa_worker import commands, library
from densa_worker.runtime import pool
from support.exams import FATTY, changed, encoded, exam, image, lopsided, save, wavelet
from support.peers import run


@pytest.fixture(autouse=True)
def shared_pool(warm_pool, monkeypatch):
    for module in (pool, library):
        monkeypatch.setattr(module, "Pool", lambda *_: warm_pool)


def assess(*words):
    arguments = ["assess", *map(str, words)]
    return CliRunner().invoke(commands.app, arguments, catch_exceptions=False).stdout


def rows_in(text):
    return list(csv.DictReader(StringIO(text.removeprefix("\ufeff"), newline="")))


def rows_of(path):
    return rows_in(path.read_bytes().decode())


def test_the_command_the_node_and_the_function_give_the_same_rows(rig, tmp_path):
    studies = [
        lopsided(PatientID="=A()", StationName="ROOM 1"),
        [image(PatientID="B", PaddleDescription="SPOT")],
        exam(PatientID="C")[:2],
    ]
    for number, images in enumerate(studies):
        save(images, tmp_path / "in" / str(number))
        rig.send(images)
    rig.run(after=31)
    ours = rows_in(assess(tmp_path / "in", "--csv"))
    nodes = rows_in("".join(export_csv(rig.data, Search(), "test")))[::-1]
    assert [row["folder"] for row in ours] == [str(tmp_path / "in" / n) for n in "012"]
    assert [row["state"] for row in ours] == ["assessed", "not_assessed", "assessed"]
    for row, theirs in zip(ours, nodes, strict=True):
        assert list(row) == list(theirs)
        for name in row.keys() - {"id", "state", "keep", "folder"}:
            if "score" in name or "p_" in name:
                assert float(row[name] or 0) == pytest.approx(float(theirs[name] or 0), abs=0.03)
            else:
                assert row[name] == theirs[name], name
    both, spot, right = ours
    assert both["patient_id"] == "'=A()" and "ROOM 1" in both["scanner"]
    assert both["right_category"] < both["left_category"] == both["category"]
    assert both["p_d"] == both["left_p_d"] != both["right_p_d"]
    assert (spot["category"], spot["reason"]) == ("", "spot compression view")
    assert (right["right_views"], right["left_category"]) == ("CC+MLO", "")
    assert "Only one breast" in right["notes"]
    called = densa.assess(tmp_path / "in")
    assert [str(one.score or "") for one in called] == [row["score"] for row in ours]


def test_the_folder_is_where_the_user_has_the_study(tmp_path):
    images, odd = exam(PatientID="A"), tmp_path / "in" / os.fsdecode(b"M\xfcller")
    save(images[:2], odd / "right")
    save(images[2:], odd / "left")
    with ZipFile(tmp_path / "in/cd.zip", "w") as archive:
        archive.writestr("deep/1.dcm", encoded(image(PatientID="B")))
    found = {row["patient_id"]: row["folder"] for row in rows_in(assess(tmp_path / "in", "--csv"))}
    assert found == {"A": f"{tmp_path}/in/M\ufffdller", "B": f"{tmp_path}/in/cd.zip"}


def test_a_run_resumes_wherever_it_was_cut(tmp_path):
    for number in range(3):
        save([image(PatientID=f"P{number}")], tmp_path / "in" / f"line\r\nbreak ü {number}")
    out = tmp_path / "results.csv"
    assess(tmp_path / "in", "--out", out)
    whole = out.read_bytes()
    last_break = whole.rindex(b"break")
    for cut, left in (
        (len(whole), 0),
        (-1, 1),
        (-2, 0),
        (-5, 1),
        (last_break, 1),
        (last_break + 7, 1),
        (0, 3),
    ):
        out.write_bytes(whole[:cut])
        assert f"assessed now: {left}. Already in {out}: {3 - left}." in assess(
            tmp_path / "in", "--out", out
        )
        assert out.read_bytes() == whole


def test_a_study_that_has_changed_or_failed_is_assessed_again(tmp_path, warm_pool, monkeypatch):
    growing, out = lopsided(PatientID="A"), tmp_path / "results.csv"
    save([*growing[:2], image(PatientID="B")], tmp_path / "in")
    save([image(PatientID="C")], tmp_path / "elsewhere")
    assess(tmp_path / "elsewhere", "--out", out)

    def fail_for_b(model, job, run_job=warm_pool.run):
        if isinstance(job, StudyJob) and job.images[0].record.patient.id == "B":
            return Outcome(failure="the worker process crashed")
        return run_job(model, job)

    with monkeypatch.context() as patch:
        patch.setattr(warm_pool, "run", fail_for_b)
        assess(tmp_path / "in", "--out", out)
    before = {row["patient_id"]: row for row in rows_of(out)}
    assert (before["B"]["state"], before["A"]["left_category"]) == ("failed", "")
    save(growing[2:], tmp_path / "in")
    assess(tmp_path / "in", "--out", out)
    after = {row["patient_id"]: row for row in rows_of(out)}
    assert len(rows_of(out)) == 3 and after["C"] == before["C"]
    assert after["A"]["category"] > before["A"]["category"] and after["B"]["state"] == "assessed"
    save(changed(growing[:1], PatientID="D"), tmp_path / "in")
    assess(tmp_path / "in", "--out", out, "--report-dir", tmp_path / "reports")
    states = sorted((row["patient_id"], row["state"]) for row in rows_of(out))
    assert states == [("A", "conflict"), ("B", "assessed"), ("C", "assessed"), ("D", "conflict")]
    assert [dcmread(path).PatientID for path in (tmp_path / "reports").iterdir()] == ["B"]


@pytest.mark.parametrize("moment", [ExamineJob, StudyJob])
@pytest.mark.parametrize("is_removed", [False, True])
def test_a_file_that_changes_during_a_run_leaves_no_wrong_row(
    tmp_path, warm_pool, monkeypatch, moment, is_removed
):
    (file,) = save([image(PatientID="A", density=0.95)], tmp_path / "in")
    table, work = tmp_path / "results.csv", warm_pool.run

    def change_first(model, job):
        if isinstance(job, moment):
            file.unlink()
            if not is_removed:
                file.write_bytes(encoded(image(PatientID="B", density=0.0)))
        return work(model, job)

    (undisturbed,) = rows_in(assess(tmp_path / "in", "--csv"))
    with monkeypatch.context() as patch:
        patch.setattr(warm_pool, "run", change_first)
        assess(tmp_path / "in", "--out", table)
    (row,) = rows_of(table)
    if moment is StudyJob:  # its pixels had been read
        assert row == undisturbed
    else:
        assert (row["patient_id"], row["state"], row["category"]) == ("A", "failed", "")
        assert "changed or removed" in row["reason"]


def test_another_table_or_another_model_is_refused_and_left_alone(tmp_path):
    (file,), out = save([image()], tmp_path), tmp_path / "results.csv"
    assess(file, "--out", out)
    ours = out.read_bytes()
    with pytest.raises(DensaError, match=r"results of model default-2 .* not of default-1"):
        assess(file, "--out", out, "--model", "default-1")
    for content, cause in (
        (b"a note", "its first line"),
        (ours.replace(b",", b";"), "its first line"),
        (ours.decode().encode("utf-16"), "it is not CSV in UTF-8"),
        (ours + b"Total" + b"," * (len(COLUMNS) - 1) + b"\n", "row 2 below the headings"),
    ):
        out.write_bytes(content)
        with pytest.raises(DensaError, match=f"not as `densa assess` wrote it: {cause}"):
            assess(file, "--out", out)
        assert out.read_bytes() == content


def test_the_function_takes_datasets_however_they_were_made(tmp_path):
    images = lopsided(PatientID="A")
    (expected,) = densa.assess(map(str, save(images, tmp_path)))
    bare, implicit = Dataset(copy.deepcopy(images[0])), copy.deepcopy(images[1])
    vars(bare).pop("file_meta", None)
    implicit.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    given = [bare, dcmread(BytesIO(encoded(implicit))), wavelet(copy.deepcopy(images[2]))]
    other = image(density=FATTY, PatientID="B")
    untouched = copy.deepcopy(given)
    first, second = densa.assess([*given, other, *save(images[3:], tmp_path)])
    assert first == expected and given == untouched
    assert first.breasts["L"].category == first.category > first.breasts["R"].category
    assert [second] == densa.assess(other) and second.patient_id == "B"


def test_the_function_names_what_it_cannot_use(tmp_path):
    (tmp_path / "notes.txt").write_text("not DICOM")
    header = dcmread(BytesIO(encoded(image())), stop_before_pixels=True)
    with pytest.warns(UserWarning) as caught:
        (result,) = densa.assess([tmp_path, Dataset(), header])
    assert result.category is None and "no pixel data" in result.reason
    assert "notes.txt: not a DICOM file" in str(caught[0].message)
    assert "the dataset at index 1" in str(caught[1].message) and caught[1].filename == __file__
    for missing in ("", tmp_path / "absent"):
        with pytest.raises(DensaError, match="there is no file or folder"):
            densa.assess(missing)
    assert densa.assess([]) == []


def test_a_plain_script_can_call_it_before_and_after_a_fork(tmp_path):
    save(exam(), tmp_path / "in")
    script = """
import os, sys, densa
def category():
    return densa.assess("in")[0].category
print(category(), flush=True)
if not os.fork():
    sys.exit(print(category()))
os.wait()
print(category(), "torch" in sys.modules)
"""
    done = run(sys.executable, "-c", script, cwd=tmp_path, env=os.environ | {"DENSA_WORKERS": "1"})
    assert done.stdout.split() == ["d", "d", "d", "False"]
