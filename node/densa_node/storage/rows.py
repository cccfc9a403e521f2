"""The ledger's tables. Times are seconds since the epoch."""

from datetime import date
from enum import StrEnum
from typing import Any, ClassVar

from sqlalchemy import JSON, ForeignKey, Index, String, text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from densa.dicom.record import ImageRecord
from densa.grading.assessment import Assessment
from densa.protocol.work import IssuedReport


class State(StrEnum):
    WAITING = "waiting"
    DELIVERING = "delivering"
    DELIVERED = "delivered"
    ASSESSED = "assessed"
    """It has a category, and no destination that takes it."""
    NOT_ASSESSED = "not_assessed"
    CONFLICT = "conflict"
    FAILED = "failed"


class Row(DeclarativeBase):
    type_annotation_map: ClassVar = {list[str]: JSON, list[int]: JSON, dict[str, Any]: JSON}


def _where(condition: str) -> dict[str, Any]:
    return {"sqlite_where": text(condition)}


def _of_study() -> Mapped[int]:
    return mapped_column(ForeignKey("studies.id", ondelete="CASCADE"), index=True)


def _leased() -> Mapped[str | None]:
    return mapped_column(ForeignKey("leases.id", ondelete="SET NULL"))


class LeaseRow(Row):
    __tablename__ = "leases"

    id: Mapped[str] = mapped_column(primary_key=True)
    expires_at: Mapped[float]
    model_digest: Mapped[str]
    image_ids: Mapped[list[int]]
    """In the order of the job's images; empty for a study's conclusion."""


class Study(Row):
    """One patient's exam."""

    __tablename__ = "studies"
    __table_args__ = (
        Index("ix_studies_due", "due_at", **_where("due_at IS NOT NULL")),
        Index("ix_studies_lease", "lease_id", **_where("lease_id IS NOT NULL")),
        Index("ix_studies_purge", "settled_at", **_where("settled_at IS NOT NULL AND keep = 0")),
        Index("ix_studies_label", "label", "category", **_where("label IS NOT NULL")),
        Index("ix_studies_state_date", "state", "study_date"),
        Index("ix_studies_mix", "study_date", "scanner", "category"),
        {"sqlite_autoincrement": True},  # logs and the audit trail cite IDs of deleted studies
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(unique=True)
    study_uid: Mapped[str] = mapped_column(index=True)
    patient_id: Mapped[str] = mapped_column(String(collation="NOCASE"), index=True)
    patient_name: Mapped[str]
    accession: Mapped[str] = mapped_column(String(collation="NOCASE"), index=True)
    study_date: Mapped[date | None] = mapped_column(index=True)
    scanner: Mapped[str] = mapped_column(default="")
    senders: Mapped[list[str]] = mapped_column(default=list)
    received_at: Mapped[float]

    state: Mapped[str] = mapped_column(index=True, default=State.WAITING)
    reason: Mapped[str | None]
    age: Mapped[int]
    """Days old on arrival. The youngest work goes first."""
    due_at: Mapped[float | None]
    """When to conclude it; None once that is done."""
    lease_id: Mapped[str | None] = _leased()
    attempts: Mapped[int] = mapped_column(default=0)

    chosen: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))
    """The images behind `result`; None when it has to be worked out again regardless."""
    result: Mapped[str | None]
    category: Mapped[str | None]
    borderline: Mapped[str | None]
    issue: Mapped[int] = mapped_column(default=0)
    """Counts the distinct results that it has had."""
    seconds_to_result: Mapped[float | None]

    settled_at: Mapped[float | None]
    """Since when nothing is left to do but to purge its images."""
    label: Mapped[str | None]
    keep: Mapped[bool] = mapped_column(default=False)

    images: Mapped[list["Image"]] = relationship(
        back_populates="study", order_by="Image.id", cascade="all, delete-orphan"
    )
    reports: Mapped[list["ReportRow"]] = relationship(
        back_populates="study", order_by="ReportRow.id", cascade="all, delete-orphan"
    )

    @property
    def assessment(self) -> Assessment | None:
        return Assessment.model_validate_json(self.result) if self.result else None


