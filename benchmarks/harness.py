"""What the benchmarks share: drawn exams in each codec, a sink for reports, and processes."""

import copy
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from socketserver import TCPServer

import hl7
import imagecodecs
import psutil
import requests
from pydicom import dcmread, uid
from pydicom.dataset import Dataset
from pydicom.encaps import encapsulate
from pynetdicom import AE, AllStoragePresentationContexts, evt

from densa_node.demo.synthetic import draw_exam
from support.ports import free_port
from support.processes import DENSA, eventually, kill, spawn

FULL_SIZE, SMALL_SIZE = (4096, 3328), (768, 624)
TOKEN = "benchmark"
HEADERS = {"Authorization": f"Bearer {TOKEN}"}
# For each codec: DCMTK's converter, and the flag that makes storescu offer it.
CODECS = {
    "raw": ("dcmconv", "-xe"),
    "jpeg-lossless": ("dcmcjpeg", "-xs"),
    "jpeg-ls": ("dcmcjpls", "-xt"),
    "rle": ("dcmcrle", "-xr"),
    "jpeg2000": (None, "-xv"),
    "htj2k": (None, None),
}
os.environ["DENSA_API_TOKEN"] = TOKEN
os.environ["TCP_NODELAY"] = "1"  # for DCMTK and Orthanc


def dcmtk(tool: str) -> Path:
    """pynetdicom installs programs with the same names as some of DCMTK's."""
    return Path(shutil.which("dcmcjpeg") or sys.exit("DCMTK is needed")).with_name(tool)


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="densa-benchmark-") as folder:
        yield Path(folder)


def recoded(dataset: Dataset, codec: str) -> Dataset:
    if tool := CODECS[codec][0]:
        with scratch() as folder:
            dataset.save_as(folder / "plain", enforce_file_format=True)
            subprocess.run([dcmtk(tool), folder / "plain", folder / "coded"], check=True)
            return dcmread(folder / "coded")
    pixels, coded = dataset.pixel_array, copy.deepcopy(dataset)
    if codec == "htj2k":
        frame, syntax = imagecodecs.htj2k_encode(pixels, reversible=True), uid.HTJ2KLossless
    else:
        frame = imagecodecs.jpeg2k_encode(
            pixels, codecformat="j2k", reversible=True, bitspersample=12
        )
        syntax = uid.JPEG2000Lossless
    coded.PixelData, coded.file_meta.TransferSyntaxUID = encapsulate([bytes(frame)]), syntax
    coded["PixelData"].VR = "OB"
    return coded


@cache
def drawn_exam(codec: str = "raw", shape: tuple[int, int] = FULL_SIZE) -> list[Dataset]:
    if codec == "raw":
        return draw_exam(0.7, shape=shape)
    return [recoded(image, codec) for image in drawn_exam("raw", shape)]


def write_study(exam: Sequence[Dataset], parent: Path) -> Path:
    """A copy under new UIDs, in a folder named after the study. The patient's ID is that too."""
    folder = parent / uid.generate_uid(None)
    folder.mkdir(parents=True)
    for number, image in enumerate(exam):
        image.StudyInstanceUID = image.PatientID = folder.name
        image.SeriesInstanceUID, image.SOPInstanceUID = (
            uid.generate_uid(None),
            uid.generate_uid(None),
        )
        image.save_as(folder / f"{number}.dcm", enforce_file_format=True)
    return folder


def storescu(port: int, files: Sequence[Path], codec: str = "raw", *flags: str) -> bool:
    if flag := CODECS[codec][1]:
        command = [str(dcmtk("storescu")), "-q", "-R", flag, *flags]
    else:  # DCMTK before 3.6.8 does not know HTJ2K
        command = [sys.executable, "-m", "pynetdicom", "storescu", "-cx"]
    command += ["-aec", "DENSA", "127.0.0.1", str(port), *map(str, files)]
    return subprocess.run(command, capture_output=True).returncode == 0


