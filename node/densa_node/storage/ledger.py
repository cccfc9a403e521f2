"""The ledger is the truth: SQLite in WAL mode, migrated by Alembic."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, Engine, create_engine, event
from sqlalchemy.orm import Session

from densa.errors import DensaError
from densa_node.storage.rows import AuditEntry, Event, Study


class NotFound(DensaError):
    pass


class Ledger:
    def __init__(self, path: Path, clock: Callable[[], float] = time.time) -> None:
        self.now = clock
        self._engine = _engine(path)
        self._writer = self._engine.connect()
        self._turn = threading.Lock()  # fairer and faster than SQLite's own sleeping
        self._migrate()

    def reading(self) -> Session:
        return Session(self._engine)

    @contextmanager
    def writing(self, durable: bool = True) -> Iterator[Session]:
        """One transaction. If not `durable`, a power cut may undo it; use that for work that
        is simply done again."""
        with self._turn, Session(self._writer, expire_on_commit=False) as session, session.begin():
            connection = session.connection()
            connection.exec_driver_sql(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield session

    def note(self, session: Session, study: Study, text: str) -> None:
        session.add(Event(study_id=study.id, at=self.now(), text=text))

    def audit(self, session: Session, actor: str, action: str, study_id: int | None = None) -> None:
        session.add(AuditEntry(at=self.now(), actor=actor, action=action, study_id=study_id))

    def close(self) -> None:
        with self._turn:
            self._writer.close()
            self._engine.dispose()

    def _migrate(self) -> None:
        from alembic import command
        from alembic.config import Config
        from alembic.util import CommandError

        config = Config()
        config.set_main_option("script_location", "densa_node.storage:migrations")
        with self.writing() as session:
            config.attributes["connection"] = session.connection()
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                raise DensaError(f"the ledger was written by a later Densa ({error})") from None


def _engine(path: Path) -> Engine:
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        connect_args={"isolation_level": None, "timeout": 30, "check_same_thread": False},
        hide_parameters=True,
        max_overflow=-1,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        for pragma in ("journal_mode = WAL", "foreign_keys = ON", "secure_delete = ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def get_study(session: Session, study_id: int) -> Study:
    if study := session.get(Study, study_id):
        return study
    raise NotFound(f"there is no study {study_id}")
