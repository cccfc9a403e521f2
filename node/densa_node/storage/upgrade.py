"""Check a ledger, and bring it to this release's revision without putting it at risk."""

import logging
import os
import shutil
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import Connection

from densa.errors import DensaError
from densa.files import sync_folder
from densa_node.storage.database import LedgerDamaged, open_engine
from densa_node.storage.triggers import create_triggers, drop_triggers

log = logging.getLogger(__name__)

REVISIONS = ("1", "2", "3", "4", "5", "6")
"""Every revision that this release can open, the current one last."""
COPY_DAYS = 30
SCRIPTS = "densa_node.storage:migrations"
# Rows that no migration may lose.
_KEPT = ("studies", "images", "reports", "deliveries", "events", "audit", "users", "promotions")


@contextmanager
def _connected(path: Path, foreign_keys: bool = True) -> Iterator[Connection]:
    engine = open_engine(path, foreign_keys)
    try:
        with engine.connect() as connection:
            yield connection
    finally:
        engine.dispose()


def revision_of(path: Path) -> str | None:
    """None for a ledger that is missing or has no tables."""
    # Opening an emptied file would make SQLite discard the log beside it.
    if not (path.exists() and path.stat().st_size):
        return None
    with _connected(path) as connection:
        tables = connection.exec_driver_sql("SELECT name FROM sqlite_master").scalars().all()
        if not tables:
            return None
        query = "SELECT version_num FROM alembic_version"
        revision = "alembic_version" in tables and connection.exec_driver_sql(query).scalar()
    if not revision:
        raise LedgerDamaged(path, "has lost its revision, or is not Densa's")
    if revision not in REVISIONS:
        raise DensaError(
            f"the ledger {path} was written by a later Densa; install that release again, or "
            "restore the copy that it took before its upgrade"
        )
    return str(revision)


def check_pages(path: Path, seconds: float = threading.TIMEOUT_MAX) -> None:
    """Raise `LedgerDamaged` if SQLite finds damage within this time."""
    with closing(sqlite3.connect(path, timeout=30)) as connection:
        timer = threading.Timer(seconds, connection.interrupt)
        timer.start()
        try:
            (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
        except sqlite3.DatabaseError as error:
            verdict = "ok" if error.sqlite_errorcode == sqlite3.SQLITE_INTERRUPT else str(error)
        finally:
            timer.cancel()
            timer.join()
    if verdict != "ok":
        raise LedgerDamaged(path, f"is damaged ({verdict.splitlines()[-1]})")


def upgrade(path: Path, scripts: str = SCRIPTS) -> None:
    """Create the ledger, or copy and migrate it. Only under the data folder's lock.

    SQLite alters a table by dropping it, and with foreign keys on that would delete every row
    that refers to it. So they are off meanwhile, and checked before the one commit.
    """
    from alembic import command  # slow to import, and seldom needed
    from alembic.config import Config

    if revision := revision_of(path):
        check_pages(path)
        _take_copy(path, revision)
    path.touch(0o600)
    config = Config()
    config.set_main_option("script_location", scripts)
    with _connected(path, foreign_keys=False) as connection, connection.begin():
        connection.exec_driver_sql("PRAGMA synchronous = FULL")
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        before = _row_counts(connection) if revision else None
        last_ids = _last_ids(connection) if revision else []
        config.attributes["connection"] = connection
        drop_triggers(connection)
        command.upgrade(config, "head")
        create_triggers(connection)
        for table, last in last_ids:  # a rebuilt table would give deleted studies' IDs again
            connection.exec_driver_sql("DELETE FROM sqlite_sequence WHERE name = ?", (table,))
            connection.exec_driver_sql("INSERT INTO sqlite_sequence VALUES (?, ?)", (table, last))
        dangling = connection.exec_driver_sql("PRAGMA foreign_key_check").first()
        if dangling or (before and before != _row_counts(connection)):
            fault = f"rows of {dangling[0]} would refer to nothing" if dangling else "rows got lost"
            raise DensaError(f"the ledger {path} was not upgraded, and is as it was: {fault}")


def copies_of(path: Path) -> list[Path]:
    """The copies that were taken before upgrades."""
    return [copy for revision in REVISIONS if (copy := _copy_path(path, revision)).exists()]


def erase_from_copies(path: Path, study_ids: Sequence[int]) -> None:
    for copy in copies_of(path):
        taken = copy.stat()
        try:
            with _connected(copy) as connection:
                query = "DELETE FROM studies WHERE id = ?"
                connection.exec_driver_sql(query, [(study_id,) for study_id in study_ids])
        except LedgerDamaged:
            copy.unlink()  # it could not be restored either
        else:
            os.utime(copy, (taken.st_atime, taken.st_mtime))


def remove_old_copies(path: Path, now: float) -> None:
    for copy in copies_of(path):
        if copy.stat().st_mtime < now - COPY_DAYS * 86_400:
            copy.unlink()


def _copy_path(path: Path, revision: str) -> Path:
    return path.with_name(f"{path.stem}-revision-{revision}{path.suffix}")


def snapshot(path: Path, target: Path) -> None:
    """Copy the ledger as it is at one moment. Others may write to it meanwhile."""
    target.unlink(missing_ok=True)
    target.touch(0o600)
    with _connected(path) as connection:
        connection.exec_driver_sql("PRAGMA synchronous = FULL")
        connection.exec_driver_sql("VACUUM INTO ?", (str(target),))
    with target.open("rb") as file:
        os.fsync(file.fileno())


def _take_copy(path: Path, revision: str) -> None:
    # One copy, and as much again for the migration's own log.
    needed = 2 * path.stat().st_size
    if shutil.disk_usage(path.parent).free < needed:
        raise DensaError(f"upgrading the ledger {path} needs {needed // 2**20 + 1} MB of free disk")
    copy = _copy_path(path, revision)
    unfinished = copy.with_suffix(".unfinished")
    snapshot(path, unfinished)
    unfinished.replace(copy)
    sync_folder(path.parent)
    log.info("upgrading the ledger; %s is a copy of it as it was", copy)


def _row_counts(connection: Connection) -> list[int]:
    queries = (f"SELECT count(*) FROM {table}" for table in _KEPT)
    return [connection.exec_driver_sql(query).scalar_one() for query in queries]


def _last_ids(connection: Connection) -> list[tuple[str, int]]:
    rows = connection.exec_driver_sql("SELECT name, seq FROM sqlite_sequence")
    return [(table, last) for table, last in rows]
