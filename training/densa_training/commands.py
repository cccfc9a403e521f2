"""`densa train`, `densa evaluate` and `densa calibrate`."""

import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from densa.cli import DeviceOption, ModelOption

if TYPE_CHECKING:
    from densa_training.data.datasets.samples import Found

app = typer.Typer()

Data = Annotated[
    list[Path],
    typer.Option(
        metavar="DIR...",
        help="Folders of CBIS-DDSM, DDSM, INbreast or your own data; or a RIS export.",
    ),
]
# Click's options take one value each, so the rest of `--data A B` arrives as arguments.
MoreData = Annotated[list[Path] | None, typer.Argument(hidden=True, metavar="")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="Where to write the results.")]
Name = Annotated[str | None, typer.Option(help="The new model's name in reports.")]
CbisSplit = Annotated[
    Literal["training", "test", "all"], typer.Option(help="Which part of CBIS-DDSM to use.")
]
Cache = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="For preprocessed images.", show_default="~/.cache/densa"),
]
Reserve = Annotated[
    bool, typer.Option("--reserve", help="Leave out a fixed fifth of the patients for comparing.")
]


def _read(paths: list[Path], split: str, reserve: bool = False) -> "list[Found]":
    from densa_training.data.datasets import cbis, read_datasets
    from densa_training.data.provenance import without_reserved

    found = read_datasets(paths, cbis.Split(split))
    return without_reserved(found) if reserve else found


@app.command()
def train(
    data: Data,
    out: Out,
    more: MoreData = None,
    recipe: Annotated[
        str,
        typer.Option(
            metavar="NAME|FILE", help="default, two-view-resnet50, four-view-densenet121 or a file."
        ),
    ] = "default",
    folds: Annotated[int, typer.Option(min=0, metavar="N", help="0 skips cross-validation.")] = 5,
    epochs: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Instead of the recipe's.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="SECTION.KEY=VALUE", help="Change a recipe setting."),
    ] = None,
    name: Name = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N")] = 0,
    cbis_split: CbisSplit = "training",
    reserve: Reserve = False,
    backbone_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Pretrained weights, instead of the hub's.")
    ] = None,
    cache: Cache = None,
    device: DeviceOption = None,
) -> None:
    """Cross-validate a recipe, then train a model on all the data. Repeat it to resume."""
    from densa_training.data.cases import build_corpus
    from densa_training.evaluation.report import print_headlines
    from densa_training.fit import train as training
    from densa_training.fit.machine import Machine
    from densa_training.fit.model_folder import name_new_model
    from densa_training.fit.recipe import load_recipe

    if folds == 1:
        raise typer.BadParameter("use 2 or more, or 0 for none", param_hint="--folds")
    chosen = load_recipe(recipe, overrides or [], epochs)
    machine = Machine.best(device, backbone_dir)
    found = _read([*data, *(more or [])], cbis_split, reserve)
    name = name_new_model(out, name, Path(recipe).stem)
    corpus = build_corpus(found, chosen.preprocessing, chosen.network.views, cache)
    print_headlines(training.train(chosen, corpus, out, name, folds, seed, machine, cache))
    print(f"Model: {out / 'model'}\nReport: {out / 'report.html'}")


@app.command()
def evaluate(
    data: Data,
    more: MoreData = None,
    model: ModelOption = None,
    out: Out = Path("evaluation"),
    cbis_split: CbisSplit = "test",
    cache: Cache = None,
    device: DeviceOption = None,
) -> None:
    """Measure a model against labelled data."""
    from densa.errors import DensaError
    from densa.model_card import CARD_FILE, find_model
    from densa_training.evaluation import evaluate as evaluation
    from densa_training.evaluation.report import print_headlines
    from densa_worker.inference.model import Model

    if (out / "model" / CARD_FILE).exists():
        raise DensaError(f"{out} holds a training run's report; choose another --out")
    loaded = Model(find_model(model), device)
    corpus = evaluation.corpus_for(loaded, _read([*data, *(more or [])], cbis_split), cache)
    print_headlines(evaluation.evaluate(loaded, corpus, out))
    print(f"Report: {out / 'report.html'}")


@app.command()
def calibrate(
    data: Data,
    out: Out,
    more: MoreData = None,
    model: ModelOption = None,
    name: Name = None,
    mix: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,C,D",
            help="Your usual percentages of the categories. The studies then need no labels.",
        ),
    ] = None,
    per_scanner: Annotated[
        bool, typer.Option("--per-scanner", help="Give each scanner its own boundaries.")
    ] = False,
    cbis_split: CbisSplit = "training",
    reserve: Reserve = False,
    cache: Cache = None,
    device: DeviceOption = None,
) -> None:
    """Fit a model's boundaries to your radiologists' categories."""
    from densa.model_card import find_model
    from densa.terminal import print_comparison
    from densa_training.data.datasets import cbis
    from densa_training.data.unlabelled import read_unlabelled
    from densa_training.evaluation import calibrate as calibration
    from densa_training.evaluation.evaluate import corpus_for
    from densa_training.evaluation.mix import calibrate_to_mix, parse_mix, print_mixes
    from densa_training.evaluation.report import print_headlines
    from densa_training.fit.model_folder import name_new_model
    from densa_worker.inference.model import Model

    if mix and per_scanner:
        raise typer.BadParameter(
            "it needs labels, and cannot go with --mix", param_hint="--per-scanner"
        )
    paths, shares = [*data, *(more or [])], None if mix is None else parse_mix(mix)
    loaded = Model(find_model(model), device)
    name = name_new_model(out, name, f"{loaded.card.name}-calibrated")
    if shares is None:
        corpus = corpus_for(loaded, _read(paths, cbis_split), cache)
        metrics, comparison = calibration.calibrate(loaded, corpus, out, name, per_scanner, reserve)
        print_comparison(comparison)
        print_headlines(metrics)
        print(f"Model: {out / 'model'}\nReport: {out / 'report.html'}")
    else:
        images = read_unlabelled(paths, cbis.Split(cbis_split), reserve)
        print_mixes(calibrate_to_mix(loaded, images, shares, out, name, cache))
        print(f"Model: {out / 'model'}")


@app.command(hidden=True)
def run_job(folder: Path) -> None:
    """Run the retraining job in a folder, until standard input closes."""
    from densa.logs import describe_fault
    from densa.protocol.retraining import ERROR_FILE, yield_to_clinical_work

    def leave_with_parent() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()
    yield_to_clinical_work()
    from densa_training import job

    try:
        job.run_job(folder)
    except Exception as error:
        (folder / ERROR_FILE).write_text(describe_fault(error))
        raise typer.Exit(1) from None
