"""The losses that a recipe can name."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from densa.grading.terms import CATEGORIES
from densa_training.data.cases import Case
from densa_training.fit.recipe import Loss

Criterion = Callable[[Tensor, Tensor], Tensor]
"""From logits and labels to one loss per case."""


def make_criterion(loss: Loss, training_labels: Tensor) -> Criterion:
    counts = training_labels.bincount(minlength=len(CATEGORIES))
    inverse_priors = counts.sum() / (counts.clamp(min=1) * counts.count_nonzero())

    def criterion(logits: Tensor, labels: Tensor) -> Tensor:
        surprise = functional.cross_entropy(logits, labels, reduction="none")
        match loss.kind:
            case "cross-entropy":
                return surprise
            case "weighted-cross-entropy":
                return surprise * inverse_priors.to(logits.device)[labels]
            case "focal":
                miss = (1 - torch.exp(-surprise)).clamp(min=1e-6)
                return surprise * miss.pow(loss.gamma)
            case "squared-error":
                truth = functional.one_hot(labels, len(CATEGORIES))
                return (logits.softmax(1) - truth).square().sum(1)

    return criterion


def expected_rank(logits: Tensor) -> Tensor:
    """From 0 for a to 3 for d."""
    return logits.softmax(1) @ torch.arange(len(CATEGORIES)).to(logits)


def source_shifts(cases: Sequence[Case]) -> dict[str, Tensor]:
    """What each source's own mix of categories adds to the logits.

    Added during training only, it spares the network from learning that mix. Otherwise it would
    tell the sources apart by their look, and learn that digital images are never fatty.
    """

    def counts(some: Iterable[Case]) -> Tensor:
        return torch.tensor([case.label.rank for case in some]).bincount(minlength=len(CATEGORIES))

    pooled = functional.normalize(counts(cases) + 0.5, 1, 0)
    shifts = {}
    for source in {case.source for case in cases}:
        own = counts(case for case in cases if case.source == source) + 10 * pooled
        shifts[source] = (functional.normalize(own, 1, 0) / pooled).log()
    return shifts
