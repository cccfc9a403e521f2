"""Training and inference speed, on a GPU if there is one."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from safetensors.torch import save_file
from timm import create_model

from densa.bundled import bundled_models
from densa.grading.terms import CATEGORIES, SLOTS, Category
from densa.model_card import PREPROCESSING_VERSION, find_model, model_ref
from densa.protocol.work import CPU_BATCH, GPU_BATCH, ExamineJob, ImageJob
from densa_node.demo.synthetic import draw_breast
from densa_training.data.cache import cached_crops
from densa_training.data.cases import Case
from densa_training.data.datasets.samples import Sample
from densa_training.fit.loop import Fit
from densa_training.fit.machine import Machine
from densa_training.fit.recipe import load_recipe
from densa_worker.imaging.breast import find_breast
from densa_worker.imaging.subject import check_subject
from densa_worker.inference.model import Model
from densa_worker.runtime.pool import Pool, usable_cores
from harness import FULL_SIZE, SMALL_SIZE, drawn_exam, scratch, write_study
from support.processes import DENSA


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def training() -> Iterator[str]:
    """The cache, cold and warm; then an epoch of 32 pairs, as Densa runs it and as plain PyTorch does."""
    name = "two-view-resnet50"
    recipe = load_recipe(name)
    with scratch() as folder:
        files = [f for _ in range(16) for f in sorted(write_study(drawn_exam(), folder).iterdir())]
        samples = [Sample(f, "", "", "", SLOTS[n % 4], Category.B) for n, f in enumerate(files)]
        for state in ("cold", "warm"):
            start = time.perf_counter()
            crops = [
                c
                for c in cached_crops(samples, recipe.preprocessing, folder)
                if isinstance(c, Path)
            ]
            yield f"cache, {state} | {len(crops) / (time.perf_counter() - start):.0f} full-size images/s"
        cases = [
            Case("", "", "", "L", SLOTS[:2], (crops[n], crops[n + 1]), Category.B)
            for n in range(0, 64, 2)
        ]
        backbone = recipe.network.backbone
        save_file(create_model(backbone).state_dict(), folder / f"{backbone}.safetensors")
        best = Machine.best(None, folder)
        whole = load_recipe(name, ["schedule.frozen_stages=0", "schedule.batch_norm=batch"])
        for title, chosen in (("as shipped", recipe), ("with nothing frozen", whole)):
            plain = Fit(chosen, cases, Machine(best.device, torch.float32, folder), [0])
            plain.network.to(memory_format=torch.contiguous_format)
            for branch in plain.network.branches:
                branch.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
            ours = Fit(chosen, cases, best, [0], stored=folder / "frozen")
            first, later, eager = (_images_a_second(fit) for fit in (ours, ours, plain))
            rates = (
                f"first epoch {first:.1f}, later {later:.1f}, eager float32 {eager:.1f} images/s"
            )
            yield f"{title}, {best.precision} | {rates} | {later / eager:.1f}x"


def _images_a_second(fit: Fit) -> float:
    return 2 * len(fit.training) / _seconds(partial(fit.train_epoch, lambda _: None))


def training_memory(count: int = 10_400) -> Iterator[str]:
    """The peak memory of a whole `densa train`, with the two-view recipe on over 10,000 images."""
    with scratch() as folder:
        rows = ["path,patient_id,laterality,view,density"]
        for number in range(count):
            (side, view), rank = SLOTS[number % 4], number // 4 % 4
            pixels = draw_breast(side, view, rank / 4, number, (384, 312))
            cv2.imwrite(str(folder / f"{number}.png"), pixels)
            rows.append(f"{number}.png,P{number // 4},{side},{view},{CATEGORIES[rank]}")
        (folder / "labels.csv").write_text("\n".join(rows))
        options = "--recipe", "two-view-resnet50", "--folds", "0", "--epochs", "1"
        places = "--data", folder, "--out", folder / "run", "--cache", folder / "cache"
        process = subprocess.Popen([*DENSA, "train", *options, *places], stdout=sys.stderr)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, "training failed"
        cached = len(list((folder / "cache").iterdir()))
        yield f"{cached} images in the cache | peak memory {usage.ru_maxrss / 1e6:.1f} GB"


def inference() -> Iterator[str]:
    """From crops to features, in the worker's batches."""
    torch.set_num_threads(1)
    for precision in (None, torch.float32):
        model = Model(find_model(None), precision=precision)
        size = model.card.preprocessing.height, model.card.preprocessing.width
        count, threads = (
            (GPU_BATCH, usable_cores()) if model.device.type == "cuda" else (CPU_BATCH, 1)
        )
        crops = np.random.default_rng(0).integers(1, 255, (count, *size), np.uint8)
        work = partial(model.embed, list(crops), SLOTS[:1] * count, threads)
        rate = count / 2 / min(_seconds(work) for _ in range(10))
        yield f"{model.device}, {model.precision} | {rate:.0f} breasts/s"


def worker() -> Iterator[str]:
    """A worker's whole pool, on a GPU if there is one: from DICOM files to features."""
    model = model_ref(find_model(None))
    with scratch() as folder, closing(Pool("auto", None, 600)) as pool:
        pool.warm(model)
        for name, size in (("full-size", FULL_SIZE), ("small", SMALL_SIZE)):
            files = sorted(write_study(drawn_exam(shape=size), folder).iterdir())
            images = [
                ImageJob(path=path, slot=slot) for path, slot in zip(files, SLOTS, strict=True)
            ]
            jobs = [ExamineJob(images=images * (pool.batch // len(images)))] * 20 * pool.size
            pool.run(model, jobs[0])
            start = time.perf_counter()
            with ThreadPoolExecutor(pool.size) as threads:
                outcomes = list(threads.map(partial(pool.run, model), jobs))
            graded = sum(bool(found.vector) for outcome in outcomes for found in outcome.features)
            rate = graded / 2 / (time.perf_counter() - start)
            yield f"{pool.device}, {pool.size} processes, {name} raw images | {rate:.0f} breasts/s"


def _cpu_milliseconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(60):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return 1000 * statistics.median(times)


def image_cost() -> Iterator[str]:
    """CPU time for one image on one core: each bundled network, and the subject check."""
    torch.set_num_threads(1)
    for name, folder in bundled_models().items():
        model = Model(folder, "cpu")
        size = model.card.preprocessing.height, model.card.preprocessing.width
        for count in (CPU_BATCH, 1):
            crops = np.random.default_rng(0).integers(1, 255, (count, *size), np.uint8)
            cost = _cpu_milliseconds(partial(model.embed, list(crops), SLOTS[:1] * count)) / count
            yield f"{name}, {model.precision}, {count} at once | {cost:.1f} ms"
    picture = draw_breast(*SLOTS[0], 0.5, 0).astype(np.float32) / 4095
    breast = find_breast(picture, PREPROCESSING_VERSION)
    yield f"subject check | {_cpu_milliseconds(partial(check_subject, breast)):.1f} ms"
