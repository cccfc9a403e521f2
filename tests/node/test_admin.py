"""The admin API and its command line."""

import json
import platform
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import psutil
import pytest
from typer.testing import CliRunner

from densa.errors import DensaError
from densa.model_card import DEFAULT
from densa.protocol.retraining import Comparison, JobRequest, Standing
from densa_node.admin import labels
from densa_node.admin.audit import audit_trail
from densa_node.cli import admin
from densa_node.demo.run import summary_of
from densa_node.retraining.jobs import TrainingJobs
from support.exams import DENSE, FATTY, TINY, exam, image, save
from support.peers import running, storescu
from support.ports import free_port
from support.processes import DENSA, eventually


def test_search_export_and_delete(start_node, tmp_path):
    node = start_node(quiet_seconds=300)
    rows = [
        ("ACC1", "P1", "20200101"),
        ("ACC2", "=cmd()", "20210101"),
        ("B%", "acc-lookalike", "20220101"),
    ]
    sent = [image(AccessionNumber=a, PatientID=p, StudyDate=d) for a, p, d in rows]
    storescu(node.port, save(sent, tmp_path))

    def find(**query):
        return [study["accession"] for study in node.studies(**query)]

    assert find(q="acc") == find(state="waiting", q="") == ["B%", "ACC2", "ACC1"]
    assert find(accession="acc1") == find(patient_id="P1") == find(date_to="2020-06-01") == ["ACC1"]
    assert find(q="%") == find(state="failed") == [] and find(limit=1, offset=1) == ["ACC2"]
    assert "date_to" in node.http("GET", "/api/studies?date_to=soon").json()["detail"]
    export = node.http("GET", "/api/studies.csv?accession=ACC2").text.splitlines()
    assert len(export) == 2 and ",'=cmd()," in export[1]
    assert node.http("POST", "/api/studies/1/process").status_code == 204
    eventually(lambda: find(state="assessed") == ["ACC1"])
    assert node.http("GET", "/api/studies/1/report").content[128:132] == b"DICM"
    assert "no destination" in node.http("POST", "/api/studies/1/resend").json()["detail"]
    metrics = node.http("GET", "/metrics").text
    assert (
        'densa_studies{state="waiting"} 2' in metrics
        and 'objects_total{outcome="stored"} 3' in metrics
    )
    node.http("DELETE", "/api/studies/1")
    assert node.http("GET", "/api/studies/1").status_code == 404 and len(node.files()) == 2
    assert node.http("GET", "/api/audit").json()[0]["action"] == "deleted"


def test_a_worse_or_uncompared_model_needs_force(rig, denser_model):
    candidate, active = rig.models.add(denser_model), rig.models.find("")
    with pytest.raises(DensaError, match="not been compared"):
        rig.models.promote("denser", "test")
    for kappa, patients, objection in ((0.5, 30, "worse"), (0.7, 3, "needs 10 patients")):
        new = Standing(name="denser", digest=candidate.digest, kappa_linear=kappa)
        old = Standing(name=active.name, digest=active.digest, kappa_linear=0.6)
        rig.models.record(Comparison(candidate=new, active=old, patients=patients, cases=patients))
        with pytest.raises(DensaError, match=objection):
            rig.models.promote("denser", "test")
    rig.models.promote("denser", "ann", force=True)
    entry = audit_trail(rig.data.ledger)[0]
    assert entry.actor == "ann" and "forced" in entry.action


