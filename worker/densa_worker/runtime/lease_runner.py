"""Take leases from a source and run them on a pool. Both dispatchers work through this."""

import logging
import os
import platform
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from densa.errors import DensaError
from densa.logs import describe_fault
from densa.protocol.work import Lease, Outcome, Worker, WorkerProblem, WorkSource
from densa_worker.runtime.pool import Pool

log = logging.getLogger(__name__)

Localise = Callable[[Lease], AbstractContextManager[Lease]]
"""Makes a lease's files readable on this machine for as long as it is worked on."""


class LeaseFailed(DensaError):
    """A job has failed, and the node has been told."""


def worker_name() -> str:
    return f"{platform.node()}:{os.getpid()}"


class LeaseRunner:
    def __init__(self, pool: Pool, source: WorkSource, localise: Localise = nullcontext) -> None:
        self.pool, self.source, self.localise = pool, source, localise
        self.stopping = threading.Event()
        self.source_problem: str | None = None
        """Why no lease can be claimed."""
        self._problem: WorkerProblem | None = None
        self._held: set[str] = set()
        threading.Thread(target=self._beat, name="heartbeat", daemon=True).start()

    def drain(self, go_on: Callable[[], bool] = lambda: True) -> None:
        """Work until there is nothing to claim, or nothing can be done."""
        while go_on():
            try:
                if not self.run_one():
                    return
            except LeaseFailed:
                continue
            except DensaError:
                return

    def run_one(self) -> Lease | None:
        """Claim one lease, work on it, and return it. None if there is no work.

        Its errors hold no patient data, not even in their causes. A lease that is dropped expires
        and returns.
        """
        try:
            if not (lease := self._claim()):
                return None
            failure = _failure_in(self._work(lease))
        except Exception as error:
            fault = DensaError(f"cannot work: {describe_fault(error)}")
            log.error("%s", fault)
            self.stopping.wait(1)
        else:
            if not failure:
                return lease
            fault = LeaseFailed(failure)
        raise fault

    def _claim(self) -> Lease | None:
        try:
            lease = None if self.stopping.is_set() else self.source.claim(self._worker())
        except Exception as error:
            self.source_problem = describe_fault(error)
            raise
        self.source_problem = None
        return lease

    def _work(self, lease: Lease) -> Outcome:
        self._held.add(lease.id)
        outcome = None
        try:
            with self.localise(lease) as local:
                outcome = self.pool.run(local.model, local.job)
            self._problem = None
            return outcome
        except Exception as error:
            cause = describe_fault(error)
            self._problem = WorkerProblem(model_digest=lease.model.digest, cause=cause)
            raise
        finally:
            self._held.discard(lease.id)
            self.source.finish(lease.id, outcome)

    def _worker(self) -> Worker:
        return Worker(
            name=worker_name(),
            device=self.pool.device,
            slots=self.pool.size,
            batch=self.pool.batch,
            leases=tuple(self._held),
            problem=self._problem,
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


def _failure_in(outcome: Outcome) -> str | None:
    """An image that cannot be graded is an answer, and no failure."""
    failures = (found.failure for found in outcome.features if found.failure)
    passing = (failure.message for failure in failures if not failure.cause.is_permanent)
    return outcome.failure or next(passing, None)
