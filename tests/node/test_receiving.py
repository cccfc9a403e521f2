"""The DIMSE edge, over real sockets."""

import logging
import socket
import stat
import struct
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import pytest
from pydicom import dcmread, uid
from pydicom._uid_dict import UID_dictionary
from pynetdicom import AE, build_context
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.dimse_primitives import C_STORE

from densa.dicom.file import read_header
from densa.dicom.implementation import IMPLEMENTATION_UID
from densa.errors import DensaError
from densa_node.dimse import listener
from support.exams import exam, image, save, wavelet, with_frame
from support.peers import dcmtk, real_data, run, storescu
from support.processes import eventually

MG = uid.DigitalMammographyXRayImageStorageForPresentation


def associate(node, *syntaxes, title="MG1"):
    context = build_context(MG, list(syntaxes or [uid.ExplicitVRLittleEndian]))
    return AE(title).associate("127.0.0.1", node.port, [context], "DENSA")


def store(node, dataset):
    association = associate(node, dataset.file_meta.TransferSyntaxUID)
    answer = association.send_c_store(dataset)
    association.release()
    return answer


def finished(node, count):
    def done():
        found = node.studies()
        return len(found) == count and "waiting" not in {s["state"] for s in found} and found

    return eventually(done)


def test_every_syntax_is_stored_as_sent_and_assessed_alike(start_node, tmp_path):
    node = start_node()
    run(dcmtk("echoscu"), "127.0.0.1", node.port)
    ways = {
        "dcmconv +ti": "-xi",
        "dcmconv +te": "-xe",
        "dcmconv +td": "-xd",
        "dcmconv +tb": "-xb",
        "dcmcrle": "-xr",
        "dcmcjpeg +e1": "-xs",
        "dcmcjpeg +eb": "-xy",
        "dcmcjpeg +ee +bt": "-xx",
        "dcmcjpls": "-xt",
    }
    for command, flag in ways.items():
        tool, *flags = command.split()
        run(dcmtk(tool), *flags, *save([image()], tmp_path), tmp_path / "coded.dcm")
        storescu(node.port, [tmp_path / "coded.dcm"], flag)
    for syntax in (uid.JPEG2000Lossless, uid.HTJ2KLossless):
        assert store(node, wavelet(image(), syntax)).Status == 0
    (category,) = {study["category"] for study in finished(node, 11)}
    assert category
    assert len({read_header(path).file_meta.TransferSyntaxUID for path in node.files()}) == 11


@pytest.mark.parametrize("lossless", [uid.JPEG2000Lossless, uid.ImplicitVRLittleEndian])
def test_lossless_wins(start_node, lossless):
    association = associate(start_node(), uid.JPEGBaseline8Bit, uid.JPEG2000, lossless)
    assert association.accepted_contexts[0].transfer_syntax == [lossless]
    association.release()


def test_each_context_is_settled_by_its_own_order(start_node):
    explicit, implicit = uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian
    offers = [
        ([implicit, explicit], implicit),
        ([explicit, implicit], explicit),
        ([uid.JPEGBaseline8Bit], uid.JPEGBaseline8Bit),
        ([uid.JPEG2000, uid.JPEGBaseline8Bit], uid.JPEG2000),
        ([uid.JPEGBaseline8Bit, uid.JPEGLSLossless, implicit], uid.JPEGLSLossless),
        (["1.2.3.4", uid.MPEG2MPML], uid.MPEG2MPML),
    ]
    contexts = [build_context(MG, offered) for offered in ["1.2.3.4", *(one for one, _ in offers)]]
    association = AE("MG1").associate("127.0.0.1", start_node().port, contexts, "DENSA")
    accepted = [context.transfer_syntax[0] for context in association.accepted_contexts]
    assert accepted == [wanted for _, wanted in offers]
    assert association.acceptor.implementation_class_uid == IMPLEMENTATION_UID
    association.release()


