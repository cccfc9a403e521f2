"""Make pynetdicom write a C-STORE's bytes straight to the spool.

Left alone it reads the socket 4 KB at a time and holds the object in memory, or in a temporary
file that it leaves behind when the connection is cut.
"""

import socket
from collections import deque
from collections.abc import Callable

from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_file_meta_info
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.dsutils import create_file_meta
from pynetdicom.pdu_primitives import P_DATA

from densa_node.spool import PREAMBLE, Incoming

MAX_PDU = 2**20
_COMMAND, _LAST = 1, 2  # bits of the message control header, PS3.8 E.2


def read_exactly(connection: socket.socket, count: int) -> bytearray:
    """Fewer bytes only when the peer has closed the connection."""
    if count > MAX_PDU + 1024:
        raise OSError("PDU is larger than was agreed")
    buffer, filled = bytearray(count), 0
    with memoryview(buffer) as view:
        while filled < count and (received := connection.recv_into(view[filled:])):
            filled += received
    return buffer if filled == count else buffer[:filled]


class SpoolingProvider(DIMSEServiceProvider):
    """Takes the data set's fragments out of the stream, and leaves pynetdicom the command."""

    def __init__(self, association: Association, begin: Callable[[], Incoming]) -> None:
        super().__init__(association)
        self.received: deque[Incoming] = deque()
        """One for each C-STORE request that the handler has yet to see."""
        self._begin = begin
        self._current: Incoming | None = None
        self._buffered = 0

    def receive_primitive(self, primitive: P_DATA) -> None:
        for context_id, fragment in primitive.presentation_data_value_list:
            if isinstance(self.message, C_STORE_RQ) and not fragment[0] & _COMMAND:
                self._current = self._current or self._open(context_id)
                self._current.write(memoryview(fragment)[1:])
                if not fragment[0] & _LAST:
                    continue
                self.received.append(self._current)
                self._current, fragment = None, fragment[:1]
            self._buffered = len(fragment) + (self._buffered if self.message else 0)
            if self._buffered > MAX_PDU:
                self.dul.event_queue.put("Evt19")  # invalid PDU: abort
                return
            single = P_DATA()
            single.presentation_data_value_list.append((context_id, fragment))
            super().receive_primitive(single)

    def discard(self) -> None:
        """Drop whatever did not reach the handler. The association has ended."""
        for incoming in filter(None, (self._current, *self.received)):
            incoming.close()

    def _open(self, context_id: int) -> Incoming:
        assert self.message
        command = self.message.command_set
        (context,) = (c for c in self.assoc.accepted_contexts if c.context_id == context_id)
        meta = create_file_meta(
            sop_class_uid=command.AffectedSOPClassUID,
            sop_instance_uid=command.AffectedSOPInstanceUID,
            transfer_syntax=context.transfer_syntax[0],
        )
        head = DicomBytesIO()
        head.write(PREAMBLE)
        write_file_meta_info(head, meta)
        incoming = self._begin()
        incoming.write(head.getvalue())
        return incoming
