"""What each role may do. A route that is not listed here is for admins alone."""

import re

from densa_node.admin.roles import Role

_NUMBER, _SEGMENT = r"\d+", "[^/]+"
_VIEWER = (
    "GET /(studies|overview|labels|agreement|acceptance|retraining|models|session)?",
    f"GET /studies/{_NUMBER}",
    "POST /logout",
    r"GET /api/(studies|studies\.csv|overview|labels|agreement|models|openapi\.json)",
    f"GET /api/studies/{_NUMBER}(/report|/images/{_NUMBER}/thumbnail)?",
    f"GET /api/training-jobs(/{_NUMBER}(/report)?)?",
    "GET /dicom-web/.+",
)
_ROUTES = {
    Role.UPLOAD: (f"POST /dicom-web/studies(/{_SEGMENT})?", "POST /api/uploads"),
    Role.WORKER: (r"\w+ /api/work/.+",),
    Role.VIEWER: _VIEWER,
    Role.LABELLER: (*_VIEWER, f"PUT /api/studies/{_NUMBER}/label", "POST /api/labels"),
}
_PATTERNS = {role: re.compile("|".join(routes)) for role, routes in _ROUTES.items()}


def may(role: Role, call: str) -> bool:
    """`call` is a method and a path, such as `GET /api/studies`."""
    return role is Role.ADMIN or bool(_PATTERNS[role].fullmatch(call))
