"""Close HTTP connections that have fallen silent. Uvicorn does that only between requests."""

import asyncio

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from densa_node.workflow.intake import IDLE_SECONDS

STRANGER_SECONDS = 10
"""For all of a request's headers, and for a pause in a body from someone who is not known."""
_READ_BYTES = 2**20


class WatchedConnection(H11Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # asyncio reads a quarter of this at a time, and each read goes through the whole stack.
        transport.max_size = _READ_BYTES  # type: ignore[attr-defined]
        self._active_at, self._unsent = self.loop.time(), 0
        self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        had_headers = self.conn.their_state is not h11.IDLE
        super().data_received(data)
        if had_headers or self.conn.their_state is not h11.IDLE:
            self._active_at = self.loop.time()

    def on_response_complete(self) -> None:
        self._active_at = self.loop.time()
        super().on_response_complete()

    def resume_writing(self) -> None:
        self._active_at = self.loop.time()
        super().resume_writing()

    def _watch(self) -> None:
        self._timer = self.loop.call_later(1, self._watch)
        unsent, before = self.transport.get_write_buffer_size(), self._unsent
        self._unsent = unsent
        if unsent != before or not (unsent or self._awaits_data()):
            self._active_at = self.loop.time()
        is_busy = unsent or (self.cycle and not self.cycle.response_complete)
        is_known = is_busy and self.scope and "caller" in self.scope["state"]
        if self.loop.time() - self._active_at > (IDLE_SECONDS if is_known else STRANGER_SECONDS):
            self.transport.abort()

    def _awaits_data(self) -> bool:
        """False while it is the node that takes its time."""
        return self.conn.their_state in (h11.IDLE, h11.SEND_BODY) and not self.flow.read_paused
