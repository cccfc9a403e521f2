"""QIDO-RS (PS3.18 10.6) over what the node holds."""

import re
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from fastapi import APIRouter, HTTPException, Request, Response
from pydicom.datadict import dictionary_VR, keyword_for_tag, tag_for_keyword
from sqlalchemy import Row
from sqlalchemy.orm import Session

from densa_node.admin.audit import note_search
from densa_node.storage.attributes import STUDY_COLUMNS
from densa_node.web.auth import Actor
from densa_node.web.dicomweb.holdings import DicomJson, Instance, instances_of, retrieve_url
from densa_node.web.dicomweb.matching import (
    LEVELS,
    MATCHING_KEYS,
    MODALITIES,
    Keys,
    matching_instances,
    matching_studies,
)
from densa_node.web.services import TheNode

router = APIRouter()

MAX_RESULTS = 1000
_NAME_GROUPS = ("Alphabetic", "Ideographic", "Phonetic")


class _Match(NamedTuple):
    attributes: Row[Any]
    levels: tuple[Sequence[Instance], ...]
    """The instances of its study, then of its series, then itself, as far as its own level."""


@router.get("/studies")
@router.get("/series")
@router.get("/instances")
@router.get("/studies/{StudyInstanceUID}/series")
@router.get("/studies/{StudyInstanceUID}/instances")
@router.get("/studies/{StudyInstanceUID}/series/{SeriesInstanceUID}/instances")
def search(request: Request, node: TheNode, actor: Actor) -> Response:
    depth = list(LEVELS).index(request.url.path.rpartition("/")[2]) + 1
    keys, ignored, offset, limit = _parse(request, depth)
    with node.data.ledger.reading() as session, closing(_matches(session, keys, depth)) as matches:
        page = list(islice(matches, offset, offset + limit + 1))
    shown = [match.attributes.study_id for match in page[:limit]]
    note_search(node.data.ledger, actor, "searched with QIDO-RS", keys, shown)
    warnings = [f"these keys are not matched on: {', '.join(ignored)}"] if ignored else []
    if len(page) > limit:
        warnings.append("There are additional results that can be requested")
    headers = {"Warning": ", ".join(f'299 densa "{text}"' for text in warnings)} if warnings else {}
    if not page[:limit]:
        return Response(status_code=204, headers=headers)
    return DicomJson([_described(request, match) for match in page[:limit]], headers=headers)


def _parse(request: Request, depth: int) -> tuple[Keys, list[str], int, int]:
    supported = [key for keys in list(MATCHING_KEYS.values())[:depth] for key in keys]
    keys, ignored, paging = {}, [], {"offset": 0, "limit": MAX_RESULTS}
    for name, value in {**request.query_params, **request.path_params}.items():
        keyword = keyword_for_tag(int(name, 16)) if re.fullmatch("[0-9a-fA-F]{8}", name) else name
        if name in paging:
            if not re.fullmatch("[0-9]{1,9}", value):
                raise HTTPException(400, f"{name} must be a whole number")
            paging[name] = int(value)
        elif name in ("includefield", "fuzzymatching") or not value.strip("*"):
            continue
        elif keyword in supported:
            keys[keyword] = value
        else:  # PS3.18 8.3: a parameter that is not supported is ignored
            ignored.append(re.sub(r"[^A-Za-z0-9._-]", "?", (keyword or name)[:64]))
    return keys, ignored[:20], paging["offset"], min(paging["limit"], MAX_RESULTS)


def _matches(session: Session, keys: Keys, depth: int) -> Generator[_Match, None, None]:
    for studies in matching_studies(session, keys):
        ids = [study.study_id for study in studies]
        members, wanted = defaultdict(list), matching_instances(session, ids, keys)
        for instance in instances_of(session, ids):
            members[instance.study_id].append(instance)
        for study in studies:
            for levels in _grouped(members[study.study_id], depth):
                if any(instance.source in wanted for instance in levels[-1]):
                    yield _Match(study, levels)


def _grouped(
    members: Sequence[Instance], depth: int, above: tuple[Sequence[Instance], ...] = ()
) -> Iterator[tuple[Sequence[Instance], ...]]:
    """The `levels` of each study, series or instance among these."""
    if len(above) == depth:
        yield above
        return
    groups = defaultdict(list)
    for instance in members:
        groups[instance.uids[len(above)]].append(instance)
    for group in groups.values():
        yield from _grouped(group, depth, (*above, group))


def _described(request: Request, match: _Match) -> dict[str, Any]:
    study, first = match.levels[0], match.levels[-1][0]
    values = {key: getattr(match.attributes, column) for key, column in STUDY_COLUMNS.items()}
    values |= {
        "SpecificCharacterSet": "ISO_IR 192",
        "RetrieveURL": retrieve_url(request, *first.uids[: len(match.levels)]),
        MODALITIES: sorted({instance.modality for instance in study} - {""}),
        "NumberOfStudyRelatedSeries": len({instance.series_uid for instance in study}),
        "NumberOfStudyRelatedInstances": len(study),
    }
    if len(match.levels) > 1:
        values["NumberOfSeriesRelatedInstances"] = len(match.levels[1])
    for fields, group in zip(LEVELS.values(), match.levels, strict=False):
        values |= {keyword: getattr(group[0], field) for keyword, field in fields.items()}
    return dict(sorted(_element(keyword, value) for keyword, value in values.items()))


def _element(keyword: str, value: Any) -> tuple[str, dict[str, Any]]:
    """PS3.18 F.2. pydicom would take half a second for a full page."""
    tag, vr = _tag_and_vr(keyword)
    if value in ("", None, []):
        return tag, {"vr": vr}
    if vr == "PN":
        groups = zip(_NAME_GROUPS, value.split("="), strict=False)
        value = {group: name for group, name in groups if name}
    return tag, {"vr": vr, "Value": value if isinstance(value, list) else [value]}


@cache
def _tag_and_vr(keyword: str) -> tuple[str, str]:
    return f"{tag_for_keyword(keyword):08X}", dictionary_VR(keyword)
