"""Frozen stages, their stored outputs, and what a checkpoint keeps."""

from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from densa.errors import DensaError
from densa.grading.terms import CATEGORIES, SLOTS
from densa_training.data.cases import Case
from densa_training.fit.loop import Fit
from densa_training.fit.machine import Machine
from densa_training.fit.recipe import load_recipe
from support.exams import TINY_BACKBONE

DENSENET = "densenet121.ra_in1k"


@pytest.fixture(scope="module")
def make_fit(tmp_path_factory):
    folder, random, cases = tmp_path_factory.mktemp("frozen"), np.random.default_rng(0), []
    for name in (TINY_BACKBONE, DENSENET):
        torch.manual_seed(0)
        save_file(timm.create_model(name).state_dict(), folder / f"{name}.safetensors")
    for number in range(6):
        crops = folder / f"{number}cc.npy", folder / f"{number}mlo.npy"
        for crop in crops:
            np.save(crop, random.integers(1, 40 * (number + 1), (64, 64), np.uint8))
        cases.append(Case("", "", "", "L", SLOTS[:2], crops, CATEGORIES[number % 4]))

    def make(*changes, backbone=TINY_BACKBONE, **options):
        changes = f"network.backbone={backbone}", "schedule.learning_rate=1e-3", *changes
        machine = Machine(torch.device("cpu"), torch.float32, folder)
        return Fit(load_recipe("two-view-resnet50", changes), cases, machine, [0], **options)

    return make


def trained(fit, checkpoint, epochs=2):
    fit.run([], epochs, checkpoint, lambda *_: None)
    return fit


@pytest.mark.parametrize(
    ("backbone", "stages"), [(TINY_BACKBONE, 1), (TINY_BACKBONE, 4), (DENSENET, 3), (DENSENET, 4)]
)
def test_stored_outputs_answer_as_the_whole_network_does(make_fit, tmp_path, backbone, stages):
    fit = make_fit(f"schedule.frozen_stages={stages}", backbone=backbone, stored=tmp_path / "out")
    from_stored = trained(fit, tmp_path / "checkpoint").logits(fit.training)
    assert len(list(fit.stored.iterdir())) == 12 and np.ptp(from_stored, axis=0).max() > 1e-4
    fit.stored = None
    assert fit.logits(fit.training) == pytest.approx(from_stored, rel=1e-2, abs=1e-5)


def test_nothing_is_stored_of_images_that_are_augmented(make_fit, tmp_path):
    trained(make_fit("augmentation.flips=true", stored=tmp_path / "out"), tmp_path / "checkpoint")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("batch_norm", ["batch", "pretrained"])
def test_only_the_last_stage_changes(make_fit, tmp_path, batch_norm):
    before = make_fit().result.branches[1].state_dict()
    fit = trained(make_fit(f"schedule.batch_norm={batch_norm}"), tmp_path / "checkpoint")
    after = fit.result.branches[1].state_dict()
    changed = [name for name in before if not torch.equal(before[name], after[name])]
    assert {name.partition(".")[0] for name in changed} == {"layer4"}
    assert any("running_mean" in name for name in changed) == (batch_norm == "batch")


def test_settings_that_a_backbone_cannot_follow_are_named(make_fit):
    with pytest.raises(DensaError, match="cannot drop paths"):
        make_fit("schedule.drop_path=0.1", backbone=DENSENET)
    with pytest.raises(DensaError, match="frozen_stages is 5, but the backbone has 4"):
        make_fit("schedule.frozen_stages=5")


def test_a_resumed_fit_has_its_gradient_scaler(make_fit, tmp_path):
    def scaled():
        fit = make_fit()
        fit.scaler = torch.GradScaler("cpu", init_scale=4, growth_interval=2)
        return fit

    straight = trained(scaled(), tmp_path / "straight", 4)
    trained(scaled(), tmp_path / "resumed", 3)
    resumed = trained(scaled(), tmp_path / "resumed", 4)
    assert resumed.scaler.state_dict() == straight.scaler.state_dict()
    assert resumed.scaler.get_scale() == 16


def test_each_view_by_itself_adds_its_own_loss(make_fit):
    def first_loss(weight, *slots):
        fit = make_fit(
            f"loss.single_views={weight}", "network.head=fusion", "network.shared_weights=true"
        )
        fit.training = [replace(c, crops=tuple(c.crops[s] for s in slots)) for c in fit.training]
        return fit.train_epoch(lambda _: None).training_loss  # of one step, before it is taken

    both, first, second = first_loss(0, 0, 1), first_loss(0, 0, 0), first_loss(0, 1, 1)
    assert abs(first + second - 2 * both) > 1e-4
    assert first_loss(3, 0, 1) == pytest.approx(both + 3 * (first + second) / 2, abs=3e-5)
