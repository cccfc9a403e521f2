"""Start, await and kill the processes that tests and benchmarks run."""

import os
import socket
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil

DENSA = [sys.executable, "-m", "densa"]
T = TypeVar("T")


def eventually(condition: Callable[[], T], seconds: float = 120, pause: float = 0.05) -> T:
    """The condition's first true value. A refused connection counts as false."""
    deadline = time.monotonic() + seconds
    while True:
        with suppress(OSError):
            if result := condition():
                return result
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def spawn(
    command: Sequence[object], env: Mapping[str, object] = {}, log: Path | None = None
) -> psutil.Popen:
    """A process in a group of its own. With a `log`, it runs in that file's folder."""
    with (log or Path(os.devnull)).open("ab") as output:
        return psutil.Popen(
            list(map(str, command)),
            env=os.environ | {name: str(value) for name, value in env.items()},
            stdout=output,
            stderr=output,
            start_new_session=True,
            cwd=log and log.parent,
        )


def kill(process: psutil.Popen) -> None:
    """Kill it, and its children."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, 9)
    process.wait()
