"""`densa labels` and `densa agreement`. They work whether or not the node is running."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from densa.cli import ConfigOption, DataDirOption
from densa_node.cli.shell import open_data_folder, print_json, print_rows, shell_user, validating

if TYPE_CHECKING:
    from densa_node.admin.agreement import Judged

labels = typer.Typer(no_args_is_help=True)

_KEEP = "Keep the images past the retention time."
Day = Annotated[str, typer.Option(metavar="YYYY-MM-DD")]


@labels.command("set")
def set_label(
    study_id: int,
    category: Literal["a", "b", "c", "d", "none"],
    keep: Annotated[bool | None, typer.Option("--keep/--no-keep", help=_KEEP)] = None,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Label one study."""
    from densa.grading.terms import Category
    from densa_node.admin import labels as labelling

    label = None if category == "none" else Category(category)
    data = open_data_folder(config, data_dir)
    print(labelling.set_label(data, study_id, label, keep, shell_user()))


@labels.command("import")
def import_labels(
    table: Path,
    keep: Annotated[bool, typer.Option("--keep", help=_KEEP)] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Also change labels that were set by hand.")
    ] = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Label studies from a RIS export. It needs accession numbers and densities."""
    from densa_node.admin import labels as labelling

    data = open_data_folder(config, data_dir)
    outcome = labelling.import_labels(data, table, keep, shell_user(), overwrite)
    print(outcome.message)
    if outcome.skipped:
        print_rows([dict(row) for row in outcome.skipped], "row", "accession", "value", "reason")
    raise typer.Exit(int(not outcome.labelled))


@labels.command("agreement")
def summary(config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """Print the number of labels and the main figures, as JSON."""
    from densa_node.admin.agreement import label_summary
    from densa_node.retraining.models import Models

    data = open_data_folder(config, data_dir)
    print_json(label_summary(data, Models(data).serving()))


def agreement(
    by: Annotated[
        Literal["scanner", "sender", "image_type", "reader", "month", "model"],
        typer.Option(help="What to split it by."),
    ] = "scanner",
    model: Annotated[str, typer.Option(help="A model's name, or all.")] = "",
    scanner: str = "",
    image_type: str = "",
    since: Day = "",
    until: Day = "",
    as_json: Annotated[bool, typer.Option("--json", help="Everything, with every split.")] = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Show whether the model agrees with your radiologists."""
    from densa.grading.agreement import MEASURES
    from densa.terminal import print_table
    from densa_node.admin.agreement import site_agreement
    from densa_node.admin.search import Cohort
    from densa_node.retraining.models import Models

    with validating():
        cohort = Cohort(
            model=model, scanner=scanner, image_type=image_type, date_from=since, date_to=until
        )
    data = open_data_folder(config, data_dir)
    found = site_agreement(data, cohort, Models(data).serving())
    if as_json:
        print_json(found)
        return
    print(f"Model {found.model}, {found.compared} studies. Verdict: {found.verdict}.")
    groups = [("All", found), *found.splits[by].items()]
    headings = [by.replace("_", " ").capitalize(), "Studies", *MEASURES.values(), "Bias", "Verdict"]
    print_table(headings, ([name, *_cells(part)] for name, part in groups))
    print("Intervals are 95%. Bias is in categories, and positive where the model reads denser.")


def _cells(part: "Judged") -> list[object]:
    from densa.grading.agreement import MEASURES

    estimates = (getattr(part, name) for name in (*MEASURES, "bias"))
    figures = (f"{e.value:.2f} ({e.low:.2f} to {e.high:.2f})" if e else "-" for e in estimates)
    return [part.compared, *figures, part.verdict]
