"""The triggers that keep `Study.unexamined`, whichever code changes an image.

SQLite cannot rebuild a table that a trigger names. So an upgrade drops them before its
migrations, and makes them again afterwards.
"""

from sqlalchemy import Connection

_HAS_PENDING = "EXISTS (SELECT 1 FROM images WHERE study_id = studies.id AND pending = 1)"
_CORRECT = f"UPDATE studies SET unexamined = {_HAS_PENDING} WHERE unexamined != {_HAS_PENDING}"
_TRIGGERS = {
    "image_added": ("INSERT", "NEW"),
    "image_changed": ("UPDATE OF pending", "NEW"),
    "image_removed": ("DELETE", "OLD"),
}


def drop_triggers(connection: Connection) -> None:
    for name in _TRIGGERS:
        connection.exec_driver_sql(f"DROP TRIGGER IF EXISTS {name}")


def create_triggers(connection: Connection) -> None:
    """Also make up for whatever has changed without them."""
    connection.exec_driver_sql(_CORRECT)
    for name, (event, row) in _TRIGGERS.items():
        step = f"{_CORRECT} AND id = {row}.study_id"
        connection.exec_driver_sql(
            f"CREATE TRIGGER {name} AFTER {event} ON images BEGIN {step}; END"
        )
