"""A retraining job: what is ordered, what comes back, and the low-priority process between.

A job lives in one folder. `order.json` says what to do, `site/` holds the site's labelled images,
`site-features.csv` the features that stand in for them,
`active/` the model in service, and `out/` the results and the checkpoints to resume from.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from pydantic import Field, computed_field

from densa.frozen import Frozen, Stored

CALIBRATE, COMPARE = "calibrate", "compare"
SPEC_FILE, LOG_FILE, ERROR_FILE = "order.json", "log.txt", "error.txt"
PROGRESS_FILE, COMPARISON_FILE = "progress.json", "comparison.json"
STEP_FILE, FEATURES_FILE = "step.json", "site-features.csv"
RESULT_FILES = (
    "model/model.safetensors",
    "model/model.json",
    "report.html",
    "metrics.json",
    "predictions.csv",
    "left-out.csv",
    COMPARISON_FILE,
)
MIN_COMPARED_PATIENTS = 10
MIN_CALIBRATION_PATIENTS = 20
COMPARED_MEASURES = {
    "kappa_linear": "Linear kappa",
    "accuracy": "Same category",
    "dense_accuracy": "Dense or not",
    "dense_sensitivity": "Sensitivity for dense",
    "dense_specificity": "Specificity for dense",
    "recall_d": "Recall of d",
}


class JobRequest(Stored):
    method: str = Field(description="`calibrate`, `compare`, or a bundled recipe's name.")
    site_labels: bool = Field(False, description="Use the studies labelled on this node.")
    data: tuple[str, ...] = Field((), description="Names from the `training_data` setting.")
    candidate: str | None = Field(None, description="The model to `compare` with the active one.")
    per_scanner: bool = Field(False, description="Calibrate each scanner by itself.")
    folds: int = Field(5, ge=0, le=10)
    epochs: int | None = Field(None, ge=1, le=1000)
    settings: tuple[str, ...] = Field((), description="Recipe changes, as `section.key=value`.")


class NewJobRequest(JobRequest):
    """A request as a user gives it, in which a misspelt key is an error."""

    model_config = {"extra": "forbid"}


class JobSpec(Stored):
    id: int
    name: str
    request: JobRequest
    folders: dict[str, Path]
    backbone_dir: Path | None
    device: str
    files: tuple[str, ...]
    """The inputs in the job's folder, for a worker elsewhere to fetch."""


class Status(Frozen):
    """A worker's word on a job. It has ended if `done` or `error` is set."""

    worker: str
    progress: dict[str, Any] = {}
    done: bool = False
    error: str | None = None


class Standing(Stored):
    name: str
    digest: str
    accuracy: float | None = None
    kappa_linear: float | None = None
    dense_accuracy: float | None = None
    dense_sensitivity: float | None = None
    dense_specificity: float | None = None
    recall_d: float | None = None


class Comparison(Stored):
    """Two models on the same patients, whom neither was trained on."""

    candidate: Standing
    active: Standing
    patients: int
    cases: int
    gain_interval: tuple[float, float] | None = None
    """The 95% interval of the candidate's gain in linear kappa."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> str:
        """Whether the candidate helps, in a sentence or two."""
        name, other = self.candidate.name, self.active.name
        new, old = self.candidate.kappa_linear, self.active.kappa_linear
        if self.patients < MIN_COMPARED_PATIENTS or new is None or old is None:
            return f"It is not known whether {name} is better than {other}: {self.objection}."
        how = "better than" if new > old else "worse than" if new < old else "as well as"
        sentence = (
            f"{name} agrees with the radiologists {how} {other}: linear kappa {new:.2f} against "
            f"{old:.2f}, on {self.cases} studies."
        )
        if (
            new != old
            and self.gain_interval
            and self.gain_interval[0] <= 0 <= self.gain_interval[1]
        ):
            sentence += " That difference could be chance."
        return sentence

    def with_names(self, candidate: str, active: str) -> Self:
        """One model can have two names, and a comparison is kept by its digest."""
        return self.model_copy(
            update={
                "candidate": self.candidate.model_copy(update={"name": candidate}),
                "active": self.active.model_copy(update={"name": active}),
            }
        )

    def side_by_side(self) -> list[tuple[str, str, str]]:
        """Each measure's title, with its figure before and after."""

        def figure(standing: Standing, name: str) -> str:
            value = getattr(standing, name)
            return "-" if value is None else format(value, ".2f" if "kappa" in name else ".0%")

        return [
            (title, figure(self.active, name), figure(self.candidate, name))
            for name, title in COMPARED_MEASURES.items()
        ]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def objection(self) -> str | None:
        """Why the candidate should not be promoted, if there is a reason."""
        new, old = self.candidate.kappa_linear, self.active.kappa_linear
        if self.patients < MIN_COMPARED_PATIENTS or new is None or old is None:
            return (
                f"a comparison needs {MIN_COMPARED_PATIENTS} patients of mixed categories whom "
                f"neither model has seen, and had {self.patients}"
            )
        return f"it is worse (linear kappa {new:.3f} against {old:.3f})" if new < old else None


def supervise(folder: Path, worker: str, carry_on: Callable[[Status], bool]) -> Status | None:
    """Run the job in `folder`, telling `carry_on` of its progress. None if that said to stop."""
    (folder / ERROR_FILE).unlink(missing_ok=True)
    command = [sys.executable, "-P", "-m", "densa", "run-job", str(folder)]
    # The job ends itself when its standard input closes, so it cannot outlive this process.
    with (
        (folder / LOG_FILE).open("ab") as log,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, process_group=0
        ) as process,
    ):
        try:
            while process.poll() is None:
                if not carry_on(Status(worker=worker, progress=_progress(folder))):
                    return None
                with suppress(subprocess.TimeoutExpired):
                    process.wait(1)
        finally:
            process.kill()
    if process.returncode == 0:
        return Status(worker=worker, done=True)
    if (folder / ERROR_FILE).exists():
        return Status(worker=worker, error=(folder / ERROR_FILE).read_text())
    return Status(worker=worker, error=f"the job's process ended with status {process.returncode}")


def yield_to_clinical_work() -> None:
    os.nice(19)
    if hasattr(os, "SCHED_IDLE"):
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


def _progress(folder: Path) -> dict[str, Any]:
    """The stage, and how far the step that is under way has come."""
    progress: dict[str, Any] = {}
    for name in (PROGRESS_FILE, STEP_FILE):
        with suppress(FileNotFoundError):
            progress |= json.loads((folder / "out" / name).read_bytes())
    return progress
