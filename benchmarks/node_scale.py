"""The node under load: a long run, many senders, and a large ledger."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import requests
from sqlalchemy import text

from densa.settings import Settings
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.rows import Image, ReportRow, Row, Study, StudyAttributes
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
    """Copies of the ledger's first study, which the node made, with its images, result and
    report. They are a hundred a day back from today, and the last 5,000 still have their files."""
    ledger = DataFolder(Settings(data_dir=data)).ledger
    numbers = (
        f"WITH RECURSIVE n(i) AS (SELECT {first} UNION ALL SELECT i + 1 FROM n WHERE i < {last})"
    )
    day = f"date('now', '-' || (({last} - i) / 100) || ' days')"
    patient = {"patient_id": "'P' || (i * 7919 % 300000)", "accession": "'A' || i"}
    own = {"id": "NULL", "study_id": "i", "study_uid": "'1.' || i"}
    own |= {"series_uid": "'2.' || i || '.' || id", "sop_uid": "'3.' || i || '.' || id"}
    changes: dict[type[Row], dict[str, str]] = {
        Study: {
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
        StudyAttributes: {
            **patient,
            **dict.fromkeys(("patient_name", "patient_name_upper"), "'NAME^' || i"),
            "study_id": "i",
            "date": f"replace({day}, '-', '')",
            "description": "iif(i % 9, 'MAMMO SCREENING BILATERAL', 'MAMMO DIAGNOSTIC LEFT')",
        },
        Image: {
            **own,
            "file": f"iif(i > {last} - 5000, 'absent-' || i || '-' || id, NULL)",
            **dict.fromkeys(("features", "thumbnail"), "NULL"),
        },
        ReportRow: own,
    }
    with ledger.writing() as session:
        for row, changed in changes.items():
            names = [column.name for column in row.__table__.columns]
            values = ", ".join(changed.get(name, name) for name in names)
            model = f"SELECT * FROM {row.__tablename__} WHERE {'id' if row is Study else 'study_id'} = 1"
            insert = f"INSERT INTO {row.__tablename__} ({', '.join(names)})"
            session.execute(
                text(
                    f"{numbers}, model AS MATERIALIZED ({model}) {insert} SELECT {values} FROM n CROSS JOIN model"
                )
            )
    ledger.close()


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


def _get(node: Server, path: str) -> float:
    start = time.perf_counter()
    requests.get(node.url + path, headers=HEADERS).raise_for_status()
    return 1000 * (time.perf_counter() - start)
