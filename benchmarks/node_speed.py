"""The node's speed: against the baseline, by kind of input, by door, and by carrier."""

import copy
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import harness
from densa.model_card import DEFAULT
from harness import (
    HEADERS,
    SMALL_SIZE,
    Ris,
    Server,
    Sink,
    densa,
    drawn_exam,
    in_turns,
    running,
    scratch,
    storescu,
    write_study,
)
from support.ports import free_port
from support.processes import DENSA, eventually, listening
from untrained import untrained_model


def _figures(measured: tuple[float, float]) -> str:
    return f"{measured[0]:.2f} s | {measured[1]:,.0f} studies/h"


def race() -> Iterator[str]:
    """The baseline's decoders are under the GPL, so they are installed apart, for this run."""
    port, sink = free_port(), Sink()
    sink.start()
    with scratch() as folder:
        decoders = ["pylibjpeg", "pylibjpeg-libjpeg", "pylibjpeg-openjpeg"]
        install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target"]
        subprocess.run([*install, str(folder), *decoders], check=True, capture_output=True)
        command = [sys.executable, Path(__file__).with_name("baseline.py"), folder, port, sink.port]
        heats = {
            DEFAULT: ("raw", "jpeg-lossless", "jpeg2000"),
            str(untrained_model("two-view-resnet50", folder)): ("raw",),
        }
        with running(command, {"PYTHONPATH": folder}) as process:
            eventually(partial(listening, port))
            for model, codecs in heats.items():
                with densa("--model", model) as node:
                    for codec in codecs:
                        row = _side_by_side(Server(port, sink, process), node, codec)
                        yield f"{Path(model).name}, {codec} | {row}"
    sink.stop()


def _side_by_side(baseline: Server, node: Server, codec: str) -> str:
    exam, send = drawn_exam(codec), partial(storescu, codec=codec)
    theirs, ours = in_turns([baseline, node], exam, send)
    ratios = f"{theirs[0] / ours[0]:.1f}x | {ours[1] / theirs[1]:.1f}x"
    return f"baseline {_figures(theirs)} | Densa {_figures(ours)} | {ratios}"


def delivery() -> Iterator[str]:
    """Small studies, until their result has arrived by each transport."""
    ris = Ris()
    with ris.listening(), densa("--send-to", f"hl7://127.0.0.1:{ris.port}") as node:
        exam = drawn_exam("raw", SMALL_SIZE)
        yield f"C-STORE | {_figures(node.measure(exam))}"
        yield f"HL7 | {_figures(replace(node, sink=ris).measure(exam))}"


