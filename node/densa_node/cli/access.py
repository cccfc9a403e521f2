"""`densa users` and `densa tokens`. A change counts at once, also for a running node."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from densa.cli import ConfigOption, DataDirOption
from densa_node.admin.roles import Role
from densa_node.cli.shell import open_data_folder, print_rows, shell_user

if TYPE_CHECKING:
    from densa_node.admin.accounts import Accounts

users, tokens = (typer.Typer(no_args_is_help=True) for _ in range(2))

_USER_ROLES = "viewer|labeller|admin"


def _accounts(config: Path | None, data_dir: Path | None) -> "Accounts":
    from densa_node.admin.accounts import Accounts

    return Accounts(open_data_folder(config, data_dir).ledger)


@users.command("set")
def set_user(
    name: str,
    role: Annotated[
        Role | None,
        typer.Option(metavar=_USER_ROLES, help="The first user is an admin, and others viewers."),
    ] = None,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Add a user, or change their password."""
    accounts = _accounts(config, data_dir)
    password = typer.prompt("Password", hide_input=True, confirmation_prompt=True)
    print(f"{name} has the role {accounts.set_password(name, password, shell_user(), role)}.")


@users.command("role")
def set_role(
    name: str,
    role: Annotated[Role, typer.Argument(metavar=_USER_ROLES)],
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Change a user's role, and log them out."""
    _accounts(config, data_dir).set_role(name, role, shell_user())


@users.command("list")
def list_users(config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """Everyone who can log in with a password."""
    known = _accounts(config, data_dir).users()
    print_rows([{"name": name, "role": role} for name, role in known.items()], "name", "role")


@users.command("remove")
def remove_user(name: str, config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """Remove a user, and log them out."""
    _accounts(config, data_dir).remove(name, shell_user())


@users.command("log-out")
def log_everyone_out(config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """End every login, also those by single sign-on."""
    _accounts(config, data_dir).log_everyone_out(shell_user())


@tokens.command("add")
def add(
    name: str,
    role: Annotated[Role, typer.Option(help="What the token may do.")],
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Make a token, and print it."""
    from densa_node.admin.tokens import add_token

    secret = add_token(open_data_folder(config, data_dir).ledger, name, role, shell_user())
    print(f"Copy the token of {name} now. It cannot be shown again.", file=sys.stderr, flush=True)
    print(secret)


@tokens.command("list")
def show(config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """The tokens' names and roles."""
    from densa_node.admin.audit import iso_time
    from densa_node.admin.tokens import list_tokens

    known = list_tokens(open_data_folder(config, data_dir).ledger)
    rows = [{**dict(token), "created": iso_time(token.created_at)[:10]} for token in known]
    print_rows(rows, "name", "role", "created")


@tokens.command()
def revoke(name: str, config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """Make a token useless from the next request on."""
    from densa_node.admin.tokens import revoke_token

    revoke_token(open_data_folder(config, data_dir).ledger, name, shell_user())
    print(f"Revoked {name}.")
