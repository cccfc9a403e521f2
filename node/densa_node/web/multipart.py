"""Stream a multipart request's parts into the spool, one object at a time."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from email.message import Message

from fastapi import HTTPException, Request
from python_multipart.exceptions import MultipartParseError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from densa.dicom.record import ImageRecord
from densa_node.storage.spool import CANNOT_UNDERSTAND, PREAMBLE, Incoming, Refused
from densa_node.workflow.intake import Transfer

MAX_PARTS = 10_000
_HAND_OVER = 2**20
_MAX_HEADER = 1024
_FILE_META = re.compile(rb"\x02\x00.\x00(UL|OB|UI)", re.S)


@dataclass
class Part:
    file_name: str = ""
    """As a form states it. It may name the patient, so it is only given back to the sender."""
    record: ImageRecord | None = None
    study_id: int | None = None
    refusal: Refused | None = None


def content_type(request: Request) -> Message:
    """The standard library reads parameters with or without their quotes."""
    parsed = Message()
    parsed["Content-Type"] = request.headers.get("content-type", "")
    return parsed


async def receive_parts(
    request: Request, transfer: Transfer, check: Callable[[ImageRecord], None] | None = None
) -> list[Part]:
    """What became of each part. A body that breaks off keeps the parts that were whole."""
    boundary = content_type(request).get_boundary()
    if not boundary or len(boundary) > 200:
        raise HTTPException(400, "the Content-Type has no usable boundary")
    slots = request.app.state.transfers
    if slots.locked():
        raise HTTPException(503, "too many uploads at once", {"Retry-After": "5"})
    reader, whole = _Reader(transfer, boundary, check), False
    try:
        async with slots:
            pending, size = [], 0
            async for chunk in request.stream():
                pending.append(chunk)
                size += len(chunk)
                if size >= _HAND_OVER:
                    await run_in_threadpool(reader.feed, b"".join(pending))
                    pending, size = [], 0
            await run_in_threadpool(reader.feed, b"".join(pending))
            whole = reader.ended
    except (MultipartParseError, ClientDisconnect):
        pass
    finally:
        await run_in_threadpool(reader.close, whole)
    if not reader.parts:
        raise HTTPException(400, "the body holds no complete part")
    if not whole:
        reader.parts.append(Part(refusal=Refused(CANNOT_UNDERSTAND, "the body is cut or damaged")))
    return reader.parts


class _Reader:
    def __init__(
        self, transfer: Transfer, boundary: str, check: Callable[[ImageRecord], None] | None
    ) -> None:
        self.transfer, self.check = transfer, check
        self.parts: list[Part] = []
        self.ended = False
        self._incoming = Incoming(transfer.data.spool)
        self._first = f"--{boundary}".encode()
        self._header, self._file_name = b"", ""
        self._parser = MultipartParser(
            boundary,
            {
                "on_header_value": self._header_value,
                "on_header_end": self._header_end,
                "on_part_data": self._data,
                "on_part_end": self._store,
                "on_end": self._end,
            },
        )

    def feed(self, data: bytes) -> None:
        if self._first:  # RFC 2046 allows a preamble, and the parser does not
            data, self._first = data[max(0, data.find(self._first)) :], b""
        self._parser.write(data)

    def close(self, cleanly: bool) -> None:
        self._incoming.close()
        self.transfer.end(cleanly)

    def _header_value(self, data: bytes, start: int, end: int) -> None:
        self._header = (self._header + data[start:end])[:_MAX_HEADER]

    def _header_end(self) -> None:
        kind, parameters = parse_options_header(self._header)
        if kind == b"form-data":
            self._file_name = parameters.get(b"filename", b"").decode(errors="replace")
        self._header = b""

    def _data(self, data: bytes, start: int, end: int) -> None:
        # dicomweb-client leaves the preamble out when a data set was built in memory.
        if self._incoming.is_empty and _FILE_META.match(data, start, end):
            self._incoming.write(PREAMBLE)
        self._incoming.write(memoryview(data)[start:end])

    def _store(self) -> None:
        if len(self.parts) >= MAX_PARTS:
            raise HTTPException(413, f"more than the limit of {MAX_PARTS} parts")
        part, self._file_name = Part(self._file_name), ""

        def check(record: ImageRecord) -> None:
            part.record = record
            if self.check:
                self.check(record)

        try:
            is_own_report = self.transfer.receive(self._incoming, check).own
            part.study_id = None if is_own_report else self.transfer.latest
        except Refused as refusal:
            part.refusal = refusal
        self.parts.append(part)
        self._incoming = Incoming(self.transfer.data.spool)

    def _end(self) -> None:
        self.ended = True
