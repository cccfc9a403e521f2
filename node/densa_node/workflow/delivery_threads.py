"""A thread for each destination, which sends it what it is owed."""

from densa_node.storage.data_folder import DataFolder
from densa_node.workflow.delivery import DeliveryWorker
from densa_node.workflow.repeating import RepeatingThread


class DeliveryThreads:
    def __init__(self, data: DataFolder) -> None:
        self.data = data
        self.workers: dict[str, DeliveryWorker] = {}
        self._threads: list[RepeatingThread] = []

    def start(self) -> None:
        """For the destinations that the data folder has now."""
        self.workers = {d.name: DeliveryWorker(self.data, d) for d in self.data.destinations}
        self._threads = [
            RepeatingThread(name, worker.deliver_next, 0.5) for name, worker in self.workers.items()
        ]

    def stop(self, seconds: float | None) -> None:
        """Wait this long for each report that is on its way."""
        for thread in self._threads:
            thread.ask_to_stop()
        for thread in self._threads:
            thread.join(seconds)

    def wake(self) -> None:
        for thread in self._threads:
            thread.wake()

    def end_pauses(self) -> None:
        for worker in self.workers.values():
            worker.end_pause()
        self.wake()
