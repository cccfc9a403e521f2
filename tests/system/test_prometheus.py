"""The alerting rules that ship, run by Prometheus's own tool."""

import re

import yaml

from densa_node.admin.problems import Kind
from support.peers import ROOT, program, run

RULES = ROOT / "docker/prometheus/densa.rules.yaml"


def test_the_rules_use_the_metrics_and_kinds_that_a_node_has(start_node):
    metrics = start_node().http("GET", "/metrics").text
    run(program("promtool"), "check", "metrics", input=metrics)
    rules = RULES.read_text()
    assert set(re.findall(r"densa_\w+", rules)) <= set(re.findall(r"^densa_\w+", metrics, re.M))
    assert set("|".join(re.findall(r'kind.~"(.+?)"', rules)).split("|")) < set(Kind)


def test_each_kind_of_problem_fires_one_alert(tmp_path):
    series = [{"series": f'densa_problem{{kind="{kind}"}}', "values": "0x9 1x30"} for kind in Kind]
    series.append({"series": 'up{job="densa"}', "values": "1x9 0x30"})
    firing = 'sum(ALERTS{alertstate="firing"}) or vector(0)'
    expected = [
        {"expr": firing, "eval_time": at, "exp_samples": [{"labels": "{}", "value": count}]}
        for at, count in (("11m", 0), ("16m", 7), ("30m", len(Kind) + 1))
    ]
    cases = [{"interval": "1m", "input_series": series, "promql_expr_test": expected}]
    (tmp_path / "test.yaml").write_text(yaml.dump({"rule_files": [str(RULES)], "tests": cases}))
    assert "SUCCESS" in run(program("promtool"), "test", "rules", tmp_path / "test.yaml").stdout
