"""Settings that change under a running node."""

import shutil
import signal
import ssl

import requests
from pynetdicom import AE

from densa.settings import Settings
from densa_node.admin import actions
from support.exams import exam, image, lopsided, save
from support.peers import Pacs, run, running, storescu
from support.ports import free_port
from support.processes import DENSA, eventually
from support.rig import WORKER, work_on


def reload(node, **changes):
    """Returns the node's problems."""
    node.reload(lambda: Settings(**node.settings.model_dump() | changes))
    return " ".join(problem.text for problem in node.monitor.problems())


def test_sighup_corrects_an_address_and_survives_a_wrong_file(pacs, tmp_path):
    config, dicom, http = tmp_path / "densa.toml", free_port(), free_port()
    config.write_text(f'send_to = ["PACS@127.0.0.1:{free_port()}"]')
    command = *DENSA, "serve", "--config", config, "--dicom-port", dicom, "--http-port", http

    def has_problem(kind):
        metrics = requests.get(f"http://127.0.0.1:{http}/metrics").text
        return f'densa_problem{{kind="{kind}"}} 1' in metrics

    with running(command, tmp_path / "log", dicom, http, env={"DENSA_WORKERS": 1}) as node:
        storescu(dicom, save(exam(), tmp_path / "exam"))
        eventually(lambda: has_problem("destination"))
        config.write_text("send_to = ")
        node.send_signal(signal.SIGHUP)
        eventually(lambda: has_problem("settings"))
        config.write_text(f'send_to = ["{pacs.address}"]')
        node.send_signal(signal.SIGHUP)
        pacs.wait()
        eventually(lambda: not has_problem("settings") and not has_problem("destination"))
        assert run(*DENSA, "health", cwd=tmp_path).stdout == "ok\n"
    assert "no node answers" in run(*DENSA, "health", cwd=tmp_path, check=False).stderr


def test_a_report_on_its_way_arrives_before_its_withdrawal(start_node, pacs, tmp_path):
    node, pacs.delay = start_node(send_to=[pacs.address]), 1
    storescu(node.port, save(lopsided(PatientID="A"), tmp_path))
    pacs.wait()
    actions.withdraw(node.data, 1, "ann")
    assert not reload(node, send_to=[], destinations=[{"name": "new", "address": pacs.address}])
    pacs.wait(2)
    eventually(
        lambda: not node.http("GET", "/api/overview").json()["destinations"][0]["undelivered"]
    )
    assert pacs.got() == [("A", "d"), ("A", None)]
    assert node.http("POST", "/api/echo", json={"name": "new"}).ok


def test_work_in_hand_reaches_a_new_destination_in_its_format(start_node, pacs, tmp_path):
    node = start_node(broker="redis://127.0.0.1:1", send_to=[Pacs().address])
    storescu(node.port, save(exam(), tmp_path))
    while hasattr((lease := eventually(lambda: node.queue.claim(WORKER))).job.images[0], "path"):
        node.queue.finish(lease.id, work_on(lease))
    reload(node, destinations=[{"address": pacs.address, "reports": ["scorecard"]}])
    node.queue.finish(lease.id, work_on(lease))
    while lease := node.queue.claim(WORKER):
        node.queue.finish(lease.id, work_on(lease))
    assert pacs.wait()[0].Modality == "OT"


def test_a_removed_sender_loses_its_open_association(start_node):
    node, sender, sent = start_node(allowed_senders=["MG1"]), AE("MG1"), image()
    sender.add_requested_context(sent.SOPClassUID, sent.file_meta.TransferSyntaxUID)
    association = sender.associate("127.0.0.1", node.port)
    assert association.send_c_store(sent).Status == 0
    assert not reload(node, allowed_senders=["MG2"])
    assert association.send_c_store(image()).get("Status") != 0
    assert sender.associate("127.0.0.1", node.port).is_rejected
    eventually(lambda: len(node.files()) == 1)


def test_settings_that_need_a_restart_are_named_and_open_nothing(start_node):
    node = start_node(dicom_host="0.0.0.0", allowed_senders=["MG1@127.0.0.1"])
    assert "old ones stand" in reload(node, dicom_host="127.0.0.1", allowed_senders=[])
    assert "Apprise cannot use" in reload(node, notify=["nothing://hush"], allowed_senders=["X"])
    assert not node.data.settings.allows("X", "127.0.0.1")
    assert reload(node, workers=7, send_seconds=9) == "these settings need a restart: workers"
    assert (node.data.settings.workers, node.data.settings.send_seconds) == (None, 9)


def test_both_listeners_present_a_renewed_certificate(start_node, certificates, tmp_path):
    files = {"certificate": tmp_path / "node.pem", "key": tmp_path / "node.key"}

    def install(name, *parts):
        for part in parts or files:
            shutil.copyfile(certificates[name][part], files[part])

    def presented():
        ports = node.port, node.settings.http_port
        return {ssl.get_server_certificate(("127.0.0.1", port)) for port in ports}

    install("ours")
    node = start_node(tls=files | {"dicom": True, "http": True})
    install("theirs", "certificate")
    assert "is unusable" in reload(node)
    assert presented() == {certificates["ours"]["certificate"].read_text()}
    install("theirs")
    assert reload(node).startswith("the certificate ends on")
    assert presented() == {files["certificate"].read_text()}
    assert run(*DENSA, "health", "--data-dir", node.settings.data_dir).stdout == "ok\n"
