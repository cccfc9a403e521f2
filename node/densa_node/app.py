"""The running node: its parts, the threads that drive them, and an orderly stop."""

import fcntl
import gc
import logging
import os
import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from densa import __version__
from densa.contact import TOKEN_FILE, local_url, publish_contact
from densa.errors import DensaError
from densa.protocol.work import Dispatcher, load_dispatcher
from densa.settings import Settings
from densa_node.admin.accounts import Accounts
from densa_node.admin.overview import Monitor
from densa_node.dimse.listener import DimseServer
from densa_node.retraining.jobs import TrainingJobs
from densa_node.retraining.models import Models
from densa_node.storage.data_folder import DataFolder
from densa_node.workflow.intake import Intake
from densa_node.workflow.outbox import DeliveryWorker
from densa_node.workflow.queue import WorkQueue
from densa_node.workflow.repeating import RepeatingThread
from densa_node.workflow.retention import purge

log = logging.getLogger(__name__)

DRAIN_SECONDS = 20


class Node:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.data = DataFolder(settings)
        self.models = Models(self.data)
        self.intake = Intake(self.data)
        self.queue = WorkQueue(self.data, self.models.active)
        self.training = TrainingJobs(self.data, self.models)
        self.delivery_workers = {
            d.name: DeliveryWorker(self.data, d) for d in settings.all_destinations
        }
        self.dispatcher: Dispatcher
        self._stack = ExitStack()

    def __enter__(self) -> "Node":
        with ExitStack() as stack:
            self._start(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _start(self, stack: ExitStack) -> None:
        """Parts stop in the opposite order: the edges, then the work, then delivery."""
        settings, data = self.settings, self.data

        def repeat(name: str, step: Callable[[], object], rest: float) -> RepeatingThread:
            thread = RepeatingThread(name, step, rest)
            stack.callback(thread.stop, DRAIN_SECONDS)
            return thread

        stack.callback(data.ledger.close)
        lock = stack.enter_context((settings.data_dir / "lock").open("a"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DensaError(f"another node is using {settings.data_dir}") from None
        self.token = publish_contact(settings)
        data.recover()
        self.queue.resume()
        delivery_workers = [
            repeat(name, c.deliver_next, 0.5) for name, c in self.delivery_workers.items()
        ]

        def wake_delivery() -> None:
            for worker in delivery_workers:
                worker.wake()

        def retry_now() -> None:
            for worker in self.delivery_workers.values():
                worker.retry_now()
            wake_delivery()

        data.on_resend = retry_now
        dispatcher = load_dispatcher("celery" if settings.broker else "local")
        self.dispatcher = dispatcher(settings, self.queue, self.models.find(""))
        stack.callback(self.dispatcher.close)
        data.on_work, data.on_delivery = self.dispatcher.notify, wake_delivery
        stack.callback(DimseServer(self.intake).close, DRAIN_SECONDS)
        repeat("timers", self._tick, 0.25)
        repeat("retention", partial(purge, data), 2)
        repeat("retraining", self.training.run_next, 1)
        stack.callback(self.training.stopping.set)
        self._start_web(stack)

    def _start_web(self, stack: ExitStack) -> None:
        # These are slow to import, and senders need not wait for that.
        from densa_node.web.server import WebServer
        from densa_node.web.services import Services

        services = Services(
            settings=self.settings,
            token=self.token,
            data=self.data,
            accounts=Accounts(self.data.ledger),
            intake=self.intake,
            queue=self.queue,
            delivery_workers=self.delivery_workers,
            models=self.models,
            training=self.training,
            monitor=Monitor(self.data, self.queue, self.dispatcher, self.models),
        )
        stack.callback(WebServer(services, DRAIN_SECONDS).close)

    def _tick(self) -> None:
        self.queue.expire()
        slots = sum(worker.slots for worker in self.queue.workers())
        for _ in range(self.queue.waiting(max(1, slots))):
            self.dispatcher.notify()


def run_node(settings: Settings) -> None:
    """Run until SIGTERM or SIGINT."""
    os.umask(0o077)
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    with Node(settings) as node:
        gc.freeze()
        place = f"{settings.ae_title}@{settings.dicom_host}:{settings.dicom_port}"
        log.info(
            "Densa %s listens as %s. It is not a certified medical device.", __version__, place
        )
        log.info("console: %s, token in %s", local_url(settings), settings.data_dir / TOKEN_FILE)
        active = node.models.find("")
        if settings.model and active.digest != node.models.find(settings.model).digest:
            log.warning("%s was promoted, and serves instead of the model setting", active.name)
        if not settings.all_destinations:
            log.warning("no destination is set, so reports stay in the ledger")
        while not stopping.wait(0.2):
            if node.dispatcher.ready.done():
                node.dispatcher.ready.result()
        log.info("stopping: finishing work in hand")
