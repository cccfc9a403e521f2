"""Reports that wait for a destination which is no longer in the settings."""

from sqlalchemy import select

from densa.errors import DensaError
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.ledger import NotFound
from densa_node.storage.rows import Delivery
from densa_node.workflow.destinations import drop_reports, move_reports, undelivered
from densa_node.workflow.lifecycle import Lifecycle


def reassign(data: DataFolder, old: str, new: str | None, actor: str) -> str:
    """Move them to the destination `new`, or with None stop keeping them. Says what was done."""
    names = {place.name for place in data.settings.all_destinations or data.destinations}
    if old in names:
        raise DensaError(f"{old} is still in the settings")
    if new and new not in names:
        raise NotFound(f"{new} is not a destination in the settings")
    with data.ledger.writing() as session:
        if not session.scalar(select(Delivery.id).filter_by(destination=old).limit(1)):
            raise NotFound(f"no report has ever been addressed to {old}")
        count, _ = undelivered(session).get(old, (0, None))
        if new:
            move_reports(Lifecycle(data), session, old, new)
            action = f"moved {count} waiting reports from {old} to {new}"
        else:
            drop_reports(Lifecycle(data), session, old)
            action = f"dropped {count} waiting reports for {old}"
        data.ledger.audit(session, actor, action)
    data.on_resend()
    return f"{action[0].upper()}{action[1:]}."
