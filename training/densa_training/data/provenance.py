"""Which patients a model has seen, without keeping their IDs."""

import hashlib
from collections.abc import Iterable, Sequence

from densa.model_card import ModelCard
from densa_training.data.cases import Case
from densa_training.data.datasets.samples import AnyImage, Image, LeftOut

RESERVED_SHARE = 0.2


def _digest(patient: str, salt: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", patient.encode(), salt.encode(), 2000).hex()[:12]


def patient_digests(cases: Iterable[Case], salt: str) -> frozenset[str]:
    return frozenset(_digest(patient, salt) for patient in {case.patient for case in cases})


def seen_by(card: ModelCard, cases: Iterable[Case]) -> set[str]:
    """The patients among `cases` whom this model was trained or calibrated on."""
    patients = {case.patient for case in cases}
    return {p for p in patients if _digest(p, card.training.salt) in card.training.patients}


def is_reserved(patient: str) -> bool:
    """True for a fifth of the patients. It is always the same fifth, so that models trained
    years apart can be compared on patients whom neither has seen."""
    return hashlib.sha256(patient.encode()).digest()[0] < 256 * RESERVED_SHARE


def without_reserved(found: Sequence[AnyImage | LeftOut]) -> list[AnyImage | LeftOut]:
    return [
        LeftOut(item.source, str(item.path), "patient reserved for comparing models")
        if isinstance(item, Image) and is_reserved(item.patient)
        else item
        for item in found
    ]
