"""The running node: its parts, the threads that drive them, and an orderly stop."""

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
from densa.logs import describe_fault
from densa.protocol.work import Dispatcher, load_dispatcher
from densa.settings import Settings
from densa_node.admin.accounts import Accounts
from densa_node.admin.label_folder import import_new_exports
from densa_node.admin.monitor import Monitor
from densa_node.admin.notifications import Notifier, check_channels
from densa_node.admin.problems import Kind
from densa_node.admin.reloading import reloaded
from densa_node.admin.syslog import SyslogSender
from densa_node.dimse.listener import DimseServer
from densa_node.remote.tls import Listening, load_listening
from densa_node.retraining.jobs import TrainingJobs
from densa_node.retraining.models import Models
from densa_node.storage.data_folder import DataFolder, locked, prepare
from densa_node.workflow.delivery_threads import DeliveryThreads
from densa_node.workflow.destinations import follow_settings
from densa_node.workflow.intake import Intake
from densa_node.workflow.outbox import device_uid
from densa_node.workflow.queue import WorkQueue
from densa_node.workflow.repeating import RepeatingThread
from densa_node.workflow.retention import expire_identities, purge, remove_traces
from densa_node.workflow.timers import Timers

log = logging.getLogger(__name__)

DRAIN_SECONDS = 20


class Node:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._stack = ExitStack()

    def __enter__(self) -> "Node":
        with ExitStack() as stack:
            self._start(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def reload(self, read_settings: Callable[[], Settings]) -> None:
        """Take over the settings that can change while it runs: all of them, or none."""
        try:
            settings, waiting = reloaded(self.settings, read_settings())
            listening = load_listening(settings.tls)
            check_channels(settings)
            self._change_destinations(settings)
        except Exception as error:
            problem = (
                f"the settings were not reloaded, and the old ones stand: {describe_fault(error)}"
            )
        else:
            self.settings = self.data.settings = settings
            self._dimse.tls, self._web.tls = listening.dicom, listening.http
            self.monitor.certificate_ends_at = listening.ends_at
            log.info("the settings are reloaded")
            problem = f"these settings need a restart: {', '.join(waiting)}" if waiting else ""
        if problem:
            log.error("%s", problem)
        self.monitor.reported[Kind.SETTINGS] = problem

    def _change_destinations(self, settings: Settings) -> None:
        if settings.all_destinations == self.data.destinations:
            return
        self.deliveries.stop(None)  # or an old thread's report could arrive after its successor
        try:
            follow_settings(self.intake.life, settings.all_destinations)
        finally:
            self.deliveries.start()

    def _start(self, stack: ExitStack) -> None:
        """Parts stop in the opposite order: the edges, then the work, then delivery."""
        listening = load_listening(self.settings.tls)
        check_channels(self.settings)
        self._open(stack)
        settings, data = self.settings, self.data

        def repeat(name: str, step: Callable[[], object], rest: float) -> RepeatingThread:
            thread = RepeatingThread(name, step, rest)
            stack.callback(thread.stop, DRAIN_SECONDS)
            return thread

        self.deliveries.start()
        stack.callback(self.deliveries.stop, DRAIN_SECONDS)
        dispatcher = load_dispatcher("celery" if settings.broker else "local")
        self.dispatcher: Dispatcher = dispatcher(settings, self.queue, self.first_model)
        stack.callback(self.dispatcher.close)
        self.monitor = Monitor(data, self.queue, self.dispatcher, self.models)
        self.monitor.certificate_ends_at = listening.ends_at
        data.on_work, data.on_delivery = self.dispatcher.notify, self.deliveries.wake
        data.on_resend = self.deliveries.end_pauses
        self._dimse = DimseServer(self.intake, listening.dicom)
        stack.callback(self._dimse.close, DRAIN_SECONDS)
        repeat("timers", self._tick, 0.25)
        repeat("retention", lambda: purge(data) or expire_identities(data), 2)
        repeat("traces", partial(remove_traces, data), 60)
        repeat("labels", partial(import_new_exports, data), 2)
        repeat("retraining", self.training.run_next, 1)
        stack.callback(self.training.stopping.set)
        repeat("syslog", SyslogSender(self.monitor).send_next, 2)
        repeat("notifications", Notifier(self.monitor).tell_news, 5)
        self._start_web(stack, listening)

    def _open(self, stack: ExitStack) -> None:
        """Take the data folder, and carry on from whatever state it was left in."""
        settings = self.settings
        stack.enter_context(locked(settings.data_dir))
        prepare(settings)
        self.data = data = DataFolder(settings)
        stack.callback(data.ledger.close)
        self.models = Models(data)
        self.token = publish_contact(settings)
        self.intake = Intake(data)
        self.timers = Timers(self.intake)
        self.queue = WorkQueue(data, self.models.active)
        self.training = TrainingJobs(data, self.models)
        self.deliveries = DeliveryThreads(data)
        data.recover()
        for path in data.orphans:
            log.warning("%s is not in the ledger; send it to the node again, or remove it", path)
        self.timers.resume()
        follow_settings(self.intake.life, settings.all_destinations)
        try:
            self.first_model = self.models.find("")
        except DensaError as error:  # images are still received, and wait for a model
            log.error("%s", error)
            self.first_model = self.models.initial

    def _start_web(self, stack: ExitStack, listening: Listening) -> None:
        # These are slow to import, and senders need not wait for that.
        from densa_node.web.server import WebServer
        from densa_node.web.services import Services

        with self.data.ledger.reading() as session:
            installation = device_uid(session)
        services = Services(
            token=self.token,
            device_uid=installation,
            data=self.data,
            accounts=Accounts(self.data.ledger),
            intake=self.intake,
            queue=self.queue,
            deliveries=self.deliveries,
            models=self.models,
            training=self.training,
            monitor=self.monitor,
        )
        self._web = WebServer(services, listening.http, DRAIN_SECONDS)
        stack.callback(self._web.close)

    def _tick(self) -> None:
        self.timers.tick()
        self.queue.expire()
        slots = sum(worker.slots for worker in self.queue.workers())
        for _ in range(self.queue.waiting(max(1, slots))):
            self.dispatcher.notify()


def run_node(settings: Settings, read_settings: Callable[[], Settings]) -> None:
    """Run until SIGTERM or SIGINT, and read the settings again at SIGHUP."""
    os.umask(0o077)
    stopping, reloading = threading.Event(), threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    signal.signal(signal.SIGHUP, lambda *_: reloading.set())
    with Node(settings) as node:
        gc.freeze()
        place = f"{settings.ae_title}@{settings.dicom_host}:{settings.dicom_port}"
        log.info(
            "Densa %s listens as %s. It is not a certified medical device.", __version__, place
        )
        log.info("console: %s, token in %s", local_url(settings), settings.data_dir / TOKEN_FILE)
        active = node.first_model
        if settings.model and active.digest != node.models.initial.digest:
            log.warning("%s was promoted, and serves instead of the model setting", active.name)
        if not settings.all_destinations:
            log.warning("no destination is set, so reports stay in the ledger")
        while not stopping.wait(0.2):
            if node.dispatcher.ready.done():
                node.dispatcher.ready.result()
            if reloading.is_set():
                reloading.clear()
                node.reload(read_settings)
        log.info("stopping: finishing work in hand")
