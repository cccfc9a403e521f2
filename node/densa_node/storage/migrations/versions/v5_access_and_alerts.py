"""Roles and tokens, the exams of deleted studies, and what syslog and the admins were sent."""

import sqlalchemy as sa
from alembic import op

revision = "5"
down_revision = "4"


def upgrade() -> None:
    for table in ("users", "logins"):  # until now, everyone could do everything
        op.add_column(table, sa.Column("role", sa.String(), nullable=False, server_default="admin"))
    op.create_table(
        "tokens",
        sa.Column("name", sa.String(), primary_key=True),
        sa.Column("role", sa.String(), nullable=False),
        sa.Column("secret_hash", sa.String(), nullable=False, unique=True),
        sa.Column("created_at", sa.Double(), nullable=False),
    )
    op.create_index("ix_audit_study_id", "audit", ["study_id"])
    op.create_table(
        "deleted_studies",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("study_uid", sa.String(), nullable=False),
        sa.Column("accession", sa.String(collation="NOCASE"), nullable=False),
        sa.Column("study_date", sa.Date()),
    )
    op.create_table(
        "syslog_positions",
        sa.Column("address", sa.String(), primary_key=True),
        sa.Column("last_id", sa.Integer(), nullable=False),
    )
    op.create_table(
        "announced_problems",
        sa.Column("channel", sa.String(), primary_key=True),
        sa.Column("kind", sa.String(), primary_key=True),
        sa.Column("subject", sa.String(), primary_key=True),
        sa.Column("studies", sa.Integer(), nullable=False),
        sa.Column("announced_at", sa.Double(), nullable=False),
    )
