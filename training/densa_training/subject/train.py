"""Fit the subject network."""

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch.nn import functional

from densa.terminal import progress_bar
from densa_training.fit.backbones import pretrained_backbone
from densa_training.subject.examples import Material, make_example
from densa_training.subject.network import BACKBONE, SubjectNetwork
from densa_worker.imaging.subject import Subject, subject_input

_SHARES = {
    Subject.MAMMOGRAM: 0.48,
    Subject.OTHER: 0.29,
    Subject.SUBTRACTION: 0.08,
    Subject.IMPLANT: 0.09,
    Subject.PADDLE: 0.06,
}
_BATCH = 32
_LEARNING_RATES = [1e-4, 3e-4, 3e-3]
"""Of stem, blocks and head. The backbone changes slowly, to keep what it knew of other things."""


def train_subject_network(material: Material, examples: int, epochs: int) -> SubjectNetwork:
    random = np.random.default_rng(0)
    torch.manual_seed(0)
    subjects = list(Subject)
    labels = random.choice(len(subjects), examples, p=[_SHARES[s] for s in subjects])
    network = SubjectNetwork(pretrained_backbone(BACKBONE, None, 0.05))
    network.to(memory_format=torch.channels_last)
    order = np.concatenate([random.permutation(examples) for _ in range(epochs)])
    batches = np.array_split(order, len(order) // _BATCH)
    groups = [
        {"params": part.parameters()} for part in (network.stem, network.blocks, network.head)
    ]
    optimiser = torch.optim.AdamW(groups, weight_decay=0.02, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, _LEARNING_RATES, len(batches), pct_start=0.1
    )
    with progress_bar() as bar:
        drawing = bar.track(labels, description="Making examples")
        miniatures = [make_example(subjects[label], material, random) for label in drawing]
        for batch in bar.track(batches, description="Training"):
            inputs = np.stack([_jittered(miniatures[index], random) for index in batch])
            logits = network(torch.from_numpy(subject_input(inputs)))
            truth = torch.from_numpy(labels[batch])
            functional.cross_entropy(logits, truth, label_smoothing=0.02).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
    return network.eval()


def _jittered(miniature: NDArray[np.uint8], random: Generator) -> NDArray[np.float32]:
    """With another gamma, and perhaps upside down."""
    levels = (miniature / 255) ** np.exp(random.uniform(-0.4, 0.4))
    return (255 * (levels[::-1] if random.random() < 0.25 else levels)).astype(np.float32)
