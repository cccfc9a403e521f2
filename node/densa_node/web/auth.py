"""Every request passes here first: who is it, may they, and is it too large?

It runs before routing, so no body is read for a stranger and a new route is closed by default.
"""

import hmac
from http import HTTPStatus
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from densa.settings import WEB_SENDER
from densa_node.web.services import Services
from densa_node.workflow.refusals import Kind

COOKIE = "densa_login"
API_ACTOR = "(api)"
MAX_BODY = 32 * 2**20
MAX_OPEN_BODY = 16 * 2**10
_OPEN = (
    "/healthz",
    "/metrics",
    "/login",
    "/static/console.css",
    "/static/console.js",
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
    return str(request.state.actor)


Actor = Annotated[str, Depends(_actor)]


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

        refusal = None if path in _OPEN else await self._refusal(request, path)
        if not refusal and int(request.headers.get("content-length", 0)) > limit:
            refusal = JSONResponse({"detail": too_large}, 413)
        await (refusal or self.app)(scope, counted, hardened)

    def _note_refusal(self, request: Request, status: int) -> None:
        """For a whole STOW-RS request. Its objects are counted where they are refused."""
        is_stow = request.method == "POST" and request.scope["path"].startswith("/dicom-web")
        if is_stow and status >= HTTPStatus.BAD_REQUEST and status != HTTPStatus.CONFLICT:
            sender = f"{WEB_SENDER} at {request.client.host if request.client else 'unknown'}"
            reason = f"STOW-RS was answered with {status}, {HTTPStatus(status).phrase}"
            kind = Kind.UNKNOWN_SENDER if status == HTTPStatus.UNAUTHORIZED else Kind.REQUEST
            self.node.intake.refusals.note(kind, sender, reason)

    async def _refusal(self, request: Request, path: str) -> Response | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and _same(token.strip(), self.node.token):
            request.state.actor, request.state.csrf_token = API_ACTOR, ""
            return None
        cookie = None if path.startswith(_TOKEN_ONLY) else request.cookies.get(COOKIE)
        if cookie and (login := await run_in_threadpool(self.node.accounts.login, cookie)):
            sent = request.headers.get("x-csrf-token", "")
            if request.method not in ("GET", "HEAD") and not _same(sent, login.csrf_token):
                return JSONResponse({"detail": "the CSRF token is missing or wrong"}, 403)
            request.state.actor, request.state.csrf_token = login.user, login.csrf_token
            return None
        if path.startswith(("/api", "/dicom-web")):
            detail = {"detail": "a bearer token is needed"}
            return JSONResponse(detail, 401, {"WWW-Authenticate": "Bearer"})
        return RedirectResponse("/login", 303)


def _same(one: str, other: str) -> bool:
    return hmac.compare_digest(one.encode(), other.encode())
