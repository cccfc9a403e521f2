"""Copies of images, conflicts that stay until resolved, and what each destination may have."""

import time

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"

_UNCHANGED = (
    "id, study_uid, patient_id, patient_name, accession, study_date, scanner, senders, "
    "received_at, age, state, reason, due_at, lease_id, attempts, result, category, borderline, "
    "issue, seconds_to_result, label, keep"
)
_STUDY_INDEXES = {
    "accession": (["accession"], None),
    "patient_id": (["patient_id"], None),
    "state": (["state"], None),
    "study_date": (["study_date"], None),
    "study_uid": (["study_uid"], None),
    "state_date": (["state", "study_date"], None),
    "mix": (["study_date", "scanner", "category"], None),
    "due": (["due_at"], "due_at IS NOT NULL"),
    "label": (["label", "category"], "label IS NOT NULL"),
    "lease": (["lease_id"], "lease_id IS NOT NULL"),
    "purge": (["state", "finished_at"], "purged = 0 AND keep = 0"),
    "finished": (["finished_at"], "keep = 0"),
}


def upgrade() -> None:
    _rebuild_studies()
    _add_tables()
    _convert_images()
    _convert_deliveries()
    # A report under an identity in doubt is withdrawn, and a conflict with a trial ends.
    op.execute(
        """UPDATE studies SET state = 'waiting', due_at = received_at, finished_at = NULL,
            reason = NULL, chosen = NULL
        WHERE (state = 'conflict') != (id IN (SELECT study_id FROM images WHERE contested))"""
    )


