"""Import the RIS exports that appear in `label_dir`. The folder is only read."""

import logging
import time
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import delete, select

from densa.errors import DensaError
from densa.frozen import Frozen
from densa.logs import describe_fault
from densa.tables import SUFFIXES
from densa_node.admin.labels import import_labels
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.database import LedgerError
from densa_node.storage.rows import LabelFile

log = logging.getLogger(__name__)

SETTLE_SECONDS = 5
"""A file that has changed this recently may still be being written."""


class ReadFile(Frozen):
    name: str
    modified_at: float
    is_useful: bool
    """It gave a label to a study, or to one that is yet to come."""
    message: str


def import_new_exports(data: DataFolder) -> None:
    """The oldest first, so that a later export corrects an earlier one."""
    folder = data.settings.label_dir
    if not (folder and folder.is_dir()):
        return
    present = {path: path.stat() for path in folder.iterdir() if _is_table(path)}
    with data.ledger.reading() as session:
        known = {f.name: (f.size, f.modified_at) for f in session.scalars(select(LabelFile))}
    for path, status in sorted(present.items(), key=lambda pair: pair[1].st_mtime):
        is_settled = abs(time.time() - status.st_mtime) > SETTLE_SECONDS
        if is_settled and known.get(path.name) != (status.st_size, status.st_mtime):
            _import(data, path, status.st_size, status.st_mtime)
    # An empty folder may be a share that is not mounted, whose files will be back.
    if present and (gone := known.keys() - {path.name for path in present}):
        with data.ledger.writing(durable=False) as session:
            session.execute(delete(LabelFile).where(LabelFile.name.in_(gone)))


def _is_table(path: Path) -> bool:
    is_hidden = path.name.startswith((".", "~$"))
    return path.suffix.lower() in SUFFIXES and not is_hidden and path.is_file()


def _import(data: DataFolder, path: Path, size: int, modified_at: float) -> None:
    try:
        outcome = import_labels(data, path, keep=False, actor="(label_dir)")
        is_useful, message = bool(outcome.labelled or outcome.waiting), outcome.message
        log.info("read an export in label_dir: %s", message)
    except LedgerError:
        raise
    except (DensaError, OSError) as error:
        is_useful, message = False, describe_fault(error)
        size = -1 if isinstance(error, OSError) else size  # so that it is tried again
    with data.ledger.writing() as session:
        session.merge(
            LabelFile(
                name=path.name,
                size=size,
                modified_at=modified_at,
                is_useful=is_useful,
                message=message,
            )
        )


def latest_exports(data: DataFolder, count: int = 10) -> list[ReadFile]:
    with data.ledger.reading() as session:
        rows = session.scalars(
            select(LabelFile).order_by(LabelFile.modified_at.desc()).limit(count)
        )
        return [ReadFile.model_validate(row, from_attributes=True) for row in rows]


def folder_problems(data: DataFolder) -> Iterator[str]:
    if not (folder := data.settings.label_dir):
        return
    if not folder.is_dir():
        yield f"label_dir {folder} is not a folder"
    for latest in latest_exports(data, 1):
        if not latest.is_useful and (folder / latest.name).exists():
            yield "the latest export in label_dir labelled nothing; the Labels page says why"
