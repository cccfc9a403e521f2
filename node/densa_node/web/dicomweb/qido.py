"""QIDO-RS (PS3.18 10.6) over what the node holds."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date
from fnmatch import fnmatchcase
from itertools import islice

from fastapi import APIRouter, HTTPException, Request, Response
from pydicom.datadict import keyword_for_tag, tag_for_keyword
from pydicom.dataset import Dataset
from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from densa.dicom.values import texts
from densa.reports.header import identity_of, item
from densa_node.storage.rows import SHADOWS_REAL_STUDY, Study
from densa_node.web.dicomweb.holdings import (
    IMAGE_IS_HELD,
    REPORT_IS_HELD,
    DicomJson,
    Instance,
    holding,
    instances_of,
    retrieve_url,
)
from densa_node.web.services import TheNode
from densa_node.workflow.exams import readable_exam_of

router = APIRouter()

MAX_RESULTS = 1000
_LEVELS = ("studies", "series", "instances")
_UIDS = {
    "StudyInstanceUID": "study_uid",
    "SeriesInstanceUID": "series_uid",
    "SOPInstanceUID": "sop_uid",
}
_TEXTS = {
    "PatientID": Study.patient_id,
    "PatientName": Study.patient_name,
    "AccessionNumber": Study.accession,
}
MATCHING_KEYS = {
    "studies": (
        "StudyInstanceUID",
        *_TEXTS,
        "StudyDate",
        "StudyTime",
        "StudyID",
        "StudyDescription",
        "ReferringPhysicianName",
        "ModalitiesInStudy",
    ),
    "series": ("SeriesInstanceUID", "Modality"),
    "instances": ("SOPInstanceUID", "SOPClassUID", "InstanceNumber"),
}


@router.get("/studies")
@router.get("/series")
@router.get("/instances")
@router.get("/studies/{StudyInstanceUID}/series")
@router.get("/studies/{StudyInstanceUID}/instances")
@router.get("/studies/{StudyInstanceUID}/series/{SeriesInstanceUID}/instances")
def search(request: Request, node: TheNode) -> Response:
    depth = _LEVELS.index(request.url.path.rpartition("/")[2]) + 1
    keys, ignored, offset, limit = _parse(request, depth)
    with node.data.ledger.reading() as session:
        matches = (
            result
            for result in _candidates(request, session, depth, keys)
            if all(_matches(result, keyword, wanted) for keyword, wanted in keys.items())
        )
        page = list(islice(matches, offset, offset + limit + 1))
    warnings = [f"these keys are not matched on: {', '.join(ignored)}"] if ignored else []
    if len(page) > limit:
        warnings.append("There are additional results that can be requested")
    headers = {"Warning": ", ".join(f'299 densa "{text}"' for text in warnings)} if warnings else {}
    if not page[:limit]:
        return Response(status_code=204, headers=headers)
    return DicomJson([result.to_json_dict() for result in page[:limit]], headers=headers)


def _parse(request: Request, depth: int) -> tuple[dict[str, str], list[str], int, int]:
    supported = [key for level in _LEVELS[:depth] for key in MATCHING_KEYS[level]]
    keys, ignored, paging = {}, [], {"offset": 0, "limit": MAX_RESULTS}
    for name, value in {**request.query_params, **request.path_params}.items():
        keyword = keyword_for_tag(int(name, 16)) if re.fullmatch("[0-9a-fA-F]{8}", name) else name
        if name in paging:
            if not re.fullmatch("[0-9]{1,9}", value):
                raise HTTPException(400, f"{name} must be a whole number")
            paging[name] = int(value)
        elif name in ("includefield", "fuzzymatching"):
            continue
        elif not (keyword and tag_for_keyword(keyword)):
            raise HTTPException(400, "a query key is not a DICOM attribute")
        elif value.strip("*") and keyword in supported:
            keys[keyword] = value
        elif value.strip("*"):
            ignored.append(keyword)
    return keys, ignored, paging["offset"], min(paging["limit"], MAX_RESULTS)


def _narrowed(keys: dict[str, str]) -> Iterator[ColumnElement[bool]]:
    """Conditions that let the ledger's indexes pass over most of what `_matches` would refuse."""
    for keyword, value in keys.items():
        if keyword in _UIDS:
            yield holding(_UIDS[keyword], re.split(r"[,\\]", value))
        elif keyword == "PatientName":
            pattern = re.sub(r"([/%_])", r"/\1", value.upper().rstrip("^"))
            yield Study.patient_name.like(pattern.translate({42: "%", 63: "_"}) + "%", "/")
        elif keyword in _TEXTS and (start := re.split(r"[*?]", value)[0]):
            yield _TEXTS[keyword].between(start, start + "\U0010ffff")
        elif keyword == "StudyDate":
            first, last = _range(value)
            try:
                ends = (
                    date.fromisoformat(first or "00010101"),
                    date.fromisoformat(last or "99991231"),
                )
            except ValueError:
                raise HTTPException(400, "StudyDate is not YYYYMMDD or a range of such") from None
            yield Study.study_date.between(*ends)


