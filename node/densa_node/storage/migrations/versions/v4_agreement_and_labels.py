"""What agreement is split by, where a label came from, and labels that wait for their images."""

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    for column in (
        sa.Column("image_type", sa.String(), nullable=False, server_default=""),
        sa.Column("model", sa.String()),
        sa.Column("reader", sa.String(), nullable=False, server_default=""),
        # Earlier labels count as set by hand, so that no import overwrites one unasked.
        sa.Column("label_imported", sa.Boolean(), nullable=False, server_default=sa.false()),
    ):
        op.add_column("studies", column)
    op.execute(
        """UPDATE studies SET model = json_extract(result, '$.model'), image_type = CASE
            WHEN json_extract(result, '$.notes') LIKE '%from synthetic 2D%' THEN 'synthetic'
            WHEN json_extract(result, '$.notes') LIKE '%from implant-d%' THEN 'implant-displaced'
            ELSE '2d' END
        WHERE category IS NOT NULL AND json_valid(result)"""
    )
    _replace_indexes()
    op.create_table(
        "early_labels",
        sa.Column("accession", sa.String(), primary_key=True),
        sa.Column("may_lack_zeros", sa.Boolean(), nullable=False),
        sa.Column("patient_id", sa.String(), nullable=False),
        sa.Column("label", sa.String(), nullable=False),
        sa.Column("reader", sa.String(), nullable=False),
        sa.Column("keep", sa.Boolean(), nullable=False),
        sa.Column("received_at", sa.Double(), nullable=False, index=True),
    )
    op.create_table(
        "label_files",
        sa.Column("name", sa.String(), primary_key=True),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("modified_at", sa.Double(), nullable=False),
        sa.Column("is_useful", sa.Boolean(), nullable=False),
        sa.Column("message", sa.String(), nullable=False),
    )


def _replace_indexes() -> None:
    op.drop_index("ix_studies_label")
    op.drop_index("ix_studies_mix")
    splits = ["model", "scanner", "image_type", "reader", "study_date", "senders", "trial"]
    is_labelled = sa.text("label IS NOT NULL")
    op.create_index(
        "ix_studies_label", "studies", ["label", "category", *splits], sqlite_where=is_labelled
    )
    op.create_index(
        "ix_studies_mix",
        "studies",
        ["study_date", "scanner", "category", "model", "label", "trial"],
    )
