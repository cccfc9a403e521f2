"""Read the features that a node has stored for its labelled studies, in the place of images."""

import csv
from collections import defaultdict
from pathlib import Path

from densa.grading.terms import SLOTS, Category, Side, Slot, View
from densa_training.data.cases import BOTH_SIDES, Case
from densa_training.data.datasets.site import site_patient


def read_stored(table: Path, views: int) -> list[Case]:
    """The cases that a network of this many views can grade; none if there is no table."""
    if not table.exists():
        return []
    groups: dict[tuple[str, str], dict[Slot, dict[str, str]]] = defaultdict(dict)
    with table.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            laterality = BOTH_SIDES if views == len(SLOTS) else row["laterality"]
            groups[row["exam"], laterality][Side(row["laterality"]), View(row["view"])] = row
    cases = []
    for (exam, laterality), rows in groups.items():
        slots = tuple(slot for slot in SLOTS if slot in rows)
        first = rows[slots[0]]
        if len(slots) >= views:
            case = Case(
                source="site",
                patient=site_patient(first["patient_id"]),
                exam=exam,
                laterality=laterality,
                slots=slots,
                crops=(),
                label=Category(first["density"]),
                scanner=first["scanner"],
                features=tuple(bytes.fromhex(rows[slot]["features"]) for slot in slots),
            )
            cases.append(case)
    return cases
