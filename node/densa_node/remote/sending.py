"""Hand one DICOM file to a peer by C-STORE, by STOW-RS or as a file; or just try the peer."""

import os
import secrets
from collections.abc import Callable
from io import BytesIO
from pathlib import Path

from pydicom import dcmread
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import build_context
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, code_to_category

from densa.errors import DensaError
from densa.files import write_atomically
from densa.settings import Peer, Settings, Transport
from densa_node.remote.peers import NoAnswer, Rejected, Unreachable, associated, web_session

_STOW_FAULTS: dict[int, type[DensaError]] = {
    **dict.fromkeys((400, 409, 413, 415, 422), Rejected),
    **dict.fromkeys((401, 403, 404, 405, 407, 429, 501, 503), Unreachable),
}


def send(
    peer: Peer,
    settings: Settings,
    content: bytes,
    file_stem: str,
    before_sending: Callable[[], None] = lambda: None,
) -> None:
    """Returns only if the peer has stored it. After `Unreachable` or `Rejected` it has not, and
    after any other error it may have. `before_sending` runs as late as it can, and may raise."""
    match peer.transport:
        case Transport.DIMSE:
            _c_store(peer, settings, content, before_sending)
        case Transport.WEB:
            before_sending()
            _stow(peer, settings, content)
        case Transport.FOLDER:
            before_sending()
            _write(Path(peer.address) / f"{file_stem}.dcm", content)


def echo(peer: Peer, settings: Settings) -> None:
    match peer.transport:
        case Transport.DIMSE:
            with associated(peer, settings, [build_context(Verification)]) as association:
                if association.send_c_echo().get("Status") != 0:
                    raise Unreachable("no answer to C-ECHO")
        case Transport.WEB:
            with web_session(peer, settings) as session:
                url = f"{peer.address.rstrip('/')}/studies"
                query = {"limit": "1", "StudyInstanceUID": "2.25.0"}
                headers = {"Accept": "application/dicom+json"}
                answer = session.get(
                    url, params=query, headers=headers, timeout=settings.send_seconds
                )
                if answer.status_code not in (405, 501):  # it may offer nothing but STOW-RS
                    answer.raise_for_status()
        case Transport.FOLDER:
            if not (Path(peer.address).is_dir() and os.access(peer.address, os.W_OK)):
                raise Unreachable(f"{peer.address} is not a folder that Densa can write to")


def _write(path: Path, content: bytes) -> None:
    try:
        write_atomically(path, content, 0o640)
    except OSError as error:
        fault = NoAnswer if os.access(path, os.F_OK) else Unreachable
        raise fault(f"cannot write to {path.parent}: {error.strerror}") from None


def _c_store(
    peer: Peer, settings: Settings, content: bytes, before_sending: Callable[[], None]
) -> None:
    dataset = dcmread(BytesIO(content))
    # Offered apart, so that the file's own syntax is used if the peer has it at all.
    syntaxes = ExplicitVRLittleEndian, ImplicitVRLittleEndian
    contexts = [build_context(dataset.SOPClassUID, syntax) for syntax in syntaxes]
    with associated(peer, settings, contexts) as association:
        before_sending()
        status = association.send_c_store(dataset).get("Status")
    if status is None:
        raise NoAnswer("no answer to C-STORE")
    if code_to_category(status) not in (STATUS_SUCCESS, STATUS_WARNING):  # a warning means stored
        raise Rejected(f"C-STORE status 0x{status:04X}")


def _stow(peer: Peer, settings: Settings, content: bytes) -> None:
    boundary = secrets.token_hex(16)
    head = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
    with web_session(peer, settings) as session:
        answer = session.post(
            f"{peer.address.rstrip('/')}/studies",
            b"".join([head, content, f"\r\n--{boundary}--\r\n".encode()]),
            headers={
                "Content-Type": f'multipart/related; type="application/dicom"; boundary={boundary}',
                "Accept": "application/dicom+json",
            },
            timeout=settings.send_seconds,
            allow_redirects=False,
        )
    if answer.status_code != 200:
        fault = _STOW_FAULTS.get(answer.status_code, NoAnswer)
        if answer.is_redirect:
            fault = Unreachable
        raise fault(f"STOW-RS answered HTTP {answer.status_code}")
    try:
        body = answer.json()
        result = body[0] if isinstance(body, list) else body
        # Orthanc lists no failures as an empty sequence.
        failed = any(result.get(tag, {}).get("Value") for tag in ("00081198", "0008119A"))
        stored = result.get("00081199", {}).get("Value")
    except (ValueError, AttributeError, IndexError):
        raise NoAnswer("the answer to STOW-RS is not DICOM JSON; is the URL right?") from None
    if failed or not stored:
        raise NoAnswer("STOW-RS did not list the instance as stored")
