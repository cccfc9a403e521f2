"""Tell the admins of each new problem, and of its end, through Apprise.

A message is made of fixed sentences and the names of destinations, scanners and workers. No
error's own text goes into it, so it cannot hold anything about a patient.
"""

import logging
import platform
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import SecretStr
from sqlalchemy import delete, select

from densa.errors import DensaError
from densa.settings import Settings
from densa_node.admin.monitor import Monitor
from densa_node.admin.problems import SUMMARIES, Kind, Problem
from densa_node.admin.tokens import secret_hash
from densa_node.storage.admin_rows import AnnouncedProblem
from densa_node.storage.database import LedgerError

log = logging.getLogger(__name__)

SETTLE_SECONDS = 60
"""A problem, or its end, must last this long. A PACS that restarts is no news."""
REPEAT_SECONDS = 3600
RETRY_SECONDS = 60

Key = tuple[Kind, str]
"""A problem's kind and subject."""


class _Announced(NamedTuple):
    studies: int
    at: float


class Notifier:
    """What each URL has been told is kept in memory too, as the problem may be the ledger."""

    def __init__(self, monitor: Monitor) -> None:
        self.monitor, self.ledger = monitor, monitor.data.ledger
        self._started_at = self.ledger.now()
        self._present: dict[Key, Problem] = {}
        self._changed_at: dict[Key, float] = {}
        self._announced: dict[str, dict[Key, _Announced]] = {}
        self._failed_at: dict[str, float] = {}
        with self.ledger.reading() as session:
            for row in session.scalars(select(AnnouncedProblem)):
                known = self._announced.setdefault(row.channel, {})
                known[Kind(row.kind), row.subject] = _Announced(row.studies, row.announced_at)

    def tell_news(self) -> None:
        urls = self.monitor.data.settings.notify
        if urls:
            self._look()
        failed = [str(number) for number, url in enumerate(urls, 1) if not self._tell(url)]
        problem = f"notifications cannot be sent to URL {', '.join(failed)} of the setting notify"
        self.monitor.reported[Kind.NOTIFY] = problem if failed else None

    def _look(self) -> None:
        present = {(problem.kind, problem.subject): problem for problem in self.monitor.problems()}
        if self.ledger.damage:  # the others cannot be looked for, which does not end them
            present = self._present | present
        self._changed_at = {k: at for k, at in self._changed_at.items() if not self._is_settled(k)}
        self._changed_at |= dict.fromkeys(present.keys() ^ self._present.keys(), self.ledger.now())
        self._present = present

    def _is_settled(self, key: Key) -> bool:
        return self._has_passed(self._changed_at.get(key, self._started_at), SETTLE_SECONDS)

    def _has_passed(self, since: float, seconds: float) -> bool:
        return abs(self.ledger.now() - since) >= seconds  # the clock may be set back

    def _tell(self, url: SecretStr) -> bool:
        """False while this URL is owed a message."""
        channel = secret_hash(url.get_secret_value())[:8]
        known, has_failed = self._announced.setdefault(channel, {}), channel in self._failed_at
        begun = [
            problem
            for key, problem in self._present.items()
            if self._is_settled(key) and self._is_news(problem, known.get(key))
            if not (has_failed and problem.kind is Kind.NOTIFY)
        ]
        ended = [key for key in known if key not in self._present and self._is_settled(key)]
        if has_failed and not self._has_passed(self._failed_at[channel], RETRY_SECONDS):
            return False
        if (begun or ended) and not self._send(url, begun, ended):
            self._failed_at[channel] = self.ledger.now()
            return False
        self._failed_at.pop(channel, None)
        self._remember(channel, begun, ended)
        return True

    def _is_news(self, problem: Problem, announced: _Announced | None) -> bool:
        if not announced:
            return True
        return problem.studies > announced.studies and self._has_passed(
            announced.at, REPEAT_SECONDS
        )

    def _send(self, url: SecretStr, begun: Sequence[Problem], ended: Sequence[Key]) -> bool:
        lines = [
            *(f"Problem: {_sentence(one.kind, one.subject, one.studies)}" for one in begun),
            *(f"Ended: {_sentence(kind, subject)}" for kind, subject in ended),
        ]
        headline = "needs attention" if begun else "has recovered from a problem"
        try:
            send(
                self.monitor.data.settings, url, headline, lines, "failure" if begun else "success"
            )
        except DensaError as error:
            log.warning("%s", error)
            return False
        return True

    def _remember(self, channel: str, begun: Sequence[Problem], ended: Sequence[Key]) -> None:
        before = self._announced[channel]
        known = {key: announced for key, announced in before.items() if key not in ended}
        for key in known.keys() & self._present.keys():  # so that the next study counts as more
            studies = min(known[key].studies, self._present[key].studies)
            known[key] = known[key]._replace(studies=studies)
        for problem in begun:
            known[problem.kind, problem.subject] = _Announced(problem.studies, self.ledger.now())
        if known == before:
            return
        self._announced[channel] = known
        with suppress(LedgerError), self.ledger.writing() as session:
            session.execute(delete(AnnouncedProblem).filter_by(channel=channel))
            session.add_all(
                AnnouncedProblem(
                    channel=channel, kind=kind, subject=subject, studies=studies, announced_at=at
                )
                for (kind, subject), (studies, at) in known.items()
            )


def _sentence(kind: Kind, subject: str, studies: int = 0) -> str:
    name = subject.partition("?")[0]  # a destination goes by its URL, which may hold a key
    detail = " ".join(name.split()) or studies
    return f"{SUMMARIES[kind]} ({detail})." if detail else f"{SUMMARIES[kind]}."


def send(
    settings: Settings, url: SecretStr, headline: str, lines: Sequence[str], kind: str = "info"
) -> None:
    link = f": {settings.console_url.rstrip('/')}/overview" if settings.console_url else "."
    is_sent = _channel(url).notify(
        title=f"Densa on {platform.node()} {headline}",
        body="\n".join([*lines, "", f"The console's overview has the details{link}"]),
        notify_type=kind,
        body_format="text",
    )
    if not is_sent:
        raise DensaError(f"a notification by {_service(url)} could not be sent")


def check_channels(settings: Settings) -> None:
    for url in settings.notify:
        _channel(url)


def _channel(url: SecretStr) -> Any:
    from apprise import Apprise  # slow to import, and not every site needs it

    if not (channel := Apprise()).add(url.get_secret_value()):
        raise DensaError(f"wrong settings: notify: Apprise cannot use the URL for {_service(url)}")
    return channel


def _service(url: SecretStr) -> str:
    scheme, found, _ = url.get_secret_value().partition("://")
    return f"{scheme}://" if found else "an unnamed service"
