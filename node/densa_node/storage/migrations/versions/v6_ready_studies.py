"""Find the studies that are ready, and a study's few marked images, without reading the others."""

import sqlalchemy as sa
from alembic import op

revision = "6"
down_revision = "5"


def upgrade() -> None:
    op.add_column(
        "studies", sa.Column("unexamined", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    for name, mark in (
        ("unexamined", "pending"),
        ("contested", "contested"),
        ("disowned", "disowned"),
    ):
        op.create_index(
            f"ix_images_{name}", "images", ["study_id"], sqlite_where=sa.text(f"{mark} = 1")
        )
    ready = "due_at IS NOT NULL AND lease_id IS NULL AND unexamined = 0"
    op.create_index("ix_studies_ready", "studies", ["age", "due_at"], sqlite_where=sa.text(ready))
