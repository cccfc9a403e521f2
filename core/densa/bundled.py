"""The settings file, recipes and models that are installed with Densa."""

from importlib.resources import files
from pathlib import Path


def _folder() -> Path:
    return Path(str(files("densa_config")))


def bundled_settings() -> Path:
    return _folder() / "densa.toml"


def bundled_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_folder().glob("recipes/*.toml"))}


def bundled_models() -> dict[str, Path]:
    return {path.name: path for path in sorted(_folder().glob("models/*")) if path.is_dir()}
