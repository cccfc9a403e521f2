"""`densa serve` as a process, between DCMTK and Orthanc."""

import json
import re
import signal
from io import BytesIO

import cv2
import numpy as np
from pydicom import dcmread

from densa.grading.terms import SLOTS
from densa_node.demo.run import summary_of
from densa_node.demo.synthetic import mammogram
from support.exams import cited, save, uids
from support.peers import Orthanc, real_data, run, running, storescu
from support.ports import free_port
from support.processes import DENSA, eventually, kill


def serve(tmp_path, port, *flags, env=None):
    ports = "--dicom-port", port, "--http-port", free_port()
    return running([*DENSA, "serve", *ports, *flags], tmp_path / "node.log", port, env=env)


def test_a_real_exam_reaches_orthanc_although_the_node_is_killed(tmp_path):
    images = [
        mammogram(
            cv2.imread(str(real_data("nyu-exam") / f"{side}-{view}.png"), 0).astype(np.uint16) * 16,
            side,
            view,
            StudyInstanceUID="1.2.3",
            PatientID="SECRET",
        )
        for side, view in SLOTS
    ]
    orthanc, port = Orthanc(tmp_path / "orthanc"), free_port()
    with serve(tmp_path, port, "--send-to", orthanc.address, "--quiet-seconds", 2) as node:
        storescu(port, save(images, tmp_path / "exam"))
        kill(node)
    json_logs = {"DENSA_LOG_FORMAT": "json"}
    (tmp_path / "node.log").unlink()
    with (
        orthanc.running(),
        serve(tmp_path, port, "--send-to", orthanc.address, env=json_logs) as node,
    ):
        (content,) = eventually(orthanc.reports)
        node.send_signal(signal.SIGTERM)
        assert node.wait(60) == 0
    report, log = dcmread(BytesIO(content)), (tmp_path / "node.log").read_text()
    assert "BI-RADS density b" in summary_of(report)  # as both of NYU's own models have it
    assert (report.PatientID, cited(report)) == ("SECRET", uids(images))
    assert "SECRET" not in log and all(json.loads(line)["message"] for line in log.splitlines())
    assert re.search(r"SECRET .* b +delivered", run(*DENSA, "studies", "list", cwd=tmp_path).stdout)


def test_the_demo_prints_its_report(tmp_path):
    output = run(*DENSA, "demo", cwd=tmp_path).stdout
    assert "synthetic" in output and re.search("BI-RADS density [a-d]", output)
    assert not list(tmp_path.iterdir())
