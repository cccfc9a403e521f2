"""The ledger's tables. Times are seconds since the epoch."""

from datetime import date
from enum import StrEnum
from typing import Any, ClassVar

from pydantic import ValidationError
from sqlalchemy import JSON, ForeignKey, Index, String, exists, false, text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from densa.dicom.record import ImageRecord
from densa.errors import DensaError
from densa.grading.assembly import Exclusion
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
    WITHDRAWN = "withdrawn"


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


OPEN_JOB_STATES = (JobState.QUEUED, JobState.RUNNING)


class DamagedRow(DensaError):
    pass


class Row(DeclarativeBase):
    type_annotation_map: ClassVar = {list[str]: JSON, list[int]: JSON, dict[str, Any]: JSON}


def _where(condition: str) -> dict[str, Any]:
    return {"sqlite_where": text(condition)}


def _of_study() -> Mapped[int]:
    return mapped_column(ForeignKey("studies.id", ondelete="CASCADE"), index=True)


def _leased() -> Mapped[str | None]:
    return mapped_column(ForeignKey("leases.id", ondelete="SET NULL"))


def read_result(result: str | None) -> Assessment | None:
    """None also for a result that is damaged, so that it is worked out again."""
    try:
        return Assessment.model_validate_json(result) if result else None
    except ValidationError:
        return None


class LeaseRow(Row):
    __tablename__ = "leases"

    id: Mapped[str] = mapped_column(primary_key=True)
    expires_at: Mapped[float]
    model_digest: Mapped[str]
    image_ids: Mapped[list[int]]
    """In the order of the job's images; empty for a study's conclusion."""


