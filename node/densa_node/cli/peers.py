"""The commands that talk to the node's peers."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from densa.cli import BrokerOption, ConfigOption, DataDirOption, ModelOption

app = typer.Typer()


@app.command("settings")
def print_settings() -> None:
    """Print a settings file that explains every setting."""
    from densa.bundled import bundled_settings

    print(bundled_settings().read_text("utf-8"), end="")


@app.command()
def check(
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
    send_to: Annotated[list[str] | None, typer.Option(metavar="AET@HOST:PORT")] = None,
    model: ModelOption = None,
    broker: BrokerOption = None,
) -> None:
    """Try the settings, destinations, broker and model."""
    from densa.settings import load_settings
    from densa_node.admin.check import run_checks

    settings = load_settings(config, data_dir=data_dir, send_to=send_to, model=model, broker=broker)
    failed = False
    for name, fault in run_checks(settings):
        print(f"FAIL  {name}: {fault}" if fault else f"ok    {name}", flush=True)
        failed |= bool(fault)
    raise typer.Exit(int(failed))


Day = Annotated[datetime | None, typer.Option(formats=["%Y-%m-%d", "%Y%m%d"], metavar="YYYY-MM-DD")]


@app.command()
def pull(
    source: Annotated[
        str,
        typer.Option("--from", help="AET@HOST:PORT, a DICOMweb URL, or a destination's name."),
    ],
    accession: Annotated[
        list[str] | None, typer.Option(metavar="NUMBER", help="May be repeated.")
    ] = None,
    table: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table with an accession number column.")
    ] = None,
    since: Day = None,
    until: Day = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save the files instead of assessing them.")
    ] = None,
    move: Annotated[bool, typer.Option("--move", help="Use C-MOVE rather than C-GET.")] = False,
    send: Annotated[
        bool, typer.Option("--send", help="Send their reports to the destinations.")
    ] = False,
    again: Annotated[
        bool, typer.Option("--again", help="Also fetch the studies that were fetched earlier.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the studies, and fetch nothing.")
    ] = False,
    modality: Annotated[
        str, typer.Option(metavar="MG,...", help="What a study must have to be found by date.")
    ] = "MG",
    per_minute: Annotated[
        float, typer.Option(min=0.01, metavar="N", help="Studies a minute, at most.")
    ] = 30,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Fetch exams from an archive, for the node or a folder. Repeat it to resume."""
    from densa.settings import load_settings
    from densa.tables import ACCESSION, read_table
    from densa.terminal import progress_bar
    from densa_node.remote import pull as pulling

    if send and out:
        raise typer.BadParameter("it cannot go with --out", param_hint="--send")
    settings = load_settings(config, data_dir=data_dir)
    listed = [row["number"] for row in read_table(table, {"number": ACCESSION})] if table else []
    days = since and since.date(), until and until.date()
    asked = pulling.queries([*(accession or []), *listed], *days)
    modalities = [name.strip().upper() for name in modality.split(",")]
    options = pulling.Options(out, move, per_minute, send, again, dry_run, modalities)
    run = pulling.Pull(settings.peer(source), settings, options, print)
    try:
        with progress_bar() as bar:
            run.run(bar.track(asked, description="Pulling"))
    finally:
        counted = ", ".join(f"{count} {what}" for what, count in run.counts.items() if count)
        print(f"Studies: {counted or 'none'}")
    raise typer.Exit(int(not run.is_whole))
