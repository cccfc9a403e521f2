"""Log in to the console with a password or by single sign-on, and log out."""

import base64
import re
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import RedirectResponse

from densa.frozen import Frozen
from densa_node.admin import single_sign_on
from densa_node.admin.accounts import LOGIN_SECONDS, UNKNOWN, LoginRefused, TooManyAttempts
from densa_node.admin.audit import note_access
from densa_node.web.auth import address_of, cookie_name
from densa_node.web.console.rendering import render
from densa_node.web.services import Services, TheNode

router = APIRouter()

SIGN_ON_SECONDS = 600
_CALLBACK = "/login/sso/callback"

Target = Annotated[str, Query(alias="next")]


class _SignOn(Frozen):
    """What the browser keeps while it is at the identity provider."""

    attempt: single_sign_on.Attempt
    target: str


@router.get("/login")
def login_page(request: Request, node: TheNode, target: Target = "/") -> Response:
    return _page(request, node, target)


@router.post("/login")
def log_in(
    request: Request,
    node: TheNode,
    password: Annotated[str, Form()] = "",
    name: Annotated[str, Form()] = "",
    target: Target = "/",
) -> Response:
    try:
        if request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise LoginRefused("Log in from this page.")
        cookie = node.accounts.log_in(name.strip(), password, address_of(request), node.token)
    except LoginRefused as error:
        return _page(request, node, target, error)
    return _logged_in(request, node, cookie, target)


@router.get("/login/sso")
def start_sign_on(request: Request, node: TheNode, target: Target = "/") -> Response:
    console = node.settings.console_url or str(request.base_url)
    try:
        url, attempt = single_sign_on.begin(node.settings, console.rstrip("/") + _CALLBACK)
    except LoginRefused as error:
        return _page(request, node, target, error)
    content = _SignOn(attempt=attempt, target=_own_page(target)).model_dump_json()
    response, name = RedirectResponse(url, 303), _sign_on_cookie(request, node)
    value = base64.urlsafe_b64encode(content.encode()).decode()
    response.set_cookie(
        name, value, SIGN_ON_SECONDS, httponly=True, secure=_is_https(request, node)
    )
    return response


@router.get(_CALLBACK)
def finish_sign_on(request: Request, node: TheNode) -> Response:
    name, address = _sign_on_cookie(request, node), address_of(request)
    try:
        started = _SignOn.model_validate_json(base64.urlsafe_b64decode(request.cookies[name]))
    except (KeyError, ValueError):
        return _page(request, node, "/", LoginRefused(single_sign_on.NOT_STARTED_HERE))
    actor = UNKNOWN
    try:
        person = single_sign_on.finish(node.settings, started.attempt, request.query_params)
        actor = f"(sso) {person.name}"
        if not person.role:
            raise LoginRefused("You are in no group that may use Densa. Ask the PACS admin.")
        how = f"from {address} with subject {person.subject}"
        cookie = node.accounts.start_login(actor, person.role, how)
        response = _logged_in(request, node, cookie, started.target)
    except LoginRefused as error:
        note_access(node.data.ledger, actor, f"failed to log in from {address} by single sign-on")
        response = _page(request, node, started.target, error)
    response.delete_cookie(name)
    return response


@router.get("/session")
def session(request: Request) -> dict[str, str]:
    """An open page asks whether its login still stands."""
    return {"csrf_token": request.state.caller.csrf_token}


@router.post("/logout", status_code=204)
def log_out(request: Request, node: TheNode, response: Response) -> None:
    name = cookie_name(request, node)
    node.accounts.log_out(request.cookies.get(name, ""))
    response.delete_cookie(name)


def _page(
    request: Request, node: Services, target: str, error: LoginRefused | None = None
) -> Response:
    status = 429 if isinstance(error, TooManyAttempts) else 401
    return render(
        request,
        "login",
        status if error else 200,
        named=bool(node.accounts.users()),
        single_sign_on=bool(node.settings.oidc),
        target=_own_page(target),
        error=error and str(error),
    )


def _logged_in(request: Request, node: Services, cookie: str, target: str) -> Response:
    # "Lax" lets a link from the RIS or the identity provider arrive logged in. Changes need the
    # CSRF token as well.
    response, name = RedirectResponse(_own_page(target), 303), cookie_name(request, node)
    secure = _is_https(request, node)
    response.set_cookie(name, cookie, LOGIN_SECONDS, httponly=True, samesite="lax", secure=secure)
    return response


def _own_page(target: str) -> str:
    """Browsers take `//host` and `/\\host` for another site, and skip tabs and line breaks."""
    return target if re.fullmatch(r"/(?![/\\]|login)[!-~]{0,1500}", target) else "/"


def _sign_on_cookie(request: Request, node: Services) -> str:
    return f"{cookie_name(request, node)}_sso"


def _is_https(request: Request, node: Services) -> bool:
    """Also behind a proxy that ends the TLS connection."""
    public = urlsplit(node.settings.console_url or "")
    is_by_proxy = public.scheme == "https" and public.netloc == request.url.netloc
    return request.url.scheme == "https" or is_by_proxy
