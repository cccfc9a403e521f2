"""Keep a backbone's first stages as they were pretrained, and run them only once for each image."""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

import numpy as np
import torch
from timm.models.densenet import DenseNet
from timm.models.resnet import ResNet
from torch import Tensor, nn

from densa.errors import DensaError
from densa_training.data.cache import save_array
from densa_training.fit.machine import Machine
from densa_training.fit.recipe import Augmentation, Recipe
from densa_worker.imaging.preprocessing import network_input
from densa_worker.inference.network import DensityNetwork

_AT_ONCE = 2


def freeze_stages(backbone: nn.Module, count: int) -> None:
    """Freeze the stem and this many stages. The first stage works at a quarter of the input's size,
    and each further one at half of that. A dense block's transition belongs to its stage."""
    if not count:
        return
    ends = [stage["module"] for stage in backbone.feature_info if stage["reduction"] >= 4]  # type: ignore[union-attr]
    if count > len(ends):
        raise DensaError(f"schedule.frozen_stages is {count}, but the backbone has {len(ends)}")
    last = backbone.get_submodule(ends[count - 1].replace("denseblock", "transition"))
    for module in backbone.modules():
        for parameter in module.parameters(recurse=module is last):
            parameter.requires_grad_(False)
        if module is last:
            return


def keep_statistics(network: nn.Module, everywhere: bool) -> None:
    """Leave batch normalisation with its pretrained statistics, at least in frozen stages."""
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d) and (everywhere or not module.weight.requires_grad):
            module.eval()


def can_store(recipe: Recipe, network: DensityNetwork) -> bool:
    """Whether the frozen stages give an image the same output in every epoch and every fold."""
    is_chain = isinstance(network.branches[0], ResNet | DenseNet)
    is_random = recipe.augmentation != Augmentation() or recipe.schedule.drop_path > 0
    return is_chain and recipe.schedule.frozen_stages > 0 and not is_random


@torch.no_grad()
def store_outputs(
    network: DensityNetwork, crops: Sequence[Path], recipe: Recipe, machine: Machine, folder: Path
) -> None:
    """Save the frozen stages' output for each crop that lacks it, under the crop's name."""
    folder.mkdir(parents=True, exist_ok=True)
    missing = [crop for crop in dict.fromkeys(crops) if not (folder / crop.name).exists()]
    frozen, _ = _split(network.branches[0])  # all branches start alike
    frozen.eval()
    for start in range(0, len(missing), _AT_ONCE):
        some = missing[start : start + _AT_ONCE]
        inputs = [network_input(np.load(crop), recipe.preprocessing.enhancement) for crop in some]
        images = torch.from_numpy(np.stack(inputs)).to(machine.device).permute(0, 3, 1, 2)
        with machine.autocast():
            outputs = frozen(images).permute(0, 2, 3, 1).half().cpu().numpy()
        for crop, output in zip(some, outputs, strict=True):
            save_array(folder / crop.name, output)


def from_stored(network: DensityNetwork, cases: Tensor) -> Tensor:
    """The network's features, from cases x views x stored outputs."""
    features = []
    for branch, views in zip(network.branches, cases.chunk(len(network.branches), 1), strict=True):
        _, rest = _split(branch)
        features.append(rest(views.flatten(0, 1).permute(0, 3, 1, 2)).unflatten(0, views.shape[:2]))
    return torch.cat(features, 1).float()


def _split(backbone: nn.Module) -> tuple[nn.Sequential, nn.Sequential]:
    """Its frozen layers, and the rest."""
    layers = list(backbone.children())
    if isinstance(backbone, DenseNet):
        layers[:1] = backbone.features
    frozen = list(takewhile(lambda one: not any(p.requires_grad for p in one.parameters()), layers))
    count = min(len(frozen), layers.index(backbone.global_pool))  # type: ignore[arg-type]
    return nn.Sequential(*layers[:count]), nn.Sequential(*layers[count:])
