"""Outside programs and stand-ins that the tests talk to, all on loopback."""

import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests
from pynetdicom import AE, AllStoragePresentationContexts, evt

from support.exams import stated
from support.ports import free_port
from support.processes import eventually, kill, listening, spawn

ROOT = Path(__file__).parents[2]


def missing(what):
    """CI installs everything, so there a missing thing is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def program(name):
    return shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin") or missing(name)


def dcmtk(name):
    """pynetdicom installs programs with the same names as some of DCMTK's."""
    return str(Path(program("dcmcjpeg")).with_name(name))


def real_data(name):
    path = Path(os.environ.get("TEST_DATA") or ROOT.parent / "shared/data") / name
    if not path.exists():
        missing(f"real mammograms in {path}; docs/testing.md says where to get them")
    return path


def run(*command, check=True, **options):
    options.setdefault("env", os.environ | {"TCP_NODELAY": "1"})
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, errors="replace", **options
    )
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def storescu(port, files, *flags, check=True):
    command = dcmtk("storescu"), "-R", *flags, "-aec", "DENSA", "127.0.0.1", port
    return run(*command, *files, check=check)


@contextmanager
def running(command, log, *ports, env=None):
    process = spawn(command, env or {}, log)
    try:
        eventually(lambda: process.poll() is not None or all(map(listening, ports)))
        assert process.poll() is None, log.read_text()
        yield process
    finally:
        kill(process)


class Pacs:
    """Keeps what it is sent, and answers as it is told to."""

    def __init__(self):
        self.port, self.received, self.status, self.delay = free_port(), [], 0, 0
        self.aborts_on = set()
        self.address = f"PACS@127.0.0.1:{self.port}"
        self.entity = AE("PACS")
        self.entity.supported_contexts = AllStoragePresentationContexts
        self.entity.add_supported_context("1.2.840.10008.1.1")

    def start(self, **options):
        handlers = [(evt.EVT_C_STORE, self._store)]
        self.entity.start_server(("127.0.0.1", self.port), False, evt_handlers=handlers, **options)
        return self

    def stop(self):
        self.entity.shutdown()

    def got(self):
        """Each report's patient and category, in their order of arrival."""
        return [(r.PatientID, stated(r)) for r in self.received if r.Modality == "SR"]

    def wait(self, count=1):
        eventually(lambda: len(self.received) >= count)
        return self.received

    def _store(self, event):
        event.dataset.file_meta = event.file_meta
        self.received.append(event.dataset)
        time.sleep(self.delay)
        if event.dataset.PatientID in self.aborts_on:
            event.assoc.abort()
        return self.status


class Orthanc:
    def __init__(self, folder):
        self.folder, self.port, self.http_port = folder, free_port(), free_port()
        self.address = f"ORTHANC@127.0.0.1:{self.port}"
        self.url = f"http://127.0.0.1:{self.http_port}"
        self.session = requests.Session()
        self.session.auth = "densa", "secret"

    def running(self, **settings):
        plugin = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
        self.folder.mkdir(exist_ok=True)
        config = {
            "DicomPort": self.port,
            "HttpPort": self.http_port,
            "StorageDirectory": str(self.folder),
            "Plugins": [str(plugin) if plugin.exists() else missing("Orthanc's DICOMweb plug-in")],
            "AuthenticationEnabled": True,
            "RegisteredUsers": {"densa": "secret"},
            "DicomAlwaysAllowFind": True,
            "DicomAlwaysAllowGet": True,
            "DicomAlwaysAllowMove": True,
        }
        (self.folder / "orthanc.json").write_text(json.dumps(config | settings))
        command = program("Orthanc"), self.folder / "orthanc.json"
        return running(
            command, self.folder / "log", self.port, self.http_port, env={"TCP_NODELAY": "1"}
        )

    def call(self, method, path, **options):
        response = self.session.request(method, self.url + path, **options)
        assert response.ok, response.text
        return response

    def upload(self, files):
        return [self.call("POST", "/instances", data=path.read_bytes()).json() for path in files]

    def reports(self):
        query = {"Level": "Instance", "Query": {"Manufacturer": "Densa"}}
        found = self.call("POST", "/tools/find", json=query).json()
        return [self.call("GET", f"/instances/{one}/file").content for one in found]
