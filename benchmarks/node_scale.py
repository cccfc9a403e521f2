"""The node under load: a long run, many senders, and a large ledger."""

import sqlite3
import statistics
import subprocess
import tarfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import requests

from densa.protocol.work import Worker
from densa.settings import Settings
from densa_node.retraining.models import Models
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.upgrade import upgrade as upgrade_ledger
from densa_node.workflow.queue import WorkQueue
from harness import HEADERS, SMALL_SIZE, Server, densa, drawn_exam, scratch, storescu, write_study
from support.ports import free_port
from support.processes import DENSA

_OWN = {
    "id": "NULL",
    "study_id": "i",
    "study_uid": "'1.' || i",
    "series_uid": "'2.' || i || '.' || id",
    "sop_uid": "'3.' || i || '.' || id",
}
"""What a copied image or report has of its own."""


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
        seconds = dict.fromkeys((3, 30), 0.0)
        for count in (3, 30, 30, 3):  # in this order, a drift of the machine's speed cancels
            seconds[count] += _burst(node, 30, count, (4096, 3328)) / 2
        for count, mean in seconds.items():
            yield f"{count} senders, 30 full-size studies | {mean:.3f} s a study"


def large_study() -> Iterator[str]:
    """The node's CPU time for one study whose images come in a request each, until its report."""
    with densa("--quiet-seconds", 2) as node, requests.Session() as session:
        _burst(node, 3, 3)
        kind = 'multipart/related; type="application/dicom"; boundary=cut-here'
        session.headers.update(HEADERS | {"Content-Type": kind})
        head = b"--cut-here\r\nContent-Type: application/dicom\r\n\r\n"

        def send(_: int, files: list[Path]) -> bool:
            bodies = (head + file.read_bytes() + b"\r\n--cut-here--\r\n" for file in files)
            return all(session.post(f"{node.url}/dicom-web/studies", body).ok for body in bodies)

        for count in (200, 2000):
            with scratch() as folder:
                study = write_study(drawn_exam("raw", (192, 156)) * (count // 4), folder)
                before = sum(node.process.cpu_times()[:2])
                node.timed([study], send)
                yield f"{count} images | {sum(node.process.cpu_times()[:2]) - before:.1f} s"


def claiming() -> Iterator[str]:
    """One claim, while every study in the queue still has its images to examine."""
    worker = Worker(name="benchmark", device="cpu", slots=1, batch=4)
    for count in (100, 20_000):
        with scratch() as folder:
            with densa(
                "--broker", f"redis://127.0.0.1:{free_port()}", data=folder / "data"
            ) as node:
                storescu(
                    node.port, sorted(write_study(drawn_exam("raw", SMALL_SIZE), folder).iterdir())
                )
            data = DataFolder(Settings(data_dir=folder / "data"))
            changes = {
                "studies": {"id": "i", "due_at": "1"},
                "images": {**_OWN, "file": _OWN["sop_uid"]},
            }
            _copy_first_study(data.ledger.path, 2, count, changes)
            queue, times = WorkQueue(data, Models(data).active), []
            for _ in range(50):
                start = time.perf_counter()
                assert queue.claim(worker)
                times.append(time.perf_counter() - start)
            yield f"{count:,} studies queued | {1000 * statistics.median(times):.1f} ms"


def _copy_first_study(
    ledger: Path, first: int, last: int, changes: dict[str, dict[str, str]]
) -> None:
    """Copy its rows in these tables, with columns changed by SQL in which `i` is the new study."""
    numbers = (
        f"WITH RECURSIVE n(i) AS (SELECT {first} UNION ALL SELECT i + 1 FROM n WHERE i < {last})"
    )
    with closing(sqlite3.connect(ledger)) as connection, connection:
        for table, changed in changes.items():
            names = [column[1] for column in connection.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(changed.get(name, name) for name in names)
            model = f"SELECT * FROM {table} WHERE {'id' if table == 'studies' else 'study_id'} = 1"
            insert = f"INSERT INTO {table} SELECT {values} FROM n CROSS JOIN model"
            connection.execute(f"{numbers}, model AS MATERIALIZED ({model}) {insert}")


def upgrade() -> Iterator[str]:
    """A ledger of 0.1.0 with 50,000 more studies, whose images are purged."""
    with scratch() as folder:
        with tarfile.open(
            Path(__file__).parents[1] / "tests/node/released/0.1.0.tar.xz"
        ) as archive:
            archive.extractall(folder, filter="data")
        path = folder / "data/ledger.sqlite"
        changes = {
            "studies": {
                "id": "i",
                "key": "'K' || i",
                "study_uid": "'1.' || i",
                "patient_id": "'P' || i",
            },
            "images": {**_OWN, **dict.fromkeys(("file", "features", "thumbnail"), "NULL")},
            "reports": {**_OWN, "packed": "iif(format = 'scorecard', NULL, packed)"},
        }
        _copy_first_study(path, 101, 50_100, changes)
        size, start = path.stat().st_size, time.perf_counter()
        upgrade_ledger(path)
        yield f"{size / 1e9:.1f} GB | {time.perf_counter() - start:.0f} s"


def _grow(data: Path, first: int, last: int) -> None:
    """Copies of the ledger's first study, which the node made, with its images, result and
    report. They are a hundred a day back from today, and the last 5,000 still have their files."""
    day = f"date('now', '-' || (({last} - i) / 100) || ' days')"
    patient = {"patient_id": "'P' || (i * 7919 % 300000)", "accession": "'A' || i"}
    changes: dict[str, dict[str, str]] = {
        "studies": {
            **patient,
            "id": "i",
            "study_uid": "'1.' || i",
            "patient_name": "'NAME^' || i",
            "study_date": day,
            "scanner": "'ROOM ' || (i % 4)",
            "state": "iif(i % 50, 'delivered', 'not_assessed')",
            "category": "char(97 + i % 7 % 4)",
            "label": "iif(i % 5, NULL, char(97 + i % 11 % 4))",
            "reader": "'READER ' || (i % 6)",
            "purged": "1",
        },
        "study_attributes": {
            **patient,
            **dict.fromkeys(("patient_name", "patient_name_upper"), "'NAME^' || i"),
            "study_id": "i",
            "date": f"replace({day}, '-', '')",
            "description": "iif(i % 9, 'MAMMO SCREENING BILATERAL', 'MAMMO DIAGNOSTIC LEFT')",
        },
        "images": {
            **_OWN,
            "file": f"iif(i > {last} - 5000, 'absent-' || i || '-' || id, NULL)",
            **dict.fromkeys(("features", "thumbnail"), "NULL"),
        },
        "reports": _OWN,
    }
    _copy_first_study(data / "ledger.sqlite", first, last, changes)


def ledger() -> Iterator[str]:
    paths = (
        "/",
        "/api/studies?q=A31337",
        "/api/studies?q=A",
        "/?q=NAME 31337",
        "/?q=NAME",
        "/audit?study=A31337",
        "/api/studies?patient_id=P77",
        "/api/studies?state=not_assessed&date_from=2015-01-01",
        "/api/studies?q=P1&state=failed",
        "/api/studies?offset=400000",
        "/overview",
        "/metrics",
        "/api/agreement",
        "/api/studies?label=d&category=a&scanner=ROOM 1&month=2020-01",
        "/studies/31337",
        "/dicom-web/studies?limit=50",
        "/dicom-web/studies?AccessionNumber=DEMO&limit=1",
        "/dicom-web/studies?PatientName=*NOBODY*",
        "/dicom-web/studies",
        "/dicom-web/studies?StudyDescription=*DIAGNOSTIC*",
        "/dicom-web/studies?StudyDescription=*BIOPSY*",
        "/dicom-web/studies?StudyDate=-20260101&ModalitiesInStudy=MG",
        "/dicom-web/studies?ModalitiesInStudy=CT",
        "/dicom-web/studies?StudyTime=2300-",
        "/dicom-web/series?SeriesDescription=*NOTHING*",
        "/dicom-web/series?Modality=SR",
        "/dicom-web/instances?InstanceNumber=99",
        "/dicom-web/studies/1.31337/series",
        "/dicom-web/studies?offset=10000&limit=100",
    )
    with scratch() as data:
        with densa(data=data) as node:
            _burst(node, 1, 1)
        for first, last in ((2, 50_000), (51_001, 501_000)):
            _grow(data, first, last)
            with densa(data=data) as node:
                _burst(node, 3, 3)
                yield f"{last // 50_000 * 50_000:,} studies | {_burst(node, 60, 3):.3f} s a small study"
                for path in paths if first > 2 else ():
                    yield f"GET {path} | {statistics.median(_get(node, path) for _ in range(3)):.0f} ms"
        with densa(data=data) as node, scratch() as copy:
            yield f"the CSV of all studies | {_get(node, '/api/studies.csv') / 1000:.0f} s"
            size, start = (data / "ledger.sqlite").stat().st_size, time.perf_counter()
            subprocess.run(
                [*DENSA, "backup", copy, "--data-dir", data], check=True, capture_output=True
            )
            yield f"backup of {size / 1e9:.1f} GB | {time.perf_counter() - start:.0f} s"


def _get(node: Server, path: str) -> float:
    start = time.perf_counter()
    requests.get(node.url + path, headers=HEADERS).raise_for_status()
    return 1000 * (time.perf_counter() - start)
