"""What the node holds, images and reports alike, as QIDO-RS and WADO-RS see it."""

import zlib
from collections.abc import Collection
from dataclasses import dataclass
from io import BytesIO
from typing import BinaryIO
from urllib.parse import quote

from fastapi import Request
from fastapi.responses import JSONResponse
from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from densa.grading.terms import ReportFormat
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.ledger import NotFound
from densa_node.storage.rows import SHADOWS_REAL_STUDY, Image, ReportRow, State, Study

IMAGE_IS_HELD = Image.file.is_not(None)
# As in the outbox: never a superseded report, and no category that is being looked at again.
REPORT_IS_HELD = (
    ReportRow.packed.is_not(None)
    & (ReportRow.issue == Study.issue)
    & (ReportRow.category.is_(None) | (Study.state != State.WAITING))
)


_MODALITIES = {ReportFormat.SCORECARD: "OT", "rejection-note": "KO"}


class DicomJson(JSONResponse):
    media_type = "application/dicom+json"  # with a charset, dicomweb-client reads nothing


@dataclass(frozen=True)
class Instance:
    study_id: int
    study_uid: str
    series_uid: str
    sop_uid: str
    sop_class_uid: str
    modality: str
    number: int
    source: str | int
    """An image's name in the spool, or a report's row."""

    def open(self, data: DataFolder) -> BinaryIO:
        if isinstance(self.source, str):
            return data.spool.path(self.source).open("rb")
        with data.ledger.reading() as session:
            if packed := session.scalar(select(ReportRow.packed).filter_by(id=self.source)):
                return BytesIO(zlib.decompress(packed))
        raise NotFound("the report has just been removed")


def instances_of(session: Session, study_ids: Collection[int]) -> list[Instance]:
    images = select(Image).where(Image.study_id.in_(study_ids), IMAGE_IS_HELD).order_by(Image.id)
    reports = select(ReportRow).join(Study).where(Study.id.in_(study_ids), REPORT_IS_HELD)
    found = []
    newest = {(i.study_id, i.sop_uid): i for i in session.scalars(images) if i.is_readable}
    for image in newest.values():
        record = image.record
        uids = record.study_uid, record.series_uid, record.sop_uid, record.sop_class_uid
        number = int(record.instance_number)
        found.append(Instance(image.study_id, *uids, record.modality, number, str(image.file)))
    for row in session.scalars(reports.order_by(ReportRow.id)):
        uids = row.study_uid, row.series_uid, row.sop_uid, row.sop_class_uid
        modality = _MODALITIES.get(row.format, "SR")
        found.append(Instance(row.study_id, *uids, modality, row.number, row.id))
    return found


def holding(column: str, values: Collection[str]) -> ColumnElement[bool]:
    """Studies with an image or a report that has one of these UIDs."""
    images = select(Image.study_id).where(getattr(Image, column).in_(values))
    reports = select(ReportRow.study_id).where(getattr(ReportRow, column).in_(values))
    return Study.id.in_(images.union(reports)) & ~SHADOWS_REAL_STUDY


def retrieve_url(request: Request, *uids: str) -> str:
    levels = zip(("studies", "series", "instances"), uids, strict=False)
    return f"{request.base_url}dicom-web" + "".join(f"/{k}/{quote(uid, '')}" for k, uid in levels)
