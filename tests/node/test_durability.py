"""What must be on the disk itself before anyone is told, so that a power cut loses nothing."""

import os
from pathlib import Path

import pytest
from sqlalchemy import event

from densa.files import write_atomically
from support.exams import encoded, exam, image

pytestmark = pytest.mark.quick

FULL = 2  # SQLite's PRAGMA synchronous, at which a commit waits for the disk


@pytest.fixture
def synced(monkeypatch):
    """Each fsync in turn: the path, and the file's size or the folder's names at that moment."""
    events, fsync = [], os.fsync

    def record(descriptor):
        path = Path(f"/proc/self/fd/{descriptor}").readlink()
        state = sorted(one.name for one in path.iterdir()) if path.is_dir() else path.stat().st_size
        events.append((path, state))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", record)
    return events


def watch_commits(rig, events, query):
    """Note each commit's level of sync, with what the query finds in it."""

    def record(connection):
        level, found = (
            connection.exec_driver_sql(q).scalar() for q in ("PRAGMA synchronous", query)
        )
        events.append((level, found))

    event.listen(rig.data.ledger._writer, "commit", record)


def test_bytes_name_and_row_are_synced_in_that_order_before_the_answer(rig, synced):
    watch_commits(rig, synced, "SELECT file FROM images")
    rig.send([content := encoded(image())], end=False)
    spool, (name,) = rig.data.spool, rig.data.spool.names()
    assert synced == [(spool.mark_path(name), len(content)), (spool.folder, [name]), (FULL, name)]


@pytest.mark.parametrize(
    "query", ["SELECT count(*) FROM reports", "SELECT count(*) FROM deliveries WHERE sent"]
)
def test_a_report_and_its_leaving_are_synced_before_the_first_byte(site, pacs, query):
    commits = []
    site.send(exam())
    watch_commits(site, commits, query)
    event.listen(site.data.ledger._writer, "commit", lambda _: arrived.append(len(pacs.received)))
    arrived = []
    site.run()
    first = [found for _, found in commits].index(1)
    assert (commits[first][0], arrived[first], len(pacs.received)) == (FULL, 0, 1)


def test_a_file_is_synced_before_it_gets_its_name(tmp_path, synced):
    write_atomically(tmp_path / "report", b"12345")
    (unnamed, size), folder = synced
    assert unnamed.name.startswith(".") and size == 5 and folder == (tmp_path, ["report"])
