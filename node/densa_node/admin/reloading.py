"""Which settings a running node can take over."""

from pydantic import ValidationError

from densa.errors import DensaError, explain
from densa.settings import Settings

RELOADED = {
    *("destinations", "send_to", "send_seconds", "allowed_senders", "tls"),
    *("oidc", "console_url", "notify", "audit_syslog"),
}
_LISTENING = {"dicom", "http"}


def reloaded(running: Settings, new: Settings) -> tuple[Settings, list[str]]:
    """The settings to run on with, and the names of the changes that need a restart.

    The mixture is checked too. A file without `allowed_senders` is sound if it also moves the
    listener to loopback, but must not open the one that is still on the network.
    """
    old, wanted = running.model_dump(), new.model_dump()
    mixed = old | {name: wanted[name] for name in RELOADED}
    mixed["tls"] = wanted["tls"] | {name: old["tls"][name] for name in _LISTENING}
    waiting = [name for name in wanted if wanted[name] != mixed[name]]
    try:
        return Settings(**mixed), waiting
    except ValidationError as error:
        raise DensaError(f"they need a restart, as {explain(error)}") from None