class Study(Row):
    """One patient's exam. Only `workflow.lifecycle` writes the columns from `state` to `purged`."""

    __tablename__ = "studies"
    __table_args__ = (
        Index("ix_studies_due", "due_at", **_where("due_at IS NOT NULL")),
        Index(
            "ix_studies_ready",
            *("age", "due_at"),
            **_where("due_at IS NOT NULL AND lease_id IS NULL AND unexamined = 0"),
        ),
        Index("ix_studies_lease", "lease_id", **_where("lease_id IS NOT NULL")),
        Index("ix_studies_purge", "state", "finished_at", **_where("purged = 0 AND keep = 0")),
        Index("ix_studies_finished", "finished_at", **_where("keep = 0")),
        Index(
            "ix_studies_label",
            *("label", "category", "model", "scanner", "image_type", "reader"),
            *("study_date", "senders", "trial"),
            **_where("label IS NOT NULL"),
        ),
        Index("ix_studies_state_date", "state", "study_date"),
        Index("ix_studies_mix", "study_date", "scanner", "category", "model", "label", "trial"),
        {"sqlite_autoincrement": True},  # logs and the audit trail cite IDs of deleted studies
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    study_uid: Mapped[str] = mapped_column(index=True)
    patient_id: Mapped[str] = mapped_column(String(collation="NOCASE"), index=True)
    patient_name: Mapped[str]
    accession: Mapped[str] = mapped_column(String(collation="NOCASE"), index=True)
    study_date: Mapped[date | None] = mapped_column(index=True)
    scanner: Mapped[str] = mapped_column(default="")
    image_type: Mapped[str] = mapped_column(server_default="")
    senders: Mapped[list[str]] = mapped_column(default=list)
    received_at: Mapped[float]
    age: Mapped[int]
    """Days old on arrival. The youngest work goes first."""
    trial: Mapped[bool] = mapped_column(default=False)
    """Uploaded to try the node. It shares nothing with a real study of the same exam."""
    unexamined: Mapped[bool] = mapped_column(server_default=false(), deferred=True)
    """Whether an image of it is pending. `storage.triggers` keeps it, for queries alone."""

    state: Mapped[str] = mapped_column(index=True, default=State.WAITING)
    reason: Mapped[str | None]
    note: Mapped[str | None]
    """Why the result stands although newer images have come."""
    due_at: Mapped[float | None]
    """When to conclude it; None once that is done."""
    lease_id: Mapped[str | None] = _leased()
    attempts: Mapped[int] = mapped_column(default=0)

    chosen: Mapped[list[int] | None] = mapped_column(JSON(none_as_null=True))
    """The image rows that were last graded; None when it has to be graded again regardless."""
    cited: Mapped[list[int]] = mapped_column(default=list)
    """The image rows that the reports of `result` refer to, and take their patient from."""
    result: Mapped[str | None]
    category: Mapped[str | None]
    borderline: Mapped[str | None]
    model: Mapped[str | None]
    issue: Mapped[int] = mapped_column(default=0)
    """Counts the distinct results that it has had."""
    seconds_to_result: Mapped[float | None]

    finished_at: Mapped[float | None]
    """Since when it has been in its state; None while it is waiting."""
    purged: Mapped[bool] = mapped_column(default=False)

    label: Mapped[str | None]
    reader: Mapped[str] = mapped_column(server_default="")
    """The radiologist who gave the label."""
    label_imported: Mapped[bool] = mapped_column(default=False, server_default=false())
    """The label came from a table, and was not set by hand."""
    keep: Mapped[bool] = mapped_column(default=False)

    images: Mapped[list["Image"]] = relationship(
        back_populates="study", order_by="Image.id", cascade="all, delete-orphan"
    )
    attributes: Mapped["StudyAttributes"] = relationship(cascade="all, delete-orphan")
    reports: Mapped[list["ReportRow"]] = relationship(
        back_populates="study", order_by="ReportRow.id", cascade="all, delete-orphan"
    )

    @property
    def assessment(self) -> Assessment | None:
        return read_result(self.result)

    @property
    def cited_images(self) -> list["Image"]:
        return [image for image in self.images if image.id in self.cited]

    @property
    def current_reports(self) -> list["ReportRow"]:
        return [r for r in self.reports if r.issue == self.issue and r.rejects_id is None]

    @property
    def deliveries(self) -> list["Delivery"]:
        return [delivery for report in self.reports for delivery in report.deliveries]


_other = Study.__table__.alias("other")
SHADOWS_REAL_STUDY = Study.trial & exists().where(
    _other.c.study_uid == Study.study_uid, ~_other.c.trial
)
"""A trial of an exam that the node also has for real. Nothing outside the console sees it."""


class StudyAttributes(Row):
    """A study's DICOM attributes, in rows that are short enough to search them all."""

    __tablename__ = "study_attributes"

    study_id: Mapped[int] = mapped_column(
        ForeignKey("studies.id", ondelete="CASCADE"), primary_key=True
    )
    patient_id: Mapped[str] = mapped_column(index=True)
    issuer: Mapped[str]
    patient_name: Mapped[str]
    birth_date: Mapped[str]
    sex: Mapped[str]
    accession: Mapped[str] = mapped_column(index=True)
    date: Mapped[str]
    time: Mapped[str]
    identifier: Mapped[str]
    description: Mapped[str]
    referrer: Mapped[str]
    patient_name_upper: Mapped[str]
    """SQLite knows the upper case of ASCII only."""
    referrer_upper: Mapped[str]


class Image(Row):
    """One received copy of an object, mammogram or not. Its header never changes."""

    __tablename__ = "images"
    __table_args__ = (
        Index("ix_images_pending", "attempts", "age", "id", **_where("pending = 1")),
        Index("ix_images_unexamined", "study_id", **_where("pending = 1")),
        Index("ix_images_contested", "study_id", **_where("contested = 1")),
        Index("ix_images_disowned", "study_id", **_where("disowned = 1")),
        Index("ix_images_lease", "lease_id", **_where("lease_id IS NOT NULL")),
        Index(
            "ix_images_held",
            *("study_id", "file", "modality", "sop_class_uid"),
            *("series_number", "series_description", "number"),
            **_where("file IS NOT NULL"),
        ),
        {"sqlite_autoincrement": True},
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = _of_study()
    study_uid: Mapped[str] = mapped_column(index=True)
    series_uid: Mapped[str] = mapped_column(index=True)
    sop_uid: Mapped[str] = mapped_column(index=True)
    modality: Mapped[str]
    sop_class_uid: Mapped[str] = mapped_column(server_default="")
    series_number: Mapped[int | None]
    series_description: Mapped[str] = mapped_column(server_default="")
    number: Mapped[int] = mapped_column(server_default=text("0"))
    header: Mapped[str]
    file: Mapped[str | None] = mapped_column(unique=True)
    """Its name in the spool; None once it is purged."""
    checksum: Mapped[str | None]
    """None for a file that was received under ledger revision 1."""
    received_at: Mapped[float]
    replaced: Mapped[bool] = mapped_column(default=False, server_default=false())
    """Another copy counts instead."""
    exclusion: Mapped[str | None]
    """A rejection note or an admin has taken it out."""
    disowned: Mapped[bool] = mapped_column(default=False, server_default=false())
    """An admin chose another identity than the one that it states."""
    contested: Mapped[bool] = mapped_column(default=False, server_default=false())
    """It also arrived in another study, and no admin has chosen between them."""

    pending: Mapped[bool] = mapped_column(default=False)
    age: Mapped[int]
    lease_id: Mapped[str | None] = _leased()
    attempts: Mapped[int] = mapped_column(default=0)
    retry_at: Mapped[float] = mapped_column(default=0, server_default=text("0"))
    model_digest: Mapped[str | None]
    failure: Mapped[str | None]
    cause: Mapped[str | None]
    features: Mapped[bytes | None] = mapped_column(deferred=True, deferred_group="features")
    thumbnail: Mapped[bytes | None] = mapped_column(deferred=True, deferred_group="features")

    study: Mapped[Study] = relationship(back_populates="images")

    @property
    def record(self) -> ImageRecord:
        try:
            return ImageRecord.model_validate_json(self.header)
        except ValidationError:
            raise DamagedRow("the ledger's record of an image is damaged; send it again") from None

    @property
    def excluded_as(self) -> Exclusion | None:
        if self.exclusion:
            return Exclusion(self.exclusion)
        return Exclusion.OTHER_IDENTITY if self.disowned else None

    @property
    def is_readable(self) -> bool:
        try:
            return bool(self.record)
        except DamagedRow:
            return False


class Rejection(Row):
    """An object that a rejection note takes back. It may not have arrived yet."""

    __tablename__ = "rejections"

    note_id: Mapped[int] = mapped_column(
        ForeignKey("images.id", ondelete="CASCADE"), primary_key=True
    )
    sop_uid: Mapped[str] = mapped_column(primary_key=True, index=True)


class ReportRow(Row):
    __tablename__ = "reports"
    __table_args__ = (Index("ix_reports_kind", "study_id", "format", "sop_class_uid", "number"),)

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
    rejects_id: Mapped[int | None]
    """For a rejection note of our own, the report that it takes back."""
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
        Index(
            "ix_deliveries_due", "destination", "attempts", "due_at", **_where("due_at IS NOT NULL")
        ),
        {"sqlite_autoincrement": True},
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    report_id: Mapped[int] = mapped_column(ForeignKey("reports.id", ondelete="CASCADE"), index=True)
    destination: Mapped[str]
    due_at: Mapped[float | None]
    """When to try next; None unless the destination is owed it now."""
    sent: Mapped[bool] = mapped_column(default=False, server_default=false())
    """The destination may have it. This is on disk before the first byte leaves."""
    attempts: Mapped[int] = mapped_column(default=0)
    error: Mapped[str | None]
    delivered_at: Mapped[float | None]

    report: Mapped[ReportRow] = relationship(back_populates="deliveries")


class DestinationRow(Row):
    """A destination as the settings had it at the last start."""

    __tablename__ = "destinations"

    name: Mapped[str] = mapped_column(primary_key=True)
    rules: Mapped[dict[str, Any]]
    """Its address and what it takes, without credentials."""


class EarlyLabel(Row):
    """A label from a RIS export whose images have not come yet."""

    __tablename__ = "early_labels"

    accession: Mapped[str] = mapped_column(primary_key=True)
    may_lack_zeros: Mapped[bool]
    patient_id: Mapped[str]
    label: Mapped[str]
    reader: Mapped[str]
    keep: Mapped[bool]
    received_at: Mapped[float] = mapped_column(index=True)


class LabelFile(Row):
    """An export in the watched folder that has been read."""

    __tablename__ = "label_files"

    name: Mapped[str] = mapped_column(primary_key=True)
    size: Mapped[int]
    modified_at: Mapped[float]
    is_useful: Mapped[bool]
    message: Mapped[str]


class Installation(Row):
    """One row."""

    __tablename__ = "installation"

    device_uid: Mapped[str] = mapped_column(primary_key=True)
    """By which this node's reports name it."""


class Pull(Row):
    """A study that `densa pull` is fetching, and that is to get no report."""

    __tablename__ = "pulls"

    study_uid: Mapped[str] = mapped_column(primary_key=True)
    expires_at: Mapped[float]


class TimelineRow(Row):
    """A line of a study's timeline."""

    __tablename__ = "events"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = _of_study()
    at: Mapped[float]
    text: Mapped[str]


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
