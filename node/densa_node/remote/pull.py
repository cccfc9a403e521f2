"""`densa pull`: fetch old exams from an archive, at a set pace, carrying on where it stopped."""

import hashlib
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import date, timedelta
from pathlib import Path

from densa.contact import find_node
from densa.dicom.record import is_uid
from densa.errors import DensaError
from densa.settings import Peer, Settings, Transport
from densa.terminal import progress_bar
from densa_node.remote.archives import DimseArchive, WebArchive
from densa_node.remote.peers import NoAnswer, Rejected, Unreachable, web_session
from densa_node.remote.sending import send


def queries(
    accessions: Sequence[str], since: date | None, until: date | None
) -> list[dict[str, str]]:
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


def pull(
    source: Peer,
    asked: Sequence[dict[str, str]],
    settings: Settings,
    out: Path | None,
    move: bool,
    per_minute: float,
    report: bool = False,
) -> Counter[str]:
    """Counts studies by what became of them. Without `out` they go to the running node, which
    sends their reports only with `report`."""
    archive = _archive(source, settings, out, move)
    home = out or settings.data_dir
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    journal = home / f".pulled-{hashlib.sha256(source.address.encode()).hexdigest()[:12]}"
    done = _listed(journal)
    silently = not (out or report)
    if silently:  # listed apart, so that they are fetched again when their reports are wanted
        journal = journal.with_name(f"{journal.name}-unreported")
        done |= _listed(journal)
    counts: Counter[str] = Counter()
    next_start = 0.0
    with progress_bar() as bar, journal.open("a", buffering=1) as notes:
        for keys in bar.track(asked, description="Pulling"):
            found = list(_study_uids(archive, keys))
            counts["not found"] += not found and "AccessionNumber" in keys
            for study_uid in found:
                if study_uid in done:
                    counts["fetched earlier"] += 1
                    continue
                time.sleep(max(0, next_start - time.monotonic()))
                next_start = time.monotonic() + 60 / per_minute
                try:
                    with _unreported(settings, study_uid) if silently else nullcontext():
                        archive.fetch(study_uid)
                except (Rejected, NoAnswer) as error:
                    bar.console.print(f"study {study_uid}: {error}", markup=False)
                    counts["failed"] += 1
                    continue
                notes.write(f"{study_uid}\n")
                done.add(study_uid)
                counts["fetched"] += 1
    return counts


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


def _archive(
    source: Peer, settings: Settings, out: Path | None, move: bool
) -> DimseArchive | WebArchive:
    if source.transport is Transport.FOLDER:
        raise DensaError("pull from AET@HOST:PORT or a DICOMweb URL; `densa assess` reads folders")
    if move and (out or source.transport is Transport.WEB):
        raise DensaError("--move needs a DIMSE archive, and sends to the node rather than to --out")
    if move:
        return DimseArchive(source, settings, None)
    if out:
        target = Peer(address=str(out.absolute()))
    else:
        url, token = find_node(settings, settings.data_dir)
        target = Peer(address=f"{url}/dicom-web", token=token)

    def sink(content: bytes, sop_uid: str) -> None:
        name = sop_uid if is_uid(sop_uid) else hashlib.sha256(sop_uid.encode()).hexdigest()
        send(target, settings, content, name)

    return (WebArchive if source.transport is Transport.WEB else DimseArchive)(
        source, settings, sink
    )


def _study_uids(archive: DimseArchive | WebArchive, keys: dict[str, str]) -> Iterator[str]:
    """An archive that ignores a key answers with everything, so its matches are checked."""
    for match in archive.find(keys):
        study_uid = str(match.get("StudyInstanceUID", ""))
        if is_uid(study_uid) and all(
            str(match.get(k, "")).upper() == v.upper() for k, v in keys.items()
        ):
            yield study_uid
