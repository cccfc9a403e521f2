"""Does the fast path give the category of full-size float32? python benchmarks/fidelity.py DATA...

Each real picture is enlarged to a detector's size, with noise, and written as DICOM. The fast path
halves it first and uses reduced precision; the slow one windows and crops it at full size.
"""

import sys
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import torch

from densa.grading.terms import Slot
from densa.model_card import find_model
from densa_node.demo.synthetic import mammogram
from densa_worker.imaging.pictures import Picture, read_dicom
from densa_worker.inference.model import Model
from harness import recoded, scratch
from robustness import exams_of, print_agreement, ranks

ROWS = 3328
JPEG2000_EVERY = 4  # encoding it is slow

if __name__ == "__main__":
    fast, exact = Model(find_model(None)), Model(find_model(None), "cpu", torch.float32)
    noise = np.random.default_rng(0).normal(0, 20, (ROWS, 2 * ROWS)).astype(np.float32)
    compared: dict[str, list[tuple[int | None, int | None]]] = defaultdict(list)
    with scratch() as folder:
        for number, views in enumerate(exams_of([Path(path) for path in sys.argv[1:]])):
            ways: dict[str, dict[Slot, Picture]] = defaultdict(dict)
            for slot, picture in views.items():
                columns = ROWS * picture.shape[1] // picture.shape[0]
                large = cv2.resize(picture * 4095, (columns, ROWS), interpolation=cv2.INTER_CUBIC)
                stored = np.clip(large + (large > 40) * noise[:, :columns], 0, 4095).astype(
                    np.uint16
                )
                ways["full"][slot] = stored.astype(np.float32) / 4095
                for codec in ("raw", "jpeg2000")[: 1 + (number % JPEG2000_EVERY == 0)]:
                    image = mammogram(stored, *slot)
                    image = image if codec == "raw" else recoded(image, codec)
                    image.save_as(folder / "image", enforce_file_format=True)
                    ways[codec][slot] = read_dicom(folder / "image")
            reference = ranks(exact, ways.pop("full"))
            for codec, pictures in ways.items():
                compared[codec] += zip(reference, ranks(fast, pictures), strict=True)
    for codec, pairs in compared.items():
        print_agreement(codec, [one for one, _ in pairs], [other for _, other in pairs])
