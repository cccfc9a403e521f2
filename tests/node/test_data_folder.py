"""A data folder that is damaged, or is not only Densa's."""

import sqlite3
from contextlib import closing

import pytest

from densa.errors import DensaError
from densa.protocol.retraining import JobRequest
from densa_node.admin import labels
from densa_node.retraining.jobs import TrainingJobs
from support.exams import exam
from support.peers import run
from support.processes import DENSA


def test_a_users_own_files_are_never_deleted(make_rig, tmp_path):
    names = "incoming/scan.dcm", "incoming/sub/a", f"incoming/{'0' * 32}.dcm", "spool/notes.txt"
    own = [tmp_path / "data" / name for name in (*names, "training/1/site/mine", "models/mine/a")]
    for path in own:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    rig = make_rig()
    rig.send(exam())
    rig.run()
    labels.set_label(rig.data, 1, "c", False, "ann")
    jobs = TrainingJobs(rig.data, rig.models)
    jobs.cancel(jobs.start(JobRequest(method="default", site_labels=True), "ann"), "ann")
    rig.restart()
    rig.purge()
    assert [path.read_text() for path in own] == ["mine"] * len(own)


def overwrite(start, end):
    def damage(path):
        content = bytearray(path.read_bytes())
        content[start:end] = b"\xa5" * len(content[start:end])
        path.write_bytes(content)

    return damage


def delete_rows(path):
    with closing(sqlite3.connect(path)) as ledger:
        ledger.executescript("PRAGMA foreign_keys = ON; DELETE FROM studies")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (overwrite(0, 100), "is damaged"),
        (overwrite(-40_000, None), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:20_000]), "is damaged"),
        (lambda path: path.write_bytes(b""), "is empty, but spool/ holds 4 images"),
        (lambda path: path.unlink(), "is missing, but spool/ holds 4 images"),
        (delete_rows, "is empty, but spool/ holds 4 images"),
    ],
)
def test_a_damaged_ledger_gives_one_line_with_cause_and_cure(rig, damage, cause):
    rig.send(exam())
    rig.run()
    rig.data.ledger.close()
    damage(rig.data.ledger.path)
    done = run(*DENSA, "serve", "--data-dir", rig.settings.data_dir, check=False, timeout=60)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and cause in line and "restore the data folder" in line
    assert len(rig.files()) == 4


def test_an_emptied_ledger_is_noticed_without_any_images(rig):
    (rig.settings.data_dir / "node-url").write_text("http://127.0.0.1:1")
    rig.data.ledger.close()
    rig.data.ledger.path.write_bytes(b"")
    with pytest.raises(DensaError, match="is empty, but a node has run here"):
        rig.restart()


def test_images_that_the_ledger_does_not_know_are_a_problem(rig, start_node):
    rig.send(exam())
    rig.data.ledger.close()
    (orphan := rig.data.spool.path(f"{'a' * 32}.dcm")).write_bytes(b"from after the backup")
    node = start_node()
    assert "1 images that the ledger does not know" in node.http("GET", "/api/overview").text
    orphan.unlink()
    assert "does not know" not in node.http("GET", "/api/overview").text


def test_damage_that_a_running_node_meets_is_a_problem(start_node):
    node = start_node()
    with node.data.ledger.writing() as session:
        schema = session.connection().exec_driver_sql
        schema("PRAGMA writable_schema = ON")
        schema("UPDATE sqlite_master SET rootpage = 9999 WHERE name = 'audit'")
        schema("PRAGMA schema_version = 9999")
    answer = node.http("GET", "/api/audit")
    assert answer.status_code == 503 and "is damaged" in answer.json()["detail"]
    assert node.http("GET", "/healthz").json() == {"status": "degraded"}
