"""The node that the libraries' tutorials and the first paper lead to. It exists to be timed.

    python baseline.py FOLDER PORT PACS_PORT

It decodes and saves each image, preprocesses at full size, and runs two eager float32 ResNet-50s
with random weights in a process per core. It promises no durability.
"""

import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import cv2
import highdicom as hd
import numpy as np
import pydicom
import timm
import torch
from pydicom.pixels import apply_voi_lut  # type: ignore[attr-defined]
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, evt

from densa.grading.terms import CATEGORIES
from densa.reports import wording


@cache
def networks() -> tuple[list[torch.nn.Module], torch.nn.Module]:
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    return [timm.create_model("resnet50", num_classes=0).eval() for _ in "12"], torch.nn.Linear(
        4096, 4
    )


def prepared(path: Path) -> torch.Tensor:
    dataset = pydicom.dcmread(path)
    grey = apply_voi_lut(dataset.pixel_array, dataset)
    disk = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (9, 9))
    opened = cv2.morphologyEx((grey > 200).astype(np.uint8), cv2.MORPH_OPEN, disk)
    outlines, _ = cv2.findContours(opened, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    breast = max(outlines, key=cv2.contourArea)
    x, y, width, height = cv2.boundingRect(breast)
    grey = grey * cv2.drawContours(np.zeros_like(opened), [breast], -1, (1,), -1)
    grey = grey[y : y + height, x : x + width]
    colour = cv2.applyColorMap((grey / grey.max() * 255).astype(np.uint8), cv2.COLORMAP_MAGMA)
    small = cv2.resize(colour, (224, 336), interpolation=cv2.INTER_AREA)
    return torch.from_numpy(small).permute(2, 0, 1)[None].contiguous() / 255


@torch.inference_mode()
def grade(pair: list[Path]) -> int:
    branches, head = networks()
    features = [branch(prepared(path)) for branch, path in zip(branches, pair, strict=True)]
    return int(head(torch.cat(features, 1)).argmax())


def report(paths: list[Path], rank: int) -> pydicom.Dataset:
    terms = wording.BREAST_COMPOSITION, wording.COMPOSITIONS[CATEGORIES[rank]]
    finding = hd.sr.QualitativeEvaluation(
        *(hd.sr.CodedConcept(t.sct, "SCT", t.meaning) for t in terms)
    )
    group = hd.sr.MeasurementsAndQualitativeEvaluations(
        hd.sr.TrackingIdentifier(hd.UID(), "study"), qualitative_evaluations=[finding]
    )
    device = hd.sr.DeviceObserverIdentifyingAttributes(hd.UID())
    observer = hd.sr.ObserverContext(hd.sr.CodedConcept("121007", "DCM", "Device"), device)
    procedure = hd.sr.CodedConcept("363679005", "SCT", "Imaging procedure")
    content = hd.sr.MeasurementReport(hd.sr.ObservationContext(None, observer), procedure, [group])
    evidence = [pydicom.dcmread(path, stop_before_pixels=True) for path in paths]
    return hd.sr.ComprehensiveSR(evidence, content[0], hd.UID(), 900, hd.UID(), 1, "Baseline")


def main(folder: Path, port: int, pacs_port: int) -> None:
    processes, threads = ProcessPoolExecutor(mp_context=get_context("spawn")), ThreadPoolExecutor(4)
    studies: dict[str, list[Path]] = defaultdict(list)

    def finish(paths: list[Path]) -> None:
        document, client = report(paths, max(processes.map(grade, [paths[:2], paths[2:]]))), AE()
        client.add_requested_context(document.SOPClassUID)
        association = client.associate("127.0.0.1", pacs_port)
        association.send_c_store(document)
        association.release()

    def store(event: evt.Event) -> int:
        dataset = event.dataset
        dataset.file_meta = event.file_meta
        paths = studies[dataset.StudyInstanceUID]
        paths.append(folder / f"{dataset.SOPInstanceUID}.dcm")
        dataset.save_as(paths[-1], enforce_file_format=True)
        if len(paths) == 4:
            threads.submit(finish, paths).add_done_callback(lambda done: done.result())
        return 0

    server = AE()
    mammogram = pydicom.uid.DigitalMammographyXRayImageStorageForPresentation
    server.add_supported_context(mammogram, ALL_TRANSFER_SYNTAXES)
    server.start_server(("127.0.0.1", port), evt_handlers=[(evt.EVT_C_STORE, store)])


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
