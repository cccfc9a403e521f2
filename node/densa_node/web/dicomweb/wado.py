"""WADO-RS (PS3.18 10.4): instances and their metadata."""

import re
import secrets
from collections.abc import Iterator, Sequence
from io import BytesIO
from typing import BinaryIO

import numpy as np
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import StreamingResponse
from pydicom import dcmread, dcmwrite
from pydicom.uid import UID, ExplicitVRBigEndian, ExplicitVRLittleEndian, ImplicitVRLittleEndian

from densa.dicom.file import header_of, transfer_syntax_of
from densa_node.storage.ledger import NotFound
from densa_node.web.auth import Actor
from densa_node.web.dicomweb.holdings import DicomJson, Instance, instances_of
from densa_node.web.dicomweb.matching import matching_studies
from densa_node.web.services import Services, TheNode

router = APIRouter()

MAX_TRANSCODED = 256 * 2**20
# PS3.18 8.7.3.4 rules out the first two. The last is a data set without file meta information.
_NOT_FOR_THE_WEB = (ImplicitVRLittleEndian, ExplicitVRBigEndian, "")
_PREAMBLE = bytes(128) + b"DICM"
_WORD_SIZES = {"OW": 2, "OF": 4, "OL": 4, "OD": 8, "OV": 8}
_STUDY = "/studies/{study_uid}"
_SERIES = _STUDY + "/series/{series_uid}"
_INSTANCE = _SERIES + "/instances/{sop_uid}"


def _selected(request: Request, node: Services, actor: str) -> list[Instance]:
    path, ledger = request.path_params, node.data.ledger
    with ledger.reading() as session:
        studies = matching_studies(session, {"StudyInstanceUID": path["study_uid"]})
        members = instances_of(session, [study.study_id for batch in studies for study in batch])
    found = [one for one in members if all(getattr(one, key) == uid for key, uid in path.items())]
    if not found:
        raise NotFound("the node holds nothing under these UIDs")
    with ledger.writing(durable=False) as session:
        for study_id in {instance.study_id for instance in found}:
            ledger.audit(session, actor, "retrieved by WADO-RS", study_id)
    return found


@router.get(_STUDY + "/metadata")
@router.get(_SERIES + "/metadata")
@router.get(_INSTANCE + "/metadata")
def metadata(request: Request, node: TheNode, actor: Actor) -> Response:
    if not re.search(r"json|\*/\*", request.headers.get("accept", "*/*")):
        raise HTTPException(406, "metadata is served as application/dicom+json")
    documents = []
    for instance in _selected(request, node, actor):
        with instance.open(node.data) as file:
            documents.append(header_of(file).to_json_dict(suppress_invalid_tags=True))
    return DicomJson(documents)


@router.get(_STUDY)
@router.get(_SERIES)
@router.get(_INSTANCE)
def retrieve(request: Request, node: TheNode, actor: Actor) -> Response:
    """Compressed images are served as they came. Nothing is decompressed on request."""
    accept = request.headers.get("accept", "*/*").replace('"', "")
    if not re.search(
        r"\*/\*|multipart/(\*|related(?!.*type=)|.*type=application/dicom(?!\+))", accept
    ):
        raise HTTPException(
            406, 'instances are served as multipart/related; type="application/dicom"'
        )
    acceptable = re.findall(r"transfer-syntax=([\d.]+|\*)", accept) or ["*"]
    instances, boundary = _selected(request, node, actor), secrets.token_hex(16)
    for instance in instances:
        with instance.open(node.data) as file:
            stored, size = transfer_syntax_of(file), file.seek(0, 2)
        if stored in _NOT_FOR_THE_WEB and size > MAX_TRANSCODED:
            raise HTTPException(406, "an instance is too large to convert to explicit VR")
        if not {"*", _served(stored)} & set(acceptable):
            raise HTTPException(406, f"an instance is held as {stored}; accept transfer-syntax=*")
    media_type = f'multipart/related; type="application/dicom"; boundary={boundary}'
    return StreamingResponse(_body(node, instances, boundary), media_type=media_type)


def _served(stored: UID) -> UID:
    return ExplicitVRLittleEndian if stored in _NOT_FOR_THE_WEB else stored


def _body(node: Services, instances: Sequence[Instance], boundary: str) -> Iterator[bytes]:
    for instance in instances:
        with instance.open(node.data) as file:
            stored = transfer_syntax_of(file)
            file.seek(0)
            kind = f"application/dicom; transfer-syntax={_served(stored)}"
            yield f"--{boundary}\r\nContent-Type: {kind}\r\n\r\n".encode()
            source = _explicit(file) if stored in _NOT_FOR_THE_WEB else file
            if not source.read(len(_PREAMBLE)).endswith(b"DICM"):
                yield _PREAMBLE
            source.seek(0)
            while chunk := source.read(2**20):
                yield chunk
        yield b"\r\n"
    yield f"--{boundary}--\r\n".encode()


def _explicit(file: BinaryIO) -> BinaryIO:
    dataset, converted = dcmread(file, force=True), BytesIO()
    for element in dataset.iterall():
        size = _WORD_SIZES.get(element.VR)
        if size and element.value and not dataset.original_encoding[1]:
            element.value = np.frombuffer(element.value, f">u{size}").byteswap().tobytes()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID
    dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
    dcmwrite(converted, dataset, implicit_vr=False, little_endian=True, force_encoding=True)
    converted.seek(0)
    return converted
