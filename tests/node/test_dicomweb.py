import json
import re
import shutil
from io import BytesIO

import numpy as np
import psutil
import pytest
import requests
from dicomweb_client.api import DICOMwebClient
from pydicom import dcmread, uid
from pydicom.dataset import Dataset

from support.exams import changed, encoded, exam, image, save, uids, wavelet
from support.peers import Orthanc, dcmtk, program, run, running, storescu
from support.ports import free_port
from support.processes import DENSA, eventually
from support.web import END, PART, RELATED, body, stow

STORED, FAILED, OTHER = "00081199", "00081198", "0008119A"


def counts(response):
    answer = response.json()
    return response.status_code, *(
        len(answer.get(t, {}).get("Value", [])) for t in (STORED, FAILED, OTHER)
    )


def client_of(node):
    return DICOMwebClient(f"{node.url}/dicom-web", node.session, chunk_size=100_000)


def test_dicomweb_client_stores_searches_and_retrieves(start_node, pacs):
    client, images = client_of(start_node(send_to=[pacs.address], quiet_seconds=300)), exam()
    study_uid = images[0].StudyInstanceUID
    assert len(client.store_instances([wavelet(images[0]), *images[1:]]).ReferencedSOPSequence) == 4
    (report,) = pacs.wait()
    (study,) = client.search_for_studies(search_filters={"AccessionNumber": "DEMO"})
    assert (study["00080061"]["Value"], study["00201208"]["Value"]) == (["MG", "SR"], [5])
    (series,) = client.search_for_series(study_uid, search_filters={"Modality": "SR"})
    assert series["0020000E"]["Value"] == [report.SeriesInstanceUID]
    assert (
        len(client.search_for_instances(study_uid))
        == len(client.retrieve_study_metadata(study_uid))
        == 5
    )
    assert uids(client.retrieve_study(study_uid, (("application/dicom", "*"),))) == uids(
        [*images, report]
    )
    for sent in (report, *images[:2]):
        back = client.retrieve_instance(study_uid, sent.SeriesInstanceUID, sent.SOPInstanceUID)
        assert back == sent


def test_curl_with_an_unquoted_type_a_preamble_and_chunks(start_node, tmp_path):
    node = start_node()
    (tmp_path / "body").write_bytes(b"a preamble\r\n" + body(encoded(image())))
    headers = (
        f"Authorization: Bearer {node.token}",
        f"Content-Type: {RELATED}",
        "Transfer-Encoding: chunked",
    )
    flags = [part for header in headers for part in ("-H", header)]
    done = run(
        program("curl"),
        "-sf",
        *flags,
        "--data-binary",
        f"@{tmp_path}/body",
        f"{node.url}/dicom-web/studies",
    )
    assert len(json.loads(done.stdout)[STORED]["Value"]) == 1


def test_stow_answers_for_each_instance(start_node):
    node = start_node(max_object_mb=1, max_request_mb=3)
    good, stray = encoded(image(StudyInstanceUID="1.2")), encoded(image())
    assert counts(stow(node, body(good, stray, b"a letter"), "/1.2")) == (202, 1, 1, 1)
    assert counts(stow(node, body(stray), "/1.2")) == (409, 0, 1, 0)
    assert counts(stow(node, body(good, stray)[:-5000])) == (202, 1, 0, 1)
    assert "limit of 1 MB" in stow(node, body(bytes(2**21))).text
    assert stow(node, b"no parts").status_code == 400
    assert stow(node, good, kind="application/dicom").status_code == 415
    assert stow(node, body(*[good] * 14)).status_code == 413
    assert stow(node, iter([body(*[good] * 14)])).status_code == 413
    assert len(node.files()) == 1


def test_every_route_needs_the_token(start_node):
    node = start_node()
    documented = node.http("GET", "/api/openapi.json").json()["paths"]
    calls = [
        (m, re.sub(r"\{\w+\}", "1", p)) for p, ms in documented.items() for m in ms if "/api" in p
    ]
    calls += [
        ("POST", "/dicom-web/studies"),
        ("GET", "/dicom-web/studies/1/metadata"),
        ("POST", "/api/work/claim"),
    ]
    assert len(calls) > 20
    for method, path in calls:
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Cookie": "densa_login=wrong"}):
            assert requests.request(method, node.url + path, headers=headers).status_code == 401, (
                path
            )
    assert requests.get(f"{node.url}/healthz").json() == {"status": "ok"}


