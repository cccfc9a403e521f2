"""The `densa` command. Each part adds its subcommands, and imports its libraries only in them."""

import sys
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated

import typer

from densa import __version__

ModelOption = Annotated[
    str | None, typer.Option(metavar="NAME|DIR", help="A bundled model, or a model folder.")
]
DeviceOption = Annotated[
    str | None, typer.Option(metavar="auto|cpu|cuda:N", help="Where to compute.")
]
ConfigOption = Annotated[Path | None, typer.Option(metavar="FILE", help="A settings file (TOML).")]
DataDirOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The node's data.", show_default="densa-data")
]
BrokerOption = Annotated[
    str | None, typer.Option(metavar="URL", help="redis:// or rediss://, for Celery workers.")
]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"densa {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """BI-RADS breast density from mammograms. Not a certified medical device."""
    from densa.dicom.file import quieten_pydicom

    quieten_pydicom()


def build_app() -> typer.Typer:
    # Plain tracebacks: Typer's own can print local variables, and so patient details.
    # Plain help: the one with frames shows a type after flags that take no value.
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_root)
    for part in entry_points(group="densa.commands"):
        app.add_typer(part.load())
    return app


def main() -> None:
    try:
        build_app()()
    except Exception as error:
        from densa.errors import DensaError

        if not isinstance(error, DensaError | OSError):
            raise
        sys.exit(f"densa: {error}")
