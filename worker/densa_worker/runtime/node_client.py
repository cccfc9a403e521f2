"""The node, as a worker on any machine sees it: an authenticated HTTP source of work."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

import requests

from densa.contact import URL_FILE, find_node
from densa.errors import DensaError
from densa.frozen import Frozen
from densa.model_card import CARD_FILE, WEIGHTS_FILE
from densa.protocol.release import NAME_HEADER, RELEASE, RELEASE_HEADER
from densa.protocol.work import ExamineJob, ImageJob, Lease, ModelRef, Outcome, Worker
from densa.settings import Settings
from densa_worker.inference.threads import in_threads

_SECONDS = 60
_HINTS = {401: "; check DENSA_API_TOKEN", 403: "; its token needs the role worker"}


class _Gone(DensaError):
    pass


def _cause(response: requests.Response) -> str:
    try:
        return f": {response.json()['detail']}"
    except (ValueError, LookupError, TypeError):
        return ""


class NodeClient:
    def __init__(self, settings: Settings, scratch: Path, name: str) -> None:
        self.settings, self.scratch, self.name = settings, scratch, name
        self.data_dir = settings.data_dir
        """Where to look for the node's address and token when the settings lack them."""
        self._session = requests.Session()
        self._session.trust_env = False
        self._session.headers.update({NAME_HEADER: quote(name), RELEASE_HEADER: RELEASE})
        self._models = threading.Lock()

    def is_known(self) -> bool:
        """Whether the settings, or a task, have said where the node is."""
        return bool(self.settings.node) or (self.data_dir / URL_FILE).exists()

    def request(
        self, method: str, path: str, body: Frozen | None = None, **options: Any
    ) -> requests.Response:
        url, token = find_node(self.settings, self.data_dir)
        if body:
            options["data"] = body.model_dump_json().encode()
        try:
            response = self._session.request(
                method,
                f"{url}/api/work/{path}",
                headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
                verify=str(self.settings.tls.authority or "") or True,
                timeout=_SECONDS,
                **options,
            )
        except requests.RequestException as error:
            raise DensaError(
                f"the node at {url} cannot be reached ({type(error).__name__})"
            ) from None
        if not response.ok:
            hint = _HINTS.get(response.status_code) or _cause(response)
            fault = _Gone if response.status_code == 404 else DensaError
            raise fault(f"the node at {url} answered {response.status_code}{hint}")
        return response

    def download(self, path: str, target: Path) -> Path:
        unfinished = target.with_name(f".{target.name}")
        with unfinished.open("wb") as file:
            self._fetch(path, file)
        return unfinished.replace(target)

    def claim(self, worker: Worker) -> Lease | None:
        content = self.request("POST", "claim", worker).content
        return Lease.model_validate_json(content) if content else None

    def finish(self, lease_id: str, outcome: Outcome | None) -> None:
        self.request("PUT" if outcome else "DELETE", f"leases/{lease_id}", outcome)

    def heartbeat(self, worker: Worker) -> float:
        return float(self.request("POST", "heartbeat", worker).text)

    @contextmanager
    def localise(self, lease: Lease) -> Iterator[Lease]:
        """Files are read in place where the node's data folder is mounted, and else fetched."""
        job = lease.job
        with ExitStack() as copies:
            if isinstance(job, ExamineJob):
                fetch = partial(self._image, copies=copies)
                job = ExamineJob(images=in_threads(fetch, job.images, min(4, len(job.images))))
            yield Lease(id=lease.id, model=self.model(lease.model), job=job)

    def model(self, model: ModelRef) -> ModelRef:
        """Always a copy: another machine's folder of the same name may hold another model."""
        folder = self.scratch / model.digest
        with self._models:
            if not (folder / CARD_FILE).exists():
                folder.mkdir(exist_ok=True)
                for name in (WEIGHTS_FILE, CARD_FILE):
                    self.download(f"models/{model.digest}/{name}", folder / name)
        return model.model_copy(update={"folder": folder})

    def _image(self, image: ImageJob, copies: ExitStack) -> ImageJob:
        # Spool names are random and never reused, so a file of that name is that image.
        if os.access(image.path, os.R_OK):
            return image
        # The copy has no name, so it vanishes with this process even if that is killed.
        copy = copies.enter_context(tempfile.TemporaryFile(dir=self.scratch))  # noqa: SIM115
        try:
            self._fetch(f"images/{image.path.name}", copy)
        except _Gone:
            return image  # the job then fails on the missing file
        return image.model_copy(update={"path": Path(f"/proc/{os.getpid()}/fd/{copy.fileno()}")})

    def _fetch(self, path: str, file: IO[bytes]) -> None:
        with self.request("GET", path, stream=True) as response:
            file.writelines(response.iter_content(2**20))
        file.flush()
