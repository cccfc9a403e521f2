"""Send an HL7 message over MLLP, and wait for its acknowledgement."""

import socket
import time
from urllib.parse import urlsplit

import hl7

from densa.reports.oru import Oru
from densa.settings import Peer, Settings
from densa_node.remote import tls
from densa_node.remote.peers import NoAnswer, Rejected, Unreachable

_START, _END = b"\x0b", b"\x1c\r"
_MAX_ANSWER = 2**20
_ACCEPTED, _REFUSED = ("AA", "CA"), ("AE", "AR", "CE", "CR")


def connect(peer: Peer, settings: Settings) -> socket.socket:
    url = urlsplit(peer.address)
    try:
        connection = socket.create_connection((url.hostname, url.port or 0), settings.send_seconds)
        if not peer.tls:
            return connection
        with connection:
            context = tls.context(settings.tls, server=False)
            return context.wrap_socket(connection, server_hostname=url.hostname)
    except OSError as error:
        cause = error.strerror or type(error).__name__
        raise Unreachable(f"cannot connect to {url.netloc}: {cause}") from None


def exchange(connection: socket.socket, oru: Oru, seconds: float) -> None:
    """Returns only if the receiver has accepted this very message."""
    try:
        connection.sendall(_START + oru.content + _END)
        answer = _read_block(connection, time.monotonic() + seconds)
    except OSError as error:
        raise NoAnswer(f"no HL7 acknowledgement ({type(error).__name__})") from None
    try:
        lines = answer.decode("latin-1").replace("\r\n", "\r").replace("\n", "\r")
        acknowledgement = hl7.parse(lines).segment("MSA")
        code, control_id = (str(acknowledgement[field]).strip() for field in (1, 2))
    except (hl7.ParseException, LookupError, ValueError, AssertionError):
        raise NoAnswer("the answer is no HL7 acknowledgement") from None
    if control_id != oru.control_id:
        raise NoAnswer("the HL7 acknowledgement is for another message")
    if code in _REFUSED:  # its text is left out, because it may name the patient
        raise Rejected(f"HL7 acknowledgement {code} for message {oru.control_id}")
    if code not in _ACCEPTED:
        raise NoAnswer("the HL7 acknowledgement has an unknown code")


def _read_block(connection: socket.socket, deadline: float) -> bytes:
    received = b""
    while _END[:1] not in received:
        connection.settimeout(max(0.001, deadline - time.monotonic()))
        chunk = connection.recv(2**16)
        if not chunk or len(received) > _MAX_ANSWER or time.monotonic() > deadline:
            raise ConnectionError
        received += chunk
    return received.partition(_END[:1])[0].rpartition(_START)[2]
