"""Read the audit trail."""

from sqlalchemy import select

from densa.frozen import Frozen
from densa_node.storage.admin_rows import AuditEntry
from densa_node.storage.ledger import Ledger


class AuditLine(Frozen):
    id: int
    at: float
    actor: str
    action: str
    study_id: int | None


def audit_trail(ledger: Ledger, before: int | None = None) -> list[AuditLine]:
    """The latest hundred entries, or the hundred before that entry."""
    query = select(*AuditEntry.__table__.columns).order_by(AuditEntry.id.desc()).limit(100)
    with ledger.reading() as session:
        rows = session.execute(query.where(AuditEntry.id < before) if before else query)
        return [AuditLine(**row._asdict()) for row in rows]
