"""Why an image gave no features, and whether trying again could help."""

from enum import StrEnum

from densa.frozen import Frozen


class Cause(StrEnum):
    IMAGE = "image"
    """Its pixels are damaged, or are not those of a whole breast."""
    FILE = "file"
    """Its file is missing, unreadable, or no longer as it was received."""
    WORKER = "worker"
    """The worker crashed, hung or was lost, or its arithmetic failed."""

    @property
    def is_permanent(self) -> bool:
        """Only a permanent cause leaves an image out. Any other is a fault of the node."""
        return self is Cause.IMAGE


class Failure(Frozen):
    cause: Cause
    message: str
