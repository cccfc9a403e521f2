"""Results to a RIS by HL7, read by an independent parser and server; and to a webhook."""

import json
import socketserver
import ssl
import threading

import pytest
from hl7apy.consts import VALIDATION_LEVEL
from hl7apy.mllp import AbstractHandler, MLLPServer
from hl7apy.parser import parse_message
from pydantic import ValidationError

from densa.dicom.values import item
from densa.settings import Destination
from densa_node.admin import actions, labels
from densa_node.remote.sending import echo
from densa_node.web.dicomweb.holdings import instances_of
from support.cloud import answering
from support.exams import FATTY, changed, exam, image, lopsided, rejection_note, save
from support.peers import run
from support.processes import DENSA


class Ris:
    """hl7apy's MLLP server, which acknowledges as it is told to."""

    def __init__(self, context=None):
        self.received, self.code, self.control_id, ris = [], "AA", None, self

        class Handler(AbstractHandler):
            def reply(self):
                message = parse_message(self.incoming_message, VALIDATION_LEVEL.TOLERANT, False)
                ris.received.append(message)
                answer = f"MSA|{ris.code}|{ris.control_id or message.msh.msh_10.value}|Doe unknown"
                return f"\x0bMSH|^~\\&|RIS||||20270101||ACK|1|P|2.5.1\r{answer}\r\x1c\r"

        self.server = MLLPServer("127.0.0.1", 0, {"ORU^R01^ORU_R01": (Handler,)})
        if context:
            self.server.socket = context.wrap_socket(self.server.socket, server_side=True)
        self.address = f"hl7://127.0.0.1:{self.server.server_address[1]}"
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.server.shutdown()
        self.server.server_close()

    def got(self):
        """Each message's accession number, category and status."""
        return [(m.obr.obr_18.value, *observations(m)["89180-4"]) for m in self.received]


def observations(message):
    def value(obx):
        parts = obx.obx_5.to_er7().split("^") if obx.obx_5 else [""]
        return parts[3] if len(parts) > 3 else parts[0]

    return {obx.obx_3.ce_1.value: (value(obx), obx.obx_11.value) for obx in message.obx}


@pytest.fixture
def ris():
    server = Ris()
    yield server
    server.stop()


@pytest.fixture
def site(make_rig, ris):
    return make_rig(send_to=[ris.address])


def test_the_message_is_valid_and_carries_the_result(site, ris):
    issuer = [item(UniversalEntityID="1.2.3", UniversalEntityIDType="ISO")]
    images = lopsided(
        PatientName="Doe^Jane^M^Dr^Jr",
        IssuerOfPatientID="NORTH",
        IssuerOfPatientIDQualifiersSequence=issuer,
        AccessionNumber="A7",
    )
    site.send(images)
    site.run()
    (message,) = ris.received
    assert parse_message(message.to_er7(), VALIDATION_LEVEL.STRICT).validate()
    assert message.pid.pid_3.to_er7() == "SYNTHETIC^^^NORTH&1.2.3&ISO"
    assert message.pid.pid_5.to_er7() == "Doe^Jane^M^Jr^Dr"
    assert message.obx[0].obx_5.to_er7().startswith("129719003^Extremely dense^SCT")
    found = {name: value for name, (value, _) in observations(message).items()}
    assert [found[name] for name in ("89180-4", "RIGHT", "LEFT", "DENSE")] == ["d", "a", "d", "Y"]
    assert "extremely dense" in found["MQSA"] and "not a certified" in found["NOTES"]
    assert found["113014"] == images[0].StudyInstanceUID and found["MODEL"].startswith("default")
    assert site.study()["state"] == "delivered" and message.obr.obr_25.value == "P"
    with site.data.ledger.reading() as session:
        assert {one.modality for one in instances_of(session, [1])} == {"MG", "SR"}


def test_corrections_withdrawals_and_a_moved_order(site, ris):
    def then(action, *arguments):
        action(*arguments)
        site.run(after=31)

    then(site.send, images := lopsided(AccessionNumber="A"))
    then(site.send, [rejection_note(images[2:])])
    assert observations(ris.received[-1])["LEFT"] == ("", "W")
    then(site.send, changed(images[:2], AccessionNumber="B"))
    then(actions.withdraw, site.data, 1, "ann")
    assert {status for _, status in observations(ris.received[-1]).values()} == {"W"}
    then(actions.reprocess, site.data, 1, "ann")
    assert ris.got() == [
        ("A", "d", "P"),
        ("A", "a", "C"),
        ("A", "", "W"),
        ("B", "a", "P"),
        ("B", "", "W"),
        ("B", "a", "C"),
    ]
    assert len({message.msh.msh_10.value for message in ris.received}) == 6


