"""TLS contexts from the settings. Python's defaults give TLS 1.2 or later with strong ciphers."""

import ssl
from dataclasses import dataclass

from cryptography import x509

from densa.errors import DensaError
from densa.settings import Tls


def context(settings: Tls, server: bool) -> ssl.SSLContext:
    purpose = ssl.Purpose.CLIENT_AUTH if server else ssl.Purpose.SERVER_AUTH
    try:
        result = ssl.create_default_context(purpose, cafile=settings.authority)
        if settings.certificate:
            result.load_cert_chain(settings.certificate, settings.key)
    except OSError as error:
        raise DensaError(
            f"the certificate, key or authority in [tls] is unusable: {error}"
        ) from None
    if server and settings.require_client_certificate:
        result.verify_mode = ssl.CERT_REQUIRED
    return result


@dataclass(frozen=True)
class Listening:
    """What the node's listeners present. A context is None where TLS is off."""

    dicom: ssl.SSLContext | None
    http: ssl.SSLContext | None
    ends_at: float | None
    """When the node's own certificate expires."""


def load_listening(settings: Tls) -> Listening:
    if settings.certificate or settings.authority:
        context(settings, server=False)  # checks the files even if no listener uses them
    # Over HTTP the token and the login stand in for a client certificate.
    unchecked = settings.model_copy(update={"require_client_certificate": False})
    ends_at = None
    if settings.certificate:
        own = x509.load_pem_x509_certificate(settings.certificate.read_bytes())
        ends_at = own.not_valid_after_utc.timestamp()
    return Listening(
        dicom=context(settings, server=True) if settings.dicom else None,
        http=context(unchecked, server=True) if settings.http else None,
        ends_at=ends_at,
    )
