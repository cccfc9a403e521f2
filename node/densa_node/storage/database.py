"""Connections to the ledger's SQLite file, and its errors in words that name the cure."""

import json
import sqlite3
from pathlib import Path

from sqlalchemy import URL, Engine, create_engine, event
from sqlalchemy.engine import ExceptionContext

from densa.errors import DensaError


class LedgerError(DensaError):
    """The ledger as a whole cannot be used. No study is to blame."""


class DiskFull(LedgerError):
    pass


class LedgerDamaged(LedgerError):
    def __init__(self, path: Path, cause: str) -> None:
        cure = "restore the data folder from a backup, or move it aside to start afresh"
        super().__init__(f"the ledger {path} {cause}; {cure}")


def _json_or_none(text: str) -> object:
    """A damaged value then fails the work on its own row, and not every query that meets it."""
    try:
        return json.loads(text)
    except ValueError:
        return None


def open_engine(path: Path, foreign_keys: bool = True) -> Engine:
    """Transactions are begun by hand, so that they can take the write lock at once."""
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        connect_args={"isolation_level": None, "timeout": 30, "check_same_thread": False},
        hide_parameters=True,
        max_overflow=-1,
        json_deserializer=_json_or_none,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        for pragma in (
            "journal_mode = WAL",
            f"foreign_keys = {foreign_keys}",
            "secure_delete = ON",
        ):
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "handle_error")
    def explain(context: ExceptionContext) -> Exception | None:
        error = context.original_exception
        match (getattr(error, "sqlite_errorcode", None) or 0) & 0xFF:
            case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
                return LedgerDamaged(path, f"is damaged ({error})")
            case sqlite3.SQLITE_FULL:
                return DiskFull("the ledger cannot be written because the disk is full")
            case (
                sqlite3.SQLITE_IOERR
                | sqlite3.SQLITE_BUSY
                | sqlite3.SQLITE_CANTOPEN
                | sqlite3.SQLITE_READONLY
            ):
                cure = "check the disk's free space, and who owns and uses the file"
                return LedgerError(f"the ledger {path} cannot be used ({error}); {cure}")
        return None

    return engine
