"""`densa pull`: fetch old exams from an archive, at a set pace, carrying on where it stopped."""

import hashlib
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import date, timedelta
from enum import StrEnum
from pathlib import Path

from pydicom.dataset import Dataset

from densa.contact import find_node
from densa.dicom.record import is_uid
from densa.dicom.values import text
from densa.errors import DensaError
from densa.settings import Peer, Settings, Transport
from densa_node.remote.archives.base import Archive, Keys
from densa_node.remote.archives.dicomweb import WebArchive
from densa_node.remote.archives.dimse import DimseArchive
from densa_node.remote.archives.search import Search
from densa_node.remote.peers import NoAnswer, Rejected, Unreachable
from densa_node.remote.sending import send
from densa_node.remote.web import web_session


def queries(accessions: Sequence[str], since: date | None, until: date | None) -> list[Keys]:
    """Dates are asked for one at a time, because archives cut long answers short."""
    if bool(accessions) == bool(since) or (until and not since):
        raise DensaError("give either accession numbers or --since (and perhaps --until)")
    if any(re.search(r"[*?\\]", number) or not number.strip() for number in accessions):
        raise DensaError("an accession number is empty or holds * ? or \\, and would match others")
    if not since:
        return [{"AccessionNumber": number.strip()} for number in dict.fromkeys(accessions)]
    last = until or date.today()
    if last < since:
        raise DensaError("--since is after the last day")
    days = (last - timedelta(days=back) for back in range((last - since).days + 1))
    return [{"StudyDate": f"{day:%Y%m%d}"} for day in days]


class Outcome(StrEnum):
    FETCHED = "fetched"
    FETCHED_EARLIER = "fetched earlier"
    TO_FETCH = "to fetch"
    NO_MAMMOGRAM = "without a mammogram"
    NOT_FOUND = "not found"
    FAILED = "failed"
    CUT_SHORT = "searches cut short"


@dataclass(frozen=True)
class Options:
    out: Path | None = None
    """Without it, studies go to the running node."""
    move: bool = False
    per_minute: float = 30
    report: bool = False
    """Whether the node is to send their reports."""
    again: bool = False
    dry_run: bool = False
    modalities: Sequence[str] = ("MG",)
    """A search by date finds the studies that have one of these."""


class Pull:
    def __init__(
        self, source: Peer, settings: Settings, options: Options, say: Callable[[str], None]
    ) -> None:
        """`say` gets a line for each study or search that needs the user's attention."""
        self.settings, self.options, self.say = settings, options, say
        self.counts: Counter[Outcome] = Counter()
        self.is_whole = True
        """False once something that was asked for is missing."""
        self._archive, self._search = _archive(source, settings, options), Search()
        name = f".pulled-{hashlib.sha256(source.address.encode()).hexdigest()[:12]}"
        self._journal = (options.out or settings.data_dir) / name
        self._done = _listed(self._journal)
        self._silently = not (options.out or options.report)
        if self._silently:  # listed apart, to be fetched again when their reports are wanted
            self._journal = self._journal.with_name(f"{name}-unreported")
            self._done |= _listed(self._journal)
        self._next_start = 0.0

    def run(self, asked: Iterable[Keys]) -> None:
        for keys in asked:
            outcomes = {self._take(study) for study in self._find(keys)}
            self.is_whole &= Outcome.FAILED not in outcomes
            if "AccessionNumber" in keys and outcomes <= {Outcome.NO_MAMMOGRAM}:
                self.counts[Outcome.NOT_FOUND] += not outcomes
                lack = "has no mammogram" if outcomes else "was not found"
                self._miss(f"accession {keys['AccessionNumber']} {lack}")

    def _miss(self, line: str) -> None:
        self.is_whole = False
        self.say(line)

    def _find(self, keys: Keys) -> list[Dataset]:
        modalities = () if "AccessionNumber" in keys else self.options.modalities
        with self._archive.searching(modalities) as ask:
            matches, is_cut = self._search.find(ask, keys)
        if is_cut:
            self.counts[Outcome.CUT_SHORT] += 1
            self._miss(f"the archive does not list every study of {', '.join(keys.values())}")
        return [match for match in matches if _is_wanted(match, keys, modalities)]

    def _take(self, study: Dataset) -> Outcome:
        study_uid = text(study, "StudyInstanceUID")
        if study_uid in self._done and not self.options.again:
            outcome = Outcome.FETCHED_EARLIER
        elif self.options.dry_run:
            day, accession = text(study, "StudyDate"), text(study, "AccessionNumber")
            self.say(f"study {study_uid} of {day}, accession {accession}")
            outcome = Outcome.TO_FETCH
        else:
            outcome = self._fetch(study, study_uid)
        self.counts[outcome] += 1
        return outcome

    def _fetch(self, study: Dataset, study_uid: str) -> Outcome:
        time.sleep(max(0, self._next_start - time.monotonic()))
        self._next_start = time.monotonic() + 60 / self.options.per_minute
        self._journal.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            with _unreported(self.settings, study_uid) if self._silently else nullcontext():
                has_images = self._archive.fetch(study)
        except (Rejected, NoAnswer) as error:
            self.say(f"study {study_uid}: {error}")
            return Outcome.FAILED
        if not has_images:
            return Outcome.NO_MAMMOGRAM
        with self._journal.open("a") as journal:
            journal.write(f"{study_uid}\n")
        self._done.add(study_uid)
        return Outcome.FETCHED


