"""`densa serve` and `densa demo`: the two commands that start a node."""

import signal
from functools import partial
from typing import Annotated

import typer

from densa.cli import BrokerOption, ConfigOption, DataDirOption, ModelOption

app = typer.Typer()


@app.command()
def serve(
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
    dicom_port: Annotated[int | None, typer.Option(show_default="11112")] = None,
    http_port: Annotated[int | None, typer.Option(show_default="8080")] = None,
    send_to: Annotated[
        list[str] | None,
        typer.Option(metavar="AET@HOST:PORT", help="Where reports go. May be repeated."),
    ] = None,
    model: ModelOption = None,
    broker: BrokerOption = None,
    quiet_seconds: Annotated[
        float | None, typer.Option(help="How long an incomplete study waits.", show_default="30")
    ] = None,
) -> None:
    """Receive mammograms and send back density reports."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the node runs, and reloads at it
    from densa.logs import start_logging
    from densa.settings import load_settings
    from densa_node.app import run_node

    read_settings = partial(
        load_settings,
        config,
        data_dir=data_dir,
        dicom_port=dicom_port,
        http_port=http_port,
        send_to=send_to,
        model=model,
        broker=broker,
        quiet_seconds=quiet_seconds,
    )
    settings = read_settings()
    start_logging(settings.log_format)
    run_node(settings, read_settings)


@app.command()
def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Leave the console open.")] = False,
) -> None:
    """Send a synthetic exam through a node, and show its report."""
    from densa_node.demo.run import run_demo

    run_demo(keep)
