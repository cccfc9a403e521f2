"""A node's ledger side with no threads or sockets, under a clock that the test moves."""

import time
from io import BytesIO

from pydicom import dcmread

from densa.protocol.work import Worker
from densa_node.admin import studies
from densa_node.retraining.models import Models
from densa_node.storage.data_folder import Store
from densa_node.storage.spool import Incoming
from densa_node.workflow.intake import Intake
from densa_node.workflow.outbox import Courier
from densa_node.workflow.queue import Work
from densa_worker.inference.job import run_job
from exams import encoded

WORKER = Worker(name="test", device="cpu", slots=1, batch=4)


class Rig:
    def __init__(self, settings, model):
        self.now, self.model, self.settings = time.time(), model, settings
        self.restart()

    def restart(self):
        self.store = Store(self.settings, lambda: self.now)
        self.store.recover()
        self.models = Models(self.store)
        self.intake, self.work = Intake(self.store), Work(self.store, self.models)
        self.work.resume()
        self.couriers = [Courier(self.store, d) for d in self.settings.all_destinations]

    def send(self, datasets, sender="MG1", end=True):
        transfer = self.intake.transfer(sender)
        for dataset in datasets:
            incoming = Incoming(self.store.spool)
            incoming.write(dataset if isinstance(dataset, bytes) else encoded(dataset))
            transfer.receive(incoming)
        if end:
            transfer.end(cleanly=True)
        return transfer

    def run(self, after=0, deliver=True):
        """Do all that is due once this many seconds have passed."""
        self.now += after
        self.work.expire()
        while lease := self.work.claim(WORKER):
            self.work.finish(lease.id, run_job(lease.job, self.model))
        for courier in self.couriers if deliver else []:
            while courier.deliver_next():
                pass

    def studies(self):
        """In the order of arrival."""
        found = studies.search(self.store, studies.Search(limit=1000))
        return [studies.view(self.store, row["id"], "test") for row in reversed(found)]

    def study(self):
        (only,) = self.studies()
        return only

    def reports(self):
        """Every report that was issued, delivered or not."""
        return [
            dcmread(BytesIO(studies.report_file(self.store, study["id"], report["id"], "test")[1]))
            for study in self.studies()
            for report in study["reports"]
        ]

    def files(self):
        return [*self.store.spool.folder.iterdir(), *self.store.spool.incoming.iterdir()]
