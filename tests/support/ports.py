"""Ports for the servers that tests and benchmarks start."""

import os
import random
import socket
from contextlib import suppress
from itertools import cycle

# The system takes the ports of outgoing connections, and of servers that ask for any, from
# 32768 up. One of those can be gone between being found free and being listened on.
FIRST, END = 15000, 32768


def ports_of(worker: int, workers: int) -> list[int]:
    """The ports that one of several test processes has to itself."""
    return list(range(FIRST + worker, END, workers))


_own = ports_of(
    int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")),
    int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")),
)
random.SystemRandom().shuffle(_own)  # so that two runs at once seldom meet
_turns = cycle(_own)


def free_port() -> int:
    """A port that nothing listens on, and that no other test gets while its server is down."""
    for _ in _own:
        port = next(_turns)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port is free")
