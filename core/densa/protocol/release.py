"""How a worker tells the node who it is, and what it would compute."""

from densa import __version__
from densa.model_card import PREPROCESSING_VERSION

NAME_HEADER, RELEASE_HEADER = "Densa-Worker", "Densa-Release"
RELEASE = f"Densa {__version__} with preprocessing {PREPROCESSING_VERSION}"
"""Node and worker must have the same, or one model would give an image two sets of features."""
