"""An archive that is asked by QIDO-RS, and fetched from by WADO-RS."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from typing import Any

import requests
from dicomweb_client.api import DICOMwebClient
from pydicom.dataset import Dataset
from urllib3 import Retry

from densa.dicom.values import number, text
from densa.settings import Peer, Settings
from densa_node.remote.archives.base import STUDY_FIELDS, Answer, Keys, Sink, to_fetch
from densa_node.remote.peers import Rejected
from densa_node.remote.web import web_session

_PAGE = 100
_INSTANCE_FIELDS = ("Modality", "BodyPartExamined")
# A busy archive gets the time that it asks for, or else 0, 2, 4 and up to 120 seconds.
_WHEN_BUSY = Retry(
    total=None,
    connect=0,
    read=False,
    other=0,
    status=8,
    status_forcelist=(429, 503),
    backoff_factor=1,
    retry_after_max=600,
    raise_on_status=False,
)


class _Adapter(requests.adapters.HTTPAdapter):
    def request_url(self, request: requests.PreparedRequest, proxies: Any) -> str:
        """A wildcard needs no escape, and Orthanc 1.10 would look for the escape itself."""
        return str(super().request_url(request, proxies)).replace("%2A", "*")


class WebArchive:
    def __init__(self, peer: Peer, settings: Settings, sink: Sink) -> None:
        self.peer, self.settings, self.sink = peer, settings, sink

    @contextmanager
    def searching(self, modalities: Sequence[str]) -> Iterator[Callable[[Keys], Answer]]:
        # The modalities are not sent. Orthanc filters by them after it has cut the answer, and
        # then a cut answer cannot be told from a short one.
        with self._client() as client:
            search = partial(client.search_for_studies, fields=STUDY_FIELDS)
            yield lambda keys: Answer(_all(partial(search, search_filters=keys)), is_cut=False)

    def fetch(self, study: Dataset) -> bool:
        study_uid = text(study, "StudyInstanceUID")
        with self._client() as client:
            listed = _all(partial(client.search_for_instances, study_uid, fields=_INSTANCE_FIELDS))
            if len(listed) < number(study, "NumberOfStudyRelatedInstances", 0):
                listed = list(map(_summary, client.retrieve_study_metadata(study_uid)))
        wanted, faults = to_fetch(listed), []
        for match in wanted:
            try:
                self._fetch_instance(study_uid, match)
            except Rejected as error:
                faults.append(error)
        if faults:
            raise faults[0]
        return bool(wanted)

    def _fetch_instance(self, study_uid: str, match: Dataset) -> None:
        series_uid, sop_uid = text(match, "SeriesInstanceUID"), text(match, "SOPInstanceUID")
        with self._client() as client:
            any_syntax = (("application/dicom", "*"),)
            dataset = client.retrieve_instance(study_uid, series_uid, sop_uid, any_syntax)
        dataset.save_as(content := BytesIO())
        self.sink(content.getvalue(), study_uid, sop_uid)

    @contextmanager
    def _client(self) -> Iterator[DICOMwebClient]:
        with web_session(self.peer, self.settings) as session:
            for scheme in ("http://", "https://"):
                session.mount(scheme, _Adapter(max_retries=_WHEN_BUSY))
            client = DICOMwebClient(self.peer.address.rstrip("/"), session, timeout=600)
            client.set_http_retry_params(retry=False)
            try:
                yield client
            except ValueError:
                raise Rejected("the archive's answer is not valid DICOMweb") from None


def _all(search: Callable[..., list[dict[str, Any]]]) -> list[Dataset]:
    """Page until nothing new comes, since a server may cut pages short or ignore the offset."""
    found: dict[str, dict[str, Any]] = {}
    while True:
        count, page = len(found), search(limit=_PAGE, offset=len(found))
        found |= {json.dumps(match, sort_keys=True): match for match in page}
        if len(found) == count:
            return [Dataset.from_json(match) for match in found.values()]


def _summary(metadata: dict[str, Any]) -> Dataset:
    """An instance's UIDs, modality and body part."""
    tags = "00080018", "0020000E", "00080060", "00180015"
    return Dataset.from_json({tag: metadata[tag] for tag in tags if tag in metadata})