def test_qido_matches_and_pages(start_node):
    node = start_node(quiet_seconds=300)
    people = {"A1": "Doe^Jane", "A2": "Müller^Zoë", "B_1": "Doe^Joan", "B%": "O'Neil^[x]"}
    for day, (patient, name) in enumerate(people.items(), 1):
        fields = {"PatientID": patient, "PatientName": name, "StudyDate": f"2020010{day}"}
        stow(
            node,
            body(
                encoded(
                    image(SpecificCharacterSet="ISO_IR 100", StudyInstanceUID=f"1.{day}", **fields)
                )
            ),
        )

    def find(**query):
        response = node.http("GET", "/dicom-web/studies", params=query)
        found = [] if response.status_code == 204 else response.json()
        return sorted(study["00100020"]["Value"][0] for study in found)

    assert (
        find(PatientID="A*") == find(PatientID="A?") == find(StudyDate="-20200102") == ["A1", "A2"]
    )
    assert find(PatientName="doe^j??n") == find(**{"00100020": "B_1"}) == ["B_1"]
    assert (
        find(PatientName="müller*") == find(StudyDate="20200102", ModalitiesInStudy="MG") == ["A2"]
    )
    assert find(PatientID="B%") == find(PatientName="*[x]") == ["B%"]
    assert find(StudyInstanceUID="1.1,1.3") == find(PatientID="*1") == ["A1", "B_1"]
    assert find(PatientID="A") == find(ModalitiesInStudy="CT") == find(offset=4) == []
    assert sorted(find(limit=3) + find(limit=3, offset=3)) == sorted(people)
    assert "additional results" in node.http("GET", "/dicom-web/studies?limit=3").headers["Warning"]
    assert find(Nonsense=1, **{"00400275.00401001": "7", "_": "1700"}) == sorted(people)
    warning = node.http("GET", "/dicom-web/studies", params={'a"\r\nb': 1}).headers["Warning"]
    assert warning == '299 densa "these keys are not matched on: a???b"'
    for query in ("PatientID=%00", "limit=-1", "StudyDate=yesterday"):
        assert node.http("GET", f"/dicom-web/studies?{query}").status_code == 400


def test_qido_finds_and_describes_series_and_follows_a_correction(start_node, pacs):
    node = start_node(send_to=[pacs.address])
    images = exam(
        SpecificCharacterSet=["", "ISO 2022 IR 87"],
        PatientName="Yamada^Hanako=山田^花子",
        StudyDescription="Screening",
        StudyTime="0930",
        SeriesNumber=7,
        SeriesDescription="2D [routine]",
    )
    stow(node, body(*map(encoded, images)))
    pacs.wait()

    def find(level, **query):
        response = node.http("GET", f"/dicom-web/{level}", params=query)
        return [] if response.status_code == 204 else [*map(Dataset.from_json, response.json())]

    series = find("series", StudyDescription="Scr*", ModalitiesInStudy="SR")
    assert [(one.SeriesNumber, one.SeriesDescription) for one in series] == [
        *[(7, "2D [routine]")] * 4,
        (9001, "Densa breast density"),
    ]
    assert series[0].PatientName == "Yamada^Hanako=山田^花子"
    for level, query, count in (
        ("series", {"SeriesDescription": "*[routine]"}, 4),
        ("series", {"SeriesNumber": "9001"}, 1),
        ("series", {"SeriesNumber": "9001", "Modality": "MG"}, 0),
        ("instances", {"SeriesDescription": "Densa*", "InstanceNumber": "1"}, 1),
        ("studies", {"PatientName": "yamada^hanako", "PatientBirthDate": "-19800101"}, 1),
        ("studies", {"PatientName": "*山田*", "StudyTime": "093000-10"}, 1),
        ("studies", {"StudyTime": "-092959"}, 0),
    ):
        assert len(find(level, **query)) == count, query
    stow(node, body(*map(encoded, changed(images, StudyDescription="Diagnostic"))))
    pacs.wait(2)
    assert find("studies", StudyDescription="Diagnostic")
    assert not find("studies", StudyDescription="Screening")


