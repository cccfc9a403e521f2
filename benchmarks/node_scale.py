"""The node under load: a long run, many senders, and a large ledger."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import requests
from sqlalchemy import text

from densa.settings import Settings
from densa_node.storage.data_folder import DataFolder, prepare
from harness import HEADERS, SMALL_SIZE, Server, densa, drawn_exam, scratch, storescu, write_study


def _burst(node: Server, count: int, senders: int, shape: tuple[int, int] = SMALL_SIZE) -> float:
    """Seconds a study."""
    with scratch() as folder:
        studies = [write_study(drawn_exam("raw", shape), folder) for _ in range(count)]
        return node.timed(studies, storescu, senders) / count


def memory() -> Iterator[str]:
    """Proportional set size of the node and its pool. Each round has some full-size studies."""
    with densa() as node:
        for done in range(500, 2001, 500):
            _burst(node, 497, 3, (384, 312))
            _burst(node, 3, 3, (4096, 3328))
            family = node.process, *node.process.children()
            yield f"after {done} studies | {sum(p.memory_full_info().pss for p in family) / 1e6:,.0f} MB"


def senders() -> Iterator[str]:
    with densa() as node:
        _burst(node, 3, 3)
        for count in (3, 30):
            yield f"{count} senders, 30 full-size studies | {_burst(node, 30, count, (4096, 3328)):.3f} s a study"


def _grow(data: Path, first: int, last: int) -> None:
    """Finished studies with four images each, a hundred a day back from today."""
    prepare(Settings(data_dir=data))
    ledger = DataFolder(Settings(data_dir=data)).ledger
    numbers = (
        f"WITH RECURSIVE n(i) AS (SELECT {first} UNION ALL SELECT i + 1 FROM n WHERE i < {last})"
    )
    with ledger.writing() as session:
        for statement in (
            "INSERT INTO studies (id, study_uid, patient_id, patient_name, accession, study_date,"
            " scanner, senders, received_at, state, age, attempts, category, issue, keep, trial, purged, cited, finished_at)"
            " SELECT i, '1.' || i, 'P' || (i * 7919 % 300000), 'NAME^' || i,"
            " 'A' || i, date('now', '-' || (i % 5000) || ' days'), 'ROOM ' || (i % 4), '[]', 0,"
            " iif(i % 50, 'delivered', 'not_assessed'), 0, 0, char(97 + i % 7 % 4), 1, 0, 0, 1, '[]', 0 FROM n",
            "INSERT INTO images (study_id, study_uid, series_uid, sop_uid, modality, header,"
            " received_at, pending, age, attempts) SELECT i, '1.' || i, '2.' || i,"
            " '3.' || i || '.' || column1, 'MG', '{}', 0, 0, 0, 0 FROM n, (VALUES (1), (2), (3), (4))",
        ):
            session.execute(text(f"{numbers} {statement}"))
    ledger.close()


def ledger() -> Iterator[str]:
    paths = (
        "/",
        "/api/studies?q=A31337",
        "/api/studies?q=A",
        "/api/studies?patient_id=P77",
        "/api/studies?state=not_assessed&date_from=2015-01-01",
        "/api/studies?q=P1&state=failed",
        "/api/studies?offset=400000",
        "/overview",
        "/metrics",
        "/dicom-web/studies?limit=50",
        "/dicom-web/studies?AccessionNumber=DEMO&limit=1",
        "/dicom-web/studies?PatientName=*NOBODY*",
    )
    with scratch() as data:
        for first, last in ((1, 50_000), (51_001, 501_000)):
            _grow(data, first, last)
            with densa(data=data) as node:
                _burst(node, 3, 3)
                yield f"{last // 50_000 * 50_000:,} studies | {_burst(node, 60, 3):.3f} s a small study"
                for path in paths if first > 1 else ():
                    yield f"GET {path} | {statistics.median(_get(node, path) for _ in range(3)):.0f} ms"


def _get(node: Server, path: str) -> float:
    start = time.perf_counter()
    requests.get(node.url + path, headers=HEADERS).raise_for_status()
    return 1000 * (time.perf_counter() - start)