class Image(Row):
    """One received object, mammogram or not."""

    __tablename__ = "images"
    __table_args__ = (
        Index("ix_images_pending", "attempts", "age", "id", **_where("pending = 1")),
        Index("ix_images_lease", "lease_id", **_where("lease_id IS NOT NULL")),
        {"sqlite_autoincrement": True},
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = _of_study()
    study_uid: Mapped[str] = mapped_column(index=True)
    series_uid: Mapped[str] = mapped_column(index=True)
    sop_uid: Mapped[str] = mapped_column(index=True)
    modality: Mapped[str]
    header: Mapped[str]
    file: Mapped[str | None] = mapped_column(unique=True)
    """Its name in the spool; None once it is purged."""
    received_at: Mapped[float]
    reason: Mapped[str | None]
    """Why the node leaves it out, whatever its header says."""

    pending: Mapped[bool] = mapped_column(default=False)
    age: Mapped[int]
    lease_id: Mapped[str | None] = _leased()
    attempts: Mapped[int] = mapped_column(default=0)
    model_digest: Mapped[str | None]
    fault: Mapped[str | None]
    """Why its pixels gave no features."""
    features: Mapped[bytes | None] = mapped_column(deferred=True, deferred_group="features")
    thumbnail: Mapped[bytes | None] = mapped_column(deferred=True, deferred_group="features")

    study: Mapped[Study] = relationship(back_populates="images")

    @property
    def record(self) -> ImageRecord:
        return ImageRecord.model_validate_json(self.header).left_out(self.reason or self.fault)


class ReportRow(Row):
    __tablename__ = "reports"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = _of_study()
    issue: Mapped[int]
    category: Mapped[str | None]
    format: Mapped[str]
    study_uid: Mapped[str] = mapped_column(index=True)
    series_uid: Mapped[str] = mapped_column(index=True)
    sop_uid: Mapped[str] = mapped_column(unique=True)
    sop_class_uid: Mapped[str]
    number: Mapped[int]
    packed: Mapped[bytes | None] = mapped_column(deferred=True)
    """The Part 10 file under zlib. A scorecard's is purged with the images that it shows."""

    study: Mapped[Study] = relationship(back_populates="reports")
    deliveries: Mapped[list["Delivery"]] = relationship(
        back_populates="report", order_by="Delivery.id", cascade="all, delete-orphan"
    )

    @property
    def issued(self) -> IssuedReport:
        return IssuedReport.model_validate(self, from_attributes=True)


class Delivery(Row):
    __tablename__ = "deliveries"
    __table_args__ = (
        Index("ix_deliveries_due", "destination", "due_at", **_where("due_at IS NOT NULL")),
        {"sqlite_autoincrement": True},
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    report_id: Mapped[int] = mapped_column(ForeignKey("reports.id", ondelete="CASCADE"), index=True)
    destination: Mapped[str]
    due_at: Mapped[float | None]
    """When to try next; None once it is delivered."""
    attempts: Mapped[int] = mapped_column(default=0)
    error: Mapped[str | None]
    delivered_at: Mapped[float | None]

    report: Mapped[ReportRow] = relationship(back_populates="deliveries")


class Event(Row):
    """A line of a study's timeline."""

    __tablename__ = "events"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = _of_study()
    at: Mapped[float]
    text: Mapped[str]


class AuditEntry(Row):
    __tablename__ = "audit"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[float]
    actor: Mapped[str]
    action: Mapped[str]
    study_id: Mapped[int | None]


class User(Row):
    __tablename__ = "users"

    name: Mapped[str] = mapped_column(primary_key=True)
    salt: Mapped[bytes]
    password_hash: Mapped[bytes]


class Login(Row):
    __tablename__ = "logins"

    cookie_hash: Mapped[str] = mapped_column(primary_key=True)
    user: Mapped[str]
    csrf_token: Mapped[str]
    expires_at: Mapped[float]


class Promotion(Row):
    """A stack: the last row is the active model, and a rollback removes it."""

    __tablename__ = "promotions"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]


class ComparisonRow(Row):
    __tablename__ = "comparisons"

    candidate_digest: Mapped[str] = mapped_column(primary_key=True)
    active_digest: Mapped[str] = mapped_column(primary_key=True)
    content: Mapped[dict[str, Any]]


class TrainingJob(Row):
    __tablename__ = "training_jobs"

    id: Mapped[int] = mapped_column(primary_key=True)
    created_at: Mapped[float]
    request: Mapped[dict[str, Any]]
    state: Mapped[str]
    worker: Mapped[str | None]
    expires_at: Mapped[float] = mapped_column(default=0)
    progress: Mapped[dict[str, Any]] = mapped_column(default=dict)
    error: Mapped[str | None]
    model: Mapped[str | None]
