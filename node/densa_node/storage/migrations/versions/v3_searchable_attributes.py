"""The attributes that QIDO-RS searches, in columns; and the installation's device UID."""

from contextlib import suppress

import sqlalchemy as sa
from alembic import op
from pydantic import ValidationError
from pydicom.uid import generate_uid

from densa.dicom.record import ImageRecord
from densa_node.storage.attributes import study_columns

revision = "3"
down_revision = "2"

_STUDY_COLUMNS = (
    *("patient_id", "issuer", "patient_name", "birth_date", "sex", "accession", "date", "time"),
    *("identifier", "description", "referrer", "patient_name_upper", "referrer_upper"),
)
# The image that the study's result cites, or else the newest that counts.
_SOURCES = """SELECT id, coalesce(
    (SELECT header FROM images WHERE id = iif(json_valid(cited), json_extract(cited, '$[#-1]'), 0)),
    (SELECT header FROM images WHERE study_id = studies.id
        ORDER BY replaced OR disowned OR exclusion IS NOT NULL, modality != 'MG', id DESC LIMIT 1)
) FROM studies"""


def upgrade() -> None:
    installation = op.create_table(
        "installation", sa.Column("device_uid", sa.String(), primary_key=True)
    )
    op.bulk_insert(installation, [{"device_uid": generate_uid(None)}])
    _add_image_columns()
    _add_study_attributes()
    op.create_index("ix_reports_kind", "reports", ["study_id", "format", "sop_class_uid", "number"])


def _add_image_columns() -> None:
    for column in (
        sa.Column("sop_class_uid", sa.String(), nullable=False, server_default=""),
        sa.Column("series_number", sa.Integer()),
        sa.Column("series_description", sa.String(), nullable=False, server_default=""),
        sa.Column("number", sa.Integer(), nullable=False, server_default=sa.text("0")),
    ):
        op.add_column("images", column)
    op.execute(
        """UPDATE images SET
            sop_class_uid = ifnull(json_extract(header, '$.sop_class_uid'), ''),
            number = CAST(ifnull(json_extract(header, '$.instance_number'), 0) AS INTEGER)
        WHERE file IS NOT NULL AND json_valid(header)"""
    )
    op.create_index(
        "ix_images_held",
        "images",
        [
            "study_id",
            "file",
            "modality",
            "sop_class_uid",
            "series_number",
            "series_description",
            "number",
        ],
        sqlite_where=sa.text("file IS NOT NULL"),
    )


def _add_study_attributes() -> None:
    of_study = sa.ForeignKey("studies.id", ondelete="CASCADE")
    table = op.create_table(
        "study_attributes",
        sa.Column("study_id", sa.Integer(), of_study, primary_key=True),
        *(sa.Column(name, sa.String(), nullable=False) for name in _STUDY_COLUMNS),
    )
    connection = op.get_bind()
    for sources in connection.execute(sa.text(_SOURCES)).partitions(1000):
        rows = []
        for study_id, header in sources:
            columns: dict[str, str] = {}
            with suppress(ValidationError):  # a damaged record leaves them empty
                columns = study_columns(ImageRecord.model_validate_json(header or ""))
            rows.append({"study_id": study_id} | {c: columns.get(c, "") for c in _STUDY_COLUMNS})
        connection.execute(table.insert(), rows)
    for column in ("patient_id", "accession"):
        op.create_index(f"ix_study_attributes_{column}", "study_attributes", [column])
