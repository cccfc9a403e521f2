"""The commands that look after a node as a whole."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from densa.cli import ConfigOption, DataDirOption
from densa_node.cli.shell import open_data_folder, shell_user


def backup(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Copy the data folder while the node runs. A node can start on the copy."""
    from densa.settings import load_settings
    from densa_node.admin.audit import note_access
    from densa_node.storage.backup import back_up
    from densa_node.storage.data_folder import DataFolder

    data = DataFolder(load_settings(config, data_dir=data_dir), any_revision=True)
    with closing(data.ledger):
        made = back_up(data, folder)
        note_access(data.ledger, shell_user(), f"made a backup in {folder.absolute()}")
    print(f"Backed up the ledger and {made.images} images to {folder}.")
    if made.missing:
        print(f"The node has lost {made.missing} more. Send their studies again.")


def compact(config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """Remove all fragments of deleted studies from the ledger. Stop the node first."""
    from densa_node.storage.data_folder import locked

    data = open_data_folder(config, data_dir)
    with locked(data.settings.data_dir):
        data.ledger.compact()


def health(config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """Ask the node on this machine for its /healthz. Fails unless it can store images."""
    import requests
    import urllib3

    from densa.contact import URL_FILE, local_url
    from densa.errors import DensaError
    from densa.settings import load_settings

    settings = load_settings(config, data_dir=data_dir)
    published = settings.data_dir / URL_FILE  # the node may have had its port as a flag
    url = published.read_text().strip() if published.exists() else local_url(settings)
    urllib3.disable_warnings()
    with requests.Session() as session:
        session.trust_env = False
        try:
            # The certificate is not for this address, and nothing secret is sent or read.
            answer = session.get(f"{url}/healthz", timeout=5, verify=False)
            print(answer.json()["status"])
        except (requests.RequestException, KeyError):
            raise DensaError(f"no node answers at {url}") from None
    raise typer.Exit(int(not answer.ok))
