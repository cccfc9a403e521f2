"""Hand one DICOM file to a peer by C-STORE, by STOW-RS or as a file; hand it a result as an HL7
message or to a webhook; or just try the peer."""

import os
import secrets
from collections.abc import Callable, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import requests
from pydicom import dcmread
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import build_context
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.status import (
    STATUS_SUCCESS,
    STATUS_WARNING,
    STORAGE_SERVICE_CLASS_STATUS,
    code_to_category,
)

from densa.errors import DensaError
from densa.files import write_atomically
from densa.reports.message import Message, json_line
from densa.reports.oru import build_orus
from densa.settings import WEBHOOK, Destination, Peer, Settings, Transport
from densa_node.remote import mllp
from densa_node.remote.peers import NoAnswer, Rejected, Unreachable, associated
from densa_node.remote.web import web_session

_HTTP_FAULTS: dict[int, type[DensaError]] = {
    **dict.fromkeys((400, 409, 413, 415, 422), Rejected),
    **dict.fromkeys((401, 403, 404, 405, 407, 424, 429, 501, 503), Unreachable),
}
# A report's UID is new to the world, so an archive that has it already has it from an earlier try.
_DUPLICATE = 0x0111
_AZURE_DUPLICATE, _AZURE_BEING_STORED = 45070, 45071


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
        case _:
            raise Rejected(f"a destination by {peer.transport} takes no DICOM object")


def send_message(
    place: Destination,
    settings: Settings,
    message: Message,
    earlier: Sequence[Message],
    before_sending: Callable[[], None],
) -> None:
    """As `send`. `earlier` are the study's messages that the destination may have."""
    if place.transport is Transport.WEBHOOK:
        before_sending()
        _post(place, settings, message)
        return
    *withdrawals, oru = build_orus(message, earlier, place.hl7)
    for withdrawal in withdrawals:
        with mllp.connect(place, settings) as connection:
            before_sending()
            mllp.exchange(connection, withdrawal, settings.send_seconds)
    with mllp.connect(place, settings) as connection:
        before_sending()
        mllp.exchange(connection, oru, settings.send_seconds)


def _post(place: Destination, settings: Settings, message: Message) -> None:
    with web_session(place, settings) as session:
        answer = session.post(
            place.address.removeprefix(WEBHOOK),
            f"{json_line(message.assessment)}\n".encode(),
            headers={"Content-Type": "application/json", "Idempotency-Key": message.uid},
            timeout=settings.send_seconds,
            allow_redirects=False,
        )
    if not 200 <= answer.status_code < 300:
        raise _fault_of(answer)(f"the webhook answered HTTP {answer.status_code}")


def _fault_of(answer: requests.Response) -> type[DensaError]:
    return Unreachable if answer.is_redirect else _HTTP_FAULTS.get(answer.status_code, NoAnswer)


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
        case Transport.HL7:
            mllp.connect(peer, settings).close()
        case Transport.WEBHOOK:
            with web_session(peer, settings) as session:  # any answer shows that it is there
                url = peer.address.removeprefix(WEBHOOK)
                session.options(url, timeout=settings.send_seconds, allow_redirects=False)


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
    is_stored = code_to_category(status) in (STATUS_SUCCESS, STATUS_WARNING)
    if not (is_stored or status == _DUPLICATE):
        raise Rejected(f"{_store_failure(status)} (C-STORE status 0x{status:04X})")


def _store_failure(status: int) -> str:
    """PS3.4 B.2.3. The peer's own comment is left out, because it may name the patient."""
    if status >> 8 == 0xA7:
        return "it is out of resources, and its disk may be full"
    _, meaning = STORAGE_SERVICE_CLASS_STATUS.get(status, ("", ""))
    return f"it answered: {meaning or 'Failure'}"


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
    _check_stored(answer)


def _check_stored(answer: requests.Response) -> None:
    """PS3.18 10.5.3. One instance was sent, so 202 can only mean stored with warnings."""
    status = answer.status_code
    fault = _fault_of(answer)
    if status not in (200, 202, 409):
        raise fault(f"STOW-RS answered HTTP {status}")
    try:
        body = answer.json()
        result = body[0] if isinstance(body, list) else body
        # Orthanc lists no failures as an empty sequence.
        failures = [*_values(result, "00081198"), *_values(result, "0008119A")]
        reasons = [int(next(iter(_values(one, "00081197")), 0)) for one in failures]
        stored = _values(result, "00081199")
    except (ValueError, TypeError, AttributeError, IndexError):
        if status == 409:
            raise Rejected("STOW-RS answered HTTP 409") from None
        raise NoAnswer("the answer to STOW-RS is not DICOM JSON; is the URL right?") from None
    if set(reasons) == {_AZURE_DUPLICATE} or (stored and not failures and status != 409):
        return
    if _AZURE_BEING_STORED in reasons:
        fault = NoAnswer
    because = f" with reason {reasons[0]}" if any(reasons) else ""
    raise fault(f"STOW-RS answered HTTP {status}{because}, and did not list the instance as stored")


def _values(dataset: dict[str, Any], tag: str) -> list[Any]:
    return list(dataset.get(tag, {}).get("Value") or [])
