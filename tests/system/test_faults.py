"""A short seeded run of the fault harness."""

import sys

import pytest

from support.peers import ROOT, dcmtk, missing, program, run


@pytest.mark.parametrize("carrier", ["local", "celery"])
def test_nothing_is_lost_when_things_die(carrier):
    dcmtk("storescu"), program("redis-server")
    if run(program("unshare"), "--map-root-user", "--mount", "true", check=False).returncode:
        missing("the right to make a mount namespace")
    options = "--carrier", carrier, "--studies", 30, "--seed", 1, "--pause", 1.5
    assert "no violations" in run(sys.executable, ROOT / "benchmarks/faults.py", *options).stdout
