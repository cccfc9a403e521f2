"""Send the audit trail to a syslog server, as RFC 5424 messages with a JSON body.

It is read from the ledger, so it includes what was done from the shell, and what happened while
the server was down.
"""

import json
import logging
import os
import platform
import socket
import ssl
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

from densa.errors import DensaError
from densa.settings import Settings
from densa_node.admin.audit import AuditLine, entries_after, iso_time
from densa_node.admin.monitor import Monitor
from densa_node.admin.problems import Kind
from densa_node.remote import tls
from densa_node.storage.admin_rows import SyslogPosition

log = logging.getLogger(__name__)

_LOG_AUDIT, _NOTICE = 13, 5
_REFUSAL_SECONDS = 0.5


class SyslogSender:
    def __init__(self, monitor: Monitor) -> None:
        self.data, self.reported = monitor.data, monitor.reported
        self._unrecorded: SyslogPosition | None = None

    def send_next(self) -> bool:
        """Send a page of entries. False when there are none, or the server cannot be reached."""
        self._record()  # while the ledger cannot be written, nothing is sent a second time
        settings, ledger = self.data.settings, self.data.ledger
        if not (address := settings.audit_syslog):
            self.reported[Kind.SYSLOG] = None
            return False
        with ledger.reading() as session:
            position = session.get(SyslogPosition, address)
        if not (entries := entries_after(ledger, position.last_id if position else 0)):
            return False
        try:
            send(settings, [_message(entry) for entry in entries])
        except DensaError as error:
            if self.reported.get(Kind.SYSLOG) != str(error):
                log.warning("%s", error)
            self.reported[Kind.SYSLOG] = str(error)
            return False
        self.reported[Kind.SYSLOG] = None
        self._unrecorded = SyslogPosition(address=address, last_id=entries[-1].id)
        self._record()
        return True

    def _record(self) -> None:
        if self._unrecorded:
            with self.data.ledger.writing(durable=False) as session:
                session.merge(self._unrecorded)
            self._unrecorded = None


def _message(entry: AuditLine) -> bytes:
    """Some sites build the accession number from the patient ID, so that is left out."""
    body = json.dumps(entry.model_dump(include={"id", "actor", "action", "study_id", "study_uid"}))
    header = f"<{8 * _LOG_AUDIT + _NOTICE}>1 {iso_time(entry.at)} {platform.node() or '-'}"
    return f"{header} densa {os.getpid()} audit - {body}".encode()


def send(settings: Settings, messages: Sequence[bytes]) -> None:
    url = urlsplit(settings.audit_syslog or "")
    host, port = url.hostname or "", url.port or 0
    try:
        if url.scheme == "udp":
            _send_datagrams(host, port, messages)
        else:
            _send_stream(settings, host, port, url.scheme == "tls", messages)
    except OSError as error:
        cause = error.strerror or type(error).__name__
        raise DensaError(f"the syslog server {url.netloc} cannot be reached: {cause}") from None


def _send_datagrams(host: str, port: int, messages: Sequence[bytes]) -> None:
    family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as connection:
        for message in messages:
            connection.sendto(message, address)


def _send_stream(
    settings: Settings, host: str, port: int, with_tls: bool, messages: Sequence[bytes]
) -> None:
    """Each message follows its length, as RFC 5425 and RFC 6587 have it."""
    with ExitStack() as stack:
        connection = stack.enter_context(
            socket.create_connection((host, port), settings.send_seconds)
        )
        if with_tls:
            context = tls.context(settings.tls, server=False)
            connection = stack.enter_context(context.wrap_socket(connection, server_hostname=host))
        _check_accepted(connection)
        connection.settimeout(settings.send_seconds)
        connection.sendall(b"".join(b"%d %s" % (len(message), message) for message in messages))
        if isinstance(connection, ssl.SSLSocket):
            connection.settimeout(_REFUSAL_SECONDS)
            with suppress(TimeoutError, ssl.SSLEOFError):  # not every server returns the goodbye
                connection.unwrap()


def _check_accepted(connection: socket.socket) -> None:
    """A syslog server never speaks. But TLS 1.3 refuses a client's certificate only after the
    handshake, and a load balancer without a server accepts a connection and then closes it."""
    connection.settimeout(_REFUSAL_SECONDS)
    with suppress(TimeoutError):
        connection.recv(1)
        raise ConnectionError(0, "it has ended the connection")
