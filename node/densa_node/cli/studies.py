"""`densa studies` and `densa destinations`. They work whether or not the node is running."""

from typing import Annotated

import typer

from densa.cli import ConfigOption, DataDirOption
from densa_node.cli.shell import open_data_folder, print_json, print_rows, shell_user, validating

studies, destinations = (typer.Typer(no_args_is_help=True) for _ in range(2))

Day = Annotated[str, typer.Option(metavar="YYYY-MM-DD")]
ImageId = Annotated[int, typer.Argument(help="An image's `id`, from `densa studies show`.")]


@studies.command("list")
def list_studies(
    text: Annotated[
        str, typer.Argument(help="Accession number, patient ID, name or study UID.")
    ] = "",
    state: str = "",
    since: Day = "",
    until: Day = "",
    limit: int = 50,
    as_csv: Annotated[bool, typer.Option("--csv", help="Every match, as CSV.")] = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Search the ledger, the latest first."""
    from densa_node.admin.search import Search, export_csv, search

    with validating():
        wanted = Search(q=text, state=state, date_from=since, date_to=until, limit=limit)
    data = open_data_folder(config, data_dir)
    if as_csv:
        for lines in export_csv(data, wanted, shell_user()):
            print(lines, end="")
    else:
        keys = "id", "accession", "patient_id", "study_date", "category", "state", "reason"
        print_rows([dict(study) for study in search(data, wanted)], *keys)


@studies.command("show")
def show_study(study_id: int, config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """Result, images, deliveries and timeline, as JSON."""
    from densa_node.admin.detail import view

    print_json(view(open_data_folder(config, data_dir), study_id, shell_user()))


def _add_bulk_command(name: str, summary: str) -> None:
    @studies.command(name, help=f"{summary} Give study IDs, or a search.")
    def run(
        study_ids: Annotated[list[int] | None, typer.Argument(metavar="ID")] = None,
        text: Annotated[str, typer.Option("--search", help="As for `studies list`.")] = "",
        state: str = "",
        since: Day = "",
        until: Day = "",
        config: ConfigOption = None,
        data_dir: DataDirOption = None,
    ) -> None:
        from densa_node.admin import actions, bulk

        with validating():
            wanted = bulk.Selection(
                ids=study_ids or (), q=text, state=state, date_from=since, date_to=until
            )
        data = open_data_folder(config, data_dir)
        result = bulk.apply_to(data, getattr(actions, name), wanted, shell_user())
        print(result.message)
        raise typer.Exit(int(bool(result.skipped and (study_ids or not result.done))))


_add_bulk_command("reprocess", "Assess studies again with the active model.")
_add_bulk_command("resend", "Send studies' current reports again.")


@studies.command()
def process(study_id: int, config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """Stop waiting for more images."""
    from densa_node.admin import actions

    actions.process_now(open_data_folder(config, data_dir), study_id, shell_user())


@studies.command()
def withdraw(study_id: int, config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """Take its category back from every destination. Reprocessing restores it."""
    from densa_node.admin import actions

    actions.withdraw(open_data_folder(config, data_dir), study_id, shell_user())


@studies.command()
def exclude(
    study_id: int, image_id: ImageId, config: ConfigOption = None, data_dir: DataDirOption = None
) -> None:
    """Grade the study without this image."""
    from densa_node.admin import actions

    actions.exclude_image(open_data_folder(config, data_dir), study_id, image_id, shell_user())


@studies.command()
def include(
    study_id: int, image_id: ImageId, config: ConfigOption = None, data_dir: DataDirOption = None
) -> None:
    """Let an excluded image count again."""
    from densa_node.admin import actions

    actions.include_image(open_data_folder(config, data_dir), study_id, image_id, shell_user())


@studies.command()
def choose_identity(
    study_id: int,
    image: Annotated[
        int | None, typer.Option(help="If its images disagree, the `id` of a right one.")
    ] = None,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """End a conflict in favour of this study."""
    from densa_node.admin import actions

    actions.choose_identity(open_data_folder(config, data_dir), study_id, image, shell_user())


@studies.command()
def delete(
    study_id: int,
    force: Annotated[
        bool, typer.Option("--force", help="Even if a destination is still owed a correction.")
    ] = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Remove it from the node, with its images and reports."""
    from densa_node.admin import actions

    actions.delete(open_data_folder(config, data_dir), study_id, shell_user(), force)


@destinations.command()
def move(old: str, new: str, config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """Give the destination NEW the reports that wait for OLD."""
    from densa_node.admin.destinations import reassign

    print(reassign(open_data_folder(config, data_dir), old, new, shell_user()))


@destinations.command()
def drop(old: str, config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """Stop keeping the reports that wait for OLD."""
    from densa_node.admin.destinations import reassign

    print(reassign(open_data_folder(config, data_dir), old, None, shell_user()))
