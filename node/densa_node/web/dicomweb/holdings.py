"""What the node holds, images and reports alike, as QIDO-RS and WADO-RS see it."""

import zlib
from collections.abc import Collection
from io import BytesIO
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import quote

from fastapi import Request
from fastapi.responses import JSONResponse
from sqlalchemy import ColumnElement, Select, case, select, true
from sqlalchemy.orm import Session

from densa.reports.header import SERIES
from densa.reports.message import MESSAGE
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.ledger import NotFound
from densa_node.storage.rows import SHADOWS_REAL_STUDY, Image, ReportRow, State, Study


class DicomJson(JSONResponse):
    media_type = "application/dicom+json"  # with a charset, dicomweb-client reads nothing


class Instance(NamedTuple):
    study_id: int
    study_uid: str
    series_uid: str
    sop_uid: str
    sop_class_uid: str
    modality: str
    series_number: int | None
    series_description: str
    number: int
    source: str | int
    """An image's name in the spool, or a report's row."""

    @property
    def uids(self) -> tuple[str, str, str]:
        return self.study_uid, self.series_uid, self.sop_uid

    def open(self, data: DataFolder) -> BinaryIO:
        if isinstance(self.source, str):
            return data.spool.path(self.source).open("rb")
        with data.ledger.reading() as session:
            if packed := session.scalar(select(ReportRow.packed).filter_by(id=self.source)):
                return BytesIO(zlib.decompress(packed))
        raise NotFound("the report has just been removed")


class Holder(NamedTuple):
    """A table of instances."""

    table: type[Image] | type[ReportRow]
    is_stored: ColumnElement[bool]
    """It is a DICOM object whose bytes have not been purged."""
    is_current: ColumnElement[bool]
    """A condition on this table and `Study`."""
    derived: dict[str, Any]
    """The fields of `Instance` that are not columns of the same name."""

    def column(self, field: str) -> ColumnElement[Any]:
        return self.derived[field] if field in self.derived else getattr(self.table, field)

    def held(self, *columns: Any) -> Select[Any]:
        query = select(*columns).join_from(self.table, Study)
        return query.where(self.is_stored, self.is_current, ~SHADOWS_REAL_STUDY)


def _by_format(field: str) -> ColumnElement[Any]:
    values = {str(form): getattr(series, field) for form, series in SERIES.items()}
    return case(values, value=ReportRow.format)


IMAGES = Holder(Image, Image.file.is_not(None), true(), {"source": Image.file})
REPORTS = Holder(
    ReportRow,
    ReportRow.packed.is_not(None) & (ReportRow.format != MESSAGE),
    # As in the outbox: never a superseded report, and no category that is being looked at again.
    (ReportRow.issue == Study.issue)
    & (ReportRow.category.is_(None) | (Study.state != State.WAITING)),
    {
        "source": ReportRow.id,
        "modality": _by_format("modality"),
        "series_number": _by_format("number"),
        "series_description": _by_format("description"),
    },
)
HOLDERS = IMAGES, REPORTS


def instances_of(session: Session, study_ids: Collection[int]) -> list[Instance]:
    """Of several copies of an image, the newest."""
    found = {}
    for holder in HOLDERS:
        query = holder.held(*map(holder.column, Instance._fields)).where(Study.id.in_(study_ids))
        for instance in map(Instance._make, session.execute(query.order_by(holder.table.id))):
            found[instance.study_id, instance.sop_uid] = instance
    return list(found.values())


def retrieve_url(request: Request, *uids: str) -> str:
    levels = zip(("studies", "series", "instances"), uids, strict=False)
    return f"{request.base_url}dicom-web" + "".join(f"/{k}/{quote(uid, '')}" for k, uid in levels)
