"""A teacher: a large frozen network with a ridge regression, whose scores the student learns.

Radiologists' labels are coarse and noisy. The teacher's scores are continuous and smooth, and a
small network learns more from them.
"""

import hashlib
import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from densa.errors import DensaError
from densa.grading.terms import CATEGORIES
from densa.model_card import Enhancement, Preprocessing
from densa.terminal import progress_bar
from densa_training.data.cache import cache_folder, save_array
from densa_training.data.cases import Case, preprocess
from densa_training.fit.backbones import pretrained_backbone
from densa_training.fit.machine import Machine
from densa_training.fit.recipe import Recipe
from densa_worker.imaging.preprocessing import Crop, network_input

Features = NDArray[np.float32]
_DEPTHS = 4
_STRETCH = 0.7
"""Regression pulls scores towards their mean. They are stretched this much of the way back."""


class Teacher:
    def __init__(
        self, recipe: Recipe, cases: Sequence[Case], machine: Machine, cache: Path | None
    ) -> None:
        """Describes every image of the cases, once for all folds. This reads no label."""
        self.recipe, self.machine, self.cache = recipe, machine, cache_folder(cache)
        settings = Preprocessing(
            height=recipe.teacher.height,
            width=recipe.teacher.width,
            window="tissue",
            version=recipe.preprocessing.version,
        )
        images = [image for case in cases for image in case.images]
        cropped, left_out = preprocess(images, settings, self.cache)
        if left_out:
            raise DensaError(f"the teacher cannot read {left_out[0].item}: {left_out[0].reason}")
        with progress_bar() as bar:
            self._features = {
                image: self._cached(np.load(crop))
                for image, crop in bar.track(cropped, description="Running the teacher")
            }

    def _cached(self, crop: Crop) -> Features:
        key = f"{self.recipe.teacher.backbone} {crop.shape}".encode() + crop.tobytes()
        path = self.cache / f"teacher-{hashlib.sha256(key).hexdigest()[:32]}.npy"
        if not path.exists():
            save_array(path, self._describe(crop))
        return np.load(path)

    def scores(self, training: Sequence[Case]) -> NDArray[np.float64]:
        """A score from 0 to 3 for each case. No label but theirs is used."""
        owners = np.repeat(np.arange(len(training)), [len(case.images) for case in training])
        rows = [self._features[image] for case in training for image in case.images]
        features = StandardScaler().fit_transform(np.stack(rows))
        labels = np.array([case.label.rank for case in training])[owners]
        weights = np.array([self.recipe.weight_of(case.source) for case in training])[owners]
        fitted = Ridge(self.recipe.teacher.ridge).fit(features, labels, weights).predict(features)
        stretch = (labels.std() / max(fitted.std(), 1e-6)) ** _STRETCH
        stretched = fitted.mean() + stretch * (fitted - fitted.mean())
        return np.clip(np.bincount(owners, stretched) / np.bincount(owners), 0, len(CATEGORIES) - 1)

    @cached_property
    def _network(self) -> Any:
        teacher = self.recipe.teacher
        size = teacher.height, teacher.width
        network = pretrained_backbone(
            str(teacher.backbone), self.machine.backbone_dir, 0, img_size=size
        )
        return network.eval().to(self.machine.device)

    @torch.inference_mode()
    def _describe(self, crop: Crop) -> Features:
        """At four depths: the mean and deviation of the breast's patches, and the class token."""
        image = torch.from_numpy(network_input(crop, Enhancement.NONE)).permute(2, 0, 1)[None]
        blocks = len(self._network.blocks)
        depths = sorted({math.ceil(blocks * k / _DEPTHS) - 1 for k in range(1, _DEPTHS + 1)})
        with self.machine.autocast():
            layers = self._network.forward_intermediates(
                image.to(self.machine.device),
                indices=depths,
                norm=True,
                return_prefix_tokens=True,
                intermediates_only=True,
            )
        patches = torch.cat([tokens for tokens, _ in layers]).float().cpu()
        classes = torch.cat([prefix[:, 0] for _, prefix in layers]).float().cpu()
        inside = torch.from_numpy(crop > 0).float()[None]
        shares = torch.nn.functional.adaptive_avg_pool2d(inside, (patches.size(2), patches.size(3)))
        shares /= shares.sum()
        means = (patches * shares).sum((2, 3))
        deviations = ((patches - means[..., None, None]) ** 2 * shares).sum((2, 3)).sqrt()
        return torch.cat([means, deviations, classes]).flatten().numpy()
