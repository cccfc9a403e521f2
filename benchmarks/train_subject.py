"""Train the bundled subject network: python benchmarks/train_subject.py DATA FILE

DATA holds the training sets and not-mammograms/. The network is written to FILE, as ONNX.
"""

import sys
from pathlib import Path

import cv2

from densa.grading.terms import SLOTS
from densa_node.demo.synthetic import draw_breast
from densa_training.data.loading import load_picture
from densa_training.subject.examples import Material, small_breasts
from densa_training.subject.train import train_subject_network
from harness import scratch
from subject_data import SOURCES, mammograms, not_mammograms

EXAMPLES, EPOCHS = 20_000, 3
DRAWN = 24

if __name__ == "__main__":
    data, out = map(Path, sys.argv[1:])
    sources = [small_breasts(mammograms(data / name, reserved=False)) for name in SOURCES]
    with scratch() as folder:  # the demo's drawn breasts must be graded too
        for number in range(DRAWN):
            pixels = draw_breast(*SLOTS[number % len(SLOTS)], number / (DRAWN - 1), 1000 + number)
            cv2.imwrite(str(folder / f"{number}.png"), pixels)
        sources[-1] += small_breasts(sorted(folder.iterdir()))
    material = Material(
        mammograms=sources,
        subtractions=small_breasts(not_mammograms(data, "subtracted", reserved=False)),
        radiographs=[load_picture(p) for p in not_mammograms(data, "chest", reserved=False)],
    )
    out.write_bytes(train_subject_network(material, EXAMPLES, EPOCHS).as_onnx())
