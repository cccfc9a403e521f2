"""The default carrier: a pool of processes beside the node."""

import logging
import threading
from concurrent.futures import Future
from contextlib import suppress

from densa.protocol.work import ModelRef, WorkSource
from densa.settings import Settings
from densa_worker.runtime.lease_runner import Crew
from densa_worker.runtime.pool import CannotWork, Pool

log = logging.getLogger(__name__)


class LocalCarrier:
    def __init__(self, settings: Settings, source: WorkSource, model: ModelRef) -> None:
        self._pool = Pool(settings.device, settings.workers, settings.job_seconds)
        self._crew = Crew(self._pool, source)
        self._bell = threading.BoundedSemaphore(self._pool.size)
        self._threads = [threading.Thread(target=self._answer) for _ in range(self._pool.size)]
        self.ready: Future[None] = Future()
        threading.Thread(target=self._start, args=[model], daemon=True).start()

    def ring(self) -> None:
        with suppress(ValueError):  # every thread has a ring waiting already
            self._bell.release()

    def problem(self) -> str | None:
        return self._crew.problem

    def close(self) -> None:
        self._crew.stopping.set()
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

    def _answer(self) -> None:
        while not self._crew.stopping.is_set():
            if self._bell.acquire(timeout=0.25):
                self._crew.drain()
