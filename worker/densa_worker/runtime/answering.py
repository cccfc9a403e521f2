"""What a process of the pool does: load the model once, then answer jobs until its pipe closes."""

import gc
import os
import signal
from multiprocessing.connection import Connection

import cv2
import numpy as np
import torch

from densa.dicom.file import quieten_pydicom
from densa.errors import DensaError
from densa.grading.terms import SLOTS
from densa.logs import describe_fault
from densa.protocol.work import ModelRef, Outcome
from densa_worker.inference.job import run_job
from densa_worker.inference.model import Model

_NICENESS = 8
"""Senders and the console come first. Retraining has 19, and so comes after this."""


def _warm_model(wanted: ModelRef, device: str) -> Model:
    model = Model(wanted.folder, device)
    if model.card.digest != wanted.digest:  # its features would be mixed with the other's
        raise DensaError(f"{wanted.folder} no longer holds model {wanted.name}; restart")
    size = model.card.preprocessing.height, model.card.preprocessing.width
    for slot in SLOTS:
        model.embed([np.ones(size, np.uint8)], [slot])
    return model


def serve(pipe: Connection, device: str, threads: int) -> None:
    """A message is a model, answered with the device in use or an error; or a job."""
    # The parent decides when to stop, so that work in hand is finished first.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    os.nice(_NICENESS)
    quieten_pydicom()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    while True:
        message = pipe.recv()
        if isinstance(message, ModelRef):
            try:
                model = _warm_model(message, device)
            except (DensaError, OSError) as error:
                pipe.send(DensaError(str(error)))
                continue
            gc.collect()
            gc.freeze()  # torch's many objects would slow every later collection
            gc.enable()
            pipe.send(str(model.device))
            continue
        try:
            outcome = run_job(message, model, threads if model.device.type == "cuda" else 1)
        except Exception as error:
            outcome = Outcome(failure=describe_fault(error))
        pipe.send(outcome)
