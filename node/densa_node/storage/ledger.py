"""The ledger is the truth: SQLite in WAL mode."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.orm import Session, object_session

from densa.errors import DensaError
from densa_node.storage.admin_rows import AuditEntry
from densa_node.storage.database import DiskFull, LedgerDamaged, open_engine
from densa_node.storage.reserve import adjust_reserve
from densa_node.storage.rows import Row, Study, TimelineRow

READER_SECONDS = 2
_AFTERWARDS = "afterwards"


class NotFound(DensaError):
    pass


class Ledger:
    def __init__(self, path: Path, clock: Callable[[], float] = time.time) -> None:
        self.now, self.path = clock, path
        self.damage: str | None = None
        """Set once a query has met a damaged page."""
        self._engine = open_engine(path)
        event.listen(self._engine, "handle_error", self._note_damage)
        self._writer = self._engine.connect()
        self._turn = threading.Lock()  # fairer and faster than SQLite's own sleeping

    def reading(self) -> Session:
        return Session(self._engine)

    @contextmanager
    def writing(self, durable: bool = True) -> Iterator[Session]:
        """One transaction. If not `durable`, a power cut may undo it; use that for work that
        is simply done again."""
        afterwards: dict[Callable[[], None], None] = {}
        session = Session(self._writer, expire_on_commit=False, info={_AFTERWARDS: afterwards})
        try:
            with self._turn, session, session.begin():
                adjust_reserve(self.path.with_suffix(".reserve"))
                connection = session.connection()
                connection.exec_driver_sql(
                    f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}"
                )
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield session
        finally:
            for step in afterwards:
                step()

    def note(self, study: Study, text: str) -> None:
        """Add a line to the study's timeline."""
        session_of(study).add(TimelineRow(study_id=study.id, at=self.now(), text=text))

    def audit(self, session: Session, actor: str, action: str, study_id: int | None = None) -> None:
        session.add(AuditEntry(at=self.now(), actor=actor, action=action, study_id=study_id))

    def compact(self) -> None:
        """Write the ledger anew. Other writers wait meanwhile.

        SQLite overwrites a deleted row, but not a copy that it left in a page's unused part when
        it once moved that row.
        """
        with self._turn, self._engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA synchronous = FULL")
            connection.exec_driver_sql("VACUUM")
        self.empty_log(READER_SECONDS)

    def empty_log(self, seconds: float) -> None:
        """Empty the write-ahead log, which still holds what was deleted. Readers get this long
        to finish; if one takes longer, or the disk is full, the next call does it."""
        with suppress(DiskFull), self._turn, self._engine.connect() as connection:
            connection.detach()  # its time-out must not reach other users of the pool
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {int(1000 * seconds)}")
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        with self._turn:
            self._writer.close()
            self._engine.dispose()

    def _note_damage(self, context: ExceptionContext) -> None:
        if isinstance(context.chained_exception, LedgerDamaged):
            self.damage = str(context.chained_exception)


def session_of(row: Row) -> Session:
    session = object_session(row)
    assert session, "the row is in no transaction"
    return session


def afterwards(session: Session, step: Callable[[], None]) -> None:
    """Run this once the transaction has ended, whether or not it was committed."""
    session.info[_AFTERWARDS][step] = None


def get_study(session: Session, study_id: int) -> Study:
    if study := session.get(Study, study_id):
        return study
    raise NotFound(f"there is no study {study_id}")
