"""Make the two threads of an accepted association wait for something to do.

Left alone, each of them looks a thousand times a second, for as long as the association is open.
"""

import queue
import select
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pynetdicom.association import Association

_ESTABLISHED = "Sta6"  # PS3.8 9.2.1
_LOOK_SECONDS, _SETTLE_SECONDS = 0.25, 0.001
"""How soon a thread looks at its timers again: while established, and before and after."""


class _AnnouncingQueue(queue.Queue[Any]):
    def __init__(self, announce: Callable[[], None]) -> None:
        super().__init__()
        self._announce = announce

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        super().put(item, block, timeout)
        self._announce()


class Waiting:
    """To be made before the association is started, and closed after it has ended."""

    def __init__(self, association: Association, connection: socket.socket) -> None:
        self._dul, self._connection = association.dul, connection
        dul, dimse = association.dul, association.dimse
        self._news = threading.Event()
        self._woken, self._wake = socket.socketpair()
        self._wake.setblocking(False)
        self._sockets = select.poll()
        for one in (connection, self._woken):
            self._sockets.register(one, select.POLLIN)
        dul.to_provider_queue = _AnnouncingQueue(self._wake_connection)
        dul.to_user_queue = _AnnouncingQueue(self._news.set)
        dimse.msg_queue = _AnnouncingQueue(self._news.set)
        dul._run_loop_delay = 0
        self._read_pdu, self._take_message = dul._is_transport_event, dimse.get_msg
        dul._is_transport_event = self._wait_and_read  # type: ignore[method-assign]
        dimse.get_msg = self._wait_and_take  # type: ignore[method-assign]

    def close(self) -> None:
        self._woken.close()
        self._wake.close()

    def _wake_connection(self) -> None:
        with suppress(OSError):  # it is awake already, or has ended
            self._wake.send(b"\0")

    def _wait_and_read(self) -> bool:
        """In the connection's thread: wait until there is something to read or to send."""
        is_decrypted = isinstance(self._connection, ssl.SSLSocket) and self._connection.pending()
        if self._dul.event_queue.empty() and not is_decrypted:
            is_established = self._dul.state_machine.current_state == _ESTABLISHED
            seconds = _LOOK_SECONDS if is_established else _SETTLE_SECONDS
            if self._woken.fileno() in dict(self._sockets.poll(1000 * seconds)):
                self._woken.recv(4096)
        return self._read_pdu()

    def _wait_and_take(self, block: bool = False) -> Any:
        """In the association's thread: wait for a request, a release or an abort."""
        self._news.clear()
        if self._dul.assoc.dimse.msg_queue.empty() and self._dul.to_user_queue.empty():
            self._news.wait(_LOOK_SECONDS)
        return self._take_message(block)
