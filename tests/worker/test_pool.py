"""The process pool, and `densa assess` on top of it."""

import json
import os
import shutil
import threading

import numpy as np
import psutil
import pytest
import torch
from pydicom import dcmread

from densa.errors import DensaError
from densa.files import new_checksum
from densa.grading.failure import Cause
from densa.grading.terms import SLOTS
from densa.model_card import DEFAULT, WEIGHTS_FILE, find_model, model_ref, read_card
from densa.protocol.work import ExamineJob, ImageJob
from densa_worker.inference.devices import find_device
from densa_worker.inference.examine import examine
from densa_worker.inference.model import Model
from densa_worker.runtime import pool as pool_module
from densa_worker.runtime.pool import Pool
from support.exams import encoded, exam, image, save
from support.peers import real_data, run
from support.processes import DENSA, eventually


def job(*paths):
    return ExamineJob(images=[ImageJob(path=path, slot=SLOTS[0]) for path in paths])


def test_a_hang_or_a_crash_costs_one_job(tmp_path):
    os.mkfifo(endless := tmp_path / "endless.dcm")  # opening it blocks, as a stuck decoder would
    known, pool, model = (
        set(psutil.Process().children()),
        Pool("cpu", 1, 3),
        model_ref(find_model(None)),
    )
    assert "hung for 3 s" in pool.run(model, job(endless)).failure
    pool.warm(model)
    (child,) = set(psutil.Process().children()) - known
    threading.Timer(0.5, child.kill).start()
    assert "crashed" in pool.run(model, job(endless)).failure
    assert pool.run(model, job(*save([image()], tmp_path))).features[0].vector
    pool.close()
    eventually(lambda: set(psutil.Process().children()) <= known)


def test_a_process_is_replaced_after_an_error_that_nobody_foresaw(tmp_path):
    known, pool, model = (
        set(psutil.Process().children()),
        Pool("cpu", 1, 60),
        model_ref(find_model(None)),
    )
    pool.warm(model)
    (child,) = set(psutil.Process().children()) - known
    assert "internal error" in pool.run(model, ExamineJob.model_construct(images=None)).failure
    assert not child.is_running()
    assert pool.run(model, job(*save([image()], tmp_path))).features[0].vector
    pool.close()


def test_auto_passes_over_a_card_that_pytorch_lists_and_cannot_use(monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nmore")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert find_device("auto").type == "cpu"
    with pytest.raises(DensaError, match=r"on device cuda:0 \(CUDA error: no kernel.*available\)"):
        find_device("cuda:0")


def test_a_driver_without_a_usable_gpu_leaves_a_process_for_each_core(tmp_path, monkeypatch):
    monkeypatch.setattr(pool_module, "DRIVER_FILES", [tmp_path])
    monkeypatch.setattr(pool_module, "usable_cores", lambda: 3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    pool = Pool("auto", None, 60)
    assert (pool.device, pool.size) == ("cpu", 3)


def test_weights_that_training_did_not_write_are_refused(tmp_path):
    folder = shutil.copytree(find_model(None), tmp_path / "model")
    assert (folder / WEIGHTS_FILE).stat().st_size < 25e6 and read_card(folder).training.steps
    with (folder / WEIGHTS_FILE).open("r+b") as file:
        file.seek(-64, 2)
        file.write(bytes(64))
    done = run(*DENSA, "serve", "--model", folder, "--data-dir", tmp_path / "data", check=False)
    assert done.returncode == 1 and "not the trained file" in done.stderr


def test_asking_for_a_gpu_that_is_not_there():
    with pytest.raises(DensaError, match=r"cuda:63 was asked for, but PyTorch finds \d"):
        find_device("cuda:63")


@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param(
            "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
        ),
    ],
)
def test_a_batch_in_reduced_precision_answers_as_float32_does_singly(device, tmp_path):
    images = job(*save([image(density=d) for d in (0.0, 0.4, 0.7, 0.95)], tmp_path)).images
    fast, exact = Model(find_model(None), device), Model(find_model(None), "cpu", torch.float32)
    batch = examine(images, fast, threads=2)
    for one, features in zip(images, batch, strict=True):
        pair = features, *examine([one], exact)
        logits = exact.logits([np.frombuffer(found.vector, np.float32) for found in pair])
        assert np.ptp(exact.card.calibration.probabilities(logits), axis=0).max() < 0.03


def test_assess_carries_on_past_bad_files(tmp_path):
    folder, sound = tmp_path / "in", exam(PatientID="A")
    save([*sound, sound[0], image(PatientID="B", PaddleDescription="SPOT")], folder / "deep")
    (folder / "0-a-damaged-copy.dcm").write_bytes(encoded(sound[1])[:-9000])
    (folder / "notes.txt").write_text("not DICOM")
    done = run(*DENSA, "assess", folder, "--json", "--report-dir", tmp_path / "out")
    results = {line["patient_id"]: line for line in map(json.loads, done.stdout.splitlines())}
    assert "notes.txt: not a DICOM file" in done.stderr
    assert (results["B"]["category"], results["B"]["reason"]) == (None, "spot compression view")
    assert results["A"]["model"] == DEFAULT and results["A"]["reason"] is None
    assert [one["used"] for one in results["A"]["images"]] == [True] * 4
    left = results["A"]["breasts"]["L"]
    assert left["views"] == ["CC", "MLO"] and sum(left["probabilities"]) == pytest.approx(
        1, abs=1e-3
    )
    assert [dcmread(path).PatientID for path in (tmp_path / "out").iterdir()] == ["A"]


@pytest.mark.parametrize("harm", ["missing", "garbled"])
def test_a_file_that_is_not_as_received_is_no_fault_of_its_image(tmp_path, model, harm):
    (path,) = save([image()], tmp_path)
    (digest := new_checksum()).update(content := path.read_bytes())
    wanted = [ImageJob(path=path, slot=SLOTS[0], checksum=digest.hexdigest())]
    assert examine(wanted, model)[0].vector
    path.unlink()
    if harm == "garbled":
        path.write_bytes(content[:-1] + b"!")
    (found,) = examine(wanted, model)
    assert (found.vector, found.failure.cause) == (b"", Cause.FILE)


def test_assess_prints_a_table_in_which_text_stays_text(tmp_path):
    files = save([image(PatientID="[bold]X\x1b[2J")], tmp_path)
    table = run(*DENSA, "assess", real_data("vendor-dicom"), *files).stdout
    assert "[bold]X?[2J" in table and "from one view (MLO)" in table and "not a certified" in table
