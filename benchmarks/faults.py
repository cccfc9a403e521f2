"""Send studies while things die at random, and check that nothing is lost or mixed up.

    python benchmarks/faults.py --carrier local|celery [--studies 200] [--seed 0]

The node, workers and an unsaved Redis are killed with SIGKILL, the PACS is stopped, and the disk
is filled to the last byte. That disk is a tmpfs, so the harness runs in a mount namespace.
"""

import argparse
import os
import random
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import psutil
from pydicom import dcmread

import harness
from densa_node.demo.run import free_port
from harness import Sink, drawn_exam, scratch, storescu, write_study
from support.processes import DENSA, eventually, kill, listening, spawn

SENDERS = 4
_INSIDE = "FAULTS_IN_NAMESPACE"


class Site:
    def __init__(self, folder: Path, celery: bool, seed: int) -> None:
        self.disk, self.log, self.random = folder / "disk", folder / "log", random.Random(seed)
        self.data, self.port, self.sink = self.disk / "data", free_port(), Sink()
        self.disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=500m", "none", self.disk], check=True)
        http_port, redis_port = free_port(), free_port()
        broker = ["--broker", f"redis://127.0.0.1:{redis_port}"] if celery else []
        node = [*DENSA, "serve", "--data-dir", self.data, "--dicom-port", self.port, *broker]
        node += ["--http-port", http_port, "--send-to", f"PACS@127.0.0.1:{self.sink.port}"]
        self.commands: dict[str, Sequence[object]] = {"node": node}
        if celery:
            worker = [*DENSA, "worker", *broker, "--node", f"http://127.0.0.1:{http_port}"]
            self.commands |= {
                "redis": harness.redis_command(redis_port),
                "w1": worker,
                "w2": worker,
            }
        settings = {"QUIET_SECONDS": 3, "LEASE_SECONDS": 3, "DISK_RESERVE_MB": 0, "SEND_SECONDS": 5}
        self.env = {f"DENSA_{name}": value for name, value in settings.items()} | {
            "DENSA_WORKERS": 1
        }
        self.processes: dict[str, psutil.Popen] = {}
        self.sink.start()
        self.revive()

    def revive(self) -> None:
        """As a service manager would."""
        for name, command in self.commands.items():
            if name not in self.processes or self.processes[name].poll() is not None:
                self.processes[name] = spawn(command, self.env, self.log)

    def faults(self) -> dict[str, Callable[[], None]]:
        kills = {f"kill {name}": partial(self._kill, name) for name in self.commands}
        others = {"stop the PACS": self._stop_pacs, "fill the disk": self._fill_disk}
        return {**kills, "kill a model process": self._kill_model_process, **others}

    def unfinished(self) -> int:
        self.revive()
        return int(
            self.query("SELECT count(*) FROM studies WHERE state IN ('waiting', 'delivering')")[0]
        )

    def query(self, sql: str) -> list[str]:
        with closing(sqlite3.connect(self.data / "ledger.sqlite", timeout=30)) as ledger:
            return [row[0] for row in ledger.execute(sql)]

    def close(self) -> None:
        for process in self.processes.values():
            kill(process)
        self.sink.stop()
        subprocess.run(["umount", "--lazy", self.disk], check=True)

    def _kill(self, name: str) -> None:
        self.processes[name].kill()
        self.processes[name].wait()

    def _kill_model_process(self) -> None:
        with suppress(psutil.Error, IndexError):
            self.random.choice([c for p in self.processes.values() for c in p.children()]).kill()

    def _stop_pacs(self) -> None:
        self.sink.stop()
        time.sleep(self.random.uniform(0.5, 2))
        self.sink.start()

    def _fill_disk(self) -> None:
        with suppress(OSError), (self.disk / "ballast").open("wb", buffering=0) as ballast:
            while True:
                ballast.write(bytes(2**20))
        time.sleep(self.random.uniform(0.5, 2))
        (self.disk / "ballast").unlink()


def send(site: Site, study: Path, pace: float) -> None:
    """As a modality does: until every image is acknowledged, and in no particular order."""
    chance = random.Random(study.name)
    files = chance.sample(sorted(study.iterdir()), 4)
    for part in [files] if chance.random() < 0.7 else [[file] for file in files]:
        eventually(partial(storescu, site.port, part), 600, 0.3)
    time.sleep(pace)


def violations(site: Site, studies: Sequence[Path]) -> Iterator[str]:
    for study in studies:
        sent = {dcmread(path, stop_before_pixels=True).SOPInstanceUID for path in study.iterdir()}
        by_images: dict[frozenset[str], set[str]] = {}
        for report in site.sink.reports.get(study.name, []):
            (evidence,) = report.CurrentRequestedProcedureEvidenceSequence
            cited = frozenset(
                e.value for e in evidence.iterall() if e.keyword == "ReferencedSOPInstanceUID"
            )
            by_images.setdefault(cited, set()).add(report.SOPInstanceUID)
            if report.PatientID != study.name or not cited <= sent:
                yield f"{study.name}: a report on the wrong patient or images"
        if frozenset(sent) not in by_images:
            yield f"{study.name}: no report on all four images"
        if any(len(uids) > 1 for uids in by_images.values()):
            yield f"{study.name}: two reports on the same images"
    held = {
        path.name for folder in ("spool", "incoming") for path in (site.data / folder).iterdir()
    }
    if held != set(site.query("SELECT file FROM images")) or len(held) != 4 * len(studies):
        yield "the spool and the ledger disagree"
    if any((site.data / "incoming").iterdir()):
        yield "unfinished files are left"


def main(celery: bool, count: int, seed: int, pause: float) -> int:
    with scratch() as folder, closing(Site(folder, celery, seed)) as site:
        studies = [
            write_study(drawn_exam("raw", (384, 312)), folder / "studies") for _ in range(count)
        ]
        faults, struck = site.faults(), Counter[str]()
        with ThreadPoolExecutor(SENDERS) as threads:
            sending = [threads.submit(send, site, study, pause / 3) for study in studies]
            eventually(lambda: site.sink.reports)
            while not all(one.done() for one in sending) or not struck:
                for name in site.random.sample(sorted(faults), len(faults)):
                    time.sleep(site.random.uniform(0, 2 * pause))
                    faults[name]()
                    struck[name] += 1
                    site.revive()
        for one in sending:
            one.result()
        eventually(lambda: listening(site.port) and not site.unfinished(), 600, 0.5)
        found = list(violations(site, studies))
        copies = [[r.SOPInstanceUID for r in reports] for reports in site.sink.reports.values()]
        print(f"{count} studies, {struck.total()} faults: {dict(struck)}")
        print(
            f"{sum(len(set(c)) for c in copies)} report UIDs in {sum(map(len, copies))} deliveries"
        )
        print("\n".join(found) + site.log.read_text()[-5000:] if found else "no violations")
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
