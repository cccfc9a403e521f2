"""The DIMSE edge: C-ECHO and C-STORE."""

import logging
import socket
import ssl
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from socketserver import BaseServer, TCPServer
from typing import Any

from pydicom import uid
from pydicom.dataset import Dataset
from pynetdicom import AllStoragePresentationContexts, _config, build_context, evt
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from densa.dicom.syntaxes import LOSSLESS, LOSSY
from densa.errors import DensaError
from densa.logs import describe_fault
from densa.settings import Settings
from densa_node.dimse.streaming import MAX_PDU, PduReader, SpoolingProvider
from densa_node.dimse.waiting import Waiting
from densa_node.remote.peers import new_entity
from densa_node.storage.spool import CANNOT_UNDERSTAND, OUT_OF_RESOURCES, Incoming, Refused
from densa_node.workflow.intake import IDLE_SECONDS, Intake, Transfer
from densa_node.workflow.refusals import Kind

log = logging.getLogger(__name__)

SOP_CLASSES = {Verification, *(cx.abstract_syntax for cx in AllStoragePresentationContexts)}
GREETING_SECONDS = 10
_ASSOCIATE_RQ, _TLS_HANDSHAKE = b"\x01", b"\x16"
_STANDARD_SYNTAXES = ("1.2.840.10008.1.2.", "1.2.840.10008.1.20")  # the last is Papyrus 3


def preferred(offered: Sequence[uid.UID]) -> uid.UID | None:
    """Lossless before lossy, each in the sender's order, which spares it a conversion.

    Other standard syntaxes, video for one, come last: such objects are kept but not assessed.
    """
    standard = [s for s in offered if s in LOSSLESS or s.startswith(_STANDARD_SYNTAXES)]
    return min(standard, key=lambda s: (s not in LOSSLESS, s not in LOSSY), default=None)


class DimseServer:
    def __init__(self, intake: Intake, tls: ssl.SSLContext | None) -> None:
        settings = intake.data.settings
        _config.LOG_HANDLER_LEVEL = "none"
        entity = new_entity(settings)
        entity.add_supported_context(Verification)
        entity.maximum_pdu_size, entity.maximum_associations = MAX_PDU, settings.max_associations
        entity.acse_timeout, entity.network_timeout = GREETING_SECONDS, IDLE_SECONDS
        self.intake, self.tls = intake, tls
        try:
            self._server = entity.make_server(
                (settings.dicom_host, settings.dicom_port),
                server_class=_Server,
                request_handler=partial(_Connection, self),
            )
        except OSError as error:
            place = f"{settings.dicom_host}:{settings.dicom_port}"
            raise DensaError(f"cannot listen for DICOM on {place}: {error.strerror}") from None
        threading.Thread(target=self._server.serve_forever, args=[0.1], daemon=True).start()

    @property
    def settings(self) -> Settings:
        return self.intake.data.settings

    def close(self, seconds: float) -> None:
        """Stop listening, and give open associations this long to finish."""
        BaseServer.shutdown(self._server)
        TCPServer.server_close(self._server)
        deadline = time.monotonic() + seconds
        for association in self._server.active_associations:
            association.join(max(0, deadline - time.monotonic()))
            if association.is_alive():
                association.abort()


class _Server(ThreadedAssociationServer):
    request_queue_size = 128
    daemon_threads = True

    def service_actions(self) -> None:
        """pynetdicom would stop every thread here for a full garbage collection."""


def _stop_awaiting_request(event: evt.Event) -> None:
    """End an association whose connection closed without a request. It would wait for one."""
    if event.assoc.requestor.primitive is None:
        event.assoc.dul.to_user_queue.put(None)  # type: ignore[arg-type]