def _rebuild_studies() -> None:
    """Written out, because Alembic's batch mode would lose the collations."""
    op.create_table(
        "studies_2",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("study_uid", sa.String(), nullable=False),
        sa.Column("patient_id", sa.String(collation="NOCASE"), nullable=False),
        sa.Column("patient_name", sa.String(), nullable=False),
        sa.Column("accession", sa.String(collation="NOCASE"), nullable=False),
        sa.Column("study_date", sa.Date()),
        sa.Column("scanner", sa.String(), nullable=False),
        sa.Column("senders", sa.JSON(), nullable=False),
        sa.Column("received_at", sa.Double(), nullable=False),
        sa.Column("age", sa.Integer(), nullable=False),
        sa.Column("trial", sa.Boolean(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("reason", sa.String()),
        sa.Column("note", sa.String()),
        sa.Column("due_at", sa.Double()),
        sa.Column("lease_id", sa.String(), sa.ForeignKey("leases.id", ondelete="SET NULL")),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("chosen", sa.JSON(none_as_null=True)),
        sa.Column("cited", sa.JSON(), nullable=False),
        sa.Column("result", sa.String()),
        sa.Column("category", sa.String()),
        sa.Column("borderline", sa.String()),
        sa.Column("issue", sa.Integer(), nullable=False),
        sa.Column("seconds_to_result", sa.Double()),
        sa.Column("finished_at", sa.Double()),
        sa.Column("purged", sa.Boolean(), nullable=False),
        sa.Column("label", sa.String()),
        sa.Column("keep", sa.Boolean(), nullable=False),
        sqlite_autoincrement=True,
    )
    # A state that had no retention starts its time now, so that the upgrade purges nothing.
    copy = f"""
        WITH s AS (
            SELECT *, NOT EXISTS (
                SELECT 1 FROM images WHERE study_id = studies.id AND +file IS NOT NULL
            ) AS purged FROM studies
        )
        INSERT INTO studies_2 ({_UNCHANGED}, trial, purged, finished_at, chosen, cited)
        SELECT {_UNCHANGED}, senders = '["CONSOLE"]', purged,
            CASE WHEN state = 'waiting' THEN NULL
                WHEN purged THEN (SELECT max(at) FROM events WHERE study_id = s.id)
                ELSE coalesce(settled_at, :now) END,
            CASE WHEN json_valid(chosen) THEN (
                SELECT json_group_array(id) FROM images
                WHERE study_id = s.id AND +sop_uid IN (SELECT value FROM json_each(s.chosen))
            ) END,
            CASE WHEN json_valid(result) THEN (
                SELECT json_group_array(id) FROM images
                WHERE study_id = s.id AND +sop_uid IN (
                    SELECT json_extract(value, '$.sop_uid') FROM json_each(s.result, '$.images')
                    WHERE s.category IS NULL OR json_extract(value, '$.used')
                )
            ) ELSE '[]' END
        FROM s"""
    op.execute(sa.text(copy).bindparams(now=time.time()))
    op.drop_table("studies")
    op.rename_table("studies_2", "studies")
    for name, (columns, condition) in _STUDY_INDEXES.items():
        where = sa.text(condition) if condition else None
        op.create_index(f"ix_studies_{name}", "studies", columns, sqlite_where=where)


def _add_tables() -> None:
    note = sa.ForeignKey("images.id", ondelete="CASCADE")
    op.create_table(
        "rejections",
        sa.Column("note_id", sa.Integer(), note, primary_key=True),
        sa.Column("sop_uid", sa.String(), primary_key=True, index=True),
    )
    op.create_table(
        "destinations",
        sa.Column("name", sa.String(), primary_key=True),
        sa.Column("rules", sa.JSON(), nullable=False),
    )
    op.create_table(
        "pulls",
        sa.Column("study_uid", sa.String(), primary_key=True),
        sa.Column("expires_at", sa.Double(), nullable=False),
    )


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())


def _convert_images() -> None:
    # Renamed, where dropping a column would rewrite the largest table.
    op.execute("ALTER TABLE images RENAME COLUMN fault TO failure")
    op.execute("ALTER TABLE images RENAME COLUMN reason TO exclusion")
    op.add_column("images", sa.Column("checksum", sa.String()))
    op.add_column("images", sa.Column("cause", sa.String()))
    op.add_column("images", _flag("replaced"))
    op.add_column("images", _flag("contested"))
    op.add_column("images", _flag("disowned"))
    op.add_column(
        "images", sa.Column("retry_at", sa.Double(), nullable=False, server_default=sa.text("0"))
    )
    for statement in (
        """UPDATE images SET header = json_set(header, '$.instance_number', 0)
        WHERE json_valid(header)
            AND NOT abs(coalesce(json_extract(header, '$.instance_number'), 1e99)) < 2147483648""",
        "UPDATE images SET failure = NULL WHERE failure LIKE 'purged before the model changed%'",
        """UPDATE images SET cause = CASE WHEN failure LIKE 'file cannot be read%' THEN 'file'
            WHEN failure LIKE '%(3 attempts)' OR failure = 'the network overflowed' THEN 'worker'
            ELSE 'image' END
        WHERE failure IS NOT NULL""",
        """UPDATE images SET header = json_set(header, '$.viewable', json('false'),
            '$.reason', coalesce(json_extract(header, '$.reason'), exclusion))
        WHERE exclusion LIKE 'the study is older%' AND json_valid(header)""",
        # A conflict stays although its other study was deleted, unless a trial caused it.
        """WITH real AS (
            SELECT images.id, sop_uid, exclusion FROM images JOIN studies ON studies.id = study_id
            WHERE NOT trial AND (exclusion LIKE 'conflict%'
                OR sop_uid IN (SELECT sop_uid FROM images GROUP BY sop_uid HAVING count(*) > 1))
        )
        UPDATE images SET contested = 1 WHERE id IN (
            SELECT id FROM real
            WHERE sop_uid IN (SELECT sop_uid FROM real GROUP BY sop_uid HAVING count(*) > 1)
                OR (SELECT count(*) FROM images WHERE images.sop_uid = real.sop_uid) = 1
        )""",
        "UPDATE images SET exclusion = NULL WHERE exclusion IS NOT NULL",
    ):
        op.execute(statement)


def _convert_deliveries() -> None:
    op.add_column("reports", sa.Column("rejects_id", sa.Integer()))
    op.add_column("deliveries", _flag("sent"))
    op.drop_index("ix_deliveries_due", "deliveries")
    op.create_index(
        "ix_deliveries_due",
        "deliveries",
        ["destination", "attempts", "due_at"],
        sqlite_where=sa.text("due_at IS NOT NULL"),
    )
    for statement in (
        """INSERT INTO destinations SELECT DISTINCT destination, json_object('address', destination)
        FROM deliveries""",
        # Resend used to forget that a report had been delivered; the timeline did not.
        """UPDATE deliveries SET sent = 1
        WHERE delivered_at IS NOT NULL OR error NOT LIKE 'cannot connect%' OR EXISTS (
            SELECT 1 FROM reports JOIN events USING (study_id)
            WHERE reports.id = report_id AND instr(text, 'Delivered to ' || destination) = 1
        )""",
        # Where a superseded report arrived after its successor, the successor goes again.
        """UPDATE deliveries SET due_at = delivered_at, delivered_at = NULL WHERE id IN (
            SELECT newer.id FROM studies
            JOIN reports AS now ON now.study_id = studies.id AND now.issue = studies.issue
            JOIN reports AS old ON old.study_id = studies.id AND old.issue < studies.issue
            JOIN deliveries AS newer ON newer.report_id = now.id
            JOIN deliveries AS older ON older.report_id = old.id
            WHERE studies.issue > 1 AND now.packed IS NOT NULL
                AND older.destination = newer.destination
                AND older.delivered_at > newer.delivered_at
        )""",
    ):
        op.execute(statement)
