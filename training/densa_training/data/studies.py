"""Bring the breasts of each study together."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

from densa_worker.inference.grade import Logits, borrow

T = TypeVar("T")


def group_by_study(items: Iterable[T], studies: Sequence[Hashable]) -> list[list[T]]:
    """`studies` names the study of each item."""
    groups = defaultdict(list)
    for item, study in zip(items, studies, strict=True):
        groups[study].append(item)
    return list(groups.values())


def with_other_breast(logits: Logits, studies: Sequence[Hashable], borrowing: float) -> Logits:
    """Each breast's logits once it has borrowed from the other, as in serving."""
    judged = logits.astype(float)
    for rows in group_by_study(range(len(logits)), studies):
        for own, other in zip(rows, reversed(rows), strict=True):
            judged[own] = borrow(logits[own], logits[other], borrowing)
    return judged
