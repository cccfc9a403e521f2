from datetime import date
from types import SimpleNamespace

import pytest
from pydicom import dcmread, uid

from densa.errors import DensaError
from densa.settings import Peer, Settings
from densa_node.remote.pull import pull, queries
from support.exams import exam, image, save, uids, wavelet
from support.peers import Orthanc, run
from support.processes import DENSA, eventually

MAY = queries([], date(2020, 5, 1), date(2020, 5, 3))


def fill(orthanc, folder):
    wanted = [
        *exam(AccessionNumber="A1", PatientID="1", StudyDate="20200501"),
        *map(wavelet, exam(AccessionNumber="A2", PatientID="2", StudyDate="20200503")),
    ]
    others = [
        image(AccessionNumber="A11", PatientID="3", StudyDate="20200504"),
        image(PatientID="4", StudyDate="20200502", Modality="CT", SOPClassUID=uid.CTImageStorage),
    ]
    orthanc.upload(save(wanted + others, folder))
    return wanted


def source(orthanc, web):
    if web:
        return Peer(address=f"{orthanc.url}/dicom-web", username="densa", password="secret")
    return Peer(address=orthanc.address)


@pytest.mark.parametrize("web", [False, True])
def test_into_a_folder_and_resumed(orthanc, tmp_path, web):
    wanted, out, peer = fill(orthanc, tmp_path / "in"), tmp_path / "out", source(orthanc, web)
    first = pull(peer, queries(["A1", "ABSENT"], None, None), Settings(), out, False, 6000)
    assert +first == {"fetched": 1, "not found": 1}
    assert +pull(peer, MAY, Settings(), out, False, 6000) == {"fetched": 1, "fetched earlier": 1}
    assert uids(map(dcmread, out.glob("*.dcm"))) == uids(wanted)


def test_the_pace_is_kept(orthanc, tmp_path, monkeypatch):
    fill(orthanc, tmp_path / "in")
    pauses = []
    monkeypatch.setattr(
        "densa_node.remote.pull.time", SimpleNamespace(sleep=pauses.append, monotonic=lambda: 1)
    )
    pull(source(orthanc, True), MAY, Settings(), tmp_path / "out", False, 2)
    assert pauses == [0, 30]


@pytest.mark.parametrize("flags", [["--move"], []])
def test_into_the_running_node_with_reports_only_if_asked(start_node, pacs, tmp_path, flags):
    node, orthanc = start_node(send_to=[pacs.address]), Orthanc(tmp_path / "orthanc")
    span = "--since", "2020-05-01", "--until", "2020-05-03", "--per-minute", 6000
    command = *DENSA, "pull", "--from", orthanc.address, *span, *flags

    def accessions(state):
        return {study["accession"] for study in node.studies(state=state)}

    with orthanc.running(DicomModalities={"densa": ["DENSA", "127.0.0.1", node.port]}):
        fill(orthanc, tmp_path / "in")
        assert "2 fetched" in run(*command, "--data-dir", node.settings.data_dir).stdout
        eventually(lambda: accessions("assessed") == {"A1", "A2"})
        assert not pacs.received
        run(*command, "--data-dir", node.settings.data_dir, "--send")
    eventually(lambda: accessions("delivered") == {"A1", "A2"})
    assert len(pacs.received) == 2


def test_a_failed_study_is_tried_again_next_time(orthanc, tmp_path):
    fill(orthanc, tmp_path / "in")
    settings = Settings(data_dir=tmp_path / "data")
    for _ in range(2):  # Orthanc does not know where DENSA is
        assert +pull(source(orthanc, False), MAY, settings, None, True, 6000, True) == {"failed": 2}


def test_a_wildcard_is_not_an_accession_number():
    with pytest.raises(DensaError, match="would match others"):
        queries(["A*"], None, None)