def test_promotion_from_the_shell_reaches_a_running_node_mid_study(
    start_node, pacs, denser_model, tmp_path
):
    node, images = start_node(send_to=[pacs.address], quiet_seconds=300), exam(FATTY)

    def shell(*words):
        arguments = [*map(str, words), "--data-dir", str(node.settings.data_dir)]
        return CliRunner().invoke(admin.app, arguments, catch_exceptions=False).output

    storescu(node.port, save(images[:2], tmp_path))
    eventually(lambda: not node.http("GET", "/api/overview").json()["queued_images"])
    shell("models", "promote", denser_model, "--force")
    storescu(node.port, save(images[2:], tmp_path))
    assert re.search(r"density d.*Model denser", summary_of(pacs.wait()[0]), re.S)
    assert re.search(r"denser +\w+ +yes", shell("models", "list"))
    assert f"{DEFAULT} is active" in shell("models", "rollback")
    shell("studies", "reprocess", 1)
    assert f"Model {DEFAULT}" in summary_of(pacs.wait(2)[1])
    shown = json.loads(shell("studies", "show", 1))
    assert shown["assessment"]["model"] == DEFAULT
    delivered = shown["reports"][0]["deliveries"][0]["delivered_at"]
    for time in (shown["received_at"], shown["timeline"][0]["at"], delivered):
        assert timedelta(0) < datetime.now(UTC) - datetime.fromisoformat(time) < timedelta(hours=1)


def labelled_site(rig, count):
    for number in range(count):
        rig.send(
            [image(density=DENSE if number % 2 else FATTY, seed=number, PatientID=f"P{number}")]
        )
        labels.set_label(rig.data, number + 1, "d" if number % 2 else "b", True, "test")


def test_a_job_runs_at_low_priority_resumes_and_can_be_cancelled(make_rig, backbones):
    rig = make_rig(backbone_dir=backbones)
    labelled_site(rig, 12)
    jobs = TrainingJobs(rig.data, rig.models)
    job = jobs.start(
        JobRequest(method="default", site_labels=True, folds=0, epochs=1000, settings=TINY), "test"
    )
    known = set(psutil.Process().children())

    def epoch():
        return jobs.describe(job)[0].progress.get("epoch", 0)

    with ThreadPoolExecutor(1) as thread:
        first = thread.submit(jobs.run_next)
        eventually(lambda: epoch() > 3, 300)
        (child,) = set(psutil.Process().children()) - known
        assert child.nice() == 19
        jobs.stopping.set()
        first.result()
        assert not child.is_running() and jobs.describe(job)[0].state == "running"
        reached, jobs = epoch(), TrainingJobs(rig.data, rig.models)
        second = thread.submit(jobs.run_next)
        eventually(lambda: epoch() > reached + 3, 300)
        log = (jobs.folder(job) / "log.txt").read_text()
        jobs.cancel(job, "test")
        second.result()
    # Each run logs the epochs that it has trained.
    assert log.count("epoch 2 of") == log.count(f"epoch {reached + 2} of") == 1
    assert jobs.describe(job)[0].state == "cancelled" and not (jobs.folder(job) / "site").exists()


def test_a_training_worker_takes_jobs_over_http(make_rig, start_node, backbones, tmp_path):
    rig = make_rig()
    labelled_site(rig, 12)
    rig.run(after=31)
    node = start_node(broker=f"redis://127.0.0.1:{free_port()}")
    env = {"DENSA_API_TOKEN": node.token, "DENSA_BACKBONE_DIR": str(backbones)}
    with running([*DENSA, "worker", "--training", "--node", node.url], tmp_path / "log", env=env):
        eventually(lambda: "ready" in (tmp_path / "log").read_text())
        order = {
            "method": "default",
            "site_labels": True,
            "folds": 0,
            "epochs": 1,
            "settings": TINY,
        }
        assert (
            node.http("POST", "/api/training-jobs", json=order | {"data": ["/etc"]}).status_code
            == 409
        )
        assert node.http("POST", "/api/training-jobs", json=order).status_code == 201
        eventually(lambda: node.training.describe(1)[0].state in ("done", "failed"), 300)
    job = node.http("GET", "/api/training-jobs/1").json()
    assert job["error"] is None and job["worker"].startswith(f"{platform.node()}:")
    assert job["model"] in [model["name"] for model in node.http("GET", "/api/models").json()]
    report, verdict = (
        node.http("GET", "/api/training-jobs/1/report").text,
        job["comparison"]["verdict"],
    )
    assert report.index(verdict) < report.index("Cohen")
    assert verdict in node.http("GET", "/models").text
    promote = f"/api/models/{job['model']}/promote"
    assert node.http("POST", promote, json={}).status_code == 409  # too few patients to tell
    assert node.http("POST", promote, json={"force": True}).json()["active"] == job["model"]
