"""`densa assess` and `densa worker`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from densa import NOTICE
from densa.cli import BrokerOption, ConfigOption, DeviceOption, ModelOption

if TYPE_CHECKING:
    from densa.grading.assessment import Assessment

app = typer.Typer()


@app.command()
def assess(
    paths: Annotated[
        list[Path], typer.Argument(exists=True, help="Files, folders, DICOMDIRs and zips.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="One JSON line per study.")] = False,
    report_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write each study's report here.")
    ] = None,
    report: Annotated[
        str, typer.Option(metavar="FORMAT,...", help="tid1500, tid1500-text, cad-sr, scorecard...")
    ] = "tid1500",
    model: ModelOption = None,
    device: DeviceOption = None,
    config: ConfigOption = None,
) -> None:
    """Assess the mammograms in files and folders."""
    from densa.errors import DensaError
    from densa.files import write_atomically
    from densa.grading.terms import ReportFormat
    from densa.model_card import find_model, model_ref
    from densa.reports.message import json_line
    from densa.settings import load_settings
    from densa.terminal import print_table
    from densa_worker.assess import assess_files
    from densa_worker.inputs import gathered

    settings = load_settings(config, model=model, device=device)
    chosen = model_ref(find_model(settings.model))
    try:
        formats = frozenset(map(ReportFormat, report.split(",") if report_dir else []))
    except ValueError:
        raise DensaError(f"--report takes {', '.join(ReportFormat)}") from None
    if report_dir:
        report_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    rows = []
    with gathered(paths, settings) as inputs:
        for name, reason in inputs.skipped.items():
            _say_skipped(name, reason)
        for result in assess_files(list(inputs.names), chosen, settings, formats):
            if result.path:
                _say_skipped(inputs.names[result.path], result.assessment.reason)
                continue
            written = []
            for built in result.reports:
                assert report_dir
                written.append(report_dir / f"{built.issued.sop_uid}.dcm")
                write_atomically(written[-1], built.content)
            rows.append(_row(result.assessment))
            if as_json:
                print(json_line(result.assessment, written), flush=True)
    if not rows:
        raise DensaError("no DICOM study was found")
    if not as_json:
        print_table(["Patient", "Date", "Accession", "Density", "Right", "Left", "Notes"], rows)
        print(f"\nModel {chosen.name}. {NOTICE}")


def _say_skipped(name: str, reason: str | None) -> None:
    print(f"densa: skipped {name}: {reason}", file=sys.stderr)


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
