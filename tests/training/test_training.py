"""Training, evaluating and calibrating, on drawn breasts that are fatty or dense."""

import contextlib
import csv
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from densa.bundled import bundled_recipes
from densa.errors import DensaError
from densa.grading.terms import SLOTS, Category
from densa.model_card import PREPROCESSING_VERSION, WEIGHTS_FILE, read_card
from densa.protocol.work import ImageJob
from densa.settings import Settings
from densa_training import commands
from densa_training.data.cases import Case, build_corpus
from densa_training.data.datasets import read_datasets
from densa_training.data.datasets.cbis import Split
from densa_training.evaluation.mix import MIN_MIX_STUDIES
from densa_training.fit import loop
from densa_training.fit.batches import NetworkInputs
from densa_training.fit.losses import expected_rank
from densa_training.fit.machine import Machine
from densa_training.fit.recipe import load_recipe
from densa_training.fit.teacher import Teacher
from densa_worker.inference.examine import examine
from densa_worker.inference.grade import grade_breasts
from densa_worker.inference.model import Model
from densa_worker.inference.network import DensityNetwork
from support.exams import DENSE, FATTY, TINY, exam, image, pixels, save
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
    unfrozen = "schedule.frozen_stages=0", "schedule.batch_norm=batch"  # its weights are random
    quick = *unfrozen, "schedule.learning_rate=0.003", "schedule.batch_size=4"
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


def test_a_network_follows_its_teacher_where_the_labels_are_wrong(data, backbones, tmp_path):
    timm_name = "test_vit.r160_in1k"
    folder = shutil.copytree(backbones, tmp_path / "backbones")
    torch.manual_seed(0)
    save_file(timm.create_model(timm_name).state_dict(), folder / f"{timm_name}.safetensors")
    teaching = f"teacher.backbone={timm_name}", "teacher.height=64", "teacher.width=48"
    quick = "schedule.learning_rate=0.005", "teacher.weight=30", "teacher.ridge=300"
    recipe = load_recipe("default", [*TINY, *teaching, *quick], epochs=6)
    cases = build_corpus(read_datasets([data], Split.ALL), recipe.preprocessing, 1, None).cases
    machine = Machine.best("cpu", folder)
    dense = np.array([case.label == "d" for case in cases])
    mislabelled = [replace(cases[0], label=Category.B if dense[0] else Category.D), *cases[1:]]
    scores = Teacher(recipe, cases, machine, None).scores(mislabelled)
    assert scores[dense].min() > scores[~dense].max()
    fit = loop.Fit(recipe, cases, machine, [0], teacher_scores=np.where(dense, 0.0, 3.0))
    fit.run([], 6, tmp_path / "checkpoint", lambda *_: None)
    learnt = expected_rank(torch.from_numpy(fit.logits(cases)))
    assert learnt[dense].mean() < learnt[~dense].mean() - 1


def test_a_teacher_that_is_not_at_hand_is_left_out_and_said_so(train, tmp_path):
    assert "The teacher was left out" in train(tmp_path, folds=0, epochs=1)
    card = read_card(tmp_path / "model")
    assert card.training.recipe["teacher"]["backbone"] is None
    assert "teacher was left out" in (tmp_path / "report.html").read_text()
    assert card.preprocessing.version == PREPROCESSING_VERSION


def test_sources_are_drawn_by_their_weight():
    cases = [Case("", "", "", "L", SLOTS[:1], (Path(),), Category.B)] * 100
    inputs = NetworkInputs(cases, load_recipe("default"))
    inputs.draw([3] * 50 + [1] * 50, np.random.default_rng(0))
    owners = [number for number, *_ in inputs.items]
    assert len(owners) == 100 and sum(number < 50 for number in owners) == 75


def test_calibration_keeps_boundaries_that_it_cannot_better(data, tmp_path):
    densa("calibrate", "--data", data, "--out", tmp_path / "once")
    again = tmp_path / "twice"
    output = densa("calibrate", "--data", data, "--model", tmp_path / "once", "--out", again)
    old, new = (read_card(tmp_path / run / "model").calibration for run in ("once", "twice"))
    assert "the old ones were kept" in output
    assert np.divide(new.offsets, new.scale) == pytest.approx(np.divide(old.offsets, old.scale))


def test_calibration_to_a_mix_needs_no_labels(tmp_path):
    densities = np.linspace(0.0, 0.45, MIN_MIX_STUDIES)
    views = [image(density=d, seed=n, PatientID=f"P{n}") for n, d in enumerate(densities)]
    paths = save(views, tmp_path / "studies")
    command = "calibrate", "--mix", "10,43,39,8", "--data", tmp_path / "studies", "--out"
    assert "Agreement was not measured" in densa(*command, tmp_path / "run")
    model = Model(tmp_path / "run/model")
    found = examine([ImageJob(path=path, slot=SLOTS[2]) for path in paths], model)
    graded = (grade_breasts({SLOTS[2]: np.frombuffer(f.vector, np.float32)}, model) for f in found)
    counts = np.bincount([breasts["L"].category.rank for breasts, _ in graded], minlength=4)
    mixes = json.loads((tmp_path / "run/metrics.json").read_text())["mix"]
    assert counts / len(paths) == pytest.approx(mixes["after"])
    assert mixes["after"] == pytest.approx([0.1, 0.43, 0.39, 0.08], abs=0.1)
    assert mixes["before"] != pytest.approx(mixes["given"], abs=0.1)
    paths[0].unlink()
    with pytest.raises(DensaError, match="needs 50 gradable studies, not 49"):
        densa(*command, tmp_path / "too-few")


@pytest.mark.parametrize(
    ("mix", "complaint"),
    [
        ("10,50,40", "four percentages"),
        ("a,b,c,d", "four percentages"),
        ("0,50,42,8", "above 0"),
        ("nan,50,42,8", "above 0"),
        ("10,43,39,80", "adds up to 172"),
    ],
)
def test_a_wrong_mix_is_named(mix, complaint, tmp_path):
    with pytest.raises(DensaError, match=complaint):
        densa("calibrate", "--mix", mix, "--data", tmp_path, "--out", tmp_path / "out")


def test_calibration_moves_the_default_model_to_a_sites_labels(data, tmp_path):
    output = densa("calibrate", "--data", data, "--out", tmp_path, "--name", "ours")
    assert output.index("By study") < output.index("By breast")
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["pooled"]["accuracy"] > max(0.8, metrics["before_calibration"]["accuracy"])
    assert metrics["by_study"]["pooled"]["cases"] == PATIENTS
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
        ("four-view-densenet121", [], 1, 1024),
        ("four-view-densenet121", ["network.shared_weights=false"], 4, 1024),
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
    steps = load_recipe("four-view-densenet121", ["schedule.decay=steps"]).schedule
    assert [loop.rate_factor(steps, done) for done in (0, 0.5, 0.8)] == pytest.approx(
        [1, 0.1, 0.01]
    )
    history = [loop.Epoch(steps=1, training_loss=1, validation_loss=loss) for loss in (3, 1, 2)]
    assert loop.best_epoch(history, steps.model_copy(update={"patience": 7})) == 2
    assert loop.best_epoch(history, steps) == 3


def test_a_wrong_recipe_is_named():
    assert len([load_recipe(name) for name in bundled_recipes()]) == 3
    with pytest.raises(DensaError, match=r"schedule\.epocs: unknown setting"):
        load_recipe("default", ["schedule.epocs=1"])
