"""Jobs on a site's labels, from the request to a promoted model that serves."""

import pytest
from typer.testing import CliRunner

from densa.errors import DensaError
from densa.protocol.retraining import JobRequest
from densa_node.admin import actions, labels
from densa_node.cli import admin
from densa_node.retraining.jobs import TrainingJobs
from support.exams import DENSE, FATTY, TINY, image


def read_at_site(rig, count, label_of, scanners=("R1",)):
    for number in range(count):
        density, scanner = (FATTY, DENSE)[number % 2], scanners[number // 2 % len(scanners)]
        rig.send([image(density=density, seed=number, PatientID=f"P{number}", StationName=scanner)])
        labels.set_label(rig.data, number + 1, label_of[scanner][number % 2], None, "test")
    rig.run(after=31)


def finished(jobs, **request):
    job_id = jobs.start(JobRequest(site_labels=True, **request), "test")
    assert jobs.run_next()
    (job,) = jobs.describe(job_id)
    assert job.error is None
    return job


def category_at(rig, scanner, density):
    rig.send([image(density=density, seed=999, StationName=scanner)])
    rig.run(after=31)
    return rig.studies()[-1]["category"]


def test_calibration_per_scanner_from_purged_studies_gives_one_verdict_everywhere(rig):
    read_at_site(rig, 72, {"R1": "bd", "R2": "ac"}, ("R1", "R2"))
    rig.purge()
    jobs = TrainingJobs(rig.data, rig.models)
    job = finished(jobs, method="calibrate", per_scanner=True)
    verdict, folder = job.comparison.verdict, jobs.folder(job.id)
    assert not rig.files() and "better than" in verdict and "on 72 studies" in verdict
    assert verdict == rig.models.card(rig.models.named(job.model)).comparison.verdict
    words = "jobs", "show", "1", "--data-dir", str(rig.settings.data_dir)
    for text in (
        CliRunner().invoke(admin.app, words).output,
        (folder / "out/report.html").read_text(),
    ):
        assert text.index(verdict) < text.index("Sensitivity for dense") < text.index("Recall of d")
    assert not (folder / "site-features.csv").exists()

    again = finished(jobs, method="calibrate", per_scanner=True)
    assert again.comparison == job.comparison and len(list(rig.models.folder.iterdir())) == 1
    rig.models.promote(job.model, "ann")
    served = [category_at(rig, s, density) for s in ("R1", "R2") for density in (FATTY, DENSE)]
    assert served == list("bdac")


def test_a_recipe_job_runs_through_to_a_model_that_serves(make_rig, backbones):
    rig = make_rig(backbone_dir=backbones)
    read_at_site(rig, 90, {"R1": "da"})  # the bundled model gets every one wrong
    jobs = TrainingJobs(rig.data, rig.models)
    changes = *TINY, " schedule.learning_rate = 3e-3"
    job = finished(jobs, method="default", folds=0, epochs=3, settings=changes)
    assert "agrees with the radiologists better than" in job.comparison.verdict
    rig.models.promote(job.model, "ann")
    actions.reprocess(rig.data, 1, "ann")
    rig.run()
    assert rig.studies()[0]["assessment"]["model"] == job.model


@pytest.mark.parametrize(
    ("count", "request_", "cause"),
    [
        (0, {"method": "calibrate"}, "no labelled study"),
        (0, {"method": "default"}, "no labelled study"),
        (2, {"method": "calibrate"}, "needs 20 patients"),
        (2, {"method": "default", "settings": ["epochs", "=", "3"]}, "section.key=value"),
    ],
)
def test_a_job_that_cannot_start_leaves_nothing(rig, count, request_, cause):
    read_at_site(rig, count, {"R1": "ad"})
    jobs = TrainingJobs(rig.data, rig.models)
    with pytest.raises(DensaError, match=cause):
        jobs.start(JobRequest(site_labels=True, **request_), "test")
    assert not jobs.describe() and not jobs.folder(1).exists()


def test_deleting_a_study_cancels_the_job_that_has_its_features(rig):
    read_at_site(rig, 20, {"R1": "ad"})
    jobs = TrainingJobs(rig.data, rig.models)
    job_id = jobs.start(JobRequest(method="calibrate", site_labels=True), "test")
    assert not (jobs.folder(job_id) / "site").exists()
    actions.delete(rig.data, 1, "ann")
    assert jobs.describe(job_id)[0].state == "cancelled"
    assert not (jobs.folder(job_id) / "site-features.csv").exists()
