"""An installed Densa must hold all that the checkout does."""

import tomllib
from importlib.metadata import distribution

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support.peers import ROOT

BUILD = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]


def test_every_package_is_listed():
    found = {
        ".".join([name, *marker.parent.relative_to(ROOT / folder).parts])
        for name, folder in BUILD["package-dir"].items()
        for marker in (ROOT / folder).rglob("__init__.py")
    }
    assert found == set(BUILD["packages"])


def test_every_bundled_model_recipe_and_check_is_listed():
    folder = ROOT / "config"
    listed = {path for kind in BUILD["package-data"]["densa_config"] for path in folder.glob(kind)}
    data = {path for path in folder.rglob("*.*") if path.suffix not in (".py", ".pyc")}
    assert data == listed


def test_every_dependency_is_locked_at_the_version_that_is_tested():
    lines = (ROOT / "constraints.txt").read_text().splitlines()[1:]
    locked = {canonicalize_name(line.split("==")[0]): line.split("==")[1] for line in lines}
    waiting, seen = [Requirement("densa[dev]")], set()
    while waiting:
        parent = waiting.pop()
        for needed in map(Requirement, distribution(parent.name).requires or ()):
            extras = parent.extras or {""}
            applies = not needed.marker or any(needed.marker.evaluate({"extra": e}) for e in extras)
            if applies and needed not in seen:
                version = distribution(needed.name).version
                assert locked.get(canonicalize_name(needed.name)) == version, needed.name
                seen.add(needed)
                waiting.append(needed)
    assert len(seen) > 100


def test_compose_builds_once_and_trains_on_the_gpu():
    plain, gpu = (
        yaml.safe_load((ROOT / "docker" / name).read_text())["services"]
        for name in ("compose.yaml", "compose.gpu.yaml")
    )
    assert [name for name, service in plain.items() if "build" in service] == ["node"]
    assert "--training" in plain["trainer"]["command"] and plain["trainer"]["shm_size"] == "2gb"
    assert {name for name in gpu if "cuda" in gpu[name]["environment"]["DENSA_DEVICE"]} == {
        "worker",
        "trainer",
    }
