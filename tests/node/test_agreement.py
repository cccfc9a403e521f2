"""Agreement at a site, its acceptance, drift, and destinations for what has been accepted."""

from datetime import date, timedelta

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import cohen_kappa_score
from typer.testing import CliRunner

from densa.grading.agreement import measure_agreement
from densa.model_card import DEFAULT
from densa_node.admin import labels
from densa_node.admin.agreement import site_agreement
from densa_node.admin.drift import find_drift
from densa_node.admin.search import Cohort, Search, search
from densa_node.cli import admin
from support.exams import exam, lopsided
from support.readings import record

GOOD = {"aa": 20, "bb": 60, "cc": 60, "dd": 20, "bc": 5, "cb": 5}
TOO_DENSE = {"ab": 20, "bc": 60, "cc": 30, "cd": 30, "dd": 20}


def test_the_figures_equal_those_of_other_libraries():
    table = np.array([[9, 4, 1, 0], [2, 30, 9, 0], [0, 3, 25, 8], [0, 0, 2, 7]])
    found = measure_agreement(table)
    pairs = [(row, column) for (row, column), n in np.ndenumerate(table) for _ in range(n)]
    kappa = cohen_kappa_score(*zip(*pairs, strict=True), weights="linear")
    assert found.kappa_linear.value == pytest.approx(kappa, abs=1e-4)
    assert 0.15 < found.kappa_linear.high - found.kappa_linear.low < 0.25
    for estimate, hits, among in (
        (found.same_category, 71, 100),
        (found.dense_sensitivity, 42, 45),
        (found.dense_specificity, 45, 55),
        (found.recall_d, 7, 9),
    ):
        wanted = hits / among, *binomtest(hits, among).proportion_ci(method="wilson")
        assert (estimate.value, estimate.low, estimate.high) == pytest.approx(wanted, abs=1e-3)
    assert (found.bias.value, found.direction) == (0.16, "denser")
    assert measure_agreement(table.T).direction == "fattier"


@pytest.mark.parametrize(
    ("pairs", "verdict"),
    [
        (GOOD, "pass"),
        (TOO_DENSE, "fail"),
        ({"aa": 10, "dd": 10}, "too few"),
        ({"bb": 200}, "too few"),
        ({"bb": 22, "bc": 8, "cc": 22, "cb": 8}, "too few"),
        ({}, "too few"),
    ],
)
def test_the_verdict(rig, pairs, verdict):
    record(rig.data, pairs)
    assert site_agreement(rig.data, Cohort(), DEFAULT).verdict == verdict


def test_the_site_sets_the_pass_marks(make_rig):
    rig = make_rig(acceptance={"same_category": 0.99, "dense_specificity": 0})
    record(rig.data, GOOD)
    verdicts = site_agreement(rig.data, Cohort(), DEFAULT).verdicts
    assert verdicts == {
        "kappa_linear": "pass",
        "same_category": "fail",
        "dense_sensitivity": "pass",
    }


def test_models_are_not_pooled_and_each_cell_leads_to_its_studies(rig):
    record(rig.data, TOO_DENSE, model="old", scanner="R1", study_date=date(2026, 5, 1))
    record(rig.data, GOOD, scanner="R1", reader="Dr A", senders=["MG1", "PACS"])
    record(rig.data, {"dc": 3}, scanner="", image_type="synthetic", study_date=None, senders=[])
    found = site_agreement(rig.data, Cohort(), DEFAULT)
    assert (found.model, found.compared) == (DEFAULT, 173)
    assert site_agreement(rig.data, Cohort(), "just promoted").model == DEFAULT
    assert site_agreement(rig.data, Cohort(model="all"), DEFAULT).compared == 333
    assert [part.verdict for part in found.splits["model"].values()] == ["pass", "fail"]
    for split, groups in found.splits.items():
        assert len(groups) == (3 if split == "sender" else 2)
        for name, part in groups.items():
            for (row, column), count in np.ndenumerate(part.confusion):
                cell = {"label": "abcd"[row], "category": "abcd"[column], "limit": 1000}
                assert (
                    len(search(rig.data, Search(**{"model": DEFAULT, split: name} | cell))) == count
                )
    words = "agreement", "--by", "reader", "--data-dir", str(rig.settings.data_dir)
    printed = CliRunner().invoke(admin.app, words, catch_exceptions=False).output
    assert f"Model {DEFAULT}, 173 studies. Verdict: pass." in printed and "Dr A" in printed


def test_a_real_study_is_counted_once_under_its_scanner_type_and_sender(rig):
    rig.send(images := exam(StationName="R1", SeriesDescription="C-View"))
    rig.upload(images)
    rig.run(after=31)
    for study_id in (1, 2):
        labels.set_label(rig.data, study_id, "d", None, "ann")
    found = site_agreement(rig.data, Cohort(), DEFAULT)
    names = [list(found.splits[split]) for split in ("scanner", "image_type", "sender")]
    assert (found.compared, names) == (1, [["R1"], ["synthetic"], ["MG1"]])


def test_drift_is_named_by_scanner(rig):
    earlier = date.today() - timedelta(days=90)
    for scanner in ("STEADY", "MIX", "READING", "FEW", "PROMOTED"):
        record(rig.data, GOOD, scanner=scanner, study_date=earlier)
    record(rig.data, {"aa": 6, "bb": 25, "cc": 20, "dd": 9, "bc": 4}, scanner="STEADY")
    record(rig.data, {"-b": 10, "-c": 25, "-d": 30}, scanner="MIX")
    record(rig.data, {"ba": 8, "ab": 24, "bc": 24, "dd": 8}, scanner="READING")
    record(rig.data, {"ad": 20}, scanner="FEW")
    record(rig.data, {"cd": 60}, scanner="PROMOTED", model="new")
    mix, reading = (problem.text for problem in find_drift(rig.data))
    assert "scanner MIX" in mix and "0/15/38/46%, after 12/38/38/12%" in mix
    assert "scanner READING" in reading and "12% of its studies" in reading


def test_a_destination_takes_only_what_the_site_has_accepted(make_rig, pacs):
    rig = make_rig(
        destinations=[{"address": pacs.address, "scanners": ["r1"], "image_types": ["2d"]}]
    )
    mixed = lopsided(StationName="R1", PatientID="two scanners")
    mixed[3].StationName = "R2"
    for images in (
        exam(StationName="R1", PatientID="accepted"),
        exam(StationName="R2", PatientID="other scanner"),
        exam(StationName="R1", PatientID="synthetic", SeriesDescription="C-View"),
        mixed,
    ):
        rig.send(images)
        rig.run(after=31)
    assert pacs.got() == [("accepted", "d")]
    assert rig.states() == ["delivered", *["assessed"] * 3]
