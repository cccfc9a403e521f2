from datetime import date
from types import SimpleNamespace

import pytest
from pydicom import dcmread, uid
from pynetdicom import AE, evt
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelFind

from densa.dicom.values import item
from densa.errors import DensaError
from densa.settings import Peer, Settings
from densa_node.remote.pull import Options, Pull, queries
from support.cloud import answering
from support.exams import exam, image, presentation_state, rejection_note, save, uids, wavelet
from support.peers import Orthanc, run
from support.ports import free_port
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


def pull(peer, asked, settings=None, per_minute=6000, **options):
    """The counts, the lines that it says, and whether it would succeed."""
    lines = []
    run = Pull(
        peer, settings or Settings(), Options(per_minute=per_minute, **options), lines.append
    )
    run.run(asked)
    return +run.counts, lines, run.is_whole


def saved(out):
    return uids(map(dcmread, out.glob("*/*.dcm")))


def source(orthanc, web):
    if web:
        return Peer(address=f"{orthanc.url}/dicom-web", username="densa", password="secret")
    return Peer(address=orthanc.address)


@pytest.mark.parametrize("web", [False, True])
def test_into_a_folder_and_resumed(orthanc, tmp_path, web):
    wanted, out, peer = fill(orthanc, tmp_path / "in"), tmp_path / "out", source(orthanc, web)
    listed, lines, _ = pull(peer, MAY, out=out, dry_run=True)
    assert listed == {"to fetch": 2} and "accession A2" in lines[0] and not out.exists()
    assert pull(peer, queries(["A1", "ABSENT"], None, None), out=out) == (
        {"fetched": 1, "not found": 1},
        ["accession ABSENT was not found"],
        False,
    )
    assert pull(peer, MAY, out=out) == ({"fetched": 1, "fetched earlier": 1}, [], True)
    assert saved(out) == uids(wanted)
    (lost := out / wanted[0].StudyInstanceUID / f"{wanted[0].SOPInstanceUID}.dcm").unlink()
    assert pull(peer, MAY, out=out, again=True)[0] == {"fetched": 2} and lost.exists()


@pytest.mark.parametrize("web", [False, True])
@pytest.mark.parametrize("differing", ["StudyTime", "PatientID", "AccessionNumber"])
def test_every_study_is_found_despite_orthancs_limit(tmp_path, web, differing):
    def study(number, **more):
        return image(StudyDate="20200502", **{differing: f"1{number:03}00"}, **more)

    ct = {"Modality": "CT", "SOPClassUID": uid.CTImageStorage}
    wanted, others = [study(n) for n in range(9)], [study(n, **ct) for n in range(10, 17)]
    orthanc = Orthanc(tmp_path / "orthanc")
    with orthanc.running(LimitFindResults=5):
        orthanc.upload(save(others + wanted, tmp_path / "in"))
        assert pull(source(orthanc, web), MAY, out=tmp_path / "out") == ({"fetched": 9}, [], True)
    assert saved(tmp_path / "out") == uids(wanted)


@pytest.mark.parametrize("web", [False, True])
def test_a_study_with_more_series_than_the_limit_comes_whole(tmp_path, web):
    same = {"StudyInstanceUID": "1.2", "StudyDate": "20200502"}
    wanted, orthanc = [*exam(**same), *exam(**same), image(**same)], Orthanc(tmp_path / "orthanc")
    state = presentation_state(image(**same))
    with orthanc.running(LimitFindResults=5, LimitFindInstances=5):
        orthanc.upload(save([state, *wanted], tmp_path / "in"))
        assert pull(source(orthanc, web), MAY, out=tmp_path / "out")[0] == {"fetched": 1}
    assert saved(tmp_path / "out") == uids(wanted)


def test_a_search_that_cannot_be_divided_is_reported(tmp_path):
    orthanc = Orthanc(tmp_path / "orthanc")
    with orthanc.running(LimitFindResults=2):
        alike = {"StudyDate": "20200502", "PatientID": "1", "AccessionNumber": ""}
        orthanc.upload(save([image(**alike) for _ in range(3)], tmp_path / "in"))
        counts, lines, is_whole = pull(source(orthanc, False), MAY, out=tmp_path / "out")
    assert counts == {"fetched": 2, "searches cut short": 1} and not is_whole
    assert lines == ["the archive does not list every study of 20200502"]


