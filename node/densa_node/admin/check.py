"""`densa check`: try everything that the settings name, and say what to fix."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from densa.errors import DensaError
from densa.protocol.work import Outcome, Worker, load_dispatcher
from densa.settings import Settings
from densa_node.admin import notifications, syslog
from densa_node.admin.single_sign_on import check_provider
from densa_node.remote import tls
from densa_node.remote.sending import echo
from densa_node.retraining.models import models_in
from densa_node.storage.data_folder import LEDGER_FILE, DataFolder, ledger_revision
from densa_node.storage.upgrade import REVISIONS, check_pages
from densa_node.workflow.destinations import (
    destinations_by_deliveries,
    last_destinations,
    renamings,
    undelivered,
)


class _NoWork:
    def claim(self, worker: Worker) -> None:
        return None

    def finish(self, lease_id: str, outcome: Outcome | None) -> None:
        return None

    def heartbeat(self, worker: Worker) -> float:
        return 60

    def leases_waiting(self) -> int:
        return 0

    def workers(self) -> list[Worker]:
        return []


def run_checks(settings: Settings) -> Iterator[tuple[str, str | None]]:
    """Each thing tried, and what is wrong with it."""
    checks: dict[str, Callable[[], object]] = {"data folder": partial(_data_folder, settings)}
    if settings.tls.certificate or settings.tls.authority:
        checks["TLS files"] = partial(tls.context, settings.tls, server=False)
    for place in settings.all_destinations:
        checks[f"destination {place.name}"] = partial(echo, place, settings)
    checks["waiting reports"] = partial(_waiting_reports, settings)
    if settings.oidc:
        checks["single sign-on"] = partial(check_provider, settings)
    if settings.audit_syslog:
        checks["syslog"] = partial(syslog.send, settings, [])
    for number, url in enumerate(settings.notify, 1):
        lines = ["This is a test by `densa check`."]
        checks[f"notify {number}"] = partial(notifications.send, settings, url, "is testing", lines)
    if settings.broker:
        checks["broker"] = partial(_dispatcher, "celery", settings)
    checks["model"] = partial(_dispatcher, "local", settings.model_copy(update={"workers": 1}))
    yield "settings", None
    for name, check in checks.items():
        try:
            remark = check()
            yield f"{name}: {remark}" if isinstance(remark, str) else name, None
        except (DensaError, OSError) as error:
            yield name, str(error)


def _data_folder(settings: Settings) -> str | None:
    nearest = next(p for p in (settings.data_dir, *settings.data_dir.parents) if p.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise DensaError(f"this user cannot write to {nearest}; change data_dir or its owner")
    if shutil.disk_usage(nearest).free <= settings.disk_reserve_mb * 2**20:
        raise DensaError("free space is below disk_reserve_mb, so every image would be refused")
    if not (revision := ledger_revision(settings)):
        return None
    check_pages(settings.data_dir / LEDGER_FILE)
    return None if revision == REVISIONS[-1] else "its ledger is upgraded at the next start"


def _waiting_reports(settings: Settings) -> str | None:
    """Reports that wait for a destination which these settings no longer have."""
    if not (revision := ledger_revision(settings)):
        return None
    data, places = DataFolder(settings, any_revision=True), settings.all_destinations
    with closing(data.ledger), data.ledger.reading() as session:
        waiting = undelivered(session)
        known = (destinations_by_deliveries if revision == "1" else last_destinations)(session)
    moves, notes = renamings(known, places), []
    for name in sorted(waiting.keys() - {place.name for place in places}):
        count, _ = waiting[name]
        if name not in moves:
            raise DensaError(
                f"{count} wait for {name}, which is not in the settings; put it back, or use "
                "`densa destinations move` or `drop`"
            )
        notes.append(f"{count} for {name} go to {moves[name]} from the next start")
    return "; ".join(notes) or None


def _dispatcher(kind: str, settings: Settings) -> None:
    with models_in(settings) as models:
        model = models.find("")
    with closing(load_dispatcher(kind)(settings, _NoWork(), model)) as dispatcher:
        dispatcher.ready.result()
        if problem := dispatcher.problem():
            raise DensaError(problem)
