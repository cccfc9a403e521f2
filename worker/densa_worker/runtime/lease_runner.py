"""Take leases from a source and run them on a pool. Both dispatchers work through this."""

import logging
import os
import platform
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from densa.logs import describe_fault
from densa.protocol.work import Lease, Worker, WorkSource
from densa_worker.runtime.pool import Pool

log = logging.getLogger(__name__)

Localise = Callable[[Lease], AbstractContextManager[Lease]]
"""Makes a lease's files readable on this machine for as long as it is worked on."""


class LeaseRunner:
    def __init__(self, pool: Pool, source: WorkSource, localise: Localise = nullcontext) -> None:
        self.pool, self.source, self.localise = pool, source, localise
        self.stopping = threading.Event()
        self.problem: str | None = None
        self._held: set[str] = set()
        threading.Thread(target=self._beat, name="heartbeat", daemon=True).start()

    def drain(self) -> None:
        """Work until there is nothing to claim. A lease that is dropped expires and returns."""
        try:
            while not self.stopping.is_set() and (lease := self.source.claim(self._worker())):
                self._work(lease)
                self.problem = None
        except Exception as error:
            self.problem = describe_fault(error)
            log.error("cannot work: %s", self.problem)
            self.stopping.wait(1)

    def _work(self, lease: Lease) -> None:
        self._held.add(lease.id)
        outcome = None
        try:
            with self.localise(lease) as local:
                outcome = self.pool.run(local.model, local.job)
        finally:
            self._held.discard(lease.id)
            self.source.finish(lease.id, outcome)

    def _worker(self) -> Worker:
        return Worker(
            protocol=2,
            name=f"{platform.node()}:{os.getpid()}",
            device=self.pool.device,
            slots=self.pool.size,
            batch=self.pool.batch,
            leases=tuple(self._held),
        )

    def _beat(self) -> None:
        pause = 0.3
        while self._held or not self.stopping.is_set():
            time.sleep(pause)
            try:
                pause = min(self.source.heartbeat(self._worker()) / 4, 5)
            except Exception as error:
                log.debug("no heartbeat: %s", describe_fault(error))
                pause = 0.5
