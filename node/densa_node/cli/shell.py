"""What the admin commands share: the data folder, who is acting, and printing."""

import getpass
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import BaseModel

    from densa_node.storage.data_folder import DataFolder


def open_data_folder(config: Path | None, data_dir: Path | None) -> "DataFolder":
    """The node may have been given its destinations as flags, so those of its last start count
    too: an action taken here must reach them."""
    from densa.settings import load_settings
    from densa_node.storage.data_folder import DataFolder
    from densa_node.workflow.destinations import last_destinations

    data = DataFolder(load_settings(config, data_dir=data_dir))
    with data.ledger.reading() as session:
        places = {place.name: place for place in (*last_destinations(session), *data.destinations)}
    data.destinations = tuple(places.values())
    return data


def shell_user() -> str:
    return f"(shell) {getpass.getuser()}"


def print_json(answer: "BaseModel") -> None:
    content = json.loads(answer.model_dump_json(), object_hook=_with_readable_times)
    print(json.dumps(content, indent=2, ensure_ascii=False))


def _with_readable_times(fields: dict[str, Any]) -> dict[str, Any]:
    """The ledger's seconds since the epoch, as ISO 8601 in this machine's time zone."""
    from densa_node.admin.audit import iso_time

    for name, value in fields.items():
        if (name == "at" or name.endswith("_at")) and isinstance(value, float):
            fields[name] = iso_time(value)
    return fields


def print_rows(rows: list[dict[str, Any]], *keys: str) -> None:
    from densa.terminal import print_table

    headings = [key.replace("_", " ").capitalize() for key in keys]
    print_table(headings, ([row[key] for key in keys] for row in rows))


@contextmanager
def validating() -> Iterator[None]:
    from pydantic import ValidationError

    from densa.errors import DensaError, explain

    try:
        yield
    except ValidationError as error:
        raise DensaError(explain(error)) from None
