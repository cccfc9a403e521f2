"""The ledger's tables of who may do what, who did what, and what the admins have been told."""

from datetime import date

from sqlalchemy import String
from sqlalchemy.orm import Mapped, mapped_column

from densa_node.storage.rows import Row


class User(Row):
    __tablename__ = "users"

    name: Mapped[str] = mapped_column(primary_key=True)
    salt: Mapped[bytes]
    password_hash: Mapped[bytes]
    role: Mapped[str] = mapped_column(server_default="admin")


class Login(Row):
    __tablename__ = "logins"

    cookie_hash: Mapped[str] = mapped_column(primary_key=True)
    user: Mapped[str]
    csrf_token: Mapped[str]
    expires_at: Mapped[float]
    role: Mapped[str] = mapped_column(server_default="admin")


class Token(Row):
    __tablename__ = "tokens"

    name: Mapped[str] = mapped_column(primary_key=True)
    role: Mapped[str]
    secret_hash: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[float]


class AuditEntry(Row):
    __tablename__ = "audit"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[float]
    actor: Mapped[str]
    action: Mapped[str]
    study_id: Mapped[int | None] = mapped_column(index=True)


class DeletedStudy(Row):
    """Which exam a study in the audit trail was. It does not name the patient."""

    __tablename__ = "deleted_studies"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_uid: Mapped[str]
    accession: Mapped[str] = mapped_column(String(collation="NOCASE"))
    study_date: Mapped[date | None]


class SyslogPosition(Row):
    """How far the audit trail has been sent to this syslog server."""

    __tablename__ = "syslog_positions"

    address: Mapped[str] = mapped_column(primary_key=True)
    last_id: Mapped[int]


class AnnouncedProblem(Row):
    """A problem of which the admins have been told, and whose end they are still owed."""

    __tablename__ = "announced_problems"

    channel: Mapped[str] = mapped_column(primary_key=True)
    """A hash of the notification URL, which holds a secret."""
    kind: Mapped[str] = mapped_column(primary_key=True)
    subject: Mapped[str] = mapped_column(primary_key=True)
    studies: Mapped[int]
    announced_at: Mapped[float]
