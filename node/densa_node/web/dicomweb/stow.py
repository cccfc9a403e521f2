"""STOW-RS (PS3.18 10.5), into the same path as C-STORE."""

from fastapi import APIRouter, HTTPException, Request, Response

from densa.dicom.record import ImageRecord
from densa.dicom.values import item
from densa.reports.header import reference
from densa.settings import WEB_SENDER
from densa_node.storage.spool import PROCESSING_FAILURE, Refused
from densa_node.web.auth import Actor
from densa_node.web.dicomweb.holdings import DicomJson, retrieve_url
from densa_node.web.multipart import content_type, receive_parts
from densa_node.web.services import TheNode

router = APIRouter()


@router.post("/studies")
@router.post("/studies/{study}")
async def store(request: Request, node: TheNode, actor: Actor) -> Response:
    kind, study = content_type(request), request.path_params.get("study")
    inner = str(kind.get_param("type", "application/dicom")).lower()
    if (kind.get_content_type(), inner) != ("multipart/related", "application/dicom"):
        raise HTTPException(415, 'only multipart/related; type="application/dicom" is taken')
    if not node.data.spool.has_room():
        raise HTTPException(503, "the node's disk is nearly full", {"Retry-After": "60"})

    def check(record: ImageRecord) -> None:
        if study and record.study_uid != study:
            raise Refused(PROCESSING_FAILURE, "it belongs to another study than the URL names")

    transfer = node.intake.transfer(WEB_SENDER, uploader=actor)
    parts = await receive_parts(request, transfer, check)
    answer, studies = item(RetrieveURL=""), set()
    for part in parts:
        record, entry = part.record, reference(part.record) if part.record else item()
        if part.refusal:
            entry.FailureReason, entry.ErrorComment = part.refusal.status, str(part.refusal)[:64]
            sequence = "FailedSOPSequence" if record else "OtherFailuresSequence"
        elif record:
            uids = record.study_uid, record.series_uid, record.sop_uid
            entry.RetrieveURL, sequence = retrieve_url(request, *uids), "ReferencedSOPSequence"
            studies.add(record.study_uid)
        answer.setdefault(sequence, []).value.append(entry)
    headers = {}
    if len(studies) == 1:
        answer.RetrieveURL = headers["Location"] = retrieve_url(request, *studies)
    status = (202 if any(part.refusal for part in parts) else 200) if studies else 409
    return DicomJson(answer.to_json_dict(), status, headers)
