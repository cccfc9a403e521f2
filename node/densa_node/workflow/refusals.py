"""What the node has refused since its start, for the console and the metrics."""

import logging
import threading
import time
from collections import Counter
from enum import StrEnum

from densa.frozen import Frozen

log = logging.getLogger(__name__)

MAX_LISTED = 50


class Kind(StrEnum):
    OBJECT = "object"
    UNKNOWN_SENDER = "unknown_sender"
    TOO_MANY_ASSOCIATIONS = "too_many_associations"
    NO_CONTEXT = "no_context"
    TLS = "tls"
    REQUEST = "request"


class Refusal(Frozen):
    kind: Kind
    sender: str
    reason: str
    count: int
    last_at: float


class Refusals:
    def __init__(self) -> None:
        self._counts = Counter(dict.fromkeys(Kind, 0))
        self._listed: dict[tuple[str, str], Refusal] = {}
        self._lock = threading.Lock()

    def note(self, kind: Kind, sender: str, reason: str) -> None:
        """`reason` says nothing about a patient."""
        what = "an object from " if kind is Kind.OBJECT else ""
        log.warning("refused %s%s: %s", what, sender, reason)
        with self._lock:
            self._counts[kind] += 1
            earlier = self._listed.pop((sender, reason), None)
            self._listed[sender, reason] = Refusal(
                kind=kind,
                sender=sender,
                reason=reason,
                count=earlier.count + 1 if earlier else 1,
                last_at=time.time(),
            )
            if len(self._listed) > MAX_LISTED:
                del self._listed[next(iter(self._listed))]

    def counts(self) -> dict[str, int]:
        with self._lock:
            return {kind.value: count for kind, count in self._counts.items()}

    def recent(self) -> list[Refusal]:
        """One for each sender and reason, the latest first."""
        with self._lock:
            return list(reversed(self._listed.values()))
