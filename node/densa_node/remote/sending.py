"""Hand one DICOM file to a peer by C-STORE, by STOW-RS or as a file; or just try the peer."""

import os
import secrets
from io import BytesIO
from pathlib import Path

from pydicom import dcmread
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import build_context
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, code_to_category

from densa.files import write_atomically
from densa.settings import Peer, Settings, Transport
from densa_node.remote.peers import Rejected, Unreachable, associated, web_session


def send(peer: Peer, settings: Settings, content: bytes, file_stem: str) -> None:
    """Returns only if the peer has stored it."""
    match peer.transport:
        case Transport.DIMSE:
            _c_store(peer, settings, content)
        case Transport.WEB:
            _stow(peer, settings, content)
        case Transport.FOLDER:
            try:
                write_atomically(Path(peer.address) / f"{file_stem}.dcm", content, 0o640)
            except OSError as error:
                raise Unreachable(f"cannot write to {peer.address}: {error.strerror}") from None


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


def _c_store(peer: Peer, settings: Settings, content: bytes) -> None:
    dataset = dcmread(BytesIO(content))
    # Offered apart, so that the file's own syntax is used if the peer has it at all.
    syntaxes = ExplicitVRLittleEndian, ImplicitVRLittleEndian
    contexts = [build_context(dataset.SOPClassUID, syntax) for syntax in syntaxes]
    with associated(peer, settings, contexts) as association:
        status = association.send_c_store(dataset).get("Status")
    if status is None:
        raise Unreachable("no answer to C-STORE")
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
        fault = Rejected if answer.status_code in (202, 400, 409, 413, 415) else Unreachable
        raise fault(f"STOW-RS answered HTTP {answer.status_code}")
    try:
        body = answer.json()
        result = body[0] if isinstance(body, list) else body
        # Orthanc lists no failures as an empty sequence.
        failed = any(result.get(tag, {}).get("Value") for tag in ("00081198", "0008119A"))
        stored = result.get("00081199", {}).get("Value")
    except (ValueError, AttributeError, IndexError):
        raise Unreachable("the answer to STOW-RS is not DICOM JSON; is the URL right?") from None
    if failed or not stored:
        raise Rejected("STOW-RS did not list the instance as stored")
