"""Associations with other systems, always with time-outs; and how a peer can fail."""

import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext

from densa.dicom.implementation import IMPLEMENTATION_UID, IMPLEMENTATION_VERSION
from densa.errors import DensaError
from densa.settings import Peer, Settings
from densa_node.remote import tls


class Unreachable(DensaError):
    """Nothing gets through to this peer at present, and this did not either."""


class Rejected(DensaError):
    """The peer works, but did not take this."""


class NoAnswer(DensaError):
    """This was sent, but the peer did not say whether it has stored it."""


def new_entity(settings: Settings) -> AE:
    entity = AE(settings.ae_title)
    entity.implementation_class_uid = IMPLEMENTATION_UID
    entity.implementation_version_name = IMPLEMENTATION_VERSION
    return entity


@contextmanager
def associated(
    peer: Peer, settings: Settings, contexts: Sequence[PresentationContext], **options: Any
) -> Iterator[Association]:
    title, host, port = peer.dimse_address
    entity = new_entity(settings)
    entity.connection_timeout = entity.acse_timeout = settings.send_seconds
    entity.dimse_timeout = entity.network_timeout = settings.send_seconds
    connected = []

    def on_connect(event: evt.Event) -> None:
        connected.append(True)
        connection = event.assoc.dul.socket and event.assoc.dul.socket.socket
        assert connection
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(settings.send_seconds)  # or a peer that stops reading blocks for ever

    try:
        association = entity.associate(
            host,
            port,
            list(contexts),
            title,
            tls_args=(tls.context(settings.tls, server=False), host) if peer.tls else None,
            evt_handlers=[(evt.EVT_CONN_OPEN, on_connect), *options.pop("evt_handlers", [])],
            **options,
        )
    except OSError as error:
        raise Unreachable(f"cannot connect to {host}:{port}: {error.strerror}") from None
    if association.is_rejected:
        raise Unreachable(f"{title} rejected the association; does it know {settings.ae_title}?")
    if association.rejected_contexts and not association.accepted_contexts:
        raise Rejected(f"{title} does not accept {contexts[0].abstract_syntax.name}")  # type: ignore[union-attr]
    if not association.is_established:
        how = " with TLS; check both sides' certificates" if peer.tls else ""
        fault = "no association with" if connected else "cannot connect to"
        raise Unreachable(f"{fault} {host}:{port}{how}")
    _keep_answers_from_reactor(association)
    try:
        yield association
    except BaseException:
        association.abort()
        raise
    association.release()


def _keep_answers_from_reactor(association: Association) -> None:
    """Leave every incoming message to the request that waits for it.

    pynetdicom's reactor thread polls for the peer's requests, and is paused while ours are open.
    When one of ours follows another at once, it can miss the pause and discard the answer. Densa
    serves no requests through the reactor of its own associations, and only the reactor polls.
    """
    wait_for_message = association.dimse.get_msg

    def get_msg(block: bool = False) -> Any:
        return wait_for_message(True) if block else (None, None)

    association.dimse.get_msg = get_msg  # type: ignore[method-assign]
