"""How other Densa processes find the node's HTTP side."""

import secrets
from pathlib import Path

from densa.errors import DensaError
from densa.files import write_atomically
from densa.settings import Settings

TOKEN_FILE = "api-token"
URL_FILE = "node-url"


def local_url(settings: Settings) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.http_host, settings.http_host)
    place = f"[{host}]" if ":" in host else host
    return f"{'https' if settings.tls.http else 'http'}://{place}:{settings.http_port}"


def publish_contact(settings: Settings) -> str:
    """Leave address and token in the data folder, making a token if there is none. Returns it."""
    token_file = settings.data_dir / TOKEN_FILE
    stored = token_file.read_text().strip() if token_file.exists() else ""
    token = settings.api_token.get_secret_value() if settings.api_token else stored
    token = token or secrets.token_urlsafe(32)
    for path, content in ((token_file, token), (settings.data_dir / URL_FILE, local_url(settings))):
        if not path.exists() or path.read_text().strip() != content:  # the disk may be full
            write_atomically(path, f"{content}\n".encode())
    return token


def find_node(settings: Settings, data_dir: Path) -> tuple[str, str]:
    """The node's URL and token: from the settings, or else from its data folder."""
    try:
        url = settings.node or (data_dir / URL_FILE).read_text().strip()
        if settings.api_token:
            return url.rstrip("/"), settings.api_token.get_secret_value()
        return url.rstrip("/"), (data_dir / TOKEN_FILE).read_text().strip()
    except OSError:
        raise DensaError(
            f"no node has run in {data_dir} on this machine; set --node and DENSA_API_TOKEN"
        ) from None
