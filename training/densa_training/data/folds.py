"""Split cases so that no patient is on both sides."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import StratifiedGroupKFold

from densa.errors import DensaError
from densa_training.data.cases import Case
from densa_training.data.duplicates import same_pictures

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Fold:
    training: Indices
    validation: Indices
    """Steers early stopping and calibration."""
    held_out: Indices
    """Is only ever scored."""


def patient_groups(cases: Sequence[Case]) -> Indices:
    """A number per case, equal for one patient, even when she has two IDs.

    CBIS-DDSM is drawn from DDSM under new IDs, and sites export a study twice. Patients who
    share a picture are therefore joined.
    """
    _, patients = np.unique([case.patient for case in cases], return_inverse=True)
    owners = np.repeat(patients, [len(case.crops) for case in cases])
    crops = [crop for case in cases for crop in case.crops]
    pairs = np.array([(0, 0), *(same_pictures(crops, owners.tolist()) if crops else ())])
    size = patients.max() + 1
    links = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(size, size))
    groups: Indices = connected_components(links, directed=False)[1][patients]
    return groups


def describe_count(cases: Sequence[Case], groups: Indices) -> str:
    """The number of patients, for a message, with the reason if there are more IDs than that."""
    count, ids = len(set(groups)), len({case.patient for case in cases})
    if count == ids:
        return str(count)
    return f"{count} ({ids} IDs, but patients who share a picture count as one)"


def make_folds(
    cases: Sequence[Case], groups: Indices, count: int, validation_share: float, seed: int
) -> list[Fold]:
    """With a `count` of 0, one fold that holds nothing out."""
    labels = np.array([case.label.rank for case in cases])
    needed = max(4, 2 * count)
    if len(set(groups)) < needed:
        present = describe_count(cases, groups)
        raise DensaError(f"{count} folds need at least {needed} patients; there are {present}")
    everything = np.arange(len(cases))
    outer = _split(labels, groups, count, seed) if count else [(everything, everything[:0])]
    folds = []
    for rest, held_out in outer:
        parts = min(round(1 / validation_share), len(set(groups[rest])))
        training, validation = _split(labels[rest], groups[rest], parts, seed)[0]
        folds.append(Fold(rest[training], rest[validation], held_out))
    return folds


def _split(
    labels: Indices, groups: Indices, parts: int, seed: int
) -> list[tuple[Indices, Indices]]:
    # Stratifying needs some class with a case for every part.
    strata = labels if np.bincount(labels).max() >= parts else np.zeros_like(labels)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a rare class
        splitter = StratifiedGroupKFold(parts, shuffle=True, random_state=seed)
        return list(splitter.split(labels, strata, groups))
