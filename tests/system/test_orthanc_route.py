"""The routing script that ships, in a real Orthanc."""

from io import BytesIO

import pytest
from pydicom import dcmread, uid

from support.exams import cited, exam, image, rejection_note, save, uids
from support.peers import ROOT, Orthanc, Pacs
from support.processes import eventually


@pytest.fixture
def archive(tmp_path):
    server = Orthanc(tmp_path / "orthanc")
    server.routing_to = lambda port: server.running(
        LuaScripts=[str(ROOT / "docker/route.lua")],
        ExecuteLuaEnabled=True,
        DicomModalities={"densa": ["DENSA", "127.0.0.1", port]},
    )
    server.store = lambda datasets: server.upload(save(datasets, tmp_path / "sent"))
    server.journal = server.folder / "densa-waiting.txt"
    return server


@pytest.fixture
def densa():
    """A stand-in that is down until it is started."""
    node = Pacs()
    yield node
    node.stop()


def failures(archive):
    return sum(job["State"] == "Failure" for job in archive.call("GET", "/jobs?expand").json())


def test_mammograms_go_there_and_the_report_comes_back(archive, start_node):
    node = start_node(send_to=[archive.address], quiet_seconds=60)
    with archive.routing_to(node.port):
        archive.store(images := exam())
        (content,) = eventually(archive.reports)
    assert cited(dcmread(BytesIO(content))) == uids(images)


def test_only_mammograms_and_rejection_notes_are_routed(archive, densa):
    plate = {"Modality": "CR", "SOPClassUID": uid.ComputedRadiographyImageStorage}
    images = [image(), image(Modality=None), image(**plate, BodyPartExamined="BREAST")]
    others = [
        image(**plate, BodyPartExamined="CHEST"),
        rejection_note(images[:1], "113000"),
        rejection_note(images[:1], Manufacturer="Densa"),
    ]
    wanted = [*images, rejection_note(images[:1], "113038")]
    with archive.routing_to(densa.start().port):
        archive.store(others + wanted)
        eventually(lambda: uids(densa.received) >= uids(wanted))
    assert uids(densa.received) == uids(wanted)


@pytest.mark.parametrize("orthanc_restarts", [False, True])
def test_what_is_stored_while_densa_is_down_arrives_later(archive, densa, orthanc_restarts):
    def arrives():
        densa.start()
        eventually(lambda: uids(densa.received) == uids(images[1:]))
        eventually(lambda: not archive.journal.read_text())

    with archive.routing_to(densa.port):
        stored = archive.store(images := exam())
        eventually(lambda: failures(archive) > 3 and archive.journal.read_text().count("+") == 4)
        archive.call("DELETE", f"/instances/{stored[0]['ID']}")
        if not orthanc_restarts:
            arrives()
    if orthanc_restarts:
        with archive.routing_to(densa.port):
            arrives()


def test_with_a_heartbeat_it_waits_for_the_next_beat(archive, densa):
    def beat():
        return archive.call("POST", "/tools/execute-script", data="OnHeartBeat()")

    with archive.routing_to(densa.port):
        beat()
        archive.store([sent := image()])
        eventually(lambda: failures(archive))
        densa.start()
        eventually(lambda: beat() and uids(densa.received) == uids([sent]))


def test_an_instance_that_is_refused_holds_up_no_other_and_stays_listed(archive, densa):
    densa.aborts_on = {"BAD"}
    with archive.routing_to(densa.start().port):
        bad, *_ = archive.store([image(PatientID="BAD"), *(images := exam())])
        eventually(lambda: archive.journal.read_text().count("- ") == 4)
        assert uids(densa.received) > uids(images)
        assert f"- {bad['ID']}" not in archive.journal.read_text()
