"""Logs that hold no patient's name or ID."""

import json
import logging
import traceback
from datetime import UTC, datetime
from pathlib import Path

from densa.errors import DensaError

# These quote peers' data, paths, search terms or secrets; Densa logs their failures itself.
_SILENCED = (
    "apprise",
    "pynetdicom",
    "uvicorn.access",
    "dicomweb_client",
    "urllib3",
    "python_multipart",
)


def describe_fault(error: BaseException) -> str:
    """An unforeseen error's own message may quote a header, so only its place is given."""
    if isinstance(error, DensaError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if database_error := getattr(getattr(error, "orig", None), "sqlite_errorname", None):
        return f"the ledger answered {database_error}"
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    places = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    return f"internal error ({type(error).__name__} at {places})"


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self.as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage().strip()
        if record.exc_info and record.exc_info[1]:
            message += f": {describe_fault(record.exc_info[1])}"
        study = getattr(record, "study", None)
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        if self.as_json:
            fields = {"time": moment, "level": record.levelname, "logger": record.name}
            return json.dumps(fields | {"study": study, "message": message})
        subject = f"study {study}: " if study else ""
        return f"{moment} {record.levelname:7} {subject}{' '.join(message.split())}"


def start_logging(form: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(form == "json"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for name in ("densa", "densa_node", "densa_worker"):
        logging.getLogger(name).setLevel(logging.INFO)
    for name in _SILENCED:
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
