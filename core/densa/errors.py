"""Errors whose message is meant for the user."""

from pydantic import ValidationError


class DensaError(Exception):
    """The message names the cause and holds no patient details."""


class UnusableImage(DensaError):
    """One image cannot be graded; the message is the reason shown beside it."""


class UnreadableFile(DensaError):
    """This machine cannot read a file as it was written. The image in it is not to blame."""


def explain(error: ValidationError) -> str:
    """One line that names each wrong key."""
    faults = []
    for fault in error.errors():
        if fault["type"] == "default_factory_not_called":  # follows from another fault
            continue
        key = ".".join(map(str, fault["loc"]))
        text = "unknown setting" if fault["type"] == "extra_forbidden" else fault["msg"]
        text = text.removeprefix("Value error, ")
        faults.append(f"{key}: {text}" if key else text)
    return "; ".join(faults)
