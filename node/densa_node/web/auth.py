"""Every request passes here first: who is it, may they, and is it too large?

It runs before routing, so no body is read for a stranger and a new route is closed by default.
"""

import hmac
import re
from http import HTTPStatus
from typing import Annotated
from urllib.parse import quote, urlencode

from fastapi import Depends, HTTPException, Request
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.responses import RedirectResponse, Response
from starlette.routing import Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from densa.settings import WEB_SENDER
from densa_node.admin.accounts import UNKNOWN
from densa_node.admin.audit import note_access
from densa_node.admin.roles import Caller, Role
from densa_node.admin.tokens import holder_of, secret_hash
from densa_node.storage.database import LedgerError
from densa_node.web.errors import NO_SUCH_ADDRESS, answer_error, refusal, wants_page
from densa_node.web.permissions import may
from densa_node.web.services import Services
from densa_node.workflow.refusals import Kind

API_ACTOR = "(api)"
MAX_BODY = 32 * 2**20
MAX_OPEN_BODY = 16 * 2**10
_OPEN = (
    "/healthz",
    "/metrics",
    "/login",
    "/login/sso",
    "/login/sso/callback",
    "/static/console.css",
    "/static/console.js",
    "/static/refresh.js",
    "/static/icon.svg",
)
_TOKEN_ONLY = ("/dicom-web", "/api/work/")
_BULK = ("/dicom-web/", "/api/uploads", "/api/work/training/")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


async def _actor(request: Request) -> str:
    return str(request.state.caller.actor)


Actor = Annotated[str, Depends(_actor)]


def address_of(request: Request) -> str:
    return request.client.host if request.client else "an unknown address"


def cookie_name(request: Request, node: Services) -> str:
    """Browsers share a host's cookies among its ports, so each node needs a name of its own."""
    return f"densa_{secret_hash(node.device_uid + request.headers.get('host', ''))[:12]}"


class Auth:
    def __init__(self, app: ASGIApp, node: Services) -> None:
        self.app, self.node = app, node

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, path = Request(scope), scope["path"]
        limit = self.node.settings.max_request_mb * 2**20 if path.startswith(_BULK) else MAX_BODY
        limit = MAX_OPEN_BODY if path in _OPEN else limit
        too_large = f"the request is larger than the limit of {limit / 2**20:g} MB"
        size = 0

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > limit:
                raise HTTPException(413, too_large, {"Connection": "close"})
            return message

        async def hardened(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._note_refusal(request, message["status"])
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            answer = None if path in _OPEN else await self._refusal(request, path)
        except LedgerError as error:
            answer = answer_error(request, error)
        if not answer and int(request.headers.get("content-length", 0)) > limit:
            answer = refusal(request, 413, too_large)
        await (answer or self.app)(scope, counted, hardened)

    def _note_refusal(self, request: Request, status: int) -> None:
        """For a whole STOW-RS request. Its objects are counted where they are refused."""
        is_stow = request.method == "POST" and request.scope["path"].startswith("/dicom-web")
        if is_stow and status >= HTTPStatus.BAD_REQUEST and status != HTTPStatus.CONFLICT:
            sender = f"{WEB_SENDER} at {address_of(request)}"
            reason = f"STOW-RS was answered with {status}, {HTTPStatus(status).phrase}"
            is_denied = status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
            kind = Kind.UNKNOWN_SENDER if is_denied else Kind.REQUEST
            self.node.intake.refusals.note(kind, sender, reason)

    async def _refusal(self, request: Request, path: str) -> Response | None:
        """None if the request may go ahead."""
        if not (caller := await self._caller(request, path)):
            return await self._ask_to_log_in(request)
        request.state.caller = caller
        sent = request.headers.get("x-csrf-token", "")
        is_read = request.method in ("GET", "HEAD")
        if caller.csrf_token and not is_read and not _same(sent, caller.csrf_token):
            return refusal(request, 403, "the CSRF token is missing or wrong; reload the page")
        if may(caller.role, f"{request.method} {path}"):
            return None
        if not any(route.matches(request.scope)[0] is Match.FULL for route in request.app.routes):
            return refusal(request, 404, NO_SUCH_ADDRESS)
        action = f"was refused {request.method} {_without_values(path)}"
        await run_in_threadpool(note_access, self.node.data.ledger, caller.actor, action)
        return refusal(request, 403, f"the role {caller.role} does not allow this")

    async def _caller(self, request: Request, path: str) -> Caller | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            if _same(token.strip(), self.node.token):
                return Caller(API_ACTOR, Role.ADMIN)
            if caller := await run_in_threadpool(holder_of, self.node.data.ledger, token.strip()):
                return caller
        cookie = request.cookies.get(cookie_name(request, self.node))
        if cookie and not path.startswith(_TOKEN_ONLY):
            return await run_in_threadpool(self.node.accounts.holder_of, cookie)
        return None

    async def _ask_to_log_in(self, request: Request) -> Response:
        if "authorization" in request.headers:
            action = f"sent a wrong or revoked token from {address_of(request)}"
            await run_in_threadpool(note_access, self.node.data.ledger, UNKNOWN, action)
        if not wants_page(request):
            return refusal(request, 401, "a bearer token is needed", {"WWW-Authenticate": "Bearer"})
        path, query = request.scope["path"], request.url.query
        wanted = f"{quote(path)}?{query}" if query else quote(path)
        # After a download the login page would stay on the screen.
        has_page = wanted != "/" and not path.startswith("/api")
        return RedirectResponse(
            f"/login?{urlencode({'next': wanted})}" if has_page else "/login", 303
        )


def _without_values(path: str) -> str:
    """A path with its words and numbers, but no UID or name that the caller has put in it."""
    parts = (part if re.fullmatch(r"[a-z.-]*|\d{1,9}", part) else "*" for part in path.split("/"))
    return "/".join(parts)[:200]


def _same(one: str, other: str) -> bool:
    return hmac.compare_digest(one.encode(), other.encode())
