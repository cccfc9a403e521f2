"""Send studies and their revisions while things die at random, and check what the PACS ends with.

    python benchmarks/faults.py --carrier local|celery [--studies 200] [--seed 0]

The node's disk is a tmpfs, so that it can be filled, and the harness runs in a mount namespace.
"""

import argparse
import os
import sys
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise

from densa.model_card import find_model
from fault_checks import disk_violations, report_violations, says, undisturbed_answers
from fault_exams import Exam, begin, draw, go_on, send
from fault_site import Site
from harness import scratch
from support.processes import eventually

SENDERS = 4
MAX_LAG = 60
"""An exam's sequel comes up to this many exams after its beginning."""
_INSIDE = "FAULTS_IN_NAMESPACE"


def send_all(
    site: Site, exams: Sequence[Exam], pace: float, threads: ThreadPoolExecutor
) -> list[Future[None]]:
    begun: dict[Exam, Future[None]] = {}

    def first(exam: Exam) -> None:
        begin(site, exam)
        time.sleep(pace)

    def second(exam: Exam) -> None:
        begun[exam].result()
        go_on(site, exam)

    steps = [(float(number), exam) for number, exam in enumerate(exams)]
    steps += [(at + site.random.uniform(0.5, MAX_LAG), exam) for at, exam in steps]
    futures = []
    for _, exam in sorted(steps, key=lambda step: step[0]):
        futures.append(threads.submit(second if exam in begun else first, exam))
        begun.setdefault(exam, futures[-1])
    return futures


def strike(site: Site, sending: Sequence[Future[None]], pause: float) -> Counter[str]:
    """Every fault at least once, and on until everything has been sent."""
    faults, struck = site.faults(), Counter[str]()
    while not (struck and all(one.done() for one in sending)):
        for name in site.random.sample(sorted(faults), len(faults)):
            time.sleep(site.random.uniform(0, 2 * pause))
            faults[name]()
            struck[name] += 1
            site.revive()
    return struck


def send_again_where_asked(site: Site, exams: Sequence[Exam]) -> int:
    """What the manual tells an admin to do with a failed study. Returns how many there were."""
    failed = set(site.query("SELECT patient_id FROM studies WHERE state = 'failed' OR note > ''"))
    for exam in exams:
        if exam.uid in failed:
            send(site, exam.files())
    return len(failed)


def main(celery: bool, count: int, seed: int, pause: float) -> int:
    with scratch() as folder, closing(Site(folder, celery, seed)) as site:
        exams = [draw(folder / "studies", number, site.random) for number in range(count)]
        with ThreadPoolExecutor(SENDERS) as threads:
            sending = send_all(site, exams, pause / 3, threads)
            eventually(lambda: site.sink.reports, 600)
            struck = strike(site, sending, pause)
        for one in sending:
            one.result()
        site.wait_until_idle()
        failed = send_again_where_asked(site, exams)
        site.wait_until_idle()
        site.stop()
        answers = undisturbed_answers(exams, [find_model(None), site.other_model], folder / "final")
        arrivals = {exam: site.sink.reports.get(exam.uid, []) for exam in exams}
        found = [
            f"{exam.uid} ({exam.sequel}): {violation}"
            for exam, reports in arrivals.items()
            for violation in report_violations(exam, reports, answers)
        ]
        found += disk_violations(site)
        graded = [exam for exam in exams if exam.counted and arrivals[exam]]
        swaps = [not says(arrivals[a][-1], b, answers) for a, b in pairwise(graded)]
        distinct = {report.SOPInstanceUID for reports in arrivals.values() for report in reports}
        print(f"{count} studies, {struck.total()} faults: {dict(struck)}")
        print(f"{len(distinct)} report UIDs in {sum(map(len, arrivals.values()))} deliveries")
        print(f"{failed} studies failed, and were sent again")
        print(
            f"a neighbour's result would have been noticed in {sum(swaps)} of {len(swaps)} studies"
        )
        print("\n".join([*found, site.log.read_text()[-5000:]]) if found else "no violations")
        return int(bool(found))


if __name__ == "__main__":
    if _INSIDE not in os.environ:
        os.environ[_INSIDE] = "1"
        os.execvp("unshare", ["unshare", "--map-root-user", "--mount", sys.executable, *sys.argv])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--carrier", choices=["local", "celery"], default="local")
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pause", type=float, default=3, help="mean seconds between faults")
    options = parser.parse_args()
    sys.exit(main(options.carrier == "celery", options.studies, options.seed, options.pause))
