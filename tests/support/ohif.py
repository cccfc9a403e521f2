"""The OHIF viewer, served on loopback beside an Orthanc's DICOMweb."""

import json
import mimetypes
import tarfile
from pathlib import Path
from urllib.parse import urlsplit

from support.peers import ROOT, missing

PACKAGE = ROOT / ".cache/ohif-app-3.13.2.tgz"
"""`.ci/run` fetches it from npm."""
ORIGIN = "http://127.0.0.1:3000"


def unpack(folder):
    if not PACKAGE.exists():
        missing(f"OHIF in {PACKAGE}")
    with tarfile.open(PACKAGE) as archive:
        wanted = (member for member in archive if not member.name.endswith(".map"))
        archive.extractall(folder, wanted, filter="data")
    return Path(folder, "package/dist")


def serve(page, files, orthanc):
    """Answer the page's requests from these files and from Orthanc. No other leaves it."""
    root = f"{ORIGIN}/dicom-web"
    source = {
        "namespace": "@ohif/extension-default.dataSourcesModule.dicomweb",
        "sourceName": "pacs",
        "configuration": {
            "qidoRoot": root,
            "wadoRoot": root,
            "imageRendering": "wadors",
            "thumbnailRendering": "wadors",
            "enableStudyLazyLoad": True,
        },
    }
    config = {
        "routerBasename": None,
        "extensions": [],
        "modes": [],
        "customizationService": {},
        "showStudyList": True,
        "investigationalUseDialog": {"option": "never"},
        "defaultDataSourceName": "pacs",
        "dataSources": [source],
    }

    def answer(route):
        url = route.request.url
        path = urlsplit(url).path.lstrip("/")
        if not url.startswith(f"{ORIGIN}/"):
            route.abort()
        elif url.startswith(root):
            accept = {"Accept": route.request.headers.get("accept", "*/*")}
            got = orthanc.session.get(orthanc.url + url.removeprefix(ORIGIN), headers=accept)
            kind = got.headers.get("Content-Type")
            route.fulfill(status=got.status_code, content_type=kind, body=got.content)
        elif path == "app-config.js":
            script = f"window.config = {json.dumps(config)}"
            route.fulfill(content_type="text/javascript", body=script)
        else:
            file = files / path if (files / path).is_file() else files / "index.html"
            route.fulfill(content_type=mimetypes.guess_type(file)[0], body=file.read_bytes())

    page.context.route("**/*", answer)
