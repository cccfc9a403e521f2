"""Fill the console's templates."""

from datetime import datetime
from typing import Any

from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from densa import NOTICE, __version__
from densa.grading.agreement import MEASURES
from densa.grading.terms import CATEGORIES
from densa.reports import wording
from densa_node.admin.roles import Caller
from densa_node.web.permissions import may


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
    "grouped": lambda count: f"{count:,}",
    "person": lambda name: name.rstrip("^").replace("^", ", ", 1).replace("^", " "),
    "percent": lambda share: "-" if share is None else f"{share:.0%}",
    "figure": lambda value: "-" if value is None else f"{value:.2f}",
}


def render(request: Request, page: str, status: int = 200, **content: Any) -> Response:
    """A template asks `may` whether to offer a link or a button."""
    user: Caller | None = getattr(request.state, "caller", None)
    html = _pages.get_template(f"{page}.html").render(
        content,
        page=page,
        url=request.url,
        user=user,
        may=lambda call: user is not None and may(user.role, call),
    )
    return HTMLResponse(html, status)
