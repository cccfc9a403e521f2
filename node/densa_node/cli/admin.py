"""The console's functions, on the command line. They work whether or not the node is running."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from densa.cli import ConfigOption, DataDirOption
from densa_node.cli.access import tokens, users
from densa_node.cli.data_folder import backup, compact, health
from densa_node.cli.labels import agreement, labels
from densa_node.cli.shell import open_data_folder, print_json, print_rows, shell_user, validating
from densa_node.cli.studies import destinations, studies

if TYPE_CHECKING:
    from densa_node.retraining.jobs import JobSummary, TrainingJobs
    from densa_node.retraining.models import Models

app = typer.Typer()
jobs, models = (typer.Typer(no_args_is_help=True) for _ in range(2))
app.add_typer(studies, name="studies", help="Find studies in the ledger and act on them.")
app.add_typer(destinations, name="destinations", help="Reports for a destination that is gone.")
app.add_typer(labels, name="labels", help="Record the radiologists' categories.")
app.add_typer(jobs, name="jobs", help="Retraining jobs, which the node runs.")
app.add_typer(models, name="models", help="List, promote and roll back models.")
app.add_typer(users, name="users", help="Logins for the console.")
app.add_typer(tokens, name="tokens", help="Bearer tokens for modalities, workers and scripts.")
for command in (agreement, backup, compact, health):
    app.command()(command)


def _models(config: Path | None, data_dir: Path | None) -> "Models":
    from densa_node.retraining.models import Models

    return Models(open_data_folder(config, data_dir))


@contextmanager
def _known_models(config: Path | None, data_dir: Path | None) -> "Iterator[Models]":
    """For looking only: where no node has run, the bundled models."""
    from densa.settings import load_settings
    from densa_node.retraining.models import models_in

    with models_in(load_settings(config, data_dir=data_dir)) as known:
        yield known


def _jobs(config: Path | None, data_dir: Path | None) -> "TrainingJobs":
    from densa_node.retraining.jobs import TrainingJobs
    from densa_node.retraining.models import Models

    data = open_data_folder(config, data_dir)
    return TrainingJobs(data, Models(data))


@jobs.command("start")
def start_job(
    method: Annotated[str, typer.Argument(help="calibrate, compare, or a recipe's name.")],
    site_labels: Annotated[bool, typer.Option("--site-labels")] = False,
    data: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A name from training_data.")
    ] = None,
    candidate: Annotated[str | None, typer.Option(help="The model to compare.")] = None,
    per_scanner: Annotated[bool, typer.Option("--per-scanner", help="For a calibration.")] = False,
    folds: int = 5,
    epochs: int | None = None,
    changes: Annotated[list[str] | None, typer.Option("--set", metavar="SECTION.KEY=VALUE")] = None,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Queue a job."""
    from densa.protocol.retraining import JobRequest

    with validating():
        request = JobRequest(
            method=method,
            site_labels=site_labels,
            data=data or (),
            candidate=candidate,
            per_scanner=per_scanner,
            folds=folds,
            epochs=epochs,
            settings=changes or (),
        )
    print(f"Queued job {_jobs(config, data_dir).start(request, shell_user())}.")


@jobs.command("list")
def list_jobs(config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """The latest jobs and their progress."""
    rows = [
        {**dict(job), "method": job.request.method, "progress": _progress(job)}
        | {"result": job.comparison.verdict if job.comparison else job.error}
        for job in _jobs(config, data_dir).describe()
    ]
    print_rows(rows, "id", "method", "state", "progress", "model", "result")


def _progress(job: "JobSummary") -> str:
    if job.state != "running":
        return ""
    share, left = job.progress.get("share"), job.progress.get("seconds_left")
    parts = [
        job.progress.get("stage", "Starting"),
        *([] if share is None else [f"{share:.0%}"]),
        *([f"{math.ceil(left / 60)} min left"] if left else []),
    ]
    return ", ".join(parts)


@jobs.command("show")
def show_job(job_id: int, config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """Show its progress, or how its model compares with the active one."""
    from densa.terminal import print_comparison

    (job,) = _jobs(config, data_dir).describe(job_id)
    if job.comparison:
        print_comparison(job.comparison)
    else:
        print(f"Job {job.id} is {job.state}. {job.error or _progress(job)}")


@jobs.command("cancel")
def cancel_job(job_id: int, config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """Stop a job for good."""
    _jobs(config, data_dir).cancel(job_id, shell_user())
    print(f"Cancelled job {job_id}.")


@models.command("list")
def list_models(config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """The bundled models and the node's own."""
    with _known_models(config, data_dir) as known:
        cards = known.describe()
    rows = [
        {"cases": None, "accuracy": None, "kappa_linear": None, **dict(model), **model.results}
        | {"active": "yes" if model.active else ""}
        for model in cards
    ]
    print_rows(rows, "name", "digest", "active", "cases", "accuracy", "kappa_linear")


@models.command("show")
def show_model(
    model: Annotated[str, typer.Argument(metavar="[NAME|DIR]", help="The active one.")] = "",
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """A model's card, as JSON."""
    with _known_models(config, data_dir) as known:
        print_json(known.card(known.find(model)))


@models.command("add")
def add_model(folder: Path, config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """Copy a trained model to the node, as a candidate."""
    from densa.model_card import find_model

    print(f"Added {_models(config, data_dir).add(find_model(str(folder))).name}.")


@models.command()
def promote(
    model: Annotated[str, typer.Argument(metavar="NAME|DIR")],
    force: Annotated[bool, typer.Option("--force", help="Even if worse, or not compared.")] = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Serve this model from now on."""
    registry = _models(config, data_dir)
    name = registry.add(registry.find(model).folder).name
    print(f"{registry.promote(name, shell_user(), force).name} is active.")


@models.command()
def rollback(config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """Undo the last promotion."""
    print(f"{_models(config, data_dir).roll_back(shell_user())} is active.")
