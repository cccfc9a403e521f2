"""Find mammography studies in an archive and fetch them, over DIMSE or DICOMweb."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from typing import Any, cast

from dicomweb_client.api import DICOMwebClient
from pydicom import uid
from pydicom.dataset import Dataset
from pynetdicom import build_context, build_role, evt
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.status import STATUS_PENDING, code_to_category

from densa.dicom.syntaxes import LOSSLESS, LOSSY
from densa.dicom.values import item
from densa.logs import describe_fault
from densa.settings import Peer, Settings
from densa_node.remote.peers import Rejected, Unreachable, associated, web_session

Sink = Callable[[bytes, str], None]
"""Takes a Part 10 file and its SOP Instance UID."""

# Study Root Query/Retrieve
_FIND, _MOVE, _GET = (f"1.2.840.10008.5.1.4.1.2.2.{number}" for number in (1, 2, 3))
_MG_CLASSES = (
    uid.DigitalMammographyXRayImageStorageForPresentation,
    uid.DigitalMammographyXRayImageStorageForProcessing,
    uid.BreastTomosynthesisImageStorage,
    uid.BreastProjectionXRayImageStorageForPresentation,
    uid.BreastProjectionXRayImageStorageForProcessing,
    uid.DigitalXRayImageStorageForPresentation,
    uid.ComputedRadiographyImageStorage,
    uid.SecondaryCaptureImageStorage,
)
_PAGE = 100


class DimseArchive:
    """With no sink, it asks the archive to C-MOVE to the node."""

    def __init__(self, peer: Peer, settings: Settings, sink: Sink | None) -> None:
        self.peer, self.settings, self.sink = peer, settings, sink

    def find(self, keys: dict[str, str]) -> list[Dataset]:
        asked = {"StudyInstanceUID": "", "AccessionNumber": "", "ModalitiesInStudy": "MG", **keys}
        with associated(self.peer, self.settings, [build_context(_FIND)]) as association:
            return _find(association, QueryRetrieveLevel="STUDY", **asked)

    def fetch(self, study_uid: str) -> None:
        contexts = [build_context(_FIND), build_context(_GET if self.sink else _MOVE)]
        classes = _MG_CLASSES if self.sink else ()
        # A context carries one syntax, and the archive may hold any.
        plain = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
        syntaxes = [plain, *([syntax] for syntax in (*LOSSLESS, *LOSSY) if syntax.is_compressed)]
        contexts += [build_context(kind, [*syntax]) for kind in classes for syntax in syntaxes]
        faults: list[str] = []
        with associated(
            self.peer,
            self.settings,
            contexts,
            ext_neg=[build_role(kind, scp_role=True) for kind in classes],
            evt_handlers=[(evt.EVT_C_STORE, self._store, [faults])],
        ) as association:
            association.dimse_timeout = association.network_timeout = 600  # it may be on tape
            level = {"QueryRetrieveLevel": "SERIES", "StudyInstanceUID": study_uid}
            for series in _find(association, **level, SeriesInstanceUID="", Modality="MG"):
                wanted = item(**level, SeriesInstanceUID=series.SeriesInstanceUID)
                if self.sink:
                    _completed("C-GET", association.send_c_get(wanted, _GET), faults)
                else:
                    _completed(
                        "C-MOVE", association.send_c_move(wanted, self.settings.ae_title, _MOVE)
                    )

    def _store(self, event: evt.Event, faults: list[str]) -> int:
        assert self.sink
        try:
            self.sink(
                event.encoded_dataset(), str(cast(C_STORE, event.request).AffectedSOPInstanceUID)
            )
        except Exception as error:
            faults.append(describe_fault(error))
            return 0xA700
        return 0


def _find(association: Association, **keys: str) -> list[Dataset]:
    query = item(SpecificCharacterSet="ISO_IR 192") if not str(keys).isascii() else item()
    query.update(item(**keys))
    return _completed("C-FIND", association.send_c_find(query, _FIND))


def _completed(
    service: str, responses: Iterator[tuple[Dataset, Dataset | None]], faults: Sequence[str] = ()
) -> list[Dataset]:
    found = []
    for answer, identifier in responses:
        if (status := answer.get("Status")) is None:
            raise Unreachable(f"no answer to {service}")
        if code_to_category(status) == STATUS_PENDING:
            found += [identifier] if identifier else []
        elif status != 0 or answer.get("NumberOfFailedSuboperations"):
            hint = "; does the archive know this node's AE title?" if service == "C-MOVE" else ""
            raise Rejected(faults[0] if faults else f"{service} ended with 0x{status:04X}{hint}")
    return found


class WebArchive:
    def __init__(self, peer: Peer, settings: Settings, sink: Sink) -> None:
        self.peer, self.settings, self.sink = peer, settings, sink

    def find(self, keys: dict[str, str]) -> list[Dataset]:
        with self._client() as client:
            filters = {"ModalitiesInStudy": "MG", **keys}
            return _all(partial(client.search_for_studies, search_filters=filters))

    def fetch(self, study_uid: str) -> None:
        with self._client() as client:
            for found in _all(partial(client.search_for_instances, study_uid, fields=["Modality"])):
                if found.get("Modality", "MG") != "MG":
                    continue
                uids = study_uid, found.SeriesInstanceUID, found.SOPInstanceUID
                dataset = client.retrieve_instance(*uids, (("application/dicom", "*"),))
                dataset.save_as(content := BytesIO())
                self.sink(content.getvalue(), found.SOPInstanceUID)

    @contextmanager
    def _client(self) -> Iterator[DICOMwebClient]:
        with web_session(self.peer, self.settings) as session:
            client = DICOMwebClient(self.peer.address.rstrip("/"), session, timeout=600)
            client.set_http_retry_params(retry=False)
            try:
                yield client
            except ValueError:
                raise Rejected("the archive's answer is not valid DICOMweb") from None


def _all(search: Callable[..., list[dict[str, Any]]]) -> list[Dataset]:
    """Page until nothing new comes, since a server may cut pages short or ignore the offset."""
    found: list[dict[str, Any]] = []
    while (page := search(limit=_PAGE, offset=len(found))) and page[0] not in found[:1]:
        found += page
    return [Dataset.from_json(match) for match in found]
