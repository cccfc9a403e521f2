import socket
import ssl

import pytest
import requests

from densa.settings import Tls
from densa_node.remote import tls
from support.exams import exam, save
from support.peers import Pacs, storescu


def test_dimse_in_needs_tls_and_a_trusted_certificate(start_node, certificates, tmp_path):
    ours, files = certificates["ours"], save(exam(), tmp_path)
    node = start_node(tls=ours | {"dicom": True, "require_client_certificate": True})
    trust = "+cf", ours["authority"]

    def identity(name):
        return "+tls", certificates[name]["key"], certificates[name]["certificate"], *trust

    for flags in ((), ("+tla", *trust), identity("theirs")):
        assert storescu(node.port, files, *flags, check=False).returncode
    assert not node.files()
    storescu(node.port, files, *identity("ours"))
    assert len(node.files()) == 4


def test_certificate_checks_take_up_no_association(start_node, certificates, tmp_path):
    ours = certificates["ours"]
    node = start_node(tls=ours | {"dicom": True}, max_associations=2)
    client, address = ssl.create_default_context(cafile=ours["authority"]), ("127.0.0.1", node.port)
    probes = [
        client.wrap_socket(socket.create_connection(address), server_hostname="127.0.0.1")
        for _ in range(9)
    ]
    for probe in probes[:3]:
        probe.close()
    for probe in probes[3:6]:
        probe.sendall(b"GET / HTTP/1.0\r\n\r\n")
    storescu(node.port, save(exam(), tmp_path), "+tla", "+cf", ours["authority"])
    assert len(node.files()) == 4 and node.intake.refusals.recent() == []
    for probe in probes:
        probe.close()


@pytest.mark.parametrize(("theirs", "state"), [("ours", "delivered"), ("theirs", "delivering")])
def test_dimse_out_checks_the_destination(make_rig, certificates, theirs, state):
    strict = Tls(**certificates[theirs], dicom=True, require_client_certificate=True)
    pacs = Pacs().start(ssl_context=tls.context(strict, server=True))
    rig = make_rig(tls=certificates["ours"], destinations=[{"address": pacs.address, "tls": True}])
    rig.send(exam())
    rig.run()
    pacs.stop()
    assert rig.study()["state"] == state


def test_https_in_and_out(start_node, make_rig, certificates, tmp_path):
    node = start_node(tls=certificates["ours"] | {"http": True})
    url = node.url.replace("http", "https")
    with pytest.raises(requests.ConnectionError):
        node.http("GET", "/healthz")
    place = {"address": f"{url}/dicom-web", "token": node.token}
    for trusted, state in (("theirs", "delivering"), ("ours", "delivered")):
        rig = make_rig(data_dir=tmp_path / trusted, tls=certificates[trusted], destinations=[place])
        rig.send(exam())
        rig.run()
        assert rig.study()["state"] == state
