"""Learn who someone is, and their role, from the hospital's OpenID Connect provider.

Authlib runs the authorization-code flow with PKCE, and checks the ID token's signature, issuer,
audience, expiry and nonce. Nothing is cached, so new keys and new settings count at once.
"""

import hmac
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import requests

from densa.frozen import Frozen
from densa.oidc_settings import Oidc
from densa.settings import Settings
from densa_node.admin.accounts import LoginRefused
from densa_node.admin.roles import Role
from densa_node.remote.web import configure_session

log = logging.getLogger(__name__)

NOT_STARTED_HERE = "This sign-on took too long, or began in another window. Try again."
_SECONDS = 10


class Attempt(Frozen):
    state: str
    nonce: str
    code_verifier: str
    redirect_uri: str


class Person(NamedTuple):
    name: str
    subject: str
    role: Role | None


def begin(settings: Settings, redirect_uri: str) -> tuple[str, Attempt]:
    """Where to send the browser, and what its answer must match."""
    with _provider(settings) as provider:
        started = provider.create_authorization_url(redirect_uri)
    return started.pop("url"), Attempt(**started, redirect_uri=redirect_uri)


def finish(settings: Settings, attempt: Attempt, answer: Mapping[str, str]) -> Person:
    """`answer` is the query with which the provider has sent the browser back."""
    if not (code := answer.get("code")):
        raise LoginRefused("The identity provider did not let you in.")
    if not hmac.compare_digest(answer.get("state", "").encode(), attempt.state.encode()):
        raise LoginRefused(NOT_STARTED_HERE)
    with _provider(settings) as provider:
        assert settings.oidc
        token = provider.fetch_access_token(
            attempt.redirect_uri, code=code, code_verifier=attempt.code_verifier
        )
        if not (claims := provider.parse_id_token(token, attempt.nonce)):
            raise ValueError("no ID token")
        has_more = "userinfo_endpoint" in provider.server_metadata
        if settings.oidc.groups_claim not in claims and has_more:
            claims = provider.userinfo(token={**token, "userinfo": claims}) | claims
    return _person(settings.oidc, claims)


def check_provider(settings: Settings) -> None:
    with _provider(settings) as provider:
        provider.fetch_jwk_set()


def _person(oidc: Oidc, claims: Mapping[str, Any]) -> Person:
    stated = claims.get(oidc.groups_claim)
    groups = stated if isinstance(stated, list) else [stated]  # AD FS gives a single one bare
    ranked = {Role.ADMIN: oidc.admins, Role.LABELLER: oidc.labellers, Role.VIEWER: oidc.viewers}
    held = (role for role, names in ranked.items() if any(name in groups for name in names))
    name = claims.get("preferred_username") or claims.get("email") or claims["sub"]
    return Person(str(name)[:128], str(claims["sub"]), next(held, None))


@contextmanager
def _provider(settings: Settings) -> Iterator[Any]:
    from authlib.common.errors import AuthlibBaseError  # slow to import, and seldom needed
    from authlib.integrations import base_client
    from authlib.integrations.requests_client import OAuth2Session

    if not (oidc := settings.oidc):
        raise LoginRefused("Single sign-on is not set up.")

    def session(**options: Any) -> Any:
        made = OAuth2Session(**options, default_timeout=_SECONDS)
        configure_session(made, settings)
        return made

    class Provider(base_client.OAuth2Mixin, base_client.OpenIDMixin, base_client.BaseApp):
        client_cls = staticmethod(session)

    try:
        yield Provider(
            base_client.FrameworkIntegration("densa"),
            client_id=oidc.client_id,
            client_secret=oidc.client_secret.get_secret_value(),
            server_metadata_url=f"{oidc.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={"scope": oidc.scope, "code_challenge_method": "S256"},
        )
    except (AuthlibBaseError, requests.RequestException, ValueError, RuntimeError) as error:
        cause = f"{getattr(error, 'error', None) or type(error).__name__!s:.64}"
        log.warning("single sign-on with %s failed (%s)", oidc.issuer, cause)
        raise LoginRefused(f"Single sign-on with {oidc.issuer} failed ({cause}).") from None
