"""How well two sets of categories agree, from the counts of their pairs."""

from collections import Counter

from densa.frozen import Frozen
from densa.grading.terms import CATEGORIES, Category


class Agreement(Frozen):
    compared: int
    confusion: list[list[int]]
    """A row for each label, and a column for each category of the model."""
    accuracy: float | None
    dense_accuracy: float | None
    kappa_linear: float | None


def measure_agreement(counts: Counter[tuple[Category, Category]]) -> Agreement:
    """`counts` holds how often each label met each category."""
    total = counts.total()
    table = [[counts[label, category] for category in CATEGORIES] for label in CATEGORIES]
    distance = sum(abs(label.rank - category.rank) * n for (label, category), n in counts.items())
    by_chance = sum(
        abs(label - category) * sum(table[label]) * sum(row[category] for row in table)
        for label in range(len(CATEGORIES))
        for category in range(len(CATEGORIES))
    )
    same = sum(n for (label, category), n in counts.items() if label is category)
    same_side = sum(n for (label, other), n in counts.items() if label.is_dense == other.is_dense)
    return Agreement(
        compared=total,
        confusion=table,
        accuracy=same / total if total else None,
        dense_accuracy=same_side / total if total else None,
        kappa_linear=1 - distance * total / by_chance if by_chance else None,
    )