class _Connection(RequestHandler):
    """One connection, from its first byte to whatever ends it."""

    def __init__(self, edge: DimseServer, *arguments: Any) -> None:
        self.edge = edge
        self.transfer: Transfer | None = None
        self.sender = ""
        super().__init__(*arguments)

    def handle(self) -> None:
        if not self._greeted():
            self.request.close()
            return
        association = self._create_association()
        self.provider = SpoolingProvider(
            association, partial(Incoming, self.edge.intake.data.spool)
        )
        association.dimse = self.provider
        reader = PduReader(self.request, self.provider, already_read=_ASSOCIATE_RQ)
        association.dul.socket.recv = reader.recv  # type: ignore[union-attr, method-assign]
        association.bind(evt.EVT_CONN_CLOSE, _stop_awaiting_request)
        association.bind(evt.EVT_REQUESTED, self._negotiate)
        association.bind(evt.EVT_ACCEPTED, self._accepted)
        association.bind(evt.EVT_REJECTED, self._rejected)
        association.bind(evt.EVT_C_STORE, self._store)
        association.bind(evt.EVT_RELEASED, lambda _: self._end(cleanly=True))
        with closing(Waiting(association, self.request)):
            association.start()
            association.join()
            association.dul.join(IDLE_SECONDS)
        self.provider.discard()
        self._end(cleanly=False)
        self.request.close()

    def _greeted(self) -> bool:
        """Read the first byte, and say whether it begins an association request.

        Port checks, certificate checks and stray clients must not take up one of the associations.
        """
        self.request.settimeout(GREETING_SECONDS)
        try:
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self.edge.tls and self.request.recv(1, socket.MSG_PEEK):
                self.request = self.edge.tls.wrap_socket(self.request, server_side=True)
            first = self.request.recv(1)
        except ssl.SSLError as error:
            self._refused(Kind.TLS, f"the TLS handshake failed ({error.reason})")
            return False
        except OSError:
            return False
        if first == _TLS_HANDSHAKE and not self.edge.tls:
            self._refused(Kind.TLS, "it uses TLS, and the node's tls.dicom is off")
        self.request.settimeout(IDLE_SECONDS)
        return first == _ASSOCIATE_RQ

    def _negotiate(self, event: evt.Event) -> None:
        association = event.assoc
        request = association.requestor.primitive
        assert request
        self.sender = request.calling_ae_title.strip()
        if not self.edge.settings.allows(self.sender, self.client_address[0]):
            self._refused(Kind.UNKNOWN_SENDER, "not in allowed_senders")
            association.acse.send_reject(0x01, 0x01, 0x03)  # for good: calling AE title unknown
            association.kill()
            return
        self.transfer = self.edge.intake.transfer(self.sender)
        # pynetdicom knows one order of syntaxes for a class. So that each context is settled by
        # its own order, it is left with the one syntax that it is to get.
        chosen: dict[uid.UID, list[uid.UID]] = defaultdict(list)
        for context in request.presentation_context_definition_list:
            if context.abstract_syntax and context.abstract_syntax in SOP_CLASSES:
                syntax = preferred(context.transfer_syntax)
                chosen[context.abstract_syntax].append(syntax or LOSSLESS[0])
                if syntax:
                    context.transfer_syntax = [syntax]
        association.acceptor.supported_contexts = [
            build_context(sop_class, [*syntaxes]) for sop_class, syntaxes in chosen.items()
        ]

    def _accepted(self, event: evt.Event) -> None:
        if not event.assoc.accepted_contexts:
            reason = "it offers no standard storage class in a standard transfer syntax"
            self._refused(Kind.NO_CONTEXT, reason)

    def _rejected(self, event: evt.Event) -> None:
        reason = f"max_associations ({self.edge.settings.max_associations}) are open already"
        self._refused(Kind.TOO_MANY_ASSOCIATIONS, reason)

    def _refused(self, kind: Kind, reason: str) -> None:
        sender = " at ".join(filter(None, (self.sender, self.client_address[0])))
        self.edge.intake.refusals.note(kind, sender, reason)

    def _store(self, event: evt.Event) -> Dataset:
        answer = Dataset()
        answer.Status = 0
        try:
            if not self.edge.settings.allows(self.sender, self.client_address[0]):
                # A reload has removed a sender whose association was open.
                self._refused(Kind.UNKNOWN_SENDER, "not in allowed_senders")
                event.assoc.abort()
                raise Refused(OUT_OF_RESOURCES, "not in allowed_senders")
            if not (self.transfer and self.provider.received):
                raise Refused(CANNOT_UNDERSTAND, "no data set")
            self.transfer.receive(self.provider.received.popleft())
        except Refused as refusal:
            answer.Status, answer.ErrorComment = refusal.status, str(refusal)[:64]
        return answer

    def _end(self, cleanly: bool) -> None:
        try:
            if self.transfer:
                self.transfer.end(cleanly)
        except Exception as error:  # the quiet time will do it
            log.warning("cannot note the end of a transfer: %s", describe_fault(error))
