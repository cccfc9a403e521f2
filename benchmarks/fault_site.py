"""A node with its workers, disk and PACS, and the faults that can strike them."""

import random
import shutil
import sqlite3
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import requests

import harness
from densa.model_card import CARD_FILE, find_model, read_card
from harness import HEADERS, Sink
from support.ports import free_port
from support.processes import DENSA, eventually, kill, spawn

SETTINGS = {
    "QUIET_SECONDS": 3,
    "LEASE_SECONDS": 3,
    "DISK_RESERVE_MB": 0,
    "SEND_SECONDS": 5,
    "WORKERS": 1,
    "RETENTION_DAYS": 5 / 86_400,
    "UNRESOLVED_RETENTION_DAYS": 120 / 86_400,
}


def other_model(folder: Path) -> Path:
    """The default model with its boundaries moved, so that a report shows which one made it."""
    shutil.copytree(find_model(None), folder)
    card = read_card(folder)
    offsets = [offset + rank for rank, offset in enumerate(card.calibration.offsets)]
    moved = card.calibration.model_copy(update={"offsets": tuple(offsets)})
    changes = {"name": folder.name, "calibration": moved}
    (folder / CARD_FILE).write_text(card.model_copy(update=changes).model_dump_json())
    return folder


class Site:
    def __init__(self, folder: Path, celery: bool, seed: int) -> None:
        self.disk, self.log, self.random = folder / "disk", folder / "log", random.Random(seed)
        self.data, self.port, self.sink = self.disk / "data", free_port(), Sink()
        self.disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=500m", "none", self.disk], check=True)
        http_port, redis_port = free_port(), free_port()
        self.url, self.other_model = f"http://127.0.0.1:{http_port}", other_model(folder / "moved")
        broker = ["--broker", f"redis://127.0.0.1:{redis_port}"] if celery else []
        node = [*DENSA, "serve", "--data-dir", self.data, "--dicom-port", self.port, *broker]
        self.commands: dict[str, Sequence[object]] = {"node": [*node, "--http-port", http_port]}
        if celery:
            worker = [*DENSA, "worker", *broker, "--node", self.url]
            self.commands |= {
                "redis": harness.redis_command(redis_port),
                "w1": worker,
                "w2": worker,
            }
        self.env: dict[str, object] = {f"DENSA_{name}": value for name, value in SETTINGS.items()}
        self.env["DENSA_SEND_TO"] = f"PACS@127.0.0.1:{self.sink.port}"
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
        return {
            **kills,
            "kill a model process": self._kill_model_process,
            "stop the PACS": self._stop_pacs,
            "change the PACS's address": self._change_address,
            "fill the disk": self._fill_disk,
            "damage the spool": self._damage_spool,
            "promote or roll back": self._change_model,
        }

    def call(self, method: str, path: str, **options: Any) -> requests.Response:
        """Ask the node, until it is there to answer."""

        def answer() -> list[requests.Response]:
            response = requests.request(
                method, self.url + path, headers=HEADERS, timeout=60, **options
            )
            return [response] if response.status_code < 500 else []

        return eventually(answer, 600, 0.3)[0]

    def wait_until_idle(self) -> None:
        def is_idle() -> bool:
            self.revive()
            now = requests.get(f"{self.url}/api/overview", headers=HEADERS, timeout=60).json()
            owed = sum(place["undelivered"] for place in now["destinations"])
            return not (now["states"]["waiting"] or now["queued_images"] or owed)

        eventually(is_idle, 900, 0.5)

    def query(self, sql: str) -> list[str]:
        with closing(sqlite3.connect(self.data / "ledger.sqlite", timeout=30)) as ledger:
            return [row[0] for row in ledger.execute(sql)]

    def stop(self) -> None:
        """Stop the node in good order."""
        self.processes["node"].terminate()
        self.processes["node"].wait()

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

    def _change_address(self) -> None:
        title = "PACS" if str(self.env["DENSA_SEND_TO"]).startswith("ARCHIVE") else "ARCHIVE"
        self.env["DENSA_SEND_TO"] = f"{title}@127.0.0.1:{self.sink.port}"
        self._kill("node")

    def _damage_spool(self) -> None:
        """Remove or garble files that have yet to be examined, or else the latest."""
        for name in self.query(
            "SELECT file FROM images WHERE file > '' ORDER BY pending DESC, id DESC LIMIT 3"
        ):
            path = self.data / "spool" / name
            with suppress(OSError):
                if self.random.random() < 0.5:
                    path.unlink()
                    continue
                with path.open("r+b") as file:
                    file.seek(path.stat().st_size // 2)
                    file.write(bytes(20_000))

    def _change_model(self) -> None:
        promoted = self.query("SELECT name FROM promotions")
        words = ["rollback"] if promoted else ["promote", str(self.other_model), "--force"]
        command = [*DENSA, "models", *words, "--data-dir", str(self.data)]
        subprocess.run(command, check=True, capture_output=True)
