"""Problems, and the messages that tell of them."""

from concurrent.futures import Future
from datetime import date, timedelta
from email import message_from_bytes, policy
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller

from densa_node.admin.monitor import Monitor
from densa_node.admin.notifications import Notifier
from densa_node.admin.problems import SUMMARIES, Kind
from densa_worker.runtime.pool import CannotWork
from support.exams import changed, exam, save
from support.peers import Pacs, storescu
from support.ports import free_port
from support.processes import eventually
from support.readings import record
from support.rig import DAY


def monitor_of(rig):
    return Monitor(
        rig.data, rig.queue, SimpleNamespace(problem=lambda: None, ready=Future()), rig.models
    )


def subjects(rig, kind):
    return [problem.subject for problem in monitor_of(rig).problems() if problem.kind is kind]


def test_a_scanner_is_silent_only_after_a_day_on_which_it_usually_works(rig):
    today = date.fromtimestamp(rig.now)
    days = [today - timedelta(back) for back in range(1, 60)]
    for scanner, worked in {
        "STOPPED": days[1:],
        "DAILY": days,
        "WEEKLY": days[4::7],
        "RETIRED": days[30:],
        "NEW": days[3:9],
    }.items():
        for day in worked:
            record(rig.data, {"-b": 1}, scanner=scanner, study_date=day)
    assert subjects(rig, Kind.SILENT_SCANNER) == ["STOPPED"]
    record(rig.data, {"-b": 1}, scanner="STOPPED", study_date=today)
    assert subjects(rig, Kind.SILENT_SCANNER) == []
    rig.now += 3 * DAY
    assert subjects(rig, Kind.SILENT_SCANNER) == ["DAILY", "STOPPED", "WEEKLY"]


def test_a_rise_in_not_assessed_is_measured_against_the_scanners_own_past(rig):
    for back in range(10):
        day, is_recent = date.fromtimestamp(rig.now) - timedelta(back), back < 3
        for scanner, refused in {"RISEN": 5 * is_recent, "ALWAYS": 5, "CHANCE": is_recent}.items():
            record(rig.data, {"-b": 10 - refused}, scanner=scanner, study_date=day)
            record(rig.data, {"-b": refused}, scanner=scanner, study_date=day, state="not_assessed")
    record(rig.data, {"-b": 12}, scanner="NEW", state="not_assessed")
    record(rig.data, {"-b": 12}, scanner="TRIAL", state="not_assessed", trial=True)
    assert subjects(rig, Kind.NOT_ASSESSED) == ["NEW", "RISEN"]


def test_a_worker_that_cannot_load_the_model(start_node, warm_pool, tmp_path, monkeypatch):
    def refuse(*_):
        raise CannotWork("the weights do not fit")

    node = start_node()
    monkeypatch.setattr(warm_pool, "run", refuse)
    storescu(node.port, save(exam(), tmp_path))
    eventually(lambda: node.monitor.health() == "degraded")
    assert "cannot work: the weights do not fit" in node.http("GET", "/overview").text
    monkeypatch.delattr(warm_pool, "run")
    eventually(lambda: node.studies(state="assessed") and not node.monitor.problems())


class Mailbox:
    def __init__(self):
        self.port, self.received, self.answer = free_port(), [], "250 OK"
        self.url = f"mailto://127.0.0.1:{self.port}?from=densa@example.org&to=it@example.org"

    async def handle_DATA(self, server, session, envelope):
        if self.answer == "250 OK":
            mail = message_from_bytes(envelope.content, policy=policy.default)
            self.received.append(mail.get_body(("plain",)).get_content())
        return self.answer

    def take(self):
        received, self.received = self.received, []
        return [[line.strip() for line in mail.splitlines() if ": " in line] for mail in received]


@pytest.fixture
def mailboxes():
    boxes = Mailbox(), Mailbox()
    servers = [Controller(box, "127.0.0.1", box.port, server_hostname="test") for box in boxes]
    for server in servers:
        server.start()
    yield boxes
    for server in servers:
        server.stop()


def watch(rig, notifier, seconds=61):
    for pause in (0, seconds):
        rig.now += pause
        notifier.tell_news()


def test_a_problem_and_its_end_are_each_told_once_across_restarts(make_rig, mailboxes):
    (box, _), pacs = mailboxes, Pacs()
    rig = make_rig(send_to=[pacs.address], notify=box.url)
    notifier, sentence = (
        Notifier(monitor_of(rig)),
        f"{SUMMARIES[Kind.DESTINATION]} ({pacs.address}).",
    )
    rig.send(exam())
    rig.run()
    watch(rig, notifier, 30)
    assert not box.take()
    watch(rig, notifier)
    assert box.take() == [[f"Problem: {sentence}"]]
    rig.send(exam())
    rig.run()
    rig.restart()
    watch(rig, Notifier(monitor_of(rig)))
    assert not box.take()
    pacs.start()
    rig.restart()
    rig.run()
    pacs.stop()
    watch(rig, notifier := Notifier(monitor_of(rig)))
    watch(rig, notifier)
    assert box.take() == [[f"Ended: {sentence}"]]


def test_more_conflicts_are_news_and_a_failing_url_catches_up(make_rig, mailboxes):
    sound, failing = mailboxes
    rig, failing.answer = make_rig(notify=[box.url for box in mailboxes]), "451 later"
    notifier = Notifier(monitor_of(rig))

    def add_conflict():
        rig.send(images := exam(PatientID="SECRET1", PatientName="HIDDEN"))
        rig.send(changed(images, PatientID="SECRET2"))
        rig.run()

    add_conflict()
    watch(rig, notifier)
    assert sound.take() == [[f"Problem: {SUMMARIES[Kind.CONFLICT]} (2)."]]
    add_conflict()
    watch(rig, notifier)
    assert sound.take() == [[f"Problem: {SUMMARIES[Kind.NOTIFY]}."]]
    failing.answer = "250 OK"
    watch(rig, notifier, 3600)
    watch(rig, notifier)
    more = [f"Problem: {SUMMARIES[Kind.CONFLICT]} (4)."]
    assert failing.take() == [more]
    assert sound.take() == [more, [f"Ended: {SUMMARIES[Kind.NOTIFY]}."]]


def test_a_damaged_ledger_is_told_and_ends_no_other_problem(make_rig, mailboxes):
    rig = make_rig(notify=mailboxes[0].url)
    notifier = Notifier(monitor_of(rig))
    record(rig.data, {"-b": 1}, state="failed")
    watch(rig, notifier)
    rig.data.ledger.damage = "damaged"
    watch(rig, notifier)
    assert [mail for (mail,) in mailboxes[0].take()] == [
        f"Problem: {SUMMARIES[Kind.FAILED]} (1).",
        f"Problem: {SUMMARIES[Kind.LEDGER]}.",
    ]
