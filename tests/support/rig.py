"""A node's ledger side with no threads or sockets, under a clock that the test moves."""

import subprocess
import time
from io import BytesIO

from pydicom import dcmread

from densa.protocol.work import Worker
from densa_node.admin import detail, search
from densa_node.retraining.models import Models
from densa_node.storage.data_folder import DataFolder, locked, prepare
from densa_node.storage.spool import Incoming
from densa_node.workflow.delivery import DeliveryWorker
from densa_node.workflow.destinations import follow_settings
from densa_node.workflow.intake import Intake
from densa_node.workflow.queue import WorkQueue
from densa_node.workflow.retention import expire_identities, purge
from densa_node.workflow.timers import Timers
from densa_worker.inference.job import run_job
from densa_worker.inference.model import Model
from support.exams import encoded

WORKER = Worker(name="test", device="cpu", slots=1, batch=4)
QUIET, DAY = 31, 86_400
_models = {}


def work_on(lease):
    """Run a lease's job with its own model, as a worker does."""
    if lease.model.digest not in _models:
        _models[lease.model.digest] = Model(lease.model.folder, "cpu")
    return run_job(lease.job, _models[lease.model.digest])


def traces(folder, text):
    """The files below this folder that hold this text.

    Another process reads them: closing a file here would drop SQLite's locks on it.
    """
    found = subprocess.run(["grep", "-rlF", text, folder], capture_output=True, text=True)
    return found.stdout.split()


class Rig:
    def __init__(self, settings, now=None):
        self.now, self.settings, self.data = now or time.time(), settings, None
        self.work_on = work_on
        self.restart()

    def restart(self, **changes):
        """Start again on the same folder, perhaps with changed settings."""
        if self.data:
            self.data.ledger.close()
        if changes:
            kept = self.settings.model_dump(exclude_unset=True)
            self.settings = type(self.settings)(**kept | changes)
        with locked(self.settings.data_dir):
            prepare(self.settings)
        self.data = DataFolder(self.settings, lambda: self.now)
        self.data.recover()
        self.models = Models(self.data)
        self.intake, self.queue = Intake(self.data), WorkQueue(self.data, self.models.active)
        self.timers = Timers(self.intake)
        self.timers.resume()
        places = self.settings.all_destinations
        follow_settings(self.intake.life, places)
        self.delivery_workers = [DeliveryWorker(self.data, place) for place in places]

    def send(self, datasets, sender="MG1", end=True, transfer=None):
        transfer = transfer or self.intake.transfer(sender)
        for dataset in datasets:
            incoming = Incoming(self.data.spool)
            incoming.write(dataset if isinstance(dataset, bytes) else encoded(dataset))
            transfer.receive(incoming)
        if end:
            transfer.end(cleanly=True)
        return transfer

    def upload(self, datasets):
        return self.send(datasets, transfer=self.intake.trial())

    def run(self, after=0, deliver=True):
        """Do all that is due once this many seconds have passed."""
        self.now += after
        self.timers.tick()
        self.queue.expire()
        while lease := self.queue.claim(WORKER):
            self.queue.finish(lease.id, self.work_on(lease))
        if deliver:
            self.deliver()

    def run_with_retries(self, deliver=True):
        """Let enough time pass for every wait and every attempt at a piece of work."""
        for _ in range(4):
            self.run(after=QUIET, deliver=deliver)

    def deliver(self):
        for worker in self.delivery_workers:
            while worker.deliver_next():
                pass

    def purge(self, days=8):
        self.now += days * DAY
        while purge(self.data) or expire_identities(self.data):
            pass

    def studies(self):
        """In the order of arrival."""
        found = reversed(search.search(self.data, search.Search(limit=1000)))
        return [detail.view(self.data, row.id, "test").model_dump(mode="json") for row in found]

    def study(self):
        (only,) = self.studies()
        return only

    def states(self):
        return [study["state"] for study in self.studies()]

    def reports(self):
        """Every report that was issued, delivered or not."""
        return [
            dcmread(BytesIO(detail.report_file(self.data, study["id"], report["id"], "test")[1]))
            for study in self.studies()
            for report in study["reports"]
        ]

    def files(self):
        return [*self.data.spool.folder.iterdir(), *self.data.spool.incoming.iterdir()]