def inputs() -> Iterator[str]:
    raw = drawn_exam()
    synthetic = [copy.deepcopy(image) for image in raw]
    for image in synthetic:
        image.SeriesDescription = "C-View"
    with densa() as node:
        for codec in ("raw", "jpeg-ls", "rle", "htj2k"):
            yield f"{codec} | {_figures(node.measure(drawn_exam(codec), partial(storescu, codec=codec)))}"
        yield f"small images | {_figures(node.measure(drawn_exam('raw', SMALL_SIZE)))}"
        singly = node.measure(raw, lambda port, files: all(storescu(port, [f]) for f in files))
        yield f"an association per image | {_figures(singly)}"
        narrow = node.measure(
            raw, lambda port, files: storescu(port, files, "raw", "--max-send-pdu", "16384")
        )
        yield f"16 KB PDUs | {_figures(narrow)}"
        yield f"eight images | {_figures(node.measure([*synthetic, *raw]))}"
    with densa(env={"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}) as node:
        yield f"AVX2, no bfloat16 | {_figures(node.measure(raw))}"


def receiving() -> Iterator[str]:
    """Until the last image is acknowledged. Densa examines images meanwhile; the others do not."""

    def stow(url: str, files: Sequence[Path]) -> None:
        kind = 'Content-Type: multipart/related; type="application/dicom"; boundary=cut-here'
        headers = ["-H", kind, "-H", f"Authorization: {HEADERS['Authorization']}", "-H", "Expect:"]
        command = ["curl", "-sf", "-X", "POST", "-T", str(files[0].with_name("body")), *headers]
        subprocess.run([*command, f"{url}/dicom-web/studies"], check=True, capture_output=True)

    orthanc, http, scp = free_port(), free_port(), free_port()
    with scratch() as folder, densa() as node, ExitStack() as stack:
        plugins = ["/usr/share/orthanc/plugins/libOrthancDicomWeb.so"]
        config = {
            "DicomPort": orthanc,
            "HttpPort": http,
            "StorageDirectory": str(folder),
            "Plugins": plugins,
        }
        (folder / "orthanc.json").write_text(json.dumps(config))
        stack.enter_context(running(["Orthanc", folder / "orthanc.json"]))
        stack.enter_context(
            running([harness.dcmtk("storescp"), "+B", "-pdu", 131072, "-od", folder, scp])
        )
        eventually(lambda: all(map(listening, (orthanc, http, scp))))
        doors: dict[str, Callable[[list[Path]], object]] = {
            "Densa, C-STORE": partial(storescu, node.port),
            "Orthanc, C-STORE": partial(storescu, orthanc),
            "storescp, no fsync": partial(storescu, scp),
            "Densa, STOW-RS": partial(stow, node.url),
            "Orthanc, STOW-RS": partial(stow, f"http://127.0.0.1:{http}"),
        }
        seconds: dict[str, list[float]] = {name: [] for name in doors}
        for name, send in [*doors.items()] * 7:
            with scratch() as parent:
                files = sorted(write_study(drawn_exam(), parent).iterdir())
                head = b"--cut-here\r\nContent-Type: application/dicom\r\n\r\n"
                with files[0].with_name("body").open("wb") as body:
                    body.writelines(part for f in files for part in (head, f.read_bytes(), b"\r\n"))
                    body.write(b"--cut-here--\r\n")
                os.sync()
                start = time.perf_counter()
                send(files)
                seconds[name].append(time.perf_counter() - start)
                time.sleep(0.2)
    for name, times in seconds.items():
        yield f"{name} | {statistics.median(times):.2f} s"


def carriers() -> Iterator[str]:
    port = free_port()
    with running(harness.redis_command(port)), ExitStack() as stack:
        nodes = {"local pool": stack.enter_context(densa())}
        for count in (1, 2):
            broker = f"redis://127.0.0.1:{port}/{count}"
            node = nodes[f"Celery, {count} workers"] = stack.enter_context(
                densa("--broker", broker)
            )
            for _ in range(count):
                command = [*DENSA, "worker", "--broker", broker, "--node", node.url]
                stack.enter_context(running(command, {"DENSA_WORKERS": 1}))
            node.wait_for_workers(count)
        for codec in ("raw", "jpeg-lossless"):
            found = in_turns([*nodes.values()], drawn_exam(codec), partial(storescu, codec=codec))
            for name, figures in zip(nodes, found, strict=True):
                yield f"{name}, {codec} | {_figures(figures)}"


def assess() -> Iterator[str]:
    """200 studies, start-up included, and the same files through the node."""
    with scratch() as folder:
        studies = [write_study(drawn_exam("jpeg-lossless"), folder / "in") for _ in range(200)]
        os.sync()
        start = time.perf_counter()
        command = [
            *DENSA,
            "assess",
            str(folder / "in"),
            "--json",
            "--report-dir",
            str(folder / "out"),
        ]
        subprocess.run(command, check=True, capture_output=True)
        yield f"densa assess | {200 * 3600 / (time.perf_counter() - start):,.0f} studies/h"
        with densa() as node:
            seconds = node.timed(studies, partial(storescu, codec="jpeg-lossless"))
        yield f"the node | {200 * 3600 / seconds:,.0f} studies/h"


def start_up() -> Iterator[str]:
    def command_time(*command: str) -> float:
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - start

    def first_echo() -> float:
        port, start = free_port(), time.perf_counter()
        flags = "--dicom-port", port, "--http-port", free_port()
        with scratch() as folder, running([*DENSA, "serve", "--data-dir", folder, *flags]):
            eventually(partial(listening, port), pause=0.01)
            command_time(str(harness.dcmtk("echoscu")), "127.0.0.1", str(port))
            return time.perf_counter() - start

    timers: dict[str, Callable[[], float]] = {
        "import pydicom": partial(command_time, sys.executable, "-c", "import pydicom"),
        "densa --help": partial(command_time, *DENSA, "--help"),
        "start to first C-ECHO": first_echo,
    }
    for name, timer in timers.items():
        yield f"{name} | {statistics.median(timer() for _ in range(5)):.2f} s"
