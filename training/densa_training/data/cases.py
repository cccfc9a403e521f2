"""Put labelled images together into the cases that a network grades."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from densa.errors import DensaError
from densa.grading.terms import CATEGORIES, SLOTS, Category, Slot
from densa.model_card import Preprocessing
from densa.terminal import print_table, progress_bar
from densa_training.data.cache import cached_crops
from densa_training.data.datasets.samples import Found, LeftOut, Sample

BOTH_SIDES = "B"


@dataclass(frozen=True)
class Case:
    """One breast, or one exam for a four-view network."""

    source: str
    patient: str
    exam: str
    laterality: str
    label: Category
    slots: tuple[Slot, ...]
    crops: tuple[Path, ...]


@dataclass(frozen=True)
class Corpus:
    cases: list[Case]
    left_out: list[LeftOut]

    @property
    def sources(self) -> dict[str, int]:
        return dict(Counter(case.source for case in self.cases))

    @property
    def omissions(self) -> list[tuple[str, int, str]]:
        counts = Counter((item.source, item.reason) for item in self.left_out)
        return [(source, count, reason) for (source, reason), count in sorted(counts.items())]


def build_corpus(
    found: Sequence[Found], settings: Preprocessing, views: int, cache: Path | None
) -> Corpus:
    """Preprocess, assemble, and print what was found and what was left out."""
    samples = [item for item in found if isinstance(item, Sample)]
    left_out = [item for item in found if isinstance(item, LeftOut)]
    groups = defaultdict(list)
    with progress_bar() as bar:
        crops = cached_crops(samples, settings, cache)
        for sample, crop in zip(
            samples, bar.track(crops, len(samples), description="Preprocessing"), strict=True
        ):
            if isinstance(crop, LeftOut):
                left_out.append(crop)
            else:
                side = BOTH_SIDES if views == 4 else str(sample.slot[0])
                groups[sample.source, sample.patient, sample.exam, side].append((sample, crop))
    cases = []
    for key in sorted(groups):
        for item in _assembled(groups[key], key[-1], views):
            if isinstance(item, Case):
                cases.append(item)
            else:
                left_out.append(item)
    corpus = Corpus(cases, left_out)
    _print_summary(corpus)
    if not cases:
        raise DensaError("no usable labelled case was found; the reasons are listed above")
    return corpus


def _assembled(
    images: list[tuple[Sample, Path]], laterality: str, views: int
) -> Iterator[Case | LeftOut]:
    chosen = {sample.slot: (sample, crop) for sample, crop in images}
    labels = {(sample.slot[0], sample.label) for sample, _ in images}
    fault = None
    if len(labels) > len({side for side, _ in labels}):
        fault = "images of one breast have different densities"
    elif len(chosen) < views:
        fault = f"the network needs {views} views, and some are missing"
    for sample, _ in images:
        if fault or chosen[sample.slot][0] is not sample:
            yield LeftOut(sample.source, str(sample.path), fault or "repeated view")
    if not fault:
        first = images[0][0]
        slots = tuple(slot for slot in SLOTS if slot in chosen)
        label = max(label for _, label in labels)  # the denser breast decides an exam
        crops = tuple(chosen[slot][1] for slot in slots)
        yield Case(first.source, first.patient, first.exam, laterality, label, slots, crops)


def _print_summary(corpus: Corpus) -> None:
    rows = []
    for source in corpus.sources:
        cases = [case for case in corpus.cases if case.source == source]
        labels = Counter(case.label for case in cases)
        patients, images = len({c.patient for c in cases}), sum(len(c.crops) for c in cases)
        rows.append([source, patients, images, len(cases), *(labels[c] for c in CATEGORIES)])
    print_table(["Found in", "Patients", "Images", "Cases", *CATEGORIES], rows)
    if corpus.left_out:
        print_table(["Left out of", "Count", "Reason"], corpus.omissions)
