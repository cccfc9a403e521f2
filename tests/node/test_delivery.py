import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO

import pytest
from pydicom import dcmread

from densa.dicom.rejection import rejected_uids
from densa.settings import Settings
from densa_node.admin import actions, destinations
from densa_node.admin.check import run_checks
from densa_node.storage.database import DiskFull
from support.exams import exam, image, lopsided, uids, wavelet
from support.peers import Pacs
from support.rig import QUIET


def delivery(rig):
    return rig.study()["reports"][0]["deliveries"][0]


def ledger_checks(settings):
    """What `densa check` says, short of loading the model."""
    for name, fault in run_checks(settings):
        yield name, fault
        if name.startswith("waiting reports"):
            return


def test_a_refused_report_is_retried_with_back_off(site, pacs):
    pacs.status = 0xA700
    site.send(exam())
    waits = []
    for _ in range(11):
        site.run(after=waits[-1] if waits else 0)
        waits.append(round(delivery(site)["due_at"] - site.now))
    assert waits == [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]
    pacs.status = 0
    site.delivery_workers[0].retry_now()
    site.run()
    assert site.states() == ["delivered"] and len(uids(pacs.received)) == 1


@pytest.mark.parametrize("prompt", ["echo", "restart", "half a minute"])
def test_after_an_outage_every_report_goes_at_once(site, pacs, prompt):
    pacs.stop()
    for patient in "ABC":
        site.send(exam(PatientID=patient))
    for _ in range(30):
        site.run(after=10)
    assert "cannot connect" in site.studies()[0]["reports"][0]["deliveries"][0]["error"]
    pacs.start()
    if prompt == "echo":
        site.delivery_workers[0].retry_now()
    if prompt == "restart":
        site.restart()
    site.run(after=30 if prompt == "half a minute" else 0)
    assert site.states() == ["delivered"] * 3 and len(pacs.received) == 3


def test_reports_that_the_pacs_aborts_on_wait_by_themselves(site, pacs):
    pacs.aborts_on = set("ABCDEF")
    for patient in "ABCDEF":
        site.send([image(PatientID=patient)])
    for _ in range(3):
        site.run(after=QUIET)
    site.send(exam(PatientID="NEXT"))
    site.run(after=QUIET, deliver=False)
    site.delivery_workers[0].deliver_next()
    assert site.states() == ["delivering"] * 6 + ["delivered"]


def test_a_purged_scorecard_holds_nothing_up(make_rig, pacs, tmp_path):
    place = {"name": "pacs", "address": pacs.address, "reports": ["tid1500", "scorecard"]}
    rig = make_rig(destinations=[place])
    rig.send(exam())
    rig.run()
    rig.purge()
    rig.restart(destinations=[place, {"address": str(tmp_path), "reports": ["scorecard"]}])
    actions.resend(rig.data, 1, "test")
    rig.run()
    assert [report.Modality for report in pacs.received] == ["OT", "SR", "SR"]
    assert len(list(tmp_path.glob("*.dcm"))) == 1 and rig.states() == ["delivered"]


def test_a_report_is_not_sent_again_while_its_delivery_cannot_be_recorded(site, pacs, monkeypatch):
    site.send(exam())
    site.run(deliver=False)
    writing = site.data.ledger.writing

    def full_once_sent(**options):
        if pacs.received:
            raise DiskFull("full")
        return writing(**options)

    with monkeypatch.context() as patch:
        patch.setattr(site.data.ledger, "writing", full_once_sent)
        for _ in range(3):
            site.now += 60
            with pytest.raises(DiskFull):
                site.deliver()
    site.run()
    assert (len(pacs.received), site.states()) == (1, ["delivered"])


