"""The console's pages. They only read; every change goes through the API."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from densa import NOTICE, __version__
from densa.bundled import bundled_recipes
from densa.grading.agreement import MEASURES
from densa.grading.terms import CATEGORIES
from densa.reports import wording
from densa_node.admin import audit, detail, labels, search
from densa_node.admin.accounts import LOGIN_SECONDS, LoginRefused, TooManyAttempts
from densa_node.admin.agreement import site_agreement
from densa_node.admin.label_folder import latest_exports
from densa_node.storage.rows import State
from densa_node.web.audit_api import WantedEntries
from densa_node.web.auth import COOKIE, Actor
from densa_node.web.parameters import Id, Wanted, WantedCohort
from densa_node.web.services import TheNode

router = APIRouter()


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.{1 if seconds < 10 else 0}f} s"


_pages = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=lambda value: "" if value is None else value,
)
_pages.globals |= {
    "notice": NOTICE,
    "version": __version__,
    "categories": CATEGORIES,
    "wording": wording,
    "measures": MEASURES,
}
_pages.filters |= {
    "moment": lambda at: f"{datetime.fromtimestamp(at):%Y-%m-%d %H:%M:%S}",
    "duration": _duration,
    "percent": lambda share: "-" if share is None else f"{share:.0%}",
    "figure": lambda value: "-" if value is None else f"{value:.2f}",
}


def render(request: Request, page: str, status: int = 200, **content: Any) -> Response:
    who = {name: getattr(request.state, name, "") for name in ("actor", "csrf_token")}
    html = _pages.get_template(f"{page}.html").render(content | who, page=page, url=request.url)
    return HTMLResponse(html, status)


@router.get("/login")
def login_page(request: Request, node: TheNode) -> Response:
    return render(request, "login", named=bool(node.accounts.names()), error=None)


@router.post("/login")
def log_in(
    request: Request,
    node: TheNode,
    password: Annotated[str, Form()] = "",
    name: Annotated[str, Form()] = "",
) -> Response:
    accounts, address = node.accounts, request.client.host if request.client else ""
    try:
        if request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise LoginRefused("Log in from this page.")
        cookie = accounts.log_in(name.strip(), password, address, node.token)
    except LoginRefused as error:
        status = 429 if isinstance(error, TooManyAttempts) else 401
        return render(request, "login", status, named=bool(accounts.names()), error=str(error))
    response = RedirectResponse("/", 303)
    secure = request.url.scheme == "https"
    response.set_cookie(
        COOKIE, cookie, LOGIN_SECONDS, httponly=True, samesite="strict", secure=secure
    )
    return response


@router.post("/logout", status_code=204)
def log_out(request: Request, node: TheNode) -> None:
    node.accounts.log_out(request.cookies.get(COOKIE, ""))


@router.get("/")
def studies_page(request: Request, wanted: Wanted, node: TheNode, actor: Actor) -> Response:
    rows = search.search(node.data, wanted.model_copy(update={"limit": wanted.limit + 1}))
    search.note_shown(node.data, wanted, rows[: wanted.limit], actor)
    return render(
        request,
        "studies",
        studies=rows[: wanted.limit],
        more=len(rows) > wanted.limit,
        wanted=wanted,
        filters=wanted.given,
        states=State,
        problems=node.monitor.problems(),
        settings=node.settings,
    )


@router.get("/studies/{study_id}")
def study_page(request: Request, study_id: Id, node: TheNode, actor: Actor) -> Response:
    return render(request, "study", study=detail.view(node.data, study_id, actor))


@router.get("/overview")
def overview_page(request: Request, node: TheNode) -> Response:
    return render(request, "overview", now=node.monitor.overview())


@router.get("/labels")
def labels_page(request: Request, node: TheNode) -> Response:
    counts, exports = labels.count_labels(node.data), latest_exports(node.data)
    return render(request, "labels", counts=counts, exports=exports, folder=node.settings.label_dir)


@router.get("/agreement")
@router.get("/acceptance")
def agreement_page(request: Request, cohort: WantedCohort, node: TheNode) -> Response:
    active = node.models.serving()
    found = site_agreement(node.data, cohort, active)
    filters = cohort.model_dump(mode="json", exclude_none=True) | {"model": found.model}
    page, now = request.url.path.rpartition("/")[2], node.data.ledger.now()
    return render(request, page, found=found, filters=filters, active=active, now=now)


@router.get("/retraining")
def retraining_page(request: Request, node: TheNode) -> Response:
    return render(
        request,
        "retraining",
        jobs=node.training.describe(),
        recipes=bundled_recipes(),
        folders=node.settings.training_data,
        counts=labels.count_labels(node.data),
    )


@router.get("/models")
def models_page(request: Request, node: TheNode) -> Response:
    models = sorted(node.models.describe(), key=lambda model: not model.active)
    folders = node.settings.training_data
    return render(
        request, "models", models=models, previous=node.models.previous(), folders=folders
    )


@router.get("/audit")
def audit_page(request: Request, wanted: WantedEntries, node: TheNode) -> Response:
    ledger = node.data.ledger
    entries, total = audit.audit_trail(ledger, wanted), audit.count_entries(ledger, wanted)
    may_have_more = len(entries) == audit.PAGE and total > audit.PAGE
    return render(request, "audit", entries=entries, total=total, more=may_have_more, wanted=wanted)
