"""The manual's examples for Orthanc and for a remote worker, under a hospital's own authority."""

import json
import re
import shlex

import pytest

from support.exams import exam, save
from support.peers import ROOT, Orthanc, program, run, running, storescu
from support.ports import free_port
from support.processes import DENSA, eventually


def example(page, heading, language):
    section = (ROOT / f"docs/{page}.md").read_text().split(f"# {heading}\n")[1]
    return re.search(rf"```{language}\n(.*?)```", section, re.S)[1]


def filled(text, values):
    return re.sub("|".join(map(re.escape, values)), lambda found: str(values[found[0]]), text)


@pytest.fixture(scope="module")
def issued(tmp_path_factory):
    """A folder with an authority, and the certificates that it has issued for 127.0.0.1."""
    folder = tmp_path_factory.mktemp("authority")
    for name in ("ca", "node", "orthanc"):
        request = f"req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={name}"
        request += f" -out {name}.pem -keyout {name}.key"
        if name == "ca":
            request += " -addext keyUsage=keyCertSign"
        else:
            request += " -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1"
            request += " -addext basicConstraints=CA:FALSE"
        run(program("openssl"), *request.split(), cwd=folder)
    return folder


@pytest.fixture
def tls(issued):
    files = {"certificate": "node.pem", "key": "node.key", "authority": "ca.pem"}
    return {setting: issued / name for setting, name in files.items()}


def orthanc_settings(heading, issued, values):
    values = {"/etc/orthanc": issued, "densa.example.org": "127.0.0.1", **values}
    return json.loads("{" + filled(example("orthanc", heading, "json"), values) + "}")


def test_orthanc_routes_and_takes_reports_over_dicom_tls(start_node, issued, tls, tmp_path):
    archive = Orthanc(tmp_path / "orthanc")
    node = start_node(
        tls=tls | {"dicom": True, "require_client_certificate": True},
        destinations=[{"address": archive.address, "tls": True}],
    )
    settings = orthanc_settings("Over TLS", issued, {"11112": node.port})
    with archive.running(**settings, LuaScripts=[str(ROOT / "docker/route.lua")]):
        archive.upload(save(exam(), tmp_path / "sent"))
        assert len(eventually(archive.reports)) == 1


def test_orthanc_sends_and_takes_reports_by_dicomweb(start_node, issued, tls, tmp_path):
    archive = Orthanc(tmp_path / "orthanc")
    place = {"address": f"{archive.url}/dicom-web", "username": "densa", "password": "secret"}
    node = start_node(tls=tls | {"http": True}, destinations=[place])
    values = {"8080": node.settings.http_port, "TOKEN": node.token}
    with archive.running(**orthanc_settings("By DICOMweb", issued, values)):
        study = archive.upload(save(exam(), tmp_path / "sent"))[0]["ParentStudy"]
        archive.call("POST", "/dicom-web/servers/densa/stow", json={"Resources": [study]})
        assert len(eventually(archive.reports)) == 1


def test_a_remote_worker_trusts_the_hospitals_authority(start_node, issued, tls, pacs, tmp_path):
    port = free_port()
    redis = f"--bind 127.0.0.1 --port 0 --tls-port {port} --tls-auth-clients no"
    redis += " --requirepass PASSWORD"
    files = "--tls-cert-file", tls["certificate"], "--tls-key-file", tls["key"]
    with running([program("redis-server"), *redis.split(), *files], tmp_path / "redis.log", port):
        broker = f"rediss://:PASSWORD@127.0.0.1:{port}"
        node = start_node(tls=tls | {"http": True}, broker=broker, send_to=[pacs.address])
        values = {
            "redis.example.org:6379": f"127.0.0.1:{port}",
            "densa.example.org:8080": f"127.0.0.1:{node.settings.http_port}",
            "/etc/densa": issued,
            "=TOKEN": f"={node.token}",
            "densa worker": shlex.join([*DENSA, "worker"]),
        }
        script = filled(example("scaling", "A worker on another machine", "sh"), values)
        with running(["sh", "-c", script], tmp_path / "log", env={"DENSA_WORKERS": "1"}):
            storescu(node.port, save(exam(PatientID="P"), tmp_path))
            assert pacs.wait()[0].PatientID == "P"
    assert "CERTIFICATE_VERIFY_FAILED" not in (tmp_path / "log").read_text()
