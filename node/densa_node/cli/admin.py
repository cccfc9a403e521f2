"""The console's functions, on the command line. They work whether or not the node is running."""

import getpass
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from densa.cli import ConfigOption, DataDirOption

if TYPE_CHECKING:
    from pydantic import BaseModel

    from densa_node.retraining.jobs import TrainingJobs
    from densa_node.retraining.models import Models
    from densa_node.storage.data_folder import DataFolder

app = typer.Typer()
studies, labels, jobs, models, users = (typer.Typer(no_args_is_help=True) for _ in range(5))
app.add_typer(studies, name="studies", help="Find studies in the ledger and act on them.")
app.add_typer(labels, name="labels", help="Record the radiologists' categories.")
app.add_typer(jobs, name="jobs", help="Retraining jobs, which the node runs.")
app.add_typer(models, name="models", help="List, promote and roll back models.")
app.add_typer(users, name="users", help="Logins for the console.")

Keep = Annotated[bool, typer.Option("--keep", help="Keep the images past the retention time.")]


def _data_folder(config: Path | None, data_dir: Path | None) -> "DataFolder":
    from densa.settings import load_settings
    from densa_node.storage.data_folder import DataFolder

    return DataFolder(load_settings(config, data_dir=data_dir), create=False)


def _models(config: Path | None, data_dir: Path | None) -> "Models":
    from densa_node.retraining.models import Models

    return Models(_data_folder(config, data_dir))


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

    data = _data_folder(config, data_dir)
    return TrainingJobs(data, Models(data))


def _actor() -> str:
    return f"(shell) {getpass.getuser()}"


def _print_json(answer: "BaseModel") -> None:
    print(answer.model_dump_json(indent=2))


def _print_rows(rows: list[dict[str, Any]], *keys: str) -> None:
    from densa.terminal import print_table

    headings = [key.replace("_", " ").capitalize() for key in keys]
    print_table(headings, ([row[key] for key in keys] for row in rows))


@contextmanager
def _validating() -> Iterator[None]:
    from pydantic import ValidationError

    from densa.errors import DensaError, explain

    try:
        yield
    except ValidationError as error:
        raise DensaError(explain(error)) from None


@studies.command("list")
def list_studies(
    text: Annotated[str, typer.Argument(help="An accession number or patient ID.")] = "",
    state: str = "",
    since: Annotated[str, typer.Option(metavar="YYYY-MM-DD")] = "",
    until: Annotated[str, typer.Option(metavar="YYYY-MM-DD")] = "",
    limit: int = 50,
    as_csv: Annotated[bool, typer.Option("--csv", help="Every match, as CSV.")] = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Search the ledger, the latest first."""
    from densa_node.admin.search import Search, export_csv, search

    with _validating():
        wanted = Search(q=text, state=state, date_from=since, date_to=until, limit=limit)
    data = _data_folder(config, data_dir)
    if as_csv:
        for lines in export_csv(data, wanted, _actor()):
            print(lines, end="")
    else:
        keys = "id", "accession", "patient_id", "study_date", "category", "state", "reason"
        _print_rows([dict(study) for study in search(data, wanted)], *keys)


def _study_command(name: str, function: str, summary: str) -> None:
    @studies.command(name, help=summary)
    def run(study_id: int, config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
        from densa_node.admin import actions

        getattr(actions, function)(_data_folder(config, data_dir), study_id, _actor())


@studies.command("show")
def show_study(study_id: int, config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """Result, images, deliveries and timeline, as JSON."""
    from densa_node.admin.detail import view

    _print_json(view(_data_folder(config, data_dir), study_id, _actor()))


_study_command("process", "process_now", "Stop waiting for more images.")
_study_command("reprocess", "reprocess", "Assess it again with the active model.")
_study_command("resend", "resend", "Send its current reports again.")
_study_command("delete", "delete", "Remove it from the node, with its images and reports.")


@labels.command("set")
def set_label(
    study_id: int,
    category: Literal["a", "b", "c", "d", "none"],
    keep: Keep = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Label one study."""
    from densa.tables import parse_density
    from densa_node.admin import labels as labelling

    labelling.set_label(
        _data_folder(config, data_dir), study_id, parse_density(category), keep, _actor()
    )


@labels.command("import")
def import_labels(
    table: Path, keep: Keep = False, config: ConfigOption = None, data_dir: DataDirOption = None
) -> None:
    """Label studies from a RIS export with accession numbers and densities."""
    from densa_node.admin import labels as labelling

    print(labelling.import_labels(_data_folder(config, data_dir), table, keep, _actor()).message)


@labels.command()
def agreement(config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """How well the model agrees with the labels."""
    from densa_node.admin import labels as labelling

    _print_json(labelling.agreement(_data_folder(config, data_dir)))


@jobs.command("start")
def start_job(
    method: Annotated[str, typer.Argument(help="calibrate, compare, or a recipe's name.")],
    site_labels: Annotated[bool, typer.Option("--site-labels")] = False,
    data: Annotated[list[str] | None, typer.Option(help="A name from training_data.")] = None,
    candidate: Annotated[str | None, typer.Option(help="The model to compare.")] = None,
    folds: int = 5,
    epochs: int | None = None,
    changes: Annotated[list[str] | None, typer.Option("--set", metavar="SECTION.KEY=VALUE")] = None,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Queue a job."""
    from densa.protocol.retraining import JobRequest

    with _validating():
        request = JobRequest(
            method=method,
            site_labels=site_labels,
            data=data or (),
            candidate=candidate,
            folds=folds,
            epochs=epochs,
            settings=changes or (),
        )
    print(f"Queued job {_jobs(config, data_dir).start(request, _actor())}.")


@jobs.command("list")
def list_jobs(config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """The latest jobs and their progress."""
    rows = [
        {**dict(job), **dict(job.request), "stage": None, "epoch": None, **job.progress}
        for job in _jobs(config, data_dir).describe()
    ]
    _print_rows(rows, "id", "method", "state", "stage", "epoch", "model", "error")


@jobs.command("cancel")
def cancel_job(job_id: int, config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """Stop a job for good."""
    _jobs(config, data_dir).cancel(job_id, _actor())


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
    _print_rows(rows, "name", "digest", "active", "cases", "accuracy", "kappa_linear")


@models.command("show")
def show_model(
    model: Annotated[str, typer.Argument(metavar="[NAME|DIR]", help="The active one.")] = "",
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """A model's card, as JSON."""
    with _known_models(config, data_dir) as known:
        _print_json(known.card(known.find(model)))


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
    print(f"{registry.promote(name, _actor(), force).name} is active.")


@models.command()
def rollback(config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """Undo the last promotion."""
    print(f"{_models(config, data_dir).roll_back(_actor()).name} is active.")


@users.command("set")
def set_user(name: str, config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """Add a user, or change their password."""
    from densa_node.admin.accounts import Accounts

    accounts = Accounts(_data_folder(config, data_dir).ledger)
    password = typer.prompt("Password", hide_input=True, confirmation_prompt=True)
    accounts.set_password(name, password, _actor())


@users.command("list")
def list_users(config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """Everyone who can log in."""
    from densa_node.admin.accounts import Accounts

    print("\n".join(Accounts(_data_folder(config, data_dir).ledger).names()))


@users.command("remove")
def remove_user(name: str, config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """Remove a user, and log them out."""
    from densa_node.admin.accounts import Accounts

    Accounts(_data_folder(config, data_dir).ledger).remove(name, _actor())
