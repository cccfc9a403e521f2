"""A backup of a running node, and a node that starts on it."""

import threading

import pytest

from densa.errors import DensaError
from densa_node.admin import actions
from densa_node.admin.roles import Role
from densa_node.admin.tokens import add_token
from densa_node.storage import backup
from densa_node.storage.backup import back_up
from support.exams import exam, image, save
from support.peers import Pacs, run, storescu
from support.processes import DENSA, eventually


def test_a_node_starts_on_a_backup_taken_under_load(start_node, denser_model, tmp_path):
    pacs = Pacs()
    node = start_node(send_to=[pacs.address])
    node.models.promote(node.models.add(denser_model).name, "test", force=True)
    token = add_token(node.data.ledger, "script", Role.ADMIN, "test")
    storescu(node.port, save(exam(PatientID="FIRST"), tmp_path / "first"))
    eventually(lambda: node.studies(state="delivering"))
    done = threading.Event()

    def keep_sending():
        while not done.is_set():
            storescu(node.port, save(exam(), tmp_path / "more"))

    (sender := threading.Thread(target=keep_sending)).start()
    try:
        made = run(*DENSA, "backup", tmp_path / "copy", "--data-dir", node.settings.data_dir)
    finally:
        done.set()
        sender.join()
    assert "lost" not in made.stdout and (tmp_path / "copy").stat().st_mode & 0o777 == 0o700
    assert any(
        "made a backup" in entry["action"] for entry in node.http("GET", "/api/audit").json()
    )
    node.__exit__()
    pacs.start()
    restored = start_node(data_dir=tmp_path / "copy", send_to=[pacs.address])
    assert restored.token == node.token and restored.models.serving() == "denser"
    restored.session.headers["Authorization"] = f"Bearer {token}"
    eventually(lambda: {study["state"] for study in restored.studies()} == {"delivered"})
    assert ("FIRST", "d") in pacs.got() and len(pacs.got()) == len(restored.studies()) > 1
    assert not restored.monitor.problems()
    pacs.stop()


def test_images_that_come_go_or_are_lost_meanwhile(make_rig, tmp_path, monkeypatch):
    rig, snapshots, snapshot = make_rig(), [], backup.snapshot
    rig.send([image()])
    rig.files()[0].unlink()
    rig.send([image(), image()])

    def eventful(*paths):
        if is_first := not snapshots:
            actions.delete(rig.data, 2, "test")
            rig.send([image(), image()])
        snapshots.append(snapshot(*paths))
        if is_first:
            actions.delete(rig.data, 4, "test")

    monkeypatch.setattr(backup, "snapshot", eventful)
    assert back_up(rig.data, tmp_path / "copy") == (2, 1)
    restored = make_rig(data_dir=tmp_path / "copy")
    assert [study["id"] for study in restored.studies()] == [1, 3, 5]
    assert {file.name for file in restored.files()} == {file.name for file in rig.files()}


def test_a_backup_overwrites_nothing_and_leaves_no_half(rig, tmp_path, monkeypatch):
    rig.send([image()])
    for target, cause in ((tmp_path, "not empty"), (rig.settings.data_dir / "b", "inside")):
        with pytest.raises(DensaError, match=cause):
            back_up(rig.data, target)
    with monkeypatch.context() as patch, pytest.raises(DensaError, match="MB of free disk"):
        patch.setattr(rig.data.spool, "reserve", 2**60)
        back_up(rig.data, tmp_path / "copy")
    monkeypatch.setattr(backup, "check_pages", lambda path: path.joinpath("x").touch())
    with pytest.raises(OSError):
        back_up(rig.data, tmp_path / "copy")
    assert not list((tmp_path / "copy").iterdir())
