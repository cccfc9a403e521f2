"""Write `0.1.0.tar.xz`: a data folder filled by Densa 0.1.0, with what it showed of each study.

Run it with the Python of a checkout of commit 97b2fd1, and that checkout's tests on the path:

    PYTHONPATH=CHECKOUT/tests CHECKOUT/.venv/bin/python write_0_1_0.py

Every image is drawn. Model weights are left out, because they are the bundled default-1's.
"""

import copy
import json
import shutil
import tarfile
import tempfile
from pathlib import Path

from densa.dicomfile import quieten_pydicom
from densa.job import Outcome
from densa.retraining import JobRequest
from densa_node.accounts import Accounts
from densa_node.retention import purge
from densa_node.spool import Incoming
from densa_node.training_jobs import TrainingJobs
from densa_worker.model import Model
from exams import DENSE, FATTY, encoded, exam, image
from rig import WORKER, Rig

from densa.model_card import CARD_FILE, WEIGHTS_FILE, find_model, read_card
from densa.settings import Settings
from densa_node import labels, outbox, studies

SIZE = {"shape": (256, 208)}


def lopsided(who, number):
    named = {"PatientID": who, "PatientName": f"{who}^ANN", "AccessionNumber": who, **SIZE}
    named["StudyInstanceUID"] = f"1.{number}"
    return exam(FATTY, **named)[:2] + exam(DENSE, **named)[2:]


def under(images, who):
    copies = copy.deepcopy(images)
    for dataset in copies:
        dataset.PatientID = dataset.AccessionNumber = who
    return copies


def fill(rig, scratch):
    rig.send(lopsided("PURGED", 1))
    rig.run()
    rig.now += 8 * 86_400
    purge(rig.store)
    rig.send(lopsided("DELIVERED", 2))
    rig.send(reported := lopsided("REPORTED", 3))
    rig.send(lopsided("TRIAL", 4), "CONSOLE")
    rig.send([image(PatientID="SPOT", PaddleDescription="SPOT", **SIZE)])
    rig.send([image(PatientID="OLD", StudyDate="19990101", **SIZE)])
    rig.run(after=31)
    labels.set_label(rig.store, 2, "c", True, "ann")
    rig.send(under(reported, "REPORTED-TWIN"))
    rig.run(after=31)

    # From here on the PACS is down.
    revised = lopsided("REVISED", 5)
    for part in (revised[:2], revised[2:], unsent := lopsided("UNSENT", 6)):
        rig.send(part)
        rig.run(after=31, deliver=False)
    rig.send(under(unsent, "UNSENT-TWIN"))
    rig.run(after=31, deliver=False)
    rig.send([image(PatientID="FAILED", **SIZE)])
    rig.now += 31
    while lease := rig.work.claim(WORKER):
        rig.work.finish(lease.id, Outcome(failure="the worker process crashed"))

    rig.send(lopsided("WAITING", 7))
    rig.work.claim(WORKER)
    rig.send([image(PatientID="DELETED", **SIZE)])
    studies.delete(rig.store, rig.studies()[-1]["id"], "ann")
    Accounts(rig.store.ledger).set_password("ann", "a long password", "test")
    folder = shutil.copytree(find_model(None), scratch / "site-1")
    card = read_card(folder)
    scaled = card.calibration.model_copy(update={"scale": 0.9 * card.calibration.scale})
    changes = {"name": "site-1", "calibration": scaled}
    (folder / CARD_FILE).write_text(card.model_copy(update=changes).model_dump_json())
    rig.models.promote(rig.models.add(folder).name, "ann", force=True)
    jobs = TrainingJobs(rig.store, rig.models)
    jobs.start(JobRequest(method="calibrate", site_labels=True), "ann")
    (cut_off := Incoming(rig.store.spool)).write(encoded(image(**SIZE)))
    cut_off.complete()


def anonymous(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return None if entry.name.endswith(WEIGHTS_FILE) else entry


if __name__ == "__main__":
    quieten_pydicom()
    outbox.send = lambda *_: None
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        pacs = {"name": "pacs", "address": "PACS@127.0.0.1:1", "reports": ["tid1500", "scorecard"]}
        settings = Settings(data_dir=scratch / "data", destinations=[pacs], max_age_days=5000)
        rig = Rig(settings, Model(find_model(None), "cpu"))
        fill(rig, scratch)
        shown = {"now": rig.now, "studies": rig.studies()}
        rig.send(
            [
                encoded(image(PatientID="NAN", InstanceNumber="7777", **SIZE)).replace(
                    b"IS\x04\x007777", b"IS\x04\x00NaN "
                )
            ],
            end=False,
        )
        (scratch / "shown.json").write_text(json.dumps(shown, default=str))
        rig.store.ledger.close()
        with tarfile.open(Path(__file__).with_name("0.1.0.tar.xz"), "w:xz") as archive:
            for part in ("data", "shown.json"):
                archive.add(scratch / part, part, filter=anonymous)
