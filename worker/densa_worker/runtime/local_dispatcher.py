"""The default dispatcher: a pool of processes beside the node."""

import logging
import threading
from concurrent.futures import Future
from contextlib import suppress

from densa.protocol.work import ModelRef, WorkSource
from densa.settings import Settings
from densa_worker.runtime.lease_runner import LeaseRunner
from densa_worker.runtime.pool import CannotWork, Pool

log = logging.getLogger(__name__)


class LocalDispatcher:
    def __init__(self, settings: Settings, source: WorkSource, model: ModelRef) -> None:
        self._pool = Pool(settings.device, settings.workers, settings.job_seconds)
        self._runner = LeaseRunner(self._pool, source)
        self._wake_ups = threading.BoundedSemaphore(self._pool.size)
        self._threads = [
            threading.Thread(target=self._work_when_woken) for _ in range(self._pool.size)
        ]
        self.ready: Future[None] = Future()
        threading.Thread(target=self._start, args=[model], daemon=True).start()

    def notify(self) -> None:
        with suppress(ValueError):  # every thread has a wake-up waiting already
            self._wake_ups.release()

    def problem(self) -> str | None:
        return self._runner.source_problem

    def close(self) -> None:
        self._runner.stopping.set()
        for thread in self._threads:
            if thread.is_alive():
                thread.join()
        self._pool.close()

    def _start(self, model: ModelRef) -> None:
        try:
            self._pool.warm(model)
        except CannotWork as error:
            self.ready.set_exception(error)
            return
        log.info(
            "model %s is ready in %d processes on %s",
            model.name,
            self._pool.size,
            self._pool.device,
        )
        for thread in self._threads:
            thread.start()
        self.ready.set_result(None)

    def _work_when_woken(self) -> None:
        while not self._runner.stopping.is_set():
            if self._wake_ups.acquire(timeout=0.25):
                self._runner.drain()
