"""An installed Densa must hold all that the checkout does."""

import tomllib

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