@pytest.mark.parametrize("web", [False, True])
def test_what_is_fetched_of_a_mixed_study(orthanc, tmp_path, web):
    same = {"StudyInstanceUID": "1.2", "AccessionNumber": "MIXED"}
    plate = {"Modality": "CR", "SOPClassUID": uid.ComputedRadiographyImageStorage}
    images = [*exam(**same), image(**same, **plate, BodyPartExamined="BREAST")]
    unlisted = {**same, "SOPClassUID": uid.XRayAngiographicImageStorage}
    odd = [
        image(**unlisted),
        *(image(**unlisted, SeriesInstanceUID=i.SeriesInstanceUID) for i in images[:4]),
    ]
    chest = [
        image(**plate, **where, BodyPartExamined="CHEST")
        for where in (same, {"AccessionNumber": "X"})
    ]
    wanted = [*images, rejection_note(images[:1])]
    orthanc.upload(save([*odd, *chest, *wanted], tmp_path / "in"))
    for first in ("fetched", "fetched earlier"):
        assert pull(
            source(orthanc, web), queries(["MIXED", "X"], None, None), out=tmp_path / "out"
        ) == (
            {first: 1, "without a mammogram": 1},
            ["accession X has no mammogram"],
            False,
        )
    assert saved(tmp_path / "out") - uids(odd) == uids(wanted)


def test_an_archive_without_c_get_is_named_and_the_command_fails(tmp_path):
    def find(event):
        if event.identifier.get("AccessionNumber") != "ABSENT":
            yield (
                0xFF00,
                item(StudyInstanceUID="1.2", SeriesInstanceUID="1.3", AccessionNumber="A1"),
            )

    entity, port = AE("OLD"), free_port()
    entity.add_supported_context(StudyRootQueryRetrieveInformationModelFind)
    entity.start_server(("127.0.0.1", port), False, evt_handlers=[(evt.EVT_C_FIND, find)])
    command = *DENSA, "pull", "--from", f"OLD@127.0.0.1:{port}", "--out", tmp_path, "--accession"
    try:
        refused, absent = (run(*command, number, check=False) for number in ("A1", "ABSENT"))
    finally:
        entity.shutdown()
    assert refused.returncode and "Traceback" not in refused.stderr
    assert "does not offer C-GET to this node; add --move" in refused.stderr
    assert absent.returncode == 1 and "accession ABSENT was not found" in absent.stdout


def test_a_busy_archive_is_given_time(orthanc, tmp_path):
    wanted, seen = fill(orthanc, tmp_path / "in"), set()

    def throttled(request):
        if request.path not in seen:
            seen.add(request.path)
            return 429 if len(seen) % 2 else 503, b"", {"Retry-After": "0"}
        got = orthanc.call("GET", request.path, headers={"Accept": request.headers["Accept"]})
        return got.status_code, got.content, {"Content-Type": got.headers["Content-Type"]}

    with answering(throttled) as url:
        assert pull(Peer(address=f"{url}/dicom-web"), MAY, out=tmp_path / "out")[0] == {
            "fetched": 2
        }
    assert saved(tmp_path / "out") == uids(wanted)


def test_the_pace_is_kept(orthanc, tmp_path, monkeypatch):
    fill(orthanc, tmp_path / "in")
    pauses = []
    monkeypatch.setattr(
        "densa_node.remote.pull.time", SimpleNamespace(sleep=pauses.append, monotonic=lambda: 1)
    )
    pull(source(orthanc, True), MAY, out=tmp_path / "out", per_minute=2)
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
        assert pull(source(orthanc, False), MAY, settings, move=True, report=True)[0] == {
            "failed": 2
        }


def test_a_wildcard_is_not_an_accession_number():
    with pytest.raises(DensaError, match="would match others"):
        queries(["A*"], None, None)