def _listed(journal: Path) -> set[str]:
    return set(journal.read_text().split()) if journal.exists() else set()


@contextmanager
def _unreported(settings: Settings, study_uid: str) -> Iterator[None]:
    """Tell the node to send no report on this study, by whichever door its images come."""
    url, token = find_node(settings, settings.data_dir)

    def tell(method: str) -> None:
        with web_session(Peer(address=url, token=token), settings) as session:
            path = f"{url}/api/pulls/{study_uid}"
            answer = session.request(method, path, timeout=settings.send_seconds)
        if not answer.ok:
            raise Unreachable(f"the node at {url} answered HTTP {answer.status_code}")

    tell("PUT")
    yield
    tell("DELETE")  # not after a failure: the archive may still be sending


def _archive(source: Peer, settings: Settings, options: Options) -> Archive:
    if source.transport not in (Transport.DIMSE, Transport.WEB):
        raise DensaError("pull from AET@HOST:PORT or a DICOMweb URL; `densa assess` reads folders")
    if options.move and (options.out or source.transport is Transport.WEB):
        raise DensaError("--move needs a DIMSE archive, and sends to the node rather than to --out")

    def sink(content: bytes, study_uid: str, sop_uid: str) -> None:
        if options.out:
            (folder := options.out.absolute() / study_uid).mkdir(mode=0o700, exist_ok=True)
            target = Peer(address=str(folder))
        else:
            url, token = find_node(settings, settings.data_dir)
            target = Peer(address=f"{url}/dicom-web", token=token)
        name = sop_uid if is_uid(sop_uid) else hashlib.sha256(sop_uid.encode()).hexdigest()
        send(target, settings, content, name)

    if source.transport is Transport.WEB:
        return WebArchive(source, settings, sink)
    return DimseArchive(source, settings, None if options.move else sink)


def _is_wanted(match: Dataset, keys: Keys, modalities: Sequence[str]) -> bool:
    """An archive that ignores a key answers with everything, so its matches are checked."""
    present = set(text(match, "ModalitiesInStudy").upper().split("\\")) - {""}
    if modalities and present and present.isdisjoint(modalities):
        return False
    is_match = all(text(match, keyword).upper() == value.upper() for keyword, value in keys.items())
    return is_match and is_uid(text(match, "StudyInstanceUID"))