def test_every_standard_syntax_is_accepted_and_kept(start_node, tmp_path):
    known = [key for key, entry in UID_dictionary.items() if entry[1] == "Transfer Syntax"]
    jpeg_xl, retired = "1.2.840.10008.1.2.4.110", "1.2.840.10008.1.2.4.55"
    contexts = [build_context(MG, syntax) for syntax in {*known, jpeg_xl}]
    node = start_node()
    association = AE("MG1").associate("127.0.0.1", node.port, contexts, "DENSA")
    assert len(association.accepted_contexts) == len(contexts)
    assert association.send_c_store(with_frame(image(), retired, b"??")).Status == 0
    association.release()
    assert "unsupported transfer syntax" in finished(node, 1)[0]["reason"]


def test_refusals_show_in_the_console_and_the_metrics(start_node):
    node = start_node(allowed_senders=["MG1"], max_associations=1)
    held = associate(node)
    assert associate(node).is_rejected
    assert held.send_c_store(image(StudyInstanceUID=None, PatientID="SECRET")).Status
    held.release()
    eventually(lambda: associate(node, "1.2.3.4").rejected_contexts)
    for _ in range(2):
        assert associate(node, title="<b>X").is_rejected
    with socket.create_connection(("127.0.0.1", node.port)) as probe:
        probe.sendall(b"\x16\x03\x01")
    node.http("POST", "/dicom-web/studies", headers={"Authorization": "Bearer wrong"})
    node.http("POST", "/dicom-web/studies")
    eventually(lambda: all(node.intake.refusals.counts().values()))
    metrics, page = (node.http("GET", path).text for path in ("/metrics", "/overview"))
    for kind, count in {"object": 1, "unknown_sender": 3, "tls": 1, "request": 1}.items():
        assert f'densa_refusals_total{{kind="{kind}"}} {count}.0' in metrics
    for words in ("&lt;b&gt;X at 127.0.0.1", "no StudyInstanceUID", "max_associations", "401"):
        assert words in page
    assert "SECRET" not in metrics + page


def test_port_checks_take_up_no_association(start_node):
    node = start_node(max_associations=2)
    silent = [socket.create_connection(("127.0.0.1", node.port)) for _ in range(5)]
    for greeting in [b""] * 20 + [b"GET / HTTP/1.0\r\n\r\n"] * 5:
        with socket.create_connection(("127.0.0.1", node.port)) as probe:
            probe.sendall(greeting)
    assert store(node, image()).Status == 0
    for probe in silent:
        probe.close()


@pytest.mark.parametrize("sent", [b"\x01", b"\x01\0\0\0\0\x44", b"\x01\0\0\0\0\x04junk"])
def test_a_request_that_breaks_off_frees_its_association(start_node, monkeypatch, sent):
    monkeypatch.setattr(listener, "GREETING_SECONDS", 600)
    node = start_node(max_associations=1)
    with socket.create_connection(("127.0.0.1", node.port), timeout=60) as connection:
        connection.sendall(sent)
        connection.shutdown(socket.SHUT_WR)
        while connection.recv(100):
            pass

    def accepted():
        association = associate(node)
        return association.is_established and association

    eventually(accepted, 30).release()


def test_associations_past_the_limit_are_rejected(start_node):
    node = start_node(max_associations=2)
    held = [associate(node), associate(node)]
    assert associate(node).is_rejected
    for association in held:
        assert association.is_established
        association.release()


def test_a_cut_connection_leaves_nothing(start_node):
    node = start_node()
    association = associate(node)
    request, message = C_STORE(), C_STORE_RQ()
    request.MessageID, request.Priority = 1, 2
    request.AffectedSOPClassUID, request.AffectedSOPInstanceUID = MG, "1.2.3"
    request.DataSet = BytesIO(bytes(200_000))
    message.primitive_to_message(request)
    for fragment in list(message.encode_msg(1, 16_000))[:-2]:
        association.dul.send_pdu(fragment)
    eventually(node.files)
    association.dul.socket.socket.shutdown(socket.SHUT_RDWR)
    eventually(lambda: not node.files())
    assert not node.studies()


