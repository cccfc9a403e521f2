"""A thread that repeats one step of the workflow."""

import logging
import threading
from collections.abc import Callable

from densa.logs import describe_fault

log = logging.getLogger(__name__)


class RepeatingThread(threading.Thread):
    """Repeats a step for as long as it finds something to do, then rests until woken."""

    def __init__(self, name: str, step: Callable[[], object], rest: float) -> None:
        super().__init__(name=name, daemon=True)
        self._step, self._rest = step, rest
        self._woken, self._stopping = threading.Event(), False
        self.start()

    def wake(self) -> None:
        self._woken.set()

    def ask_to_stop(self) -> None:
        self._stopping = True
        self.wake()

    def stop(self, seconds: float) -> None:
        self.ask_to_stop()
        self.join(seconds)

    def run(self) -> None:
        while True:
            self._woken.clear()
            last = self._stopping  # one more step sends the report that was just finished
            try:
                busy = self._step()
            except Exception as error:  # a full disk, most likely; the ledger has lost nothing
                log.error("%s: %s", self.name, describe_fault(error))
                busy = False
            if last:
                return
            if not busy:
                self._woken.wait(self._rest)
