import os
import shutil
from contextlib import ExitStack

import pytest
import requests
import timm
import torch
from hypothesis import HealthCheck, Phase
from hypothesis import settings as hypothesis_settings
from safetensors.torch import save_file

from densa.dicom.file import quieten_pydicom
from densa.model_card import CARD_FILE, find_model, read_card
from densa.settings import Settings
from densa_node.app import Node
from densa_worker.inference.model import Model
from densa_worker.runtime import local_dispatcher
from densa_worker.runtime.pool import Pool
from support.browser import console_page
from support.exams import TINY_BACKBONE
from support.peers import Orthanc, Pacs, program, run
from support.ports import free_port
from support.rig import Rig

hypothesis_settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],  # shrinking a node's whole run takes minutes
    suppress_health_check=list(HealthCheck),
)
hypothesis_settings.load_profile("seeded")
torch.set_num_threads(1)
quieten_pydicom()


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("DENSA_")]:
            patch.delenv(name)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("DENSA_DISK_RESERVE_MB", "10")
        patch.setenv("OMP_NUM_THREADS", "1")
        yield


@pytest.fixture(scope="session")
def model():
    return Model(find_model(None), "cpu")


@pytest.fixture
def make_rig(tmp_path):
    def make(**settings):
        settings.setdefault("data_dir", tmp_path / "data")
        if "destinations" not in settings:
            (tmp_path / "outbox").mkdir(exist_ok=True)
            settings.setdefault("send_to", [str(tmp_path / "outbox")])
        made.append(Rig(Settings(**settings)))
        return made[-1]

    made = []
    yield make
    for rig in made:  # pynetdicom cannot use a socket whose descriptor is above 1,023
        rig.data.ledger.close()


@pytest.fixture
def rig(make_rig):
    return make_rig()


@pytest.fixture(scope="session")
def denser_model(tmp_path_factory):
    """The default model with its boundaries moved, so that it calls everything d."""
    folder = shutil.copytree(find_model(None), tmp_path_factory.mktemp("models") / "denser")
    card = read_card(folder)
    moved = card.calibration.model_copy(update={"offsets": (0, 0, 0, 99)})
    (folder / CARD_FILE).write_text(
        card.model_copy(update={"name": "denser", "calibration": moved}).model_dump_json()
    )
    return folder


@pytest.fixture
def pacs():
    archive = Pacs().start()
    yield archive
    archive.stop()


@pytest.fixture
def site(make_rig, pacs):
    """A rig that reports to `pacs`."""
    return make_rig(send_to=[pacs.address])


@pytest.fixture
def orthanc(tmp_path):
    server = Orthanc(tmp_path / "orthanc")
    with server.running():
        yield server


@pytest.fixture
def page():
    with console_page() as opened:
        yield opened


@pytest.fixture(scope="session")
def warm_pool():
    """Starting a process takes seconds, so the in-process nodes share one."""
    pool = Pool("cpu", 1, 60)
    close, pool.close = pool.close, lambda: None
    yield pool
    close()


@pytest.fixture
def start_node(tmp_path, warm_pool, monkeypatch):
    """A whole node in this process, on real sockets. `node.http` calls it with the token."""
    monkeypatch.setattr(local_dispatcher, "Pool", lambda *_: warm_pool)
    with ExitStack() as stack:

        def start(**changes):
            ports = {"dicom_port": free_port(), "http_port": free_port()}
            defaults = {"data_dir": tmp_path / "data", "quiet_seconds": 1, **ports}
            node = stack.enter_context(Node(Settings(**defaults | changes)))
            node.port, node.url = (
                node.settings.dicom_port,
                f"http://{node.settings.http_host}:{node.settings.http_port}",
            )
            node.session = stack.enter_context(requests.Session())
            node.session.headers["Authorization"] = f"Bearer {node.token}"
            node.http = lambda method, path, **more: node.session.request(
                method, node.url + path, **more
            )
            node.studies = lambda **query: node.http("GET", "/api/studies", params=query).json()
            node.files = lambda: [
                *node.data.spool.folder.iterdir(),
                *node.data.spool.incoming.iterdir(),
            ]
            node.dispatcher.ready.result()
            return node

        yield start


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """Two self-signed identities for 127.0.0.1, as `[tls]` settings that trust only themselves."""
    folder, made = tmp_path_factory.mktemp("tls"), {}
    for name in ("ours", "theirs"):
        certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
        request = "req -x509 -newkey rsa:2048 -nodes -days 2 -addext subjectAltName=IP:127.0.0.1"
        run(
            program("openssl"),
            *request.split(),
            "-subj",
            f"/CN={name}",
            "-out",
            certificate,
            "-keyout",
            key,
        )
        made[name] = {"certificate": certificate, "key": key, "authority": certificate}
    return made


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    """A folder with the weights of a backbone small enough to train in a test."""
    folder = tmp_path_factory.mktemp("backbones")
    torch.manual_seed(0)
    save_file(
        timm.create_model("test_resnet").state_dict(), folder / f"{TINY_BACKBONE}.safetensors"
    )
    return folder
