"""`densa demo`: a node, a stand-in PACS and a drawn exam, over real associations."""

import queue
import socket
import tempfile
import textwrap
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path

from pydicom.dataset import Dataset
from pynetdicom import AE, StoragePresentationContexts, build_context, evt
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from densa.contact import local_url
from densa.errors import DensaError
from densa.settings import Peer, Settings
from densa_node.app import Node
from densa_node.demo.synthetic import draw_exam
from densa_node.remote.peers import associated

_WAIT_SECONDS = 120


def _two_free_ports() -> tuple[int, int]:
    """Both are held at once, so that they differ."""
    address = "127.0.0.1", 0
    with socket.create_server(address) as first, socket.create_server(address) as second:
        return first.getsockname()[1], second.getsockname()[1]


def run_demo(keep: bool) -> None:
    reports: queue.Queue[Dataset] = queue.Queue()

    def store(event: evt.Event) -> int:
        reports.put(event.dataset)
        return 0

    entity = AE("PACS")
    entity.supported_contexts = [*StoragePresentationContexts, build_context(Verification)]
    pacs = entity.start_server(("127.0.0.1", 0), False, evt_handlers=[(evt.EVT_C_STORE, store)])
    assert pacs is not None
    dicom_port, http_port = _two_free_ports()
    with tempfile.TemporaryDirectory(prefix="densa-demo-") as folder:
        # Not from the environment: nothing drawn here may reach a real PACS.
        settings = Settings.model_construct(
            data_dir=Path(folder),
            dicom_port=dicom_port,
            http_port=http_port,
            send_to=(f"PACS@127.0.0.1:{pacs.server_address[1]}",),
            quiet_seconds=2,
            disk_reserve_mb=50,
        )
        print("Starting a node and a stand-in PACS on this machine.")
        with Node(settings) as node:
            node.dispatcher.ready.result()
            print("Sending a synthetic four-view exam by C-STORE. It is drawn, not a patient's.")
            _send(draw_exam(0.9), settings)
            try:
                _show(reports.get(timeout=_WAIT_SECONDS))
            except queue.Empty:
                raise DensaError(f"no report came within {_WAIT_SECONDS} s") from None
            if keep:
                _send_more(settings)
                print(f"\nConsole: {local_url(settings)}\nToken:   {node.token}")
                print("Ctrl-C stops it and removes everything.", flush=True)
                with suppress(KeyboardInterrupt):
                    while True:
                        time.sleep(60)
    entity.shutdown()


def _send(exam: Sequence[Dataset], settings: Settings) -> None:
    node = Peer(address=f"{settings.ae_title}@127.0.0.1:{settings.dicom_port}")
    modality = settings.model_copy(update={"ae_title": "MODALITY"})
    context = build_context(exam[0].SOPClassUID, exam[0].file_meta.TransferSyntaxUID)
    with associated(node, modality, [context]) as association:
        for image in exam:
            if (answer := association.send_c_store(image)).get("Status") != 0:
                raise DensaError(f"the node refused an image: {answer.get('ErrorComment')}")


def summary_of(report: Dataset) -> str:
    """A TID 1500 report's result in words."""
    summary = next(entry for entry in report.ContentSequence if entry.ValueType == "CONTAINER")
    return "\n".join(
        line for text in summary.ContentSequence for line in text.TextValue.splitlines()
    )


def _show(report: Dataset) -> None:
    print(f"\nThe PACS received a {report.SOPClassUID.name} for {report.PatientName}:\n")
    print(textwrap.indent(summary_of(report), "    "))


def _send_more(settings: Settings) -> None:
    """A few months of exams, with a missing view, a spot view and an implant among them."""
    for number, density in enumerate((0.1, 0.45, 0.9, 0.3, 0.7, 0.2, 0.55, 0.35, 0.8), 1):
        exam = draw_exam(
            density,
            number,
            PatientName=f"SYNTHETIC^EXAM {number}",
            PatientID=f"SYN-{number:03}",
            AccessionNumber=f"DEMO{number:04}",
            StudyDate=f"{date.today() - timedelta(days=12 * (9 - number)):%Y%m%d}",
            StationName=f"ROOM {number % 2 + 1}",
            BreastImplantPresent="YES" if number == 5 else "NO",
        )
        if number == 8:
            exam[3].PaddleDescription = "SPOT"
        _send(exam[:2] if number == 3 else exam, settings)
