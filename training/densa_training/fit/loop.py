"""The one training loop."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import TypeAdapter

from densa.errors import DensaError
from densa.frozen import Frozen
from densa.grading.terms import CATEGORIES
from densa_training.data.cases import Case
from densa_training.fit.backbones import pretrained_backbone
from densa_training.fit.batches import MAX_IMAGES_AT_ONCE, NetworkInputs
from densa_training.fit.checkpoint import Tensors, load_checkpoint, save_checkpoint
from densa_training.fit.frozen import (
    can_store,
    freeze_stages,
    from_stored,
    keep_statistics,
    store_outputs,
)
from densa_training.fit.losses import expected_rank, make_criterion, source_shifts
from densa_training.fit.machine import Machine
from densa_training.fit.recipe import Recipe, Schedule
from densa_worker.inference.network import DensityNetwork


class Epoch(Frozen):
    steps: int
    training_loss: float
    validation_loss: float | None = None
    validation_accuracy: float | None = None


_HISTORY = TypeAdapter(list[Epoch])


def best_epoch(history: Sequence[Epoch], schedule: Schedule) -> int:
    """The number of the epoch whose weights are kept, counted from 1."""
    losses = [epoch.validation_loss for epoch in history if epoch.validation_loss is not None]
    return losses.index(min(losses)) + 1 if schedule.patience and losses else len(history)


def rate_factor(schedule: Schedule, done: float) -> float:
    """The share of the learning rate to use when this share of the training is done."""
    match schedule.decay:
        case "none":
            return 1
        case "steps":
            return 0.1 ** ((done >= 0.5) + (done >= 0.75))
        case "cosine":
            return min(1, 0.01 + done / 0.08) * 0.5 * (1 + math.cos(math.pi * done))


class Fit:
    """One network being fitted. It depends only on recipe, cases and seed, however often the
    process is killed and the fit resumed."""

    def __init__(
        self,
        recipe: Recipe,
        training: Sequence[Case],
        machine: Machine,
        seed: Sequence[int],
        teacher_scores: NDArray[np.float64] | None = None,
        stored: Path | None = None,
    ) -> None:
        """`stored` is a folder for the frozen stages' outputs, which a run's fits share."""
        self.recipe, self.training, self.machine, self.seed = recipe, training, machine, seed
        self.history: list[Epoch] = []
        self._reseed()
        backbone = partial(
            pretrained_backbone, folder=machine.backbone_dir, drop_path=recipe.schedule.drop_path
        )
        self.network = DensityNetwork(recipe.network, backbone)
        for branch in self.network.branches:
            freeze_stages(branch, recipe.schedule.frozen_stages)
        self.network.to(machine.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.stored = stored if can_store(recipe, self.network) else None
        averaging = recipe.schedule.average_weights
        self.result = copy.deepcopy(self.network) if averaging else self.network
        self.optimiser = _optimiser(self.network, recipe.schedule)
        self.scaler = torch.GradScaler(
            machine.device.type, enabled=machine.precision == torch.float16
        )
        labels = torch.tensor([case.label.rank for case in training])
        self.criterion = make_criterion(recipe.loss, labels)
        shifts = source_shifts(training)
        self.shifts = torch.stack([shifts[c.source] for c in training]) * recipe.loss.source_priors
        self.scores = None if teacher_scores is None else torch.from_numpy(teacher_scores).float()
        self.best: Tensors = {}

    def run(
        self,
        validation: Sequence[Case],
        epochs: int,
        checkpoint: Path,
        progress: Callable[[float, Sequence[Epoch]], None],
    ) -> DensityNetwork:
        """Train up to `epochs`, carrying on from `checkpoint` if it exists."""
        schedule = self.recipe.schedule
        if checkpoint.exists():
            self._restore(checkpoint)
        while len(self.history) < epochs and (
            len(self.history) - best_epoch(self.history, schedule) < (schedule.patience or 1)
        ):
            epoch = self.train_epoch(lambda done: progress(len(self.history) + done, self.history))
            self.history.append(self._validated(epoch, validation) if validation else epoch)
            if schedule.patience and best_epoch(self.history, schedule) == len(self.history):
                self.best = copy.deepcopy(self.result.state_dict())
            self._save(checkpoint)
            progress(len(self.history), self.history)
        if self.best:
            self.result.load_state_dict(self.best)
        return self.result

    def train_epoch(self, progress: Callable[[float], None]) -> Epoch:
        schedule, device = self.recipe.schedule, self.machine.device
        examples = self._inputs(self.training, [*self.seed, len(self.history)])
        examples.draw([self.recipe.weight_of(c.source) for c in self.training], self._reseed())
        order = np.arange(len(examples))
        batches = np.array_split(order, math.ceil(len(order) / schedule.batch_size))
        self.network.train()
        keep_statistics(self.network, everywhere=schedule.batch_norm == "pretrained")
        total = 0.0
        for step, (inputs, labels) in enumerate(examples.loader([*map(list, batches)], device)):
            done = (len(self.history) + step / len(batches)) / schedule.epochs
            for group in self.optimiser.param_groups:
                group["lr"] = schedule.learning_rate * group["boost"] * rate_factor(schedule, done)
            owners = torch.tensor([examples.items[index][0] for index in batches[step]])
            total += self._step(inputs.to(device), labels.to(device), owners) * len(labels)
            if schedule.average_weights:
                self._average(len(self.history) * len(batches) + step)
            progress(step / len(batches))
        if not math.isfinite(total):
            raise DensaError("training diverged; lower schedule.learning_rate")
        return Epoch(steps=len(batches), training_loss=total / len(order))

    def _inputs(self, cases: Sequence[Case], seed: Sequence[int] | None = None) -> NetworkInputs:
        if self.stored:
            crops = [crop for case in cases for crop in case.crops]
            store_outputs(self.network, crops, self.recipe, self.machine, self.stored)
        return NetworkInputs(cases, self.recipe, seed, self.stored)

    def _features(self, network: DensityNetwork, inputs: torch.Tensor) -> torch.Tensor:
        with self.machine.autocast():
            if self.stored:
                return from_stored(network, inputs.to(self.machine.precision))
            return network.features(inputs)

    def _step(self, inputs: torch.Tensor, labels: torch.Tensor, owners: torch.Tensor) -> float:
        """`owners` are the inputs' places among the training cases."""
        images = inputs.shape[0] * inputs.shape[1]
        at_once = MAX_IMAGES_AT_ONCE * 2 // self.machine.precision.itemsize
        parts = 1 if inputs.is_cuda else math.ceil(images / at_once)
        total = 0.0
        for part, truth, cases in zip(
            *(t.chunk(parts) for t in (inputs, labels, owners)), strict=True
        ):
            features = self._features(self.network, part)
            losses = self._losses(self.network.classify(features), truth, cases)
            if weight := self.recipe.loss.single_views:
                losses = losses + weight * self._single_view_losses(features, truth, cases)
            loss = losses.sum() / len(labels)
            self.scaler.scale(loss).backward()
            total += loss.item()
        if self.recipe.schedule.optimiser == "adamw":
            self.scaler.unscale_(self.optimiser)
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), 5)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()
        return total

    def _losses(
        self, logits: torch.Tensor, labels: torch.Tensor, owners: torch.Tensor
    ) -> torch.Tensor:
        losses = self.criterion(logits + self.shifts[owners].to(logits.device), labels)
        if self.scores is not None:
            distance = expected_rank(logits) - self.scores[owners].to(logits.device)
            losses = losses + self.recipe.teacher.weight * distance.square()
        return losses

    def _single_view_losses(
        self, features: torch.Tensor, labels: torch.Tensor, owners: torch.Tensor
    ) -> torch.Tensor:
        """Each case's mean loss when one of its views takes the place of all."""
        alone = (view.expand_as(features) for view in features.split(1, 1))
        losses = [self._losses(self.network.classify(one), labels, owners) for one in alone]
        return torch.stack(losses).mean(0)

    @torch.no_grad()
    def _average(self, step: int) -> None:
        """A moving average over about the last fifth of the steps so far."""
        weight = 5 / (step + 5)
        averages, currents = (one.state_dict(keep_vars=True) for one in (self.result, self.network))
        for average, current in zip(averages.values(), currents.values(), strict=True):
            if isinstance(current, torch.nn.Parameter) and not current.requires_grad:
                continue
            if average.is_floating_point():
                average.lerp_(current, weight)
            else:
                average.copy_(current)

    @torch.no_grad()
    def logits(self, cases: Sequence[Case]) -> NDArray[np.float32]:
        """One row per case: the mean over its inputs, as in serving."""
        examples, device = self._inputs(cases), self.machine.device
        size = MAX_IMAGES_AT_ONCE // self.recipe.network.views
        indices = range(len(examples))
        batches = [indices[start : start + size] for start in indices[::size]]
        self.result.eval()
        loader = examples.loader(batches, device)
        features = (self._features(self.result, inputs.to(device)) for inputs, _ in loader)
        rows = [self.result.classify(batch).cpu() for batch in features]
        owners = [number for number, *_ in examples.items]
        sums = np.zeros((len(cases), len(CATEGORIES)), np.float32)
        if rows:
            np.add.at(sums, owners, torch.cat(rows).numpy())
            sums /= np.bincount(owners)[:, None]
        return sums

    def _validated(self, epoch: Epoch, validation: Sequence[Case]) -> Epoch:
        logits = torch.from_numpy(self.logits(validation))
        labels = torch.tensor([case.label.rank for case in validation])
        measures = {
            "validation_loss": self.criterion(logits, labels).mean().item(),
            "validation_accuracy": (logits.argmax(1) == labels).float().mean().item(),
        }
        return epoch.model_copy(update=measures)

    def _reseed(self) -> np.random.Generator:
        random = np.random.default_rng([*self.seed, len(self.history)])
        torch.manual_seed(random.integers(2**62))
        return random

    def _save(self, path: Path) -> None:
        groups: dict[str, Tensors] = {"network": self.network.state_dict(), "best": self.best}
        if self.result is not self.network:
            groups["average"] = self.result.state_dict()
        for index, state in self.optimiser.state_dict()["state"].items():
            groups[f"optimiser/{index}"] = {k: v for k, v in state.items() if v is not None}
        groups["scaler"] = {k: torch.tensor(v) for k, v in self.scaler.state_dict().items()}
        save_checkpoint(path, groups, _HISTORY.dump_json(self.history).decode())

    def _restore(self, path: Path) -> None:
        groups, note = load_checkpoint(path)
        self.history = _HISTORY.validate_json(note)
        self.network.load_state_dict(groups["network"])
        if self.result is not self.network:
            self.result.load_state_dict(groups["average"])
        self.best = groups["best"]
        if groups["scaler"]:  # only float16 has one, and the fit may have begun on another device
            self.scaler.load_state_dict({k: v.item() for k, v in groups["scaler"].items()})
        # The file holds tensors in plain order; fused optimisers need their parameter's layout.
        parameters = [p for group in self.optimiser.param_groups for p in group["params"]]
        state = {
            index: {
                name: torch.empty_like(parameter).copy_(value) if value.ndim else value
                for name, value in groups[f"optimiser/{index}"].items()
            }
            for index, parameter in enumerate(parameters)
        }
        self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": state})


def _optimiser(network: DensityNetwork, schedule: Schedule) -> torch.optim.Optimizer:
    backbone = [p for p in network.branches.parameters() if p.requires_grad]
    if schedule.optimiser == "sgd":
        return torch.optim.SGD(
            [{"params": [*backbone, *network.head.parameters()], "boost": 1}],
            schedule.learning_rate,
            schedule.momentum,
            weight_decay=schedule.weight_decay,
        )
    groups = [
        {"params": [p for p in backbone if p.ndim > 1], "boost": 1},
        {"params": [p for p in backbone if p.ndim <= 1], "boost": 1, "weight_decay": 0},
        # The head starts from nothing, and Adam's steps do not grow with the error.
        {"params": list(network.head.parameters()), "boost": 5, "weight_decay": 0},
    ]
    return torch.optim.AdamW(
        groups, schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
    )
