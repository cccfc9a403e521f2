"""A node's ledger side with no threads or sockets, under a clock that the test moves."""

import time
from io import BytesIO

from pydicom import dcmread

from densa.protocol.work import Worker
from densa_node.admin import detail, search
from densa_node.retraining.models import Models
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.spool import Incoming
from densa_node.workflow.intake import Intake
from densa_node.workflow.outbox import DeliveryWorker
from densa_node.workflow.queue import WorkQueue
from densa_worker.inference.job import run_job
from support.exams import encoded

WORKER = Worker(name="test", device="cpu", slots=1, batch=4)


class Rig:
    def __init__(self, settings, model):
        self.now, self.model, self.settings = time.time(), model, settings
        self.restart()

    def restart(self):
        self.data = DataFolder(self.settings, lambda: self.now)
        self.data.recover()
        self.models = Models(self.data)
        self.intake, self.queue = Intake(self.data), WorkQueue(self.data, self.models.active)
        self.queue.resume()
        self.delivery_workers = [
            DeliveryWorker(self.data, d) for d in self.settings.all_destinations
        ]

    def send(self, datasets, sender="MG1", end=True):
        transfer = self.intake.transfer(sender)
        for dataset in datasets:
            incoming = Incoming(self.data.spool)
            incoming.write(dataset if isinstance(dataset, bytes) else encoded(dataset))
            transfer.receive(incoming)
        if end:
            transfer.end(cleanly=True)
        return transfer

    def run(self, after=0, deliver=True):
        """Do all that is due once this many seconds have passed."""
        self.now += after
        self.queue.expire()
        while lease := self.queue.claim(WORKER):
            self.queue.finish(lease.id, run_job(lease.job, self.model))
        for worker in self.delivery_workers if deliver else []:
            while worker.deliver_next():
                pass

    def studies(self):
        """In the order of arrival."""
        found = search.search(self.data, search.Search(limit=1000))
        return [
            detail.view(self.data, row.id, "test").model_dump(mode="json")
            for row in reversed(found)
        ]

    def study(self):
        (only,) = self.studies()
        return only

    def reports(self):
        """Every report that was issued, delivered or not."""
        return [
            dcmread(BytesIO(detail.report_file(self.data, study["id"], report["id"], "test")[1]))
            for study in self.studies()
            for report in study["reports"]
        ]

    def files(self):
        return [*self.data.spool.folder.iterdir(), *self.data.spool.incoming.iterdir()]
