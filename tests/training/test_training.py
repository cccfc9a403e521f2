"""Training, evaluating and calibrating, on drawn breasts that are fatty or dense."""

import contextlib
import csv
import json
import re

import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from typer.testing import CliRunner

from densa.bundled import bundled_recipes
from densa.errors import DensaError
from densa.grading.terms import SLOTS
from densa.model_card import WEIGHTS_FILE, read_card
from densa.settings import Settings
from densa_training import commands
from densa_training.fit import loop
from densa_training.fit.recipe import load_recipe
from densa_worker.inference.network import DensityNetwork
from support.exams import DENSE, FATTY, TINY, exam, pixels
from support.rig import Rig

PATIENTS = 24


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("site"), ["path,patient_id,laterality,view,density"]
    for number in range(PATIENTS):
        density, label = (FATTY, "b") if number % 2 else (DENSE, "d")
        for side, view in SLOTS:
            name = f"{number}{side}{view}.png"
            cv2.imwrite(str(folder / name), pixels(side, view, density, number))
            rows.append(f"{name},=WOMAN{number},{side},{view},{label}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder


def densa(*arguments):
    result = CliRunner().invoke(commands.app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture
def train(data, backbones):
    def run(out, recipe="default", *changes, folds=2, epochs=2):
        sets = [word for change in (*TINY, *changes) for word in ("--set", change)]
        options = (
            "--folds",
            folds,
            "--epochs",
            epochs,
            "--backbone-dir",
            backbones,
            "--device",
            "cpu",
        )
        return densa("train", "--recipe", recipe, "--data", data, "--out", out, *options, *sets)

    return run


def test_a_run_learns_and_writes_an_honest_report(train, data, tmp_path):
    quick = "schedule.learning_rate=0.02", "schedule.batch_size=4", "schedule.decay=cosine"
    output = train(out := tmp_path / "run", "two-view-resnet50", *quick, folds=3, epochs=8)
    metrics, page = (
        json.loads((out / "metrics.json").read_text()),
        (out / "report.html").read_text(),
    )
    rows = list(csv.DictReader((out / "predictions.csv").read_text().splitlines()))
    assert (
        len(rows) == 2 * PATIENTS and len({(r["patient_id"], r["fold"]) for r in rows}) == PATIENTS
    )
    assert rows[0]["patient_id"].startswith("'=WOMAN")
    right = np.mean([row["label"] == row["predicted"] for row in rows])
    assert metrics["pooled"]["accuracy"] == pytest.approx(right, abs=1e-4) and right > 0.8
    assert list(metrics["folds"]) == ["1", "2", "3"] and not (out / "checkpoints").exists()
    assert page.count("data:image/svg") == 5 and not re.search(r'(src|href)="(?!data:)', page)
    assert (
        "WOMAN" not in output + page + json.dumps(metrics) + (out / "model/model.json").read_text()
    )
    checked = densa("evaluate", "--data", data, "--model", out, "--out", tmp_path / "checked")
    assert f"was trained on {PATIENTS} of these {PATIENTS} patients" in checked
    with pytest.raises(DensaError, match="already holds a model"):
        train(out)


@pytest.mark.parametrize("recipe", ["default", "two-view-resnet50"])
def test_a_killed_run_resumes_to_the_same_weights(train, tmp_path, monkeypatch, recipe):
    train(tmp_path / "straight", recipe)
    real, calls = loop.Fit.train_epoch, []

    def mortal(fit, progress):
        calls.append(None)
        if len(calls) in (2, 7):
            raise RuntimeError("killed")
        return real(fit, progress)

    monkeypatch.setattr(loop.Fit, "train_epoch", mortal)
    with pytest.raises(RuntimeError, match="killed"):
        train(tmp_path / "resumed", recipe)
    with pytest.raises(DensaError, match="other data or settings"):
        train(tmp_path / "resumed", recipe, epochs=3)
    with contextlib.suppress(RuntimeError):
        train(tmp_path / "resumed", recipe)
    if not (tmp_path / "resumed/model").exists():
        train(tmp_path / "resumed", recipe)
    assert len(calls) <= 8
    straight, resumed = (
        load_file(tmp_path / run / "model" / WEIGHTS_FILE) for run in ("straight", "resumed")
    )
    assert all(torch.equal(straight[name], resumed[name]) for name in straight)


@pytest.mark.parametrize(
    ("recipe", "breasts", "lacking"),
    [
        ("two-view-resnet50", ["R"], "Left breast: model"),
        ("four-view-densenet121", [], "also needs L MLO"),
    ],
)
def test_the_node_serves_both_papers_models_and_says_what_they_lack(
    train, tmp_path, recipe, breasts, lacking
):
    train(tmp_path / "run", recipe, "schedule.learning_rate=0.01", folds=0, epochs=1)
    folder = tmp_path / "run/model"
    rig = Rig(Settings(data_dir=tmp_path / "data", model=str(folder)))
    rig.send([*exam(), *exam()[:3]])
    rig.run(after=31)
    whole, short = (study["assessment"] for study in rig.studies())
    assert list(whole["breasts"]) == ["R", "L"] and whole["model"].startswith(recipe)
    assert list(short["breasts"]) == breasts and lacking in (short["reason"] or short["notes"][0])


def test_calibration_moves_the_default_model_to_a_sites_labels(data, tmp_path):
    densa("calibrate", "--data", data, "--out", tmp_path, "--name", "ours")
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["pooled"]["accuracy"] > max(0.8, metrics["before_calibration"]["accuracy"])
    assert read_card(tmp_path / "model").name == "ours"


@pytest.mark.parametrize(
    ("recipe", "changes", "branches", "width"),
    [
        ("two-view-resnet50", [], 2, 2048),
        ("two-view-resnet50", ["network.backbone=densenet201.tv_in1k", "network.views=1"], 1, 1920),
        (
            "two-view-resnet50",
            ["network.backbone=efficientnet_b0.ra_in1k", "network.shared_weights=true"],
            1,
            1280,
        ),
        ("four-view-densenet121", [], 4, 1024),
    ],
)
def test_the_papers_networks(recipe, changes, branches, width):
    architecture = load_recipe(recipe, changes).network
    with torch.device("meta"):
        network, inputs = DensityNetwork(architecture), torch.empty(3, 64, 64, 3)
        features = network.embed(inputs, 0)
        assert (len(network.branches), features.shape) == (branches, (3, width))
        assert network.head(torch.stack([features] * architecture.views, 1)).shape == (3, 4)


def test_the_step_schedule_and_early_stopping():
    steps = load_recipe("four-view-densenet121").schedule
    assert [loop.rate_factor(steps, done) for done in (0, 0.5, 0.8)] == pytest.approx(
        [1, 0.1, 0.01]
    )
    history = [loop.Epoch(steps=1, training_loss=1, validation_loss=loss) for loss in (3, 1, 2)]
    assert loop.best_epoch(history, load_recipe("two-view-resnet50").schedule) == 2
    assert loop.best_epoch(history, steps) == 3


def test_a_wrong_recipe_is_named():
    assert len([load_recipe(name) for name in bundled_recipes()]) == 3
    with pytest.raises(DensaError, match=r"schedule\.epocs: unknown setting"):
        load_recipe("default", ["schedule.epocs=1"])