@pytest.mark.parametrize("explicit", [False, True])
def test_a_bare_data_set_is_stored_and_served_as_a_file(start_node, explicit):
    node, sent = start_node(), image()
    Dataset(sent).save_as(bare := BytesIO(), implicit_vr=not explicit, little_endian=True)
    assert counts(stow(node, body(bare.getvalue())))[:2] == (200, 1)
    (back,) = client_of(node).retrieve_study(sent.StudyInstanceUID)
    assert back.file_meta.MediaStorageSOPInstanceUID == sent.SOPInstanceUID
    assert np.array_equal(back.pixel_array, sent.pixel_array)


@pytest.mark.parametrize(("convert", "flag"), [("+ti", "-xi"), ("+tb", "-xb")])
def test_wado_serves_old_syntaxes_as_explicit_little_endian(start_node, tmp_path, convert, flag):
    node, sent = start_node(), image()
    run(dcmtk("dcmconv"), convert, *save([sent], tmp_path), tmp_path / "old.dcm")
    storescu(node.port, [tmp_path / "old.dcm"], flag)
    (back,) = client_of(node).retrieve_series(sent.StudyInstanceUID, sent.SeriesInstanceUID)
    assert back.file_meta.TransferSyntaxUID == uid.ExplicitVRLittleEndian
    assert np.array_equal(back.pixel_array, sent.pixel_array)
    path = f"/dicom-web/studies/{sent.StudyInstanceUID}"
    assert node.http("GET", path, headers={"Accept": "image/jpeg"}).status_code == 406
    assert node.http("GET", "/dicom-web/studies/9.9").status_code == 404


def test_orthanc_pushes_by_stow_and_fetches_the_report_by_wado(start_node, tmp_path):
    node, orthanc = start_node(), Orthanc(tmp_path / "orthanc")
    server = {
        "Url": f"{node.url}/dicom-web/",
        "HttpHeaders": {"Authorization": f"Bearer {node.token}"},
    }
    with orthanc.running(DicomWeb={"Servers": {"densa": server}}):
        stored = orthanc.upload(save(exam(StudyInstanceUID="1.2"), tmp_path))
        orthanc.call(
            "POST", "/dicom-web/servers/densa/stow", json={"Resources": [stored[0]["ParentStudy"]]}
        )
        eventually(lambda: node.studies(state="assessed"))
        orthanc.call(
            "POST", "/dicom-web/servers/densa/retrieve", json={"Resources": [{"Study": "1.2"}]}
        )
        assert [dcmread(BytesIO(report)).Modality for report in orthanc.reports()] == ["SR"]


def test_a_gigabyte_passes_either_door_under_a_memory_cap(tmp_path):
    frames, paths = 2**30 // (2 * 384 * 312), [tmp_path / "1.dcm", tmp_path / "2.dcm"]
    for path in paths:
        head = image(
            SOPClassUID=uid.BreastTomosynthesisImageStorage, NumberOfFrames=frames, PixelData=None
        )
        with path.open("wb") as file:
            size = frames * 2 * 384 * 312
            file.write(encoded(head) + b"\xe0\x7f\x10\x00OW\0\0" + size.to_bytes(4, "little"))
            file.truncate(file.tell() + size)

    def chunks():
        yield PART
        with paths[1].open("rb") as file:
            yield from iter(lambda: file.read(2**20), b"")
        yield b"\r\n" + END

    port, http_port = free_port(), free_port()
    command = *DENSA, "serve", "--dicom-port", port, "--http-port", http_port, "--quiet-seconds", 0
    env = {"DENSA_API_TOKEN": "key", "DENSA_WORKERS": "1"}
    with running(command, tmp_path / "log", port, http_port, env=env) as process:
        node, headers = (
            psutil.Process(process.pid),
            {"Authorization": "Bearer key", "Content-Type": RELATED},
        )
        url = f"http://127.0.0.1:{http_port}"
        eventually(lambda: requests.get(f"{url}/healthz").json()["status"] == "ok")
        node.rlimit(psutil.RLIMIT_DATA, (node.memory_info().data + 300 * 2**20,) * 2)
        storescu(port, paths[:1])
        assert (
            requests.post(f"{url}/dicom-web/studies", chunks(), headers=headers).status_code == 200
        )
        found = eventually(
            lambda: requests.get(
                f"{url}/api/studies?state=not_assessed&offset=1", headers=headers
            ).json()
        )
    assert "tomosynthesis" in found[0]["reason"]
    shutil.rmtree(tmp_path)
