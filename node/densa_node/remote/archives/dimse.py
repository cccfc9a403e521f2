"""An archive that is asked by C-FIND, and fetched from by C-GET or C-MOVE (Study Root)."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import cast

from pydicom import uid
from pydicom.dataset import Dataset
from pynetdicom import build_context, build_role, evt
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.presentation import PresentationContext
from pynetdicom.status import STATUS_PENDING, code_to_category

from densa.dicom.syntaxes import LOSSLESS, LOSSY
from densa.dicom.values import item, number, text
from densa.logs import describe_fault
from densa.settings import Peer, Settings
from densa_node.remote.archives.base import STUDY_FIELDS, Answer, Keys, Sink, to_fetch
from densa_node.remote.peers import NoAnswer, Rejected, Unreachable, associated

_FIND, _MOVE, _GET = (f"1.2.840.10008.5.1.4.1.2.2.{number}" for number in (1, 2, 3))
_IMAGE_CLASSES = (
    uid.DigitalMammographyXRayImageStorageForPresentation,
    uid.DigitalMammographyXRayImageStorageForProcessing,
    uid.BreastTomosynthesisImageStorage,
    uid.BreastProjectionXRayImageStorageForPresentation,
    uid.BreastProjectionXRayImageStorageForProcessing,
    uid.DigitalXRayImageStorageForPresentation,
    uid.ComputedRadiographyImageStorage,
    uid.SecondaryCaptureImageStorage,
)
_WANTED_CLASSES = (*_IMAGE_CLASSES, uid.KeyObjectSelectionDocumentStorage)
# Taken and dropped. When a whole study is retrieved, an archive may stop at a class it cannot send.
_COMPANION_CLASSES = (
    uid.BasicTextSRStorage,
    uid.EnhancedSRStorage,
    uid.ComprehensiveSRStorage,
    uid.MammographyCADSRStorage,
    uid.XRayRadiationDoseSRStorage,
    uid.GrayscaleSoftcopyPresentationStateStorage,
    uid.EncapsulatedPDFStorage,
    uid.UltrasoundImageStorage,
)
_RETRIEVE_SECONDS = 600  # it may be on tape


def _storage_contexts() -> list[PresentationContext]:
    """A context carries one syntax, and the archive may hold an image in any."""
    plain = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
    compressed = [syntax for syntax in (*LOSSLESS, *LOSSY) if syntax.is_compressed]
    return [
        *(build_context(kind, [*plain]) for kind in (*_WANTED_CLASSES, *_COMPANION_CLASSES)),
        *(build_context(kind, syntax) for kind in _IMAGE_CLASSES for syntax in compressed),
    ]


@dataclass
class _Progress:
    """Of one study."""

    study_uid: str
    received: set[str] = field(default_factory=set)
    has_images: bool = False
    fault: str | None = None
    """Why the sink did not take an object."""


class DimseArchive:
    """With no sink, it asks the archive to C-MOVE to the node."""

    def __init__(self, peer: Peer, settings: Settings, sink: Sink | None) -> None:
        self.peer, self.settings, self.sink = peer, settings, sink

    @contextmanager
    def searching(self, modalities: Sequence[str]) -> Iterator[Callable[[Keys], Answer]]:
        returned = dict.fromkeys(STUDY_FIELDS, "")
        if len(modalities) == 1:  # not every archive takes a list
            returned["ModalitiesInStudy"] = modalities[0]
        with self._finding() as find:
            yield lambda keys: find("STUDY", returned | keys)

    def fetch(self, study: Dataset) -> bool:
        progress = _Progress(text(study, "StudyInstanceUID"))
        of_study = {"StudyInstanceUID": progress.study_uid}
        with self._finding() as find:
            returned = dict.fromkeys(("SeriesInstanceUID", "Modality", "BodyPartExamined"), "")
            series, is_cut = find("SERIES", of_study | returned)
        if is_cut or len(series) < number(study, "NumberOfStudyRelatedSeries", 0):
            self._retrieve("STUDY", of_study, progress)
            return progress.has_images
        faults = []
        for one in to_fetch(series):
            keys = of_study | {"SeriesInstanceUID": text(one, "SeriesInstanceUID")}
            try:
                self._fetch_series(keys, progress)
            except (Rejected, NoAnswer) as error:
                faults.append(error)
        if faults:
            raise faults[0]
        return progress.has_images

    def _fetch_series(self, keys: Keys, progress: _Progress) -> None:
        """If it fails, and holds objects of other classes, its images are fetched one by one."""
        try:
            self._retrieve("SERIES", keys, progress)
        except (Rejected, NoAnswer):
            with self._finding() as find:
                listed, is_cut = find("IMAGE", keys | {"SOPInstanceUID": "", "SOPClassUID": ""})
            wanted = [one for one in listed if text(one, "SOPClassUID") in (*_WANTED_CLASSES, "")]
            if is_cut or len(wanted) == len(listed):
                raise
            for sop_uid in {text(one, "SOPInstanceUID") for one in wanted} - progress.received:
                self._retrieve("IMAGE", keys | {"SOPInstanceUID": sop_uid}, progress)

    @contextmanager
    def _finding(self) -> Iterator[Callable[[str, Keys], Answer]]:
        with associated(self.peer, self.settings, [build_context(_FIND)]) as association:
            yield partial(_find, association)

    def _retrieve(self, level: str, keys: Keys, progress: _Progress) -> None:
        """Each has its own association, since an archive may abort when one object fails."""
        service, model = ("C-GET", _GET) if self.sink else ("C-MOVE", _MOVE)
        storage = _storage_contexts() if self.sink else []
        kinds = dict.fromkeys(str(context.abstract_syntax) for context in storage)
        with associated(
            self.peer,
            self.settings,
            [build_context(_FIND), build_context(model), *storage],
            ext_neg=[build_role(kind, scp_role=True) for kind in kinds],
            evt_handlers=[(evt.EVT_C_STORE, self._store, [progress])],
        ) as association:
            if all(c.abstract_syntax != model for c in association.accepted_contexts):
                other = "add --move" if self.sink else "leave out --move"
                raise Unreachable(f"the archive does not offer {service} to this node; {other}")
            association.dimse_timeout = association.network_timeout = _RETRIEVE_SECONDS
            wanted, progress.fault = item(QueryRetrieveLevel=level, **keys), None
            *_, (final, _) = (
                association.send_c_get(wanted, model)
                if self.sink
                else association.send_c_move(wanted, self.settings.ae_title, model)
            )
        if (status := final.get("Status")) is None:
            raise NoAnswer(f"no answer to {service}; does the archive allow it for this node?")
        if status != 0 or final.get("NumberOfFailedSuboperations"):
            hint = "" if self.sink else "; does the archive know this node's AE title?"
            raise Rejected(progress.fault or f"{service} ended with 0x{status:04X}{hint}")
        if not self.sink and final.get("NumberOfCompletedSuboperations") != 0:
            progress.has_images = True

    def _store(self, event: evt.Event, progress: _Progress) -> int:
        assert self.sink
        request = cast(C_STORE, event.request)
        kind, sop_uid = request.AffectedSOPClassUID, str(request.AffectedSOPInstanceUID)
        if kind in _WANTED_CLASSES:
            try:
                self.sink(event.encoded_dataset(), progress.study_uid, sop_uid)
            except Exception as error:
                progress.fault = describe_fault(error)
                return 0xA700
            progress.received.add(sop_uid)
            progress.has_images |= kind in _IMAGE_CLASSES
        return 0


def _find(association: Association, level: str, keys: Keys) -> Answer:
    """An archive that stops at its limit ends with Cancel, or with a warning or failure."""
    query = item(QueryRetrieveLevel=level, **keys)
    if not str(keys).isascii():
        query.SpecificCharacterSet = "ISO_IR 192"
    matches = []
    for answer, identifier in association.send_c_find(query, _FIND):
        if (status := answer.get("Status")) is None:
            raise Unreachable("no answer to C-FIND; does the archive allow it for this node?")
        if code_to_category(status) == STATUS_PENDING:
            matches += [identifier] if identifier else []
        elif status != 0:
            if not matches:
                raise Rejected(f"C-FIND ended with 0x{status:04X}")
            return Answer(matches, is_cut=True)
    return Answer(matches, is_cut=False)
