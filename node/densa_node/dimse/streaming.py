"""Make pynetdicom write a C-STORE's bytes straight to the spool.

Left alone it reads the socket 4 KB at a time and holds the object in memory, or in a temporary
file that it leaves behind when the connection is cut.
"""

import socket
import struct
import time
from collections import deque
from collections.abc import Callable

from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_file_meta_info
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.dsutils import create_file_meta
from pynetdicom.pdu_primitives import P_DATA

from densa.dicom.implementation import IMPLEMENTATION_UID, IMPLEMENTATION_VERSION
from densa_node.storage.spool import BLOCK_BYTES, PREAMBLE, Incoming

MAX_PDU = 2**20
_P_DATA = 4
_HEAD = struct.Struct(">BxLLxB")
"""A PDU's type and length; and for P-DATA, its first item's length and control header."""
_SHORTEST_PDU = 10
_COMMAND, _LAST = 1, 2  # bits of the message control header, PS3.8 E.2


class SpoolingProvider(DIMSEServiceProvider):
    """Takes the data set's fragments out of the stream, and leaves pynetdicom the command."""

    def __init__(self, association: Association, begin: Callable[[], Incoming]) -> None:
        super().__init__(association)
        self.received: deque[Incoming] = deque()
        """One for each C-STORE request that the handler has yet to see."""
        self._begin = begin
        self.current: Incoming | None = None
        self._buffered = 0

    def receive_primitive(self, primitive: P_DATA) -> None:
        for context_id, fragment in primitive.presentation_data_value_list:
            if isinstance(self.message, C_STORE_RQ) and not fragment[0] & _COMMAND:
                self.current = self.current or self._open(context_id)
                self.current.write(memoryview(fragment)[1:])
                if not fragment[0] & _LAST:
                    continue
                self.received.append(self.current)
                self.current, fragment = None, fragment[:1]
            self._buffered = len(fragment) + (self._buffered if self.message else 0)
            if self._buffered > MAX_PDU:
                self.dul.event_queue.put("Evt19")  # invalid PDU: abort
                return
            single = P_DATA()
            single.presentation_data_value_list.append((context_id, fragment))
            super().receive_primitive(single)

    def discard(self) -> None:
        """Drop whatever did not reach the handler. The association has ended."""
        for incoming in filter(None, (self.current, *self.received)):
            incoming.close()

    def _open(self, context_id: int) -> Incoming:
        assert self.message
        command = self.message.command_set
        (context,) = (c for c in self.assoc.accepted_contexts if c.context_id == context_id)
        meta = create_file_meta(
            sop_class_uid=command.AffectedSOPClassUID,
            sop_instance_uid=command.AffectedSOPInstanceUID,
            transfer_syntax=context.transfer_syntax[0],
            implementation_uid=IMPLEMENTATION_UID,
            implementation_version=IMPLEMENTATION_VERSION,
        )
        head = DicomBytesIO()
        head.write(PREAMBLE)
        write_file_meta_info(head, meta)
        incoming = self._begin()
        incoming.write(head.getvalue())
        return incoming


class PduReader:
    """Stands in for pynetdicom's `recv`, and never shows it the middle of a data set.

    Those PDUs go from the socket to the spool through one buffer. pynetdicom would copy each of
    them five times, and pause whenever the socket ran dry.
    """

    def __init__(
        self, connection: socket.socket, provider: SpoolingProvider, already_read: bytes
    ) -> None:
        self._connection, self._provider = connection, provider
        self._ahead = already_read  # taken from the socket, and not yet passed on
        self._at_header = True

    def recv(self, count: int) -> bytearray:
        """Called for a PDU's six bytes of header, then for its body."""
        at_header, self._at_header = self._at_header, not self._at_header
        if at_header and self._provider.dul.event_queue.empty() and self._provider.current:
            return self._spool(self._provider.current)
        if count > MAX_PDU + 1024:
            raise OSError("PDU is larger than was agreed")
        ahead, self._ahead = self._ahead[:count], b""
        return bytearray(ahead) + self._read(count - len(ahead))

    def _spool(self, incoming: Incoming) -> bytearray:
        """Returns the header of the first PDU that pynetdicom has to see."""
        buffer, filled = memoryview(bytearray(BLOCK_BYTES + MAX_PDU + _HEAD.size)), 0
        until = time.monotonic() + 1  # pynetdicom's idle timer needs a PDU now and then
        # Each fragment is read together with the head of the next, which is then written over.
        got = self._fill_with_head(buffer[: _HEAD.size])
        while got == _HEAD.size and time.monotonic() < until:
            kind, length, item_length, control = _HEAD.unpack_from(buffer, filled)
            # One item that fills the PDU, and is neither a command nor the last fragment.
            if (kind, item_length, control) != (
                _P_DATA,
                length - 4,
                0,
            ) or not 6 < length <= MAX_PDU:
                break
            size = length - 6
            while filled >= (rest := incoming.rest_of_block):
                incoming.write(buffer[:rest])
                buffer[: filled - rest] = buffer[rest:filled]
                filled -= rest
            got = self._fill_with_head(buffer[filled : filled + size + _HEAD.size]) - size
            filled += size + min(got, 0)
        incoming.write(buffer[:filled])
        head = bytearray(buffer[filled : filled + max(got, 0)])
        self._ahead = bytes(head[6:])
        return head[:6]

    def _fill_with_head(self, view: memoryview) -> int:
        """Fill a view whose last bytes are the head of a PDU. That of an abort is shorter."""
        filled = self._fill(view, len(view) - _HEAD.size + _SHORTEST_PDU)
        if filled < len(view) and view[-_HEAD.size] == _P_DATA:
            filled += self._fill(view[filled:], len(view) - filled)
        return filled

    def _read(self, count: int) -> bytearray:
        data = bytearray(count)
        filled = self._fill(memoryview(data), count)
        return data if filled == count else data[:filled]

    def _fill(self, view: memoryview, least: int) -> int:
        """Fewer bytes than `least` only when the peer has closed the connection."""
        filled = 0
        while filled < least and (received := self._connection.recv_into(view[filled:])):
            filled += received
        return filled
