"""`densa worker`: a Celery worker whose threads feed a pool of model processes.

Celery's own forking pool is not used: CUDA cannot cross a fork, and the pool here already
replaces a process that crashes or hangs.
"""

import logging
import tempfile
from contextlib import closing
from pathlib import Path

from celery.signals import worker_shutting_down

from densa.model_card import find_model, model_ref
from densa.settings import Settings
from densa_worker.runtime.celery_dispatcher import TASK, celery_app
from densa_worker.runtime.lease_runner import LeaseRunner
from densa_worker.runtime.node_client import NodeClient
from densa_worker.runtime.pool import Pool

log = logging.getLogger(__name__)


def run_worker(settings: Settings) -> None:
    app = celery_app(settings)
    with (
        closing(Pool(settings.device, settings.workers, settings.job_seconds)) as pool,
        tempfile.TemporaryDirectory(prefix="densa-worker-") as scratch,
    ):
        pool.warm(model_ref(find_model(None)))  # proves the device before any work is taken
        node = NodeClient(settings, Path(scratch))
        runner = LeaseRunner(pool, node, node.localise)

        def work(data_dir: str) -> None:
            if "data_dir" not in settings.model_fields_set:
                node.data_dir = Path(data_dir)
            runner.drain()

        app.task(name=TASK)(work)
        worker_shutting_down.connect(lambda **_: runner.stopping.set(), weak=False)
        # A second lease is fetched while a GPU works on the first.
        threads = pool.size + pool.device.startswith("cuda")
        log.info("worker is ready with %d processes on %s", pool.size, pool.device)
        app.Worker(
            pool="threads",
            concurrency=threads,
            quiet=True,
            redirect_stdouts=False,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        ).start()
