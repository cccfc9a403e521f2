"""Preprocess each image once, into a cache keyed by its content and the settings."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from io import BytesIO
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from densa.errors import UnreadableFile, UnusableImage
from densa.files import write_atomically
from densa.model_card import Preprocessing, sha256_of
from densa_training.data.datasets.samples import Image, LeftOut
from densa_training.data.loading import load_picture
from densa_worker.imaging.preprocessing import CROP_VERSION, crop_breast

MAX_THREADS = 8  # each may hold a full-size film


def cache_folder(chosen: Path | None) -> Path:
    folder = chosen or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "densa"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def save_array(path: Path, array: NDArray[np.generic]) -> None:
    content = BytesIO()
    np.save(content, array, allow_pickle=False)
    write_atomically(path, content.getvalue())


def cached_crops(
    samples: Sequence[Image], settings: Preprocessing, cache: Path | None
) -> Iterator[Path | LeftOut]:
    """For each sample in turn, the `.npy` file of its crop. Codecs and OpenCV release the GIL."""
    cache = cache_folder(cache)
    with ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1)) as threads:
        yield from threads.map(partial(_cached, settings=settings, cache=cache), samples)


def _cached(sample: Image, settings: Preprocessing, cache: Path) -> Path | LeftOut:
    view = sample.slot[1]
    # Enhancement comes after the crop, so recipes that differ only there share their crops.
    how = settings.model_dump_json(exclude={"enhancement"})
    key = f"{CROP_VERSION} {sha256_of(sample.path)} {view} {sample.film} {how}"
    path = cache / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.npy"
    if not path.exists():
        try:
            crop = crop_breast(load_picture(sample.path, sample.film), view, settings)
        except (UnusableImage, UnreadableFile) as error:
            return LeftOut(sample.source, str(sample.path), str(error))
        save_array(path, crop)
    return path
