"""What must be true of the PACS and of the node's disk once the faults are over."""

import json
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

from pydicom import dcmread
from pydicom.dataset import Dataset

from densa_node.demo.run import summary_of
from fault_exams import CORRECTED_NAME, Exam, Sequel
from fault_site import Site
from support.processes import DENSA

POINTS = 3
"""By how much a printed probability may differ between two runs on the same picture."""
_SOUND_REASONS = "no image|taken back by a rejection note"
Answers = Mapping[tuple[str, str], dict[str, Any]]


def undisturbed_answers(exams: Sequence[Exam], models: Sequence[Path], scratch: Path) -> Answers:
    """What `densa assess` makes of each exam's final images, by study UID and model."""
    scratch.mkdir()
    for exam in exams:
        for path in exam.counted:
            (scratch / f"{exam.uid}-{path.name}").hardlink_to(path)
    answers: dict[tuple[str, str], dict[str, Any]] = {}
    for model in models:
        command = [*DENSA, "assess", str(scratch), "--json", "--model", str(model)]
        lines = subprocess.run(command, check=True, capture_output=True).stdout.splitlines()
        answers |= {(one["study_uid"], one["model"]): one for one in map(json.loads, lines)}
    return answers


def says(report: Dataset, exam: Exam, answers: Answers) -> bool:
    """Whether the report has this exam's probabilities for each breast, under its own model."""
    words = summary_of(report)
    (model,) = re.findall(r"Model (\S+) ", words)
    stated = {
        side: [int(number) for number in re.findall(r"(\d+)%", rest)]
        for side, rest in re.findall(r"^([RL])\w+ breast: (.*%.*)$", words, re.M)
    }
    breasts = answers.get((exam.uid, model), {}).get("breasts", {})
    return stated.keys() == breasts.keys() and all(
        abs(percent - 100 * probability) <= POINTS
        for side, breast in breasts.items()
        for percent, probability in zip(stated[side], breast["probabilities"], strict=True)
    )


def _has_category(report: Dataset) -> bool:
    return summary_of(report).startswith("BI-RADS density")


def _cited(report: Dataset) -> set[str]:
    (evidence,) = report.CurrentRequestedProcedureEvidenceSequence
    return {e.value for e in evidence.iterall() if e.keyword == "ReferencedSOPInstanceUID"}


def _uids(files: Sequence[Path]) -> set[str]:
    return {dcmread(path, stop_before_pixels=True).SOPInstanceUID for path in files}


def _content(report: Dataset) -> object:
    lines = [line for line in summary_of(report).splitlines() if not line.startswith("Replaces")]
    return lines, report.PatientName, _cited(report)


def report_violations(exam: Exam, arrivals: Sequence[Dataset], answers: Answers) -> Iterator[str]:
    reports = [next(same) for _, same in groupby(arrivals, lambda r: r.SOPInstanceUID)]
    for report in reports:
        if report.PatientID != exam.uid or not _cited(report) <= _uids(exam.files()):
            yield "a report on the wrong patient or images"
        if re.search(rf"was assessed\. \w+ breast: (?!{_SOUND_REASONS})", summary_of(report)):
            yield "a category from one breast, because of a fault"
    if len({report.SOPInstanceUID for report in reports}) < len(reports):
        yield "a superseded report came after its successor"
    # Between two equal reports a withdrawal may have been superseded before it could leave.
    may_repeat = exam.sequel is Sequel.RESOLVED
    if not may_repeat and any(_content(a) == _content(b) for a, b in pairwise(reports)):
        yield "two reports that say the same"
    if not exam.counted:
        if reports and _has_category(reports[-1]):
            yield "a category that was not withdrawn"
    elif not (reports and _has_category(reports[-1])):
        yield "no category in the end"
    elif _cited(reports[-1]) != _uids(exam.counted) or not says(reports[-1], exam, answers):
        yield "the last report is not the result of its images"
    elif exam.sequel is Sequel.CORRECTED and reports[-1].PatientName != CORRECTED_NAME:
        yield "the last report has the old name"


def disk_violations(site: Site) -> Iterator[str]:
    """Only for a node that has stopped, since purges go on."""
    held = {path.name for path in (site.data / "spool").iterdir()}
    if held - set(site.query("SELECT file FROM images")):
        yield "the spool holds files that the ledger does not know"
    if any((site.data / "incoming").iterdir()):
        yield "unfinished files are left"
