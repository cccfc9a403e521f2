"""Resend or reprocess many studies at once."""

from collections import Counter
from collections.abc import Callable
from typing import Annotated

from pydantic import Field

from densa.errors import DensaError
from densa.frozen import Frozen
from densa_node.admin.search import Filter, matching
from densa_node.storage.data_folder import DataFolder
from densa_node.storage.database import LedgerError
from densa_node.storage.rows import State, Study

MAX_STUDIES = 10_000


class Selection(Filter):
    """Studies by their IDs, or every match of a search."""

    ids: tuple[Annotated[int, Field(ge=1, lt=2**63)], ...] = Field((), max_length=MAX_STUDIES)


class SkippedStudy(Frozen):
    id: int
    reason: str


class BulkResult(Frozen):
    done: list[int]
    skipped: list[SkippedStudy]
    message: str


def apply_to(
    data: DataFolder, action: Callable[[DataFolder, int, str], None], wanted: Selection, actor: str
) -> BulkResult:
    """A study that cannot take the action is skipped, and the others go ahead."""
    done, skipped = [], []
    for study_id in _selected(data, wanted):
        try:
            action(data, study_id, actor)
            done.append(study_id)
        except LedgerError:
            raise
        except DensaError as error:
            skipped.append(SkippedStudy(id=study_id, reason=str(error)))
    message = f"Done for {len(done)} of {len(done) + len(skipped)} studies."
    for reason, count in Counter(study.reason for study in skipped).items():
        message += f" Skipped {count}: {reason}."
    return BulkResult(done=done, skipped=skipped, message=message)


def _selected(data: DataFolder, wanted: Selection) -> list[int]:
    if bool(wanted.given) == bool(wanted.ids):
        raise DensaError("give either study IDs or a search, such as a state or a first date")
    if wanted.ids:
        return list(dict.fromkeys(wanted.ids))
    query = matching(wanted, Study.id)
    if wanted.state is not State.WITHDRAWN:  # a wide search must not undo an admin's decision
        query = query.where(Study.state != State.WITHDRAWN)
    with data.ledger.reading() as session:
        ids = session.scalars(query.limit(MAX_STUDIES + 1)).all()
    if len(ids) > MAX_STUDIES:
        raise DensaError(f"the search matches more than {MAX_STUDIES:,} studies; narrow it")
    return sorted(ids)
