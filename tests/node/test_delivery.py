import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO

import pytest
from pydicom import dcmread

from densa_node.admin import actions
from support.exams import exam, image
from support.peers import Pacs


def delivery(rig):
    return rig.study()["reports"][0]["deliveries"][0]


def test_a_pacs_that_is_down_is_retried_with_back_off_across_a_restart(make_rig):
    pacs = Pacs()
    rig = make_rig(send_to=[pacs.address])
    rig.send(exam())
    waits = []
    for _ in range(11):
        rig.run(after=waits[-1] if waits else 0)
        waits.append(round(delivery(rig)["due_at"] - rig.now))
    assert waits == [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]
    assert "cannot connect" in delivery(rig)["error"] and rig.study()["state"] == "delivering"
    pacs.start()
    rig.restart()
    rig.run(after=300)
    pacs.stop()
    assert [r.SOPInstanceUID for r in pacs.received] == [r.SOPInstanceUID for r in rig.reports()]
    assert rig.study()["state"] == "delivered"


@pytest.mark.parametrize("fault", [{"status": 0xA700}, {"delay": 3}])
def test_a_refusing_or_hanging_pacs_gets_the_same_uid_again(make_rig, pacs, fault):
    rig = make_rig(send_to=[pacs.address], send_seconds=2)
    vars(pacs).update(fault)
    rig.send(exam())
    rig.run()
    assert delivery(rig)["error"] and rig.study()["state"] == "delivering"
    pacs.status = pacs.delay = 0
    rig.run(after=5)
    first, second = pacs.received
    assert first.SOPInstanceUID == second.SOPInstanceUID and rig.study()["state"] == "delivered"


def test_a_warning_means_stored_and_resend_repeats_the_uid(make_rig, pacs):
    rig, pacs.status = make_rig(send_to=[pacs.address]), 0xB000
    rig.send(exam())
    rig.run()
    assert rig.study()["state"] == "delivered"
    actions.resend(rig.data, rig.study()["id"], "test")
    rig.run()
    assert len(pacs.received) == 2 and len({r.SOPInstanceUID for r in pacs.received}) == 1


def test_one_dead_destination_does_not_hold_up_another(make_rig, pacs):
    rig = make_rig(send_to=[Pacs().address, pacs.address])
    rig.send(exam())
    rig.run()
    assert len(pacs.received) == 1 and rig.study()["state"] == "delivering"


def test_each_destination_gets_its_own_senders_and_formats(make_rig, tmp_path):
    places = {
        "north": {"senders": ["NORTH"], "reports": ["cad-sr", "scorecard"]},
        "south": {"senders": ["SOUTH"], "not_assessed": True},
        "all": {},
    }
    for name in places:
        (tmp_path / name).mkdir()
    rig = make_rig(
        destinations=[{"address": str(tmp_path / n), **more} for n, more in places.items()]
    )
    rig.send(north := exam(PatientID="N"), "NORTH")
    rig.send([image(PatientID="S", PaddleDescription="SPOT")], "SOUTH")
    rig.send(exam(PatientID="TRIAL"), "CONSOLE")
    rig.run(after=31)

    def got(name):
        return sorted(
            (d.PatientID, d.SeriesNumber) for d in map(dcmread, (tmp_path / name).iterdir())
        )

    assert (got("north"), got("south"), got("all")) == (
        [("N", 9002), ("N", 9004)],
        [("S", 9001)],
        [("N", 9001)],
    )
    rig.send(north, "SOUTH")
    rig.run()
    assert got("south") == [("N", 9001), ("S", 9001)] and len(got("all")) == 1


def test_orthanc_takes_reports_by_stow_with_the_right_password_only(make_rig, orthanc):
    place = {"address": f"{orthanc.url}/dicom-web", "username": "densa", "password": "wrong"}
    rig = make_rig(destinations=[place])
    rig.send(exam())
    rig.run()
    assert "401" in delivery(rig)["error"]
    rig = make_rig(destinations=[place | {"password": "secret"}])
    rig.run(after=60)
    (stored,) = orthanc.reports()
    assert dcmread(BytesIO(stored)).SOPInstanceUID == rig.reports()[0].SOPInstanceUID
    assert rig.study()["state"] == "delivered"


STORED, FAILED = {"00081199": {"Value": [{}]}}, {"00081198": {"Value": [{}]}}


@pytest.mark.parametrize(
    ("status", "body", "state"),
    [
        (200, STORED, "delivered"),
        (202, STORED, "delivering"),
        (200, STORED | FAILED, "delivering"),
        (200, "a login page", "delivering"),
    ],
)
def test_only_a_clean_stow_answer_is_success(make_rig, status, body, state):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status if self.headers["Authorization"] == "Bearer key" else 401)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        rig = make_rig(
            destinations=[{"address": f"http://127.0.0.1:{server.server_port}", "token": "key"}]
        )
        rig.send(exam())
        rig.run()
    assert rig.study()["state"] == state
