"""Feed cached crops to a network."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from densa_training.data.cases import Case
from densa_training.fit.augmentation import augment
from densa_training.fit.recipe import Recipe
from densa_worker.imaging.preprocessing import Crop, network_input, tissue_window

MAX_IMAGES_AT_ONCE = 16
"""In 16 bits. A CPU accumulates larger batches from parts of this size, which bounds memory."""


class NetworkInputs(Dataset[tuple[Tensor, int]]):
    """What the network sees at once: a case's views together, or each by itself."""

    def __init__(
        self,
        cases: Sequence[Case],
        recipe: Recipe,
        seed: Sequence[int] | None = None,
        stored: Path | None = None,
    ) -> None:
        """With a `seed`, inputs are augmented, each always in the same way. With `stored`, they
        are the frozen stages' outputs in that folder."""
        self.recipe, self.seed, self.stored = recipe, seed, stored
        views = recipe.network.views
        self.items: list[tuple[int, tuple[Path, ...], int]] = [
            (number, case.crops[start : start + views], case.label.rank)
            for number, case in enumerate(cases)
            for start in range(0, len(case.crops), views)
        ]

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        _, paths, label = self.items[index]
        if self.stored:
            return torch.from_numpy(np.stack([np.load(self.stored / p.name) for p in paths])), label
        crops = [np.load(path) for path in paths]
        if self.seed is not None:
            random = np.random.default_rng([*self.seed, index])
            crops = [self._augmented(crop, random) for crop in crops]
        inputs = [network_input(crop, self.recipe.preprocessing.enhancement) for crop in crops]
        return torch.from_numpy(np.stack(inputs)), label

    def _augmented(self, crop: Crop, random: np.random.Generator) -> Crop:
        crop = augment(crop, self.recipe.augmentation, random)
        if self.recipe.preprocessing.window == "tissue":  # as serving would window the result
            return tissue_window(crop.astype(np.float32), (crop > 0).astype(np.uint8))
        return crop

    def draw(self, weights: Sequence[float], random: np.random.Generator) -> None:
        """Keep one epoch's items, shuffled, each about as often as its case's weight says."""
        chances = np.array([weights[number] for number, *_ in self.items])
        ends = chances.cumsum() * len(chances) / chances.sum()
        drawn = np.searchsorted(ends[:-1], np.arange(len(ends)) + random.random())
        self.items = [self.items[index] for index in random.permutation(drawn)]

    def loader(
        self, batches: Sequence[Sequence[int]], device: torch.device
    ) -> DataLoader[tuple[Tensor, int]]:
        """A CPU is kept busy by the network itself; a GPU needs the cores to feed it."""
        workers = min(12, torch.get_num_threads()) if device.type == "cuda" else 0
        sampler = [list(batch) for batch in batches]
        return DataLoader(self, batch_sampler=sampler, num_workers=workers, pin_memory=workers > 0)