@pytest.mark.parametrize("name", [{}, {"name": "pacs"}])
def test_reports_follow_a_corrected_address(make_rig, pacs, name):
    rig = make_rig(destinations=[{"address": Pacs().address, **name}])
    rig.send(exam())
    rig.run()
    corrected = [{"address": pacs.address, **name}]
    findings = dict(ledger_checks(Settings(data_dir=rig.settings.data_dir, destinations=corrected)))
    assert not any(findings.values()) and bool(name) != (f"go to {pacs.address}" in str(findings))
    rig.restart(destinations=corrected)
    rig.run()
    assert (len(pacs.received), rig.states()) == (1, ["delivered"])


@pytest.mark.parametrize(("new", "state"), [("new", "delivered"), (None, "assessed")])
def test_stranded_reports_fail_the_check_until_moved_or_dropped(make_rig, pacs, new, state):
    rig = make_rig(destinations=[{"name": "old", "address": Pacs().address}])
    rig.send(exam())
    rig.run()
    rig.restart(destinations=[{"name": "new", "address": pacs.address}])
    rig.run(after=QUIET)
    assert "1 wait for old" in dict(ledger_checks(rig.settings))["waiting reports"]
    if not new:
        rig.restart(destinations=[])
    destinations.reassign(rig.data, "old", new, "ann")
    rig.run()
    assert (len(pacs.received), rig.states()) == (int(bool(new)), [state])
    assert not any(dict(ledger_checks(rig.settings)).values())


@pytest.mark.parametrize("meanwhile", [[], [{"name": "other", "address": "/", "senders": ["X"]}]])
def test_a_destination_that_is_put_back_hears_what_changed_meanwhile(site, pacs, meanwhile):
    site.send(exam(PatientID="A"))
    site.run()
    site.restart(send_to=[], destinations=meanwhile)
    actions.withdraw(site.data, 1, "ann")
    site.restart(send_to=[pacs.address])
    site.run()
    assert pacs.got() == [("A", "d"), ("A", None)]


def test_a_destination_can_ask_for_rejection_notes(make_rig, pacs, tmp_path):
    place = {"address": pacs.address, "reject_superseded": True}
    rig, images = make_rig(destinations=[place, {"address": str(tmp_path)}]), lopsided()
    for part in (images[:2], images[2:3], images[3:]):
        rig.send(part)
        rig.run(after=QUIET)
    first, safety, second, quality, _ = pacs.received
    for note, report, title in ((safety, first, "113037"), (quality, second, "113001")):
        assert rejected_uids(note) == (report.SOPInstanceUID,)
        assert (note.ConceptNameCodeSequence[0].CodeValue, note.PatientID) == (title, "SYNTHETIC")
    assert len(list(tmp_path.glob("*.dcm"))) == 3
    rig.send([safety], "PACS")
    assert rig.states() == ["delivered"] and len(rig.files()) == 4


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


STORED = {"00081199": {"Value": [{}]}}


@pytest.mark.parametrize("answer", [500, 409, None])
def test_a_stow_failure_on_one_report_holds_up_no_other(make_rig, answer):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            is_bad = b"POISON" in self.rfile.read(int(self.headers["Content-Length"]))
            if answer or not is_bad:
                self.send_response(answer if is_bad else 200)
                self.end_headers()
                self.wfile.write(json.dumps(STORED).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        rig = make_rig(send_to=[f"http://127.0.0.1:{server.server_port}"])
        for patient in ("POISON", "NEXT"):
            rig.send(exam(PatientID=patient))
            rig.run()
        server.shutdown()
    assert rig.states() == ["delivering", "delivered"]
    actions.withdraw(rig.data, 1, "ann")  # only a clear refusal means that it does not have it
    assert len(rig.studies()[0]["reports"]) == (1 if answer == 409 else 2)


def test_pulling_an_exam_from_a_silent_trial_does_not_report_it(site, pacs):
    site.restart(send_to=[])
    site.send(images := exam(StudyInstanceUID="1.2"))
    site.run()
    site.purge()
    site.restart(send_to=[pacs.address])
    site.intake.expect_pull("1.2", True)
    site.send(map(wavelet, images), "DICOMWEB")
    site.run_with_retries()
    assert (site.states(), pacs.received) == (["assessed"], [])
