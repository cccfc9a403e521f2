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
from densa_training.data.datasets.samples import AnyImage, Found, Image, LeftOut, Sample

BOTH_SIDES = "B"


@dataclass(frozen=True)
class Views:
    """The crops of one breast, or of one exam for a four-view network."""

    source: str
    patient: str
    exam: str
    laterality: str
    slots: tuple[Slot, ...]
    crops: tuple[Path, ...]

    @property
    def study(self) -> tuple[str, str, str]:
        return self.source, self.patient, self.exam


@dataclass(frozen=True)
class Case(Views):
    """Views with their label."""

    label: Category
    images: tuple[Image, ...] = ()
    """What the crops were made from."""
    scanner: str = ""
    features: tuple[bytes, ...] = ()
    """What a node has stored for each view. Such a case has no crops."""


@dataclass(frozen=True)
class Corpus:
    cases: list[Case]
    left_out: list[LeftOut]

    @property
    def sources(self) -> dict[str, int]:
        return dict(Counter(case.source for case in self.cases))


def omissions(left_out: Sequence[LeftOut]) -> list[tuple[str, int, str]]:
    """Each source, count and reason."""
    counts = Counter((item.source, item.reason) for item in left_out)
    return [(source, count, reason) for (source, reason), count in sorted(counts.items())]


def laterality_of(image: Image, views: int) -> str:
    return BOTH_SIDES if views == len(SLOTS) else str(image.slot[0])


def preprocess(
    found: Sequence[AnyImage | LeftOut], settings: Preprocessing, cache: Path | None
) -> tuple[list[tuple[AnyImage, Path]], list[LeftOut]]:
    """The gradable images with their crops, and all that is left out."""
    images = [item for item in found if not isinstance(item, LeftOut)]
    left_out = [item for item in found if isinstance(item, LeftOut)]
    cropped = []
    with progress_bar() as bar:
        crops = bar.track(
            cached_crops(images, settings, cache), len(images), description="Preprocessing"
        )
        for image, crop in zip(images, crops, strict=True):
            if isinstance(crop, LeftOut):
                left_out.append(crop)
            else:
                cropped.append((image, crop))
    return cropped, left_out


def build_corpus(
    found: Sequence[Found],
    settings: Preprocessing,
    views: int,
    cache: Path | None,
    stored: Sequence[Case] = (),
) -> Corpus:
    """Preprocess, assemble, and print what was found and what was left out. `stored` are further
    cases, which need no preprocessing."""
    cropped, left_out = preprocess(found, settings, cache)
    groups = defaultdict(list)
    for sample, crop in cropped:
        key = sample.source, sample.patient, sample.exam, laterality_of(sample, views)
        groups[key].append((sample, crop))
    cases = list(stored)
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
        samples, crops = zip(*(chosen[slot] for slot in slots), strict=True)
        yield Case(
            first.source,
            first.patient,
            first.exam,
            laterality,
            slots,
            crops,
            label,
            samples,
            first.scanner,
        )


def _print_summary(corpus: Corpus) -> None:
    rows = []
    for source in corpus.sources:
        cases = [case for case in corpus.cases if case.source == source]
        labels = Counter(case.label for case in cases)
        patients, images = len({c.patient for c in cases}), sum(len(c.slots) for c in cases)
        rows.append([source, patients, images, len(cases), *(labels[c] for c in CATEGORIES)])
    print_table(["Found in", "Patients", "Images", "Cases", *CATEGORIES], rows)
    print_left_out(corpus.left_out)


def print_left_out(left_out: Sequence[LeftOut]) -> None:
    if left_out:
        print_table(["Left out of", "Count", "Reason"], omissions(left_out))
