"""HTTP sessions with other systems: TLS, and a password, a token or OAuth client credentials."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from typing import Any

import requests
from urllib3.exceptions import MaxRetryError

from densa.settings import Peer, Settings
from densa_node.remote.peers import NoAnswer, Rejected, Unreachable

_tokens: dict[Peer, Any] = {}
"""Authlib's tokens, kept from one session to the next until they expire."""
_token_locks: dict[Peer, threading.Lock] = {}


@contextmanager
def web_session(peer: Peer, settings: Settings) -> Iterator[requests.Session]:
    with requests.Session() as session:
        configure_session(session, settings)
        if peer.token_url:
            session.auth = partial(_sign, peer, settings)
        elif peer.token:
            session.headers["Authorization"] = f"Bearer {peer.token.get_secret_value()}"
        elif peer.username:
            password = peer.password.get_secret_value() if peer.password else ""
            session.auth = requests.auth.HTTPBasicAuth(peer.username.encode(), password.encode())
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


def configure_session(session: requests.Session, settings: Settings) -> None:
    session.trust_env = False  # no proxy or .netrc that nobody chose for patient data
    session.verify = str(settings.tls.authority or "") or True
    if settings.tls.certificate:
        files = settings.tls.certificate, settings.tls.key or settings.tls.certificate
        session.cert = str(files[0]), str(files[1])


def _sign(
    peer: Peer, settings: Settings, request: requests.PreparedRequest
) -> requests.PreparedRequest:
    """Add the access token. If the archive no longer takes it, try once more with a new one."""

    def renew_if_refused(answer: requests.Response, **options: Any) -> requests.Response:
        # After a redirect to another host, the request has lost its token and must get none.
        if answer.status_code != HTTPStatus.UNAUTHORIZED or answer.request.url != request.url:
            return answer
        answer.close()
        _tokens.pop(peer, None)
        again = request.copy()
        again.headers["Authorization"] = f"Bearer {_access_token(peer, settings)}"
        return answer.connection.send(again, **options)

    request.headers["Authorization"] = f"Bearer {_access_token(peer, settings)}"
    request.register_hook("response", renew_if_refused)  # type: ignore[no-untyped-call]
    return request


def _access_token(peer: Peer, settings: Settings) -> str:
    """By the client-credentials flow, RFC 6749 4.4."""
    from authlib.common.errors import AuthlibBaseError  # slow to import, and seldom needed
    from authlib.integrations.requests_client import OAuth2Session

    assert peer.client_secret
    with _token_locks.setdefault(peer, threading.Lock()):
        token = _tokens.get(peer)
        if token and not token.is_expired():
            return str(token["access_token"])
        secret = peer.client_secret.get_secret_value()
        with OAuth2Session(peer.client_id, secret, scope=peer.scope) as client:
            configure_session(client, settings)
            try:
                token = client.fetch_token(
                    peer.token_url,
                    grant_type="client_credentials",
                    timeout=settings.send_seconds,
                    allow_redirects=False,
                )
                access_token = str(token["access_token"])
            except AuthlibBaseError as error:
                raise Unreachable(f"no token from {peer.token_url}: {error.error!s:.64}") from None
            except (requests.RequestException, ValueError, KeyError, TypeError) as error:
                name = type(error).__name__
                raise Unreachable(f"no token from {peer.token_url} ({name})") from None
        _tokens[peer] = token
        return access_token
