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
