"""Warm processes that run the job. One that fails or hangs is replaced, and costs one job."""

import logging
import os
import queue
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from densa.errors import DensaError
from densa.protocol.work import CPU_BATCH, GPU_BATCH, ExamineJob, ModelRef, Outcome, StudyJob

log = logging.getLogger(__name__)

MAX_DEFAULT_PROCESSES = 4
DRIVER_FILES = (Path("/dev/nvidiactl"), Path("/dev/dxg"))  # the second under WSL
_LOAD_SECONDS, _TRY_GPU_SECONDS = 300, 120
_CHILD_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would hand each large array back to the kernel, and fault it in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(128 * 2**20),
}


class CannotWork(DensaError):
    """The model does not load. No image is to blame."""


class _Lost(Exception):
    pass


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _best_device() -> str:
    """Another process tries the GPU, as this one has no torch and a driver can crash or hang."""
    if not any(path.exists() for path in DRIVER_FILES):
        return "cpu"
    command = [sys.executable, "-P", "-m", "densa_worker.inference.devices"]
    try:
        answer = subprocess.check_output(command, text=True, timeout=_TRY_GPU_SECONDS)
    except subprocess.SubprocessError:
        answer = ""
    if answer.split()[-1:] == ["cuda"]:
        return "cuda"
    log.warning("there is an NVIDIA driver, but no GPU that PyTorch can use; the CPU is used")
    return "cpu"


class Process:
    """Started when it is first needed, and again after it was lost."""

    def __init__(self, device: str, job_seconds: float) -> None:
        self.device, self.job_seconds = device, job_seconds
        self._child: subprocess.Popen[bytes] | None = None
        self._digest = ""

    def load(self, model: ModelRef) -> None:
        if self._child is None or self._child.poll() is not None:
            self._start()
        if self._digest != model.digest:
            self._digest = ""
            try:
                answer = self._ask(model, _LOAD_SECONDS)
            except _Lost as lost:
                raise CannotWork(f"while loading model {model.name}, {lost}") from None
            if isinstance(answer, DensaError):
                raise CannotWork(str(answer))
            self.device, self._digest = answer, model.digest

    def run(self, model: ModelRef, job: ExamineJob | StudyJob) -> Outcome:
        self.load(model)
        try:
            outcome: Outcome = self._ask(job, self.job_seconds)
        except _Lost as lost:
            return Outcome(failure=str(lost))
        if outcome.failure:  # after a CUDA error, for one, every later job in it would fail
            self.stop()
        return outcome

    def stop(self) -> None:
        if child := self._child:
            child.kill()
            child.wait()

    def _start(self) -> None:
        self._pipe, theirs = Pipe()
        arguments = [str(theirs.fileno()), self.device, str(usable_cores())]
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "densa_worker.runtime.child", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=_CHILD_ENVIRONMENT | dict(os.environ),
            )
        self._digest = ""

    def _ask(self, message: object, seconds: float) -> Any:
        try:
            self._pipe.send(message)
            if self._pipe.poll(seconds):
                return self._pipe.recv()
            fault = f"the worker process hung for {seconds:g} s"
        except (EOFError, OSError):
            fault = "the worker process crashed"
        self.stop()
        raise _Lost(fault)


class Pool:
    def __init__(self, device: str, size: int | None, job_seconds: float) -> None:
        """A GPU is owned by one process, which decodes in threads. A CPU gets one per core."""
        device = _best_device() if device == "auto" else device
        on_gpu = device.startswith("cuda")
        self.size = size or (1 if on_gpu else min(usable_cores(), MAX_DEFAULT_PROCESSES))
        self._processes = [Process(device, job_seconds) for _ in range(self.size)]
        self._idle: queue.LifoQueue[Process] = queue.LifoQueue()
        for process in self._processes:
            self._idle.put(process)

    @property
    def device(self) -> str:
        return self._processes[-1].device

    @property
    def batch(self) -> int:
        return GPU_BATCH if self.device.startswith("cuda") else CPU_BATCH

    @contextmanager
    def process(self) -> Iterator[Process]:
        process = self._idle.get()
        try:
            yield process
        finally:
            self._idle.put(process)

    def run(self, model: ModelRef, job: ExamineJob | StudyJob) -> Outcome:
        with self.process() as process:
            return process.run(model, job)

    def warm(self, model: ModelRef) -> None:
        """Load the model in every process at once."""
        with ExitStack() as stack, ThreadPoolExecutor(self.size) as threads:
            processes = [stack.enter_context(self.process()) for _ in range(self.size)]
            list(threads.map(lambda process: process.load(model), processes))

    def close(self) -> None:
        for process in self._processes:
            process.stop()
