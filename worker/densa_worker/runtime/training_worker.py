"""`densa worker --training`: run the node's retraining jobs on this machine.

Training is no Celery task: Redis would deliver a task of that length again and again.
"""

import fcntl
import logging
import platform
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from densa.errors import DensaError
from densa.model_card import CARD_FILE
from densa.protocol.retraining import RESULT_FILES, SPEC_FILE, JobSpec, Status, supervise
from densa.settings import Settings
from densa_worker.runtime.node_client import NodeClient

log = logging.getLogger(__name__)


def run_training_worker(settings: Settings) -> None:
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with own_folder(settings.data_dir) as (scratch, name):
        _serve(NodeClient(settings, scratch, name), stopping)


@contextmanager
def own_folder(data_dir: Path) -> Iterator[tuple[Path, str]]:
    """A folder that no other training worker is using, and the name that goes with it.

    A worker that restarts gets both back, and so its job and its checkpoints.
    """
    for number in count(1):
        folder = data_dir / ("training-worker" if number == 1 else f"training-worker-{number}")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (folder / "name").open("a+") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            if not file.tell():
                print(secrets.token_hex(4), file=file, flush=True)
            file.seek(0)
            yield folder, f"{platform.node()}:{file.read().strip()}"
            return


def _serve(node: NodeClient, stopping: threading.Event) -> None:
    scratch, idle = node.scratch, Status(worker=node.name)
    log.info("training worker is ready")
    while not stopping.is_set():
        try:
            content = node.request("POST", "training/claim", idle).content
            spec = JobSpec.model_validate_json(content) if content else None
            _remove_other_jobs(scratch, spec)
            if spec:
                _run(spec, node, idle, stopping)
        except (DensaError, OSError) as error:
            log.warning("%s", error)
        stopping.wait(2)


def _remove_other_jobs(scratch: Path, current: JobSpec | None) -> None:
    """Remove the images of jobs that were cancelled, or taken over, while this worker was down."""
    for card in list(scratch.glob(f"*/active/{CARD_FILE}")):
        folder = card.parents[1]
        if not (current and folder.name == current.name):
            shutil.rmtree(folder)


def _run(spec: JobSpec, node: NodeClient, idle: Status, stopping: threading.Event) -> None:
    folder, route, settings = node.scratch / spec.name, f"training/{spec.id}", node.settings

    def tell(status: Status) -> bool:
        return not stopping.is_set() and bool(node.request("PUT", route, status).json())

    def carry_on(status: Status) -> bool:
        try:
            return tell(status)
        except DensaError:  # training goes on while the node restarts
            return True

    log.info("running job %d", spec.id)
    for name in spec.files:
        target = folder / name
        if not target.resolve().is_relative_to(folder.resolve()):
            raise DensaError("the node named a file outside the job's folder")
        if not target.exists() and tell(idle):
            target.parent.mkdir(parents=True, exist_ok=True)
            node.download(f"{route}/inputs/{name}", target)
    local = {
        "folders": {n: settings.training_data.get(n, path) for n, path in spec.folders.items()},
        "backbone_dir": settings.backbone_dir,
        "device": settings.device,
    }
    folder.mkdir(exist_ok=True)
    (folder / SPEC_FILE).write_text(spec.model_copy(update=local).model_dump_json())
    ending = supervise(folder, idle.worker, carry_on)
    if stopping.is_set():
        return
    if ending:
        for name in RESULT_FILES:
            if (result := Path(folder, "out", name)).exists():
                with result.open("rb") as file:
                    node.request("PUT", f"{route}/results/{name}", data=file)
        tell(ending)
    shutil.rmtree(folder)