@pytest.mark.parametrize(
    ("code", "control_id", "may_have_it"),
    [("AE", None, False), ("CR", None, False), ("AA", "OTHER", True), ("OK", None, True)],
)
def test_only_our_own_acceptance_means_delivered(site, ris, code, control_id, may_have_it, caplog):
    ris.code, ris.control_id = code, control_id
    site.send((images := lopsided())[:2])
    site.run(after=31)
    site.run(after=2)
    assert site.study()["state"] == "delivering" and "Doe" not in caplog.text
    assert ris.received[0].to_er7() == ris.received[1].to_er7()
    ris.code, ris.control_id = "CA", None
    site.send(images[2:])
    site.run(after=31)
    assert ris.got()[-1] == ("DEMO", "d", "C" if may_have_it else "P")
    assert site.study()["state"] == "delivered"


@pytest.mark.parametrize("answer", [b"", b"\x0bnonsense\x1c\r", b"HTTP/1.1 400\r\n\r\n", None])
def test_a_receiver_that_does_not_acknowledge_is_tried_again(make_rig, answer):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(2**16)
            self.request.recv(1) if answer is None else self.request.sendall(answer)

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        rig = make_rig(send_to=[f"hl7://127.0.0.1:{server.server_address[1]}"], send_seconds=0.3)
        rig.send(exam())
        rig.run()
    (delivery,) = rig.study()["reports"][-1]["deliveries"]
    assert delivery["due_at"] and "acknowledgement" in delivery["error"]


def test_names_stay_text(site, ris):
    site.send(
        exam(SpecificCharacterSet="ISO_IR 192", PatientName="Mü|l&l~er^山\rOBX|9", PatientID="1^2")
    )
    site.run()
    (message,) = ris.received
    assert message.pid.pid_5.to_er7().startswith("Mü\\F\\l\\T\\l\\R\\er^山\\")
    assert message.pid.pid_3.to_er7() == "1\\S\\2" and len(message.obx) == 8
    assert message.msh.msh_18.value == "UNICODE UTF-8"


def test_settings_tls_and_a_study_without_a_category(make_rig, certificates):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates["ours"]["certificate"], certificates["ours"]["key"])
    ris = Ris(context)
    own = {
        "receiving_facility": "NORTH^1.2^ISO",
        "observations": {"notes": "N1^Note^L", "model": ""},
    }
    place = {"address": ris.address, "tls": True, "not_assessed": True, "hl7": own}
    try:
        rig = make_rig(destinations=[place], tls=certificates["theirs"])
        rig.send([image(PatientSex="M")])
        rig.run(after=31)
        assert not ris.received
        rig.restart(tls=certificates["ours"])
        echo(rig.settings.destinations[0], rig.settings)
        rig.run(after=31)
    finally:
        ris.stop()
    (message,) = ris.received
    assert message.msh.msh_6.to_er7() == "NORTH^1.2^ISO" and ris.got() == [("DEMO", "", "X")]
    assert list(observations(message)) == ["89180-4", "N1", "113014"]


@pytest.mark.parametrize(
    "place",
    [
        {"address": "hl7://ris"},
        {"address": "hl7://ris:2575", "reports": ["scorecard"]},
        {"address": "hl7://ris:2575", "hl7": {"sending_facility": "A|B"}},
        {"address": "PACS@pacs:104", "hl7": {"sending_facility": "A"}},
    ],
)
def test_wrong_settings_are_refused(place):
    with pytest.raises(ValidationError):
        Destination(**place)


def test_a_webhook_gets_the_line_of_densa_assess(make_rig, tmp_path):
    posts = []

    def respond(request):
        posts.append((request.headers["Idempotency-Key"], json.loads(request.body)))
        return (500 if len(posts) == 1 else 204), b""

    with answering(respond) as url:
        rig = make_rig(send_to=[f"webhook+{url}/density"])
        rig.send(images := exam())
        rig.run()
        rig.run(after=2)
        actions.withdraw(rig.data, 1, "ann")
        rig.run()
    failed, repeated, (_, withdrawal) = posts
    line = json.loads(run(*DENSA, "assess", "--json", *save(images, tmp_path / "exam")).stdout)
    assert failed == repeated and failed[1].keys() == line.keys()
    assert all(failed[1][key] == line[key] for key in ("category", "patient_id", "images"))
    assert (withdrawal["category"], withdrawal["study_uid"]) == (None, line["study_uid"])


def test_the_prior_reaches_the_ris(site, ris):
    site.send(exam(FATTY, StudyDate="20250301"))
    labels.set_label(site.data, 1, "b", None, "ann")
    site.send(exam())
    site.run()
    assert "2025-03-01: density b, by the radiologist" in observations(ris.received[0])["PRIOR"][0]
