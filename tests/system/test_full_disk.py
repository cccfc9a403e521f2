"""A node whose disk is full to the last byte."""

from contextlib import suppress

import pytest

from support.exams import exam, save
from support.peers import missing, program, run, storescu
from support.processes import eventually


@pytest.fixture
def disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    command = program("mount"), "-t", "tmpfs", "-o", "size=64m", "none", folder
    if run(*command, check=False).returncode:
        missing("the right to mount a tmpfs")
    yield folder
    run(program("umount"), "--lazy", folder)


def fill(disk):
    with suppress(OSError), (disk / "ballast").open("ab", buffering=0) as ballast:
        while True:
            ballast.write(bytes(4096))


def test_reports_go_once_and_studies_can_be_deleted(disk, start_node, pacs, tmp_path):
    node = start_node(data_dir=disk / "data", send_to=[pacs.address], disk_reserve_mb=0)
    pacs.stop()
    for patient in "AB":
        storescu(node.port, save(exam(PatientID=patient), tmp_path))
    eventually(lambda: len(node.studies(state="delivering")) == 2)
    with node.data.ledger.writing():  # or it might give up its reserve meanwhile, and lose that too
        fill(disk)
    assert storescu(node.port, save(exam(), tmp_path), check=False).returncode
    pacs.start()
    assert node.http("POST", "/api/echo", json={"name": pacs.address}).ok
    eventually(lambda: len(node.studies(state="delivered")) == 2)
    assert len(pacs.received) == 2
    assert node.http("DELETE", "/api/studies/1").status_code == 204
    fill(disk)  # this time the ledger's reserve is gone too
    assert node.http("DELETE", "/api/studies/2").status_code == 204
    assert not node.files() and not node.studies()