def _candidates(
    request: Request, session: Session, depth: int, keys: dict[str, str]
) -> Iterator[Dataset]:
    held = Study.images.any(IMAGE_IS_HELD) | Study.reports.any(REPORT_IS_HELD)
    query = (
        select(Study).where(*_narrowed(keys), held, ~SHADOWS_REAL_STUDY).order_by(Study.id.desc())
    )
    for studies in session.scalars(query.execution_options(yield_per=50)).partitions():
        members = defaultdict(list)
        for instance in instances_of(session, [study.id for study in studies]):
            members[instance.study_id].append(instance)
        for study in studies:
            if (exam := readable_exam_of(study)).copies:
                yield from _describe(
                    request, identity_of(exam.source), members[study.id], (), depth
                )


def _describe(
    request: Request, above: Dataset, members: Sequence[Instance], path: tuple[str, ...], depth: int
) -> Iterator[Dataset]:
    """A result for each entity at `depth`, carrying the attributes of those above it."""
    keyword, column = list(_UIDS.items())[len(path)]
    groups = defaultdict(list)
    for instance in members:
        groups[getattr(instance, column)].append(instance)
    for uid, group in groups.items():
        own = [
            item(
                ModalitiesInStudy=sorted({instance.modality for instance in group}),
                NumberOfStudyRelatedSeries=len({instance.series_uid for instance in group}),
                NumberOfStudyRelatedInstances=len(group),
            ),
            item(Modality=group[0].modality, NumberOfSeriesRelatedInstances=len(group)),
            item(SOPClassUID=group[0].sop_class_uid, InstanceNumber=group[0].number),
        ][len(path)]
        result = item(**{keyword: uid}, RetrieveURL=retrieve_url(request, *path, uid))
        result.update({element.tag: element for element in (*above, *own, *result)})
        if len(path) + 1 == depth:
            yield result
        else:
            yield from _describe(request, result, group, (*path, uid), depth)


def _matches(result: Dataset, keyword: str, wanted: str) -> bool:
    """PS3.4 C.2.2.2: UID lists, ranges, and wildcards. Names ignore case."""
    values = texts(result, keyword)
    if keyword.endswith("UID") or keyword == "ModalitiesInStudy":
        return bool(set(values) & set(re.split(r"[,\\]", wanted)))
    if keyword in ("StudyDate", "StudyTime"):
        first, last = _range(wanted)
        return any(first <= value and value[: len(last)] <= last for value in values)
    if keyword.endswith("Name"):
        values, wanted = [v.upper().rstrip("^") for v in values], wanted.upper().rstrip("^")
    return any(fnmatchcase(value, wanted.replace("[", "[[]")) for value in values)


def _range(value: str) -> tuple[str, str]:
    first, dash, last = value.partition("-")
    return first, last if dash else first
