"""Match QIDO-RS keys in SQL, by the rules of PS3.4 C.2.2.2."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import Any

from fastapi import HTTPException
from sqlalchemy import ColumnElement, Row, and_, func, or_, select, union_all
from sqlalchemy.orm import Session

from densa_node.storage.attributes import STUDY_COLUMNS, comparable_name
from densa_node.storage.rows import Study, StudyAttributes
from densa_node.web.dicomweb.holdings import HOLDERS, IMAGES, Holder

Keys = Mapping[str, str]
"""What is asked for, by DICOM keyword."""

LEVELS = {
    "studies": {"StudyInstanceUID": "study_uid"},
    "series": {
        "SeriesInstanceUID": "series_uid",
        "Modality": "modality",
        "SeriesNumber": "series_number",
        "SeriesDescription": "series_description",
    },
    "instances": {
        "SOPInstanceUID": "sop_uid",
        "SOPClassUID": "sop_class_uid",
        "InstanceNumber": "number",
    },
}
"""The fields of `Instance` that describe each level, its UID first."""
MODALITIES = "ModalitiesInStudy"
MATCHING_KEYS = {level: tuple(fields) for level, fields in LEVELS.items()}
MATCHING_KEYS["studies"] += (*STUDY_COLUMNS, MODALITIES)
MAX_VALUE = 16_384

_FIELDS = {keyword: field for fields in LEVELS.values() for keyword, field in fields.items()}
_BATCH = 250


def matching_studies(session: Session, keys: Keys) -> Iterator[Sequence[Row[Any]]]:
    """The `StudyAttributes` of the studies that may hold a match, newest first, in batches."""
    conditions = [
        _matches(_study_column(keyword), keyword, value)
        for keyword, value in keys.items()
        if keyword in STUDY_COLUMNS
    ]
    own = {keyword: value for keyword, value in keys.items() if keyword in _FIELDS}
    if any(keyword.endswith("InstanceUID") for keyword in own):  # these have indexes
        found = (select(h.table.study_id).where(*_conditions(h, own)) for h in HOLDERS)
        conditions.append(StudyAttributes.study_id.in_(union_all(*found)))
    if MODALITIES in keys:
        conditions.append(_holds({"Modality": keys[MODALITIES]}))
    query = select(StudyAttributes.__table__).where(*conditions, _holds(own))
    query = query.order_by(StudyAttributes.study_id.desc()).execution_options(yield_per=_BATCH)
    with session.execute(query) as rows:  # an open cursor would keep the write-ahead log growing
        yield from rows.partitions()


def matching_instances(session: Session, study_ids: Sequence[int], keys: Keys) -> set[object]:
    """The `source` of each instance of these studies that matches the keys of its own."""
    own = {keyword: value for keyword, value in keys.items() if keyword in _FIELDS}
    sources: set[object] = set()
    for holder in HOLDERS:
        query = holder.held(holder.column("source")).where(Study.id.in_(study_ids))
        sources.update(session.scalars(query.where(*_conditions(holder, own))))
    return sources


def _holds(keys: Keys) -> ColumnElement[bool]:
    """Whether the study has the bytes of one instance that matches all these keys."""
    alternatives = []
    for holder in HOLDERS:
        matching = select(holder.table.study_id).where(*_conditions(holder, keys))
        stored = matching.where(holder.is_stored)
        own = stored.where(holder.table.study_id == StudyAttributes.study_id)
        # Asked once, in the form that an index covers. If it finds nothing, it spares a look-up
        # for every study.
        anywhere = stored if holder is IMAGES else matching
        alternatives.append(and_(anywhere.exists(), own.exists()))
    return or_(*alternatives)


def _conditions(holder: Holder, keys: Keys) -> list[ColumnElement[bool]]:
    return [_matches(holder.column(_FIELDS[key]), key, value) for key, value in keys.items()]


def _study_column(keyword: str) -> ColumnElement[Any]:
    suffix = "_upper" if keyword.endswith("Name") else ""
    return getattr(StudyAttributes, STUDY_COLUMNS[keyword] + suffix)


def _matches(column: ColumnElement[Any], keyword: str, wanted: str) -> ColumnElement[bool]:
    if len(wanted) > MAX_VALUE or "\0" in wanted:
        raise HTTPException(400, f"{keyword} is longer than {MAX_VALUE} characters, or holds NUL")
    if keyword.endswith("UID") or (keyword == "Modality" and not re.search(r"[*?]", wanted)):
        return column.in_(re.split(r"[,\\]", wanted))
    if keyword.endswith(("Date", "Time")):
        return _within(column, keyword, wanted)
    if keyword in ("SeriesNumber", "InstanceNumber"):
        if not re.fullmatch(r"[+-]?[0-9]{1,10}", wanted.strip()):
            raise HTTPException(400, f"{keyword} must be a whole number")
        return column == int(wanted)
    if keyword.endswith("Name"):  # it may go on in another script
        name = comparable_name(wanted)
        return _like(column, name) if name.endswith("*") else _like(column, name, f"{name}=*")
    return _like(column, wanted)


def _like(column: ColumnElement[Any], *patterns: str) -> ColumnElement[bool]:
    return or_(*(column.bool_op("GLOB")(pattern.replace("[", "[[]")) for pattern in patterns))


def _within(column: ColumnElement[Any], keyword: str, wanted: str) -> ColumnElement[bool]:
    first, dash, last = wanted.partition("-")
    last = last if dash else first
    if keyword.endswith("Time"):  # 0900 is 090000
        column = column.concat("000000")
        return (func.length(column) > 6) & column.between(first, last + "~")
    try:
        ends = [date.fromisoformat(day) for day in (first or "00010101", last or "99991231")]
    except ValueError:
        raise HTTPException(400, f"{keyword} is not YYYYMMDD or a range of such") from None
    first, last = (day.isoformat().replace("-", "") for day in ends)
    return column.between(first, last)