def test_a_pdu_that_claims_gigabytes_ends_the_connection(start_node):
    node = start_node()
    with socket.create_connection(("127.0.0.1", node.port), timeout=20) as connection:
        connection.sendall(struct.pack(">BBL", 1, 0, 2**32 - 1))
        assert connection.recv(1) in (b"", b"\x07")
    assert store(node, image()).Status == 0


@pytest.mark.parametrize(
    ("limit", "reason"),
    [({"disk_reserve_mb": 10**9}, "nearly full"), ({"max_object_mb": 1}, "limit of 1 MB")],
)
def test_out_of_resources(start_node, limit, reason):
    node = start_node(**limit)
    answer = store(node, image(shape=(1000, 800)))
    assert answer.Status == 0xA700 and reason in answer.ErrorComment
    assert not node.files() and not node.studies()


def test_an_object_without_a_study_is_refused_with_the_cause(start_node):
    answer = store(start_node(), image(StudyInstanceUID=None))
    assert answer.Status == 0xC000 and "StudyInstanceUID" in answer.ErrorComment


def test_only_listed_senders_are_let_in(start_node):
    node = start_node(allowed_senders=["MG1@127.0.0.0/8", "MG2@127.9.9.9"])
    assert associate(node, title="MG2").is_rejected and associate(node, title="OTHER").is_rejected
    assert store(node, image()).Status == 0


def test_the_data_folder_is_private_and_takes_one_node(start_node):
    node = start_node()
    assert stat.S_IMODE(node.settings.data_dir.stat().st_mode) == 0o700
    with pytest.raises(DensaError, match="another node"):
        start_node()


def test_thirty_senders_at_once(start_node, pacs, tmp_path, caplog):
    caplog.set_level(logging.INFO, "densa_node")
    node = start_node(send_to=[pacs.address], quiet_seconds=120)
    exams = [save(exam(PatientID=f"SECRET{n}", PatientName="HIDDEN"), tmp_path) for n in range(30)]
    with ThreadPoolExecutor(30) as senders:
        list(senders.map(lambda files: storescu(node.port, files), exams))
    expected = {(d.PatientID, d.StudyInstanceUID) for d in (dcmread(files[0]) for files in exams)}
    assert {(report.PatientID, report.StudyInstanceUID) for report in pacs.wait(30)} == expected
    public = caplog.text + node.http("GET", "/metrics").text
    assert "assessed" in public and "SECRET" not in public and "HIDDEN" not in public


VENDOR_FILES = {
    "ge-r-mlo-sigmoid": ("-xs", None),
    "film-jpeg-12bit": ("-xx", "not a mammogram"),
    "film-jpeg2000": ("-xw", "not a mammogram"),
    "hologic-tomosynthesis": ("-xv", "tomosynthesis"),
    "hologic-dose-report": ("-xe", "Dose SR"),
    "ge-for-processing-no-image": ("-xe", "For Processing"),
    "ge-for-presentation-no-image": ("-xe", "too small"),
    "test-pattern-as-r-cc": ("-xe", "magnification"),
}


def test_each_vendor_file_gets_its_outcome(start_node, pacs):
    node, folder = start_node(send_to=[pacs.address]), real_data("vendor-dicom")
    assert {path.stem for path in folder.iterdir()} == set(VENDOR_FILES)
    for name, (flag, _) in VENDOR_FILES.items():
        storescu(node.port, [folder / f"{name}.dcm"], flag)
    details = [node.http("GET", f"/api/studies/{s['id']}").json() for s in finished(node, 6)]
    outcomes = {one["sop_uid"]: one for study in details for one in study["images"]}
    for name, (_, reason) in VENDOR_FILES.items():
        outcome = outcomes[read_header(folder / f"{name}.dcm").SOPInstanceUID]
        assert reason in outcome["reason"] if reason else outcome["used"], name
    (report,) = pacs.wait()
    assert report.PatientBirthDate == "" and sum(bool(s["category"]) for s in details) == 1
