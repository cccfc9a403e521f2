"""`densa worker`: a Celery worker whose threads feed a pool of model processes.

Celery's own forking pool is not used: CUDA cannot cross a fork, and the pool here already
replaces a process that crashes or hangs.
"""

import logging
import os
import platform
import signal
import tempfile
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from celery import Celery
from celery.apps.worker import Worker as CeleryWorker
from celery.signals import worker_shutting_down

from densa.errors import DensaError
from densa.model_card import find_model, model_ref
from densa.protocol.work import ExamineJob
from densa.settings import Settings
from densa_worker.runtime.celery_dispatcher import TASK, celery_app
from densa_worker.runtime.lease_runner import LeaseRunner, worker_name
from densa_worker.runtime.node_client import NodeClient
from densa_worker.runtime.pool import Pool

log = logging.getLogger(__name__)

POLL_SECONDS = 3
"""A worker that has had no task for this long asks the node itself, in case Redis is down."""


class Work:
    """What a running worker does for a task, and while no task comes."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._stack = ExitStack()
        self._in_task: set[int] = set()  # threads
        self._last_task = time.monotonic()

    def start(self) -> int:
        """Returns how many leases to work on at once."""
        settings = self.settings
        with ExitStack() as stack:
            pool = Pool(settings.device, settings.workers, settings.job_seconds)
            stack.enter_context(closing(pool))
            pool.warm(model_ref(find_model(None)))  # proves the device before any work is taken
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="densa-worker-"))
            self._node = NodeClient(settings, Path(scratch), worker_name())
            self.runner = LeaseRunner(pool, self._node, self._node.localise)
            # A second lease is fetched while a GPU works on the first.
            threads = pool.size + pool.device.startswith("cuda")
            for _ in range(threads):
                (poller := threading.Thread(target=self._poll, daemon=True)).start()
                stack.callback(poller.join)
            stack.callback(self.runner.stopping.set)
            self._stack = stack.pop_all()
        log.info("worker is ready with %d processes on %s", pool.size, pool.device)
        return threads

    def close(self) -> None:
        self._stack.close()

    def run_task(self, data_dir: str) -> str:
        """One lease. What it returns or raises is shown in Flower."""
        if "data_dir" not in self.settings.model_fields_set:
            self._node.data_dir = Path(data_dir)
        self._in_task.add(threading.get_ident())
        try:
            lease = self.runner.run_one()
        finally:
            self._last_task = time.monotonic()
            self._in_task.discard(threading.get_ident())
        if not lease:
            return "no work was left"
        if isinstance(lease.job, ExamineJob):
            return f"examined images: {len(lease.job.images)}"
        return "concluded a study"

    def _poll(self) -> None:
        while not self.runner.stopping.wait(POLL_SECONDS):
            self.runner.drain(self._is_without_tasks)

    def _is_without_tasks(self) -> bool:
        is_idle = not self._in_task and time.monotonic() - self._last_task > POLL_SECONDS
        return is_idle and self._node.is_known()


def worker_app(settings: Settings) -> Celery:
    """The Celery app with its task. Only starting a worker on it loads a model."""
    app, work = celery_app(settings), Work(settings)

    def run_task(data_dir: str) -> str:
        return work.run_task(data_dir)

    class Worker(CeleryWorker):  # type: ignore[misc]
        def __init__(self, **options: Any) -> None:
            fixed = {
                "app": app,
                "hostname": f"densa-{os.getpid()}@{platform.node()}",
                "pool_cls": "threads",
                "concurrency": work.start(),
                "without_gossip": True,
                "without_mingle": True,
            }
            worker_shutting_down.connect(lambda **_: work.runner.stopping.set(), weak=False)
            super().__init__(**options | fixed)

        def start(self) -> None:
            with closing(work):
                super().start()

        def install_platform_tweaks(self, worker: CeleryWorker) -> None:
            super().install_platform_tweaks(worker)
            signal.signal(signal.SIGHUP, signal.SIG_IGN)  # Celery's restart would end the process

    app.task(name=TASK, throws=(DensaError,), shared=False)(run_task)
    app.Worker = Worker
    return app


def run_worker(settings: Settings) -> None:
    worker_app(settings).Worker(quiet=True, redirect_stdouts=False).start()
