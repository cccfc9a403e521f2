"""Answer an error as a page to a person, and as JSON to a program."""

from collections.abc import Mapping

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from densa_node.storage.database import LedgerError
from densa_node.storage.ledger import NotFound
from densa_node.web.console.rendering import render

NO_SUCH_ADDRESS = "there is nothing at this address"


def wants_page(request: Request) -> bool:
    """Also for a link into the API, such as a download, that is followed in a browser."""
    path, headers = request.scope["path"], request.headers
    if path.startswith("/api"):
        return "text/html" in headers.get("accept", "") and "authorization" not in headers
    return not path.startswith(("/dicom-web", "/session", "/logout"))


def refusal(
    request: Request, status: int, detail: str, headers: Mapping[str, str] | None = None
) -> Response:
    if wants_page(request):
        response = render(request, "error", status, detail=detail)
    else:
        response = JSONResponse({"detail": detail}, status)
    response.headers.update(headers or {})
    return response


def answer_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        detail = NO_SUCH_ADDRESS if error.detail == "Not Found" else error.detail
        return refusal(request, error.status_code, detail, error.headers)
    if isinstance(error, RequestValidationError):
        faults = (f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
        return refusal(request, 422, "; ".join(faults))
    if isinstance(error, LedgerError):
        return refusal(request, 503, str(error))
    return refusal(request, 404 if isinstance(error, NotFound) else 409, str(error))
