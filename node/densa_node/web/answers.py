"""Headers and responses that several routes share."""

from collections.abc import Iterator

from fastapi.responses import StreamingResponse

TOTAL = "Total-Count"
"""The header that says how many entries a list has on all its pages."""


def attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}


def csv_download(name: str, lines: Iterator[str]) -> StreamingResponse:
    return StreamingResponse(lines, media_type="text/csv", headers=attachment(name))
