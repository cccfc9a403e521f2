"""A trained model, loaded and ready to answer."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file

from densa.errors import DensaError
from densa.grading.terms import Slot
from densa.model_card import WEIGHTS_FILE, read_card
from densa_worker.imaging.preprocessing import Crop, network_input
from densa_worker.imaging.subject import load_subject_check
from densa_worker.inference.devices import find_device, inference_precision
from densa_worker.inference.network import DensityNetwork
from densa_worker.inference.packing import prepare_for_cpu
from densa_worker.inference.threads import in_threads

Features = NDArray[np.float32]


class Model:
    def __init__(
        self, folder: Path, device: str | None = None, precision: torch.dtype | None = None
    ) -> None:
        self.folder, self.card = folder, read_card(folder)
        self.device = find_device(device)
        self.precision = precision or inference_precision(self.device)
        try:
            network = DensityNetwork(self.card.architecture)
            network.load_state_dict(load_file(folder / WEIGHTS_FILE))
        except RuntimeError as error:
            raise DensaError(f"the weights in {folder} do not fit its card's network") from error
        network.eval().requires_grad_(False)
        size = self.card.preprocessing.height, self.card.preprocessing.width
        for branch in network.branches:
            if self.device.type == "cpu":
                prepare_for_cpu(branch, self.precision, *size)
            else:
                branch.to(self.device, self.precision, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.network = network
        if self.card.preprocessing.version > 1:
            load_subject_check()

    @torch.inference_mode()
    def embed(
        self, crops: Sequence[Crop], slots: Sequence[Slot], threads: int = 1
    ) -> list[Features]:
        """Each image's features. A GPU takes one batch for each branch of the network."""
        prepare = partial(network_input, enhancement=self.card.preprocessing.enhancement)
        inputs = in_threads(prepare, crops, threads)
        branches = defaultdict(list)
        for index, slot in enumerate(slots):
            position = self.card.architecture.position(slot)
            branches[position % len(self.network.branches)].append(index)
        features: dict[int, Features] = {}
        for branch, indices in branches.items():
            stacked = np.stack([inputs[index] for index in indices])
            batch = torch.from_numpy(stacked).to(self.device, self.precision)
            parts = batch.split(1) if self.device.type == "cpu" else [batch]
            rows = torch.cat([self.network.embed(part, branch) for part in parts]).cpu().numpy()
            features.update(zip(indices, rows, strict=True))
        return [features[index] for index in range(len(crops))]

    @torch.inference_mode()
    def logits(self, features: Sequence[Features]) -> NDArray[np.float32]:
        """One row for each reading of a case: per view, or one for all its views together.

        `features` are in the order of `SLOTS`. The mean of the rows is the case's answer.
        """
        views = self.card.architecture.views
        stacked = torch.from_numpy(np.stack(features)).unflatten(0, (-1, views))
        return self.network.classify(stacked).numpy()
