"""The admin's actions on a running node, by API and from the shell."""

import re
import time

import pytest
from typer.testing import CliRunner

from densa.errors import DensaError
from densa_node.cli import admin
from support.exams import changed, encoded, exam, lopsided, save, stated
from support.peers import Pacs, storescu
from support.processes import eventually


def states(node):
    return [study["state"] for study in reversed(node.studies())]


def problems(node):
    return float(re.search(r"^densa_problems (.*)", node.http("GET", "/metrics").text, re.M)[1])


def shell(node, *words):
    """Without the node's destinations, which it was given as flags."""
    arguments = [*map(str, words), "--data-dir", str(node.settings.data_dir)]
    return CliRunner().invoke(admin.app, arguments, catch_exceptions=False)


@pytest.mark.parametrize("door", ["api", "shell"])
def test_conflict_exclusion_and_withdrawal(start_node, pacs, tmp_path, door):
    node, images = start_node(send_to=[pacs.address]), lopsided(PatientID="A")

    def act(route, *words):
        count = len(pacs.received)
        if door == "api":
            assert node.http("POST", f"/api/studies/2/{route}").status_code == 204
        else:
            assert shell(node, "studies", *words).exit_code == 0
        return pacs.wait(count + 1)[count]

    storescu(node.port, save(images, tmp_path))
    pacs.wait()
    storescu(node.port, save(changed(images[::2], PatientID="B"), tmp_path))
    pacs.wait(2)
    assert (states(node), problems(node)) == (["conflict"] * 2, 1)
    assert node.http("GET", "/healthz").json() == {"status": "ok"}
    reports = [
        act("identity", "choose-identity", 2),
        act("images/6/exclude", "exclude", 2, 6),
        act("images/6/include", "include", 2, 6),
        act("withdraw", "withdraw", 2),
        act("reprocess", "reprocess", 2),
    ]
    assert [(r.PatientID, stated(r)) for r in reports] == [
        ("B", c) for c in ("d", "a", "d", None, "d")
    ]
    assert problems(node) == 0
    assert node.http("POST", "/api/studies/2/images/1/exclude").status_code == 404


def test_resend_and_reprocess_in_bulk(start_node, pacs, tmp_path):
    node = start_node(send_to=[pacs.address])
    for accession in ("A1", "A2", "A3", "B1"):
        storescu(node.port, save(exam(AccessionNumber=accession), tmp_path))
    eventually(lambda: states(node) == ["delivered"] * 4)
    node.http("POST", "/api/studies/3/withdraw")
    pacs.wait(5)
    answer = node.http("POST", "/api/studies/resend", json={"q": "A"}).json()
    assert answer["done"] == [1, 2]
    assert {report.AccessionNumber for report in pacs.wait(7)[5:]} == {"A1", "A2"}
    answer = node.http("POST", "/api/studies/reprocess", json={"ids": [4, 9]}).json()
    assert (answer["done"], answer["skipped"]) == (
        [4],
        [{"id": 9, "reason": "there is no study 9"}],
    )
    assert "Done for 3 of 3" in shell(node, "studies", "reprocess", "--since", "2000-01-01").output
    assert shell(node, "studies", "resend", 9).exit_code == 1
    assert node.http("POST", "/api/studies/resend", json={}).status_code == 409
    with pytest.raises(DensaError, match="either study IDs or a search"):
        shell(node, "studies", "reprocess")
    eventually(lambda: states(node) == ["delivered", "delivered", "withdrawn", "delivered"])
    assert len(pacs.received) == 7


@pytest.mark.parametrize("door", ["api", "shell"])
def test_stranded_reports_are_a_problem_until_they_are_moved(make_rig, start_node, pacs, door):
    rig = make_rig(destinations=[{"name": "old", "address": Pacs().address}])
    rig.send(exam())
    rig.run()
    node = start_node(destinations=[{"name": "new", "address": pacs.address}])
    eventually(lambda: problems(node) == 1)
    if door == "api":
        node.http("POST", "/api/destinations/move", json={"old": "old", "new": "new"})
    else:
        assert "Moved 1 waiting" in shell(node, "destinations", "move", "old", "new").output
    pacs.wait()
    eventually(lambda: problems(node) == 0)


def test_failures_and_a_destination_that_is_down_are_problems(make_rig, start_node, pacs):
    rig = make_rig(send_to=[pacs.address])
    rig.send(exam())
    rig.files()[0].unlink()
    rig.send(exam())
    pacs.stop()
    rig.run_with_retries()
    node = start_node(send_to=[pacs.address])
    eventually(lambda: problems(node) == 2)
    pacs.start()
    node.http("POST", "/api/echo", json={"name": pacs.address})
    eventually(lambda: problems(node) == 1)
    assert node.http("GET", "/api/overview").json()["problems"] == ["studies failed: 1"]


def test_dicomweb_serves_only_the_current_report_of_a_real_study(start_node, tmp_path):
    node, images = start_node(), lopsided(PatientID="A", StudyInstanceUID="1.2")

    def served():
        return node.http("GET", "/dicom-web/studies/1.2/instances?Modality=SR")

    for part in (images[:2], images[2:]):
        storescu(node.port, save(part, tmp_path))
        eventually(lambda: states(node) == ["assessed"])
    node.http("POST", "/api/uploads", files=[("files", encoded(one)) for one in images[:2]])
    eventually(lambda: states(node) == ["assessed"] * 2)
    current = node.http("GET", "/api/studies/1").json()["reports"][1]["sop_uid"]
    assert [match["00080018"]["Value"] for match in served().json()] == [[current]]
    assert len(node.http("GET", "/dicom-web/studies/1.2/metadata").json()) == 5
    storescu(node.port, save(changed(images, PatientID="B"), tmp_path))
    assert served().status_code == 204


def test_a_gap_inside_one_stow_request_gives_one_report(start_node, pacs):
    node, images = (
        start_node(send_to=[pacs.address], quiet_seconds=0.3),
        lopsided(shape=(1000, 800)),
    )

    def body():
        for number, one in enumerate(images):
            yield b"--X\r\nContent-Type: application/dicom\r\n\r\n" + encoded(one) + b"\r\n"
            if number == 2:
                eventually(node.studies)
                time.sleep(2)
        yield b"--X--\r\n"

    kind = 'multipart/related; type="application/dicom"; boundary=X'
    node.http("POST", "/dicom-web/studies", data=body(), headers={"Content-Type": kind})
    eventually(lambda: states(node) == ["delivered"])
    assert [stated(report) for report in pacs.received] == ["d"]
