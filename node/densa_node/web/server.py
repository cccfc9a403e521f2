"""Put the HTTP side together, and serve it from a thread."""

import asyncio
import socket
import ssl
import threading

import uvicorn
from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from densa import __version__
from densa.errors import DensaError
from densa_node.web import api, monitoring, work_api
from densa_node.web.auth import Auth
from densa_node.web.connections import WatchedConnection
from densa_node.web.console import login, pages
from densa_node.web.dicomweb import qido, stow, wado
from densa_node.web.errors import answer_error
from densa_node.web.services import Services


def create_app(node: Services) -> FastAPI:
    # FastAPI's documentation pages load scripts from a CDN; the schema itself stays.
    app = FastAPI(
        title="Densa",
        version=__version__,
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
    )
    app.state.services = node
    app.state.transfers = asyncio.Semaphore(node.settings.max_associations)
    app.add_middleware(Auth, node=node)
    app.include_router(api.router, prefix="/api")
    app.include_router(work_api.router, prefix="/api/work", include_in_schema=False)
    for part in (stow, qido, wado):
        app.include_router(part.router, prefix="/dicom-web", include_in_schema=False)
    app.include_router(monitoring.router)
    for part in (login, pages):
        app.include_router(part.router, include_in_schema=False)
    app.mount("/static", StaticFiles(packages=[("densa_node.web.console", "static")]))
    for kind in (DensaError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, answer_error)
    return app


class WebServer:
    def __init__(self, node: Services, tls: ssl.SSLContext | None, drain_seconds: int) -> None:
        settings = node.settings
        host, port = settings.http_host, settings.http_port
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listener = socket.create_server((host, port), family=family)
        except OSError as error:
            raise DensaError(f"cannot listen for HTTP on {host}:{port}: {error.strerror}") from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(
            create_app(node),
            log_config=None,
            access_log=False,
            server_header=False,
            lifespan="off",
            http=WatchedConnection,
            ws="none",
            timeout_graceful_shutdown=drain_seconds,
        )
        config.load()
        self.tls = tls
        if tls:
            tls.sni_callback = self._present_latest
            config.ssl = tls
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)
        self._thread.start()

    def _present_latest(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        """OpenSSL calls this in every handshake, whether or not the client names a server."""
        assert self.tls
        connection.context = self.tls

    def close(self) -> None:
        self._server.should_exit = True
        self._thread.join()