class Sink:
    """A PACS that keeps the reports it is sent, by study."""

    def __init__(self) -> None:
        self.port = free_port()
        self.reports: dict[str, list[Dataset]] = {}
        self._arrival = threading.Condition()
        self._entity = AE()
        self._entity.supported_contexts = [
            context
            for context in AllStoragePresentationContexts
            if ".88." in str(context.abstract_syntax)
        ]

    def start(self) -> None:
        handlers = [(evt.EVT_C_STORE, self._store)]
        self._entity.start_server(("127.0.0.1", self.port), False, evt_handlers=[*handlers])

    def stop(self) -> None:
        self._entity.shutdown()

    def wait(self, studies: Sequence[Path], seconds: float = 600) -> None:
        with self._arrival:
            if not self._arrival.wait_for(
                lambda: all(s.name in self.reports for s in studies), seconds
            ):
                sys.exit("a study got no report")

    def _store(self, event: evt.Event) -> int:
        with self._arrival:
            self.reports.setdefault(event.dataset.StudyInstanceUID, []).append(event.dataset)
            self._arrival.notify_all()
        return 0


class Ris(Sink):
    """Acknowledges HL7 messages, and notes the study that each is about."""

    @contextmanager
    def listening(self) -> Iterator[None]:
        with TCPServer(("127.0.0.1", self.port), self._answer) as server:  # type: ignore[arg-type]
            threading.Thread(target=server.serve_forever, daemon=True).start()
            yield
            server.shutdown()

    def _answer(self, connection: socket.socket, *_: object) -> None:
        content = b""
        while not content.endswith(b"\x1c\r") and (chunk := connection.recv(2**16)):
            content += chunk
        message = hl7.parse(content[1:-2].decode())
        connection.sendall(b"\x0b" + str(message.create_ack()).encode() + b"\x1c\r")
        with self._arrival:
            self.reports[message["PID.3"]] = []  # the patient's ID is the study's UID
            self._arrival.notify_all()


@contextmanager
def running(command: Sequence[object], env: Mapping[str, object] = {}) -> Iterator[psutil.Popen]:
    process = spawn(command, env)
    try:
        yield process
    finally:
        kill(process)


def redis_command(port: int) -> list[object]:
    return ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]


@dataclass
class Server:
    """A node, Densa or another, with the sink that its reports go to."""

    port: int
    sink: Sink
    process: psutil.Popen
    url: str = ""

    def timed(
        self, studies: Sequence[Path], send: Callable[[int, list[Path]], bool], senders: int = 3
    ) -> float:
        """Seconds from the first byte to the last report."""
        os.sync()
        time.sleep(0.1)  # for whatever follows the last report
        start = time.perf_counter()
        with ThreadPoolExecutor(senders) as threads:
            if not all(
                threads.map(lambda study: send(self.port, sorted(study.iterdir())), studies)
            ):
                sys.exit("a study was refused")
        self.sink.wait(studies)
        return time.perf_counter() - start

    def measure(
        self, exam: Sequence[Dataset], send: Callable[[int, list[Path]], bool] = storescu
    ) -> tuple[float, float]:
        return in_turns([self], exam, send)[0]

    def wait_for_workers(self, count: int = 1) -> None:
        def ready() -> bool:
            workers = requests.get(f"{self.url}/api/overview", headers=HEADERS).json()["workers"]
            status = requests.get(f"{self.url}/healthz").json()["status"]
            return not count or (len(workers) >= count and status == "ok")

        eventually(ready, 300)


def in_turns(
    servers: Sequence[Server], exam: Sequence[Dataset], send: Callable[[int, list[Path]], bool]
) -> list[tuple[float, float]]:
    """Each one's median seconds for a study alone, and its studies an hour in a burst from three
    senders. They take turns at the same files, because a machine's speed drifts."""
    heats = []
    for count in (2, *[1] * 9, 9):
        with scratch() as folder:
            studies = [write_study(exam, folder) for _ in range(count)]
            heats.append([server.timed(studies, send) for server in servers])
    return [(statistics.median(own[1:-1]), 9 * 3600 / own[-1]) for own in zip(*heats, strict=True)]


@contextmanager
def densa(
    *flags: object, env: Mapping[str, object] = {}, data: Path | None = None
) -> Iterator[Server]:
    port, http_port, sink = free_port(), free_port(), Sink()
    sink.start()
    with scratch() as folder:
        command = [*DENSA, "serve", "--data-dir", data or folder, "--dicom-port", port, *flags]
        command += ["--http-port", http_port, "--send-to", f"PACS@127.0.0.1:{sink.port}"]
        try:
            with running(command, env) as process:
                server = Server(port, sink, process, f"http://127.0.0.1:{http_port}")
                server.wait_for_workers(0 if "--broker" in flags else 1)
                yield server
        finally:
            sink.stop()
