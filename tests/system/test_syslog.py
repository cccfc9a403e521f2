"""The audit trail, received by rsyslog."""

import json
from contextlib import contextmanager

import pytest

from densa_node.admin import detail
from densa_node.admin.problems import Kind
from support.exams import image, save
from support.peers import program, running, storescu
from support.ports import free_port
from support.processes import eventually


@contextmanager
def rsyslog(folder, scheme, port, identity):
    files = f"""DefaultNetstreamDriverCAFile="{identity["authority"]}"
        DefaultNetstreamDriverCertFile="{identity["certificate"]}"
        DefaultNetstreamDriverKeyFile="{identity["key"]}" """
    tls = 'StreamDriver.Name="ossl" StreamDriver.Mode="1" StreamDriver.AuthMode="x509/certvalid"'
    (folder / "rsyslog.conf").write_text(f"""
        global({files})
        module(load="imudp")
        module(load="imtcp")
        input(type="imudp" address="127.0.0.1" port="{port}")
        input(type="imtcp" address="127.0.0.1" port="{port}" {tls if scheme == "tls" else ""})
        template(name="plain" type="string" string="%app-name% %syslogfacility% %msg%\\n")
        if $msgid == "audit" then action(type="omfile" file="{folder}/audit" template="plain")
    """)
    command = program("rsyslogd"), "-n", "-iNONE", "-f", folder / "rsyslog.conf"
    with running(command, folder / "rsyslog.log") as server:
        # A port check would do, but after a broken handshake rsyslog 8.2302 closes a wrong file.
        eventually(lambda: len(server.net_connections()) == 2)
        yield


def received(folder, count):
    def lines():
        found = (folder / "audit").read_text().splitlines()
        return found if len(found) >= count else None

    return [json.loads(line.removeprefix("densa 13 ")) for line in eventually(lines, 30)]


def has_problem(node):
    return any(problem.kind is Kind.SYSLOG for problem in node.monitor.problems())


@pytest.mark.parametrize("scheme", ["tcp", "tls"])
def test_entries_wait_for_the_server_and_arrive_once(start_node, certificates, tmp_path, scheme):
    port, ours = free_port(), certificates["ours"]
    node = start_node(audit_syslog=f"{scheme}://127.0.0.1:{port}", tls=ours)
    storescu(node.port, save([sent := image(PatientID="SECRET")], tmp_path / "in"))
    detail.view(node.data, 1, "änn\n<1>forged")
    with node.data.ledger.writing() as session:
        for number in range(250):
            node.data.ledger.audit(session, "bob", f"did {number}")
    eventually(lambda: has_problem(node))
    with rsyslog(tmp_path, scheme, port, ours):
        entries = received(tmp_path, 251)
        eventually(lambda: not has_problem(node))
    assert sorted(entry["id"] for entry in entries) == list(range(1, 252))
    viewed = {"actor": "änn\n<1>forged", "action": "viewed", "study_uid": sent.StudyInstanceUID}
    assert {"id": 1, "study_id": 1, **viewed} in entries


def test_nothing_counts_as_sent_to_a_server_that_refuses_our_certificate(
    start_node, certificates, tmp_path
):
    port, theirs = free_port(), certificates["theirs"]
    trusting = certificates["ours"] | {"authority": theirs["authority"]}
    with rsyslog(tmp_path, "tls", port, theirs):
        node = start_node(audit_syslog=f"tls://127.0.0.1:{port}", tls=trusting)
        node.studies()
        eventually(lambda: has_problem(node), 20)
        eventually(lambda: "certificate verify failed" in (tmp_path / "rsyslog.log").read_text())
        node.data.settings = node.settings.model_copy(
            update={"audit_syslog": f"udp://127.0.0.1:{port}"}
        )
        assert received(tmp_path, 1)[0]["action"] == "listed the studies"
