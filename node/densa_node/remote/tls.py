"""TLS contexts from the settings. Python's defaults give TLS 1.2 or later with strong ciphers."""

import ssl

from densa.errors import DensaError
from densa.settings import Tls


def context(settings: Tls, server: bool) -> ssl.SSLContext:
    purpose = ssl.Purpose.CLIENT_AUTH if server else ssl.Purpose.SERVER_AUTH
    try:
        result = ssl.create_default_context(purpose, cafile=settings.authority)
        if settings.certificate:
            result.load_cert_chain(settings.certificate, settings.key)
    except ssl.SSLError as error:
        raise DensaError(
            f"the certificate, key or authority in [tls] is unusable: {error}"
        ) from None
    if server and settings.require_client_certificate:
        result.verify_mode = ssl.CERT_REQUIRED
    return result
