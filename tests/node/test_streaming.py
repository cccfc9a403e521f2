"""The way of a C-STORE's bytes from the socket to the spool."""

import random
import socket
import struct
import threading
import time
from types import SimpleNamespace

import pytest
from pynetdicom import AE, build_context
from pynetdicom.sop_class import Verification
from pynetdicom.transport import AssociationSocket

from densa_node.dimse.streaming import MAX_PDU, PduReader
from densa_node.storage.spool import Incoming

ABORT = struct.pack(">BxLL", 7, 4, 0)


def fragment(data, control=0):
    return struct.pack(">BxLLBB", 4, len(data) + 6, len(data) + 2, 1, control) + data


@pytest.mark.parametrize("seed", range(24))
def test_fragments_of_any_size_reach_the_file_however_they_arrive(rig, seed):
    chance = random.Random(seed)
    sizes = [chance.choice([1, 2, 16_378, 131_066, MAX_PDU - 6]) for _ in range(12)]
    parts = [chance.randbytes(size) for size in sizes]
    ending = [fragment(b"last", 2), fragment(b"", 2), ABORT, b""][seed % 4]
    stream = b"".join(map(fragment, parts)) + ending
    ours, theirs = socket.socketpair()

    def send():
        position = 0
        while position < len(stream):
            step = chance.choice([1, 5, 11, 4000, 300_000])
            theirs.sendall(stream[position : position + step])
            position += step
        if not ending:
            theirs.close()

    incoming, idle = Incoming(rig.data.spool), SimpleNamespace(empty=lambda: True)
    incoming.write(b"head")
    ours.settimeout(10)
    provider = SimpleNamespace(current=incoming, dul=SimpleNamespace(event_queue=idle))
    reader = PduReader(ours, provider, already_read=b"")
    threading.Thread(target=send, daemon=True).start()
    while header := reader.recv(6):  # as pynetdicom does, which gets a fragment now and then
        pdu = header + reader.recv(struct.unpack(">xxL", header)[0])
        if pdu == ending:
            break
        incoming.write(pdu[12:])
    assert incoming.complete().read_bytes() == b"head" + b"".join(parts)


def test_an_idle_association_does_not_poll_and_still_answers(start_node, monkeypatch):
    node, looks, ready = start_node(), [], AssociationSocket.ready.fget

    def look(connection):
        looks.append(connection.assoc.is_acceptor)
        return ready(connection)

    association = AE().associate("127.0.0.1", node.port, [build_context(Verification)], "DENSA")
    monkeypatch.setattr(AssociationSocket, "ready", property(look))
    time.sleep(1)
    assert 0 < sum(looks) < sum(not by_node for by_node in looks) / 10
    assert association.send_c_echo().Status == 0
    association.release()
    assert association.is_released
