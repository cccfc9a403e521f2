"""The admin API's routes for the audit trail."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from densa_node.admin import audit
from densa_node.web.answers import TOTAL, csv_download
from densa_node.web.auth import Actor
from densa_node.web.services import TheNode

router = APIRouter()

WantedEntries = Annotated[audit.AuditPage, Query()]


@router.get("/audit")
def get_audit(wanted: WantedEntries, node: TheNode, response: Response) -> list[audit.AuditLine]:
    """Who did what: a hundred entries, the latest first."""
    response.headers[TOTAL] = str(audit.count_entries(node.data.ledger, wanted))
    return audit.audit_trail(node.data.ledger, wanted)


@router.get("/audit.csv")
def export_audit(wanted: WantedEntries, node: TheNode, actor: Actor) -> Response:
    """Every match of the same search, as CSV."""
    return csv_download("audit.csv", audit.export_audit(node.data.ledger, wanted, actor))
