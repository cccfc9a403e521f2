"""Connections to other systems, over DIMSE or HTTP, always with time-outs."""

import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import requests
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext
from urllib3.exceptions import MaxRetryError

from densa.errors import DensaError
from densa.settings import Peer, Settings
from densa_node.remote import tls


class Unreachable(DensaError):
    """Nothing gets through to this peer at present, and this did not either."""


class Rejected(DensaError):
    """The peer works, but did not take this."""


class NoAnswer(DensaError):
    """This was sent, but the peer did not say whether it has stored it."""


@contextmanager
def associated(
    peer: Peer, settings: Settings, contexts: Sequence[PresentationContext], **options: Any
) -> Iterator[Association]:
    title, host, port = peer.dimse_address
    entity = AE(settings.ae_title)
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


@contextmanager
def web_session(peer: Peer, settings: Settings) -> Iterator[requests.Session]:
    with requests.Session() as session:
        session.trust_env = False  # no proxy or .netrc that nobody chose for patient data
        if peer.token:
            session.headers["Authorization"] = f"Bearer {peer.token.get_secret_value()}"
        elif peer.username:
            password = peer.password.get_secret_value() if peer.password else ""
            session.auth = requests.auth.HTTPBasicAuth(peer.username.encode(), password.encode())
        session.verify = str(settings.tls.authority or "") or True
        if settings.tls.certificate:
            files = settings.tls.certificate, settings.tls.key or settings.tls.certificate
            session.cert = str(files[0]), str(files[1])
        try:
            yield session
        except requests.HTTPError as error:
            raise Rejected(f"{peer.address} answered HTTP {error.response.status_code}") from None
        except requests.RequestException as error:
            name = type(error).__name__
            if _was_under_way(error):
                raise NoAnswer(f"no answer from {peer.address} ({name})") from None
            raise Unreachable(f"cannot reach {peer.address} ({name})") from None


def _was_under_way(error: requests.RequestException) -> bool:
    """Without retries, urllib3 wraps only a failure to connect, or of TLS, in `MaxRetryError`."""
    return not (error.args and isinstance(error.args[0], MaxRetryError))
