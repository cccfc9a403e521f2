"""`densa assess` and `densa worker`."""

import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from densa import NOTICE
from densa.cli import BrokerOption, ConfigOption, DeviceOption, ModelOption

if TYPE_CHECKING:
    from densa.grading.assessment import Assessment
    from densa.protocol.work import Report

app = typer.Typer()


@app.command()
def assess(
    paths: Annotated[
        list[Path],
        typer.Argument(exists=True, metavar="PATH", help="Files, folders, DICOMDIRs and zips."),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="One JSON line per study.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="One CSV row per study.")] = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the CSV here. Repeat the command to resume."),
    ] = None,
    report_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write each study's report here.")
    ] = None,
    report: Annotated[
        str,
        typer.Option(
            metavar="FORMAT,...", help="Of tid1500, tid1500-text, cad-sr, cad-sr-srt and scorecard."
        ),
    ] = "tid1500",
    model: ModelOption = None,
    device: DeviceOption = None,
    config: ConfigOption = None,
) -> None:
    """Assess the mammograms in files and folders."""
    from densa.errors import DensaError
    from densa.grading.terms import ReportFormat
    from densa.model_card import find_model, model_ref
    from densa.reports.message import json_line
    from densa.reports.study_table import COLUMNS
    from densa.settings import load_settings
    from densa.tables import csv_file
    from densa.terminal import print_table
    from densa_worker.assess import Assessor
    from densa_worker.inputs import gathered
    from densa_worker.results_table import ResultsFile, table_line
    from densa_worker.runtime.pool import Pool

    if as_json and (as_csv or out):
        raise typer.BadParameter("it cannot go with --csv or --out", param_hint="--json")
    settings = load_settings(config, model=model, device=device)
    chosen = model_ref(find_model(settings.model))
    try:
        formats = frozenset(map(ReportFormat, report.split(",") if report_dir else []))
    except ValueError:
        raise DensaError(f"--report takes {', '.join(ReportFormat)}") from None
    if report_dir:
        report_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    file = ResultsFile(out, chosen, formats) if out else None
    pool = Pool(settings.device, settings.workers, settings.job_seconds)
    rows: list[list[object]] = []
    with closing(pool), gathered(paths, settings) as inputs:
        assessor = Assessor(pool, chosen, settings, formats)
        for result in assessor.assess(inputs, _say_skipped, file.unfinished if file else list):
            written = _save(result.reports, report_dir) if report_dir else []
            if file:
                file.append(table_line(result, inputs, formats))
            elif as_csv:
                heading = "" if rows else "".join(csv_file(COLUMNS, []))
                print(heading + table_line(result, inputs, formats), end="", flush=True)
            elif as_json:
                print(json_line(result.assessment, written), flush=True)
            rows.append(_row(result.assessment))
    if not (rows or (file and file.finished)):
        raise DensaError("no DICOM study was found")
    if file:
        print(f"Studies assessed now: {len(rows)}. Already in {out}: {file.finished}. {NOTICE}")
    elif not (as_json or as_csv):
        print_table(["Patient", "Date", "Accession", "Density", "Right", "Left", "Notes"], rows)
        print(f"\nModel {chosen.name}. {NOTICE}")


def _say_skipped(name: str, reason: str) -> None:
    print(f"densa: skipped {name}: {reason}", file=sys.stderr)


def _save(reports: "Sequence[Report]", folder: Path) -> list[Path]:
    from densa.files import write_atomically

    paths = [folder / f"{report.issued.sop_uid}.dcm" for report in reports]
    for path, report in zip(paths, reports, strict=True):
        write_atomically(path, report.content)
    return paths


def _row(assessment: "Assessment") -> list[object]:
    from densa.grading.terms import Side

    breasts = [assessment.breasts.get(side) for side in Side]
    left_out = {image.reason for image in assessment.images if image.reason}
    notes = [
        *([f"Borderline with {assessment.borderline}."] if assessment.borderline else []),
        *assessment.notes,
        *(f"Left out: {reason}." for reason in sorted(left_out)),
    ]
    return [
        assessment.patient_id,
        assessment.study_date,
        assessment.accession,
        assessment.category or "none",
        *(f"{b.category}, probability {max(b.probabilities):.0%}" if b else "-" for b in breasts),
        assessment.reason or "\n".join(notes),
    ]


@app.command()
def worker(
    broker: BrokerOption = None,
    config: ConfigOption = None,
    node: Annotated[
        str | None, typer.Option(metavar="URL", help="The node, if it is on another machine.")
    ] = None,
    device: DeviceOption = None,
    training: Annotated[
        bool, typer.Option("--training", help="Run retraining jobs instead of studies.")
    ] = False,
) -> None:
    """Work for a node that was started with --broker."""
    from densa.logs import start_logging
    from densa.settings import load_settings

    settings = load_settings(config, broker=broker, node=node, device=device)
    start_logging(settings.log_format)
    if training:
        from densa_worker.runtime.training_worker import run_training_worker

        run_training_worker(settings)
    else:
        from densa_worker.runtime.celery_worker import run_worker

        run_worker(settings)
