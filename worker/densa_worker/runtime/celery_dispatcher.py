"""The Celery dispatcher, on the node's side.

A message holds no work, only word that there is some. The worker that gets it claims the most
urgent work from the ledger. So order and batching are exact, Redis never sees a patient, and a
lost or repeated message does no harm.
"""

import logging
import ssl
import threading
from concurrent.futures import Future
from contextlib import suppress

from celery import Celery
from kombu import Connection

from densa.errors import DensaError
from densa.protocol.work import ModelRef, WorkSource
from densa.settings import Settings

log = logging.getLogger(__name__)

TASK = "densa.work"
QUEUE = "densa"
_MAX_QUEUED = 32


def celery_app(settings: Settings) -> Celery:
    if not settings.broker:
        raise DensaError("a broker is needed: --broker redis://HOST:6379")
    url, tls = settings.broker.get_secret_value(), settings.tls
    app = Celery("densa", broker=url, set_as_current=False)
    app.conf.update(
        accept_content=["json"],
        task_ignore_result=True,
        task_default_queue=QUEUE,
        task_publish_retry=False,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        broker_transport_options={"socket_connect_timeout": 5, "socket_keepalive": True},
    )
    if url.startswith("rediss://") and "ssl_" not in url:  # Celery's default verifies nothing
        files = {
            "ssl_ca_certs": tls.authority,
            "ssl_certfile": tls.certificate,
            "ssl_keyfile": tls.key,
        }
        app.conf.broker_use_ssl = {
            "ssl_cert_reqs": ssl.CERT_REQUIRED,
            "ssl_check_hostname": True,
            **{option: str(path) for option, path in files.items() if path},
        }
    return app


class CeleryDispatcher:
    """Publishes from its own thread, so that a dead Redis never holds up a sender."""

    def __init__(self, settings: Settings, source: WorkSource, model: ModelRef) -> None:
        self._app = celery_app(settings)
        self._data_dir = str(settings.data_dir)
        self._wake_ups = threading.BoundedSemaphore(_MAX_QUEUED)
        while self._wake_ups.acquire(blocking=False):
            pass
        self._stopping = threading.Event()
        self._problem: str | None = "not connected to the broker yet"
        self.ready: Future[None] = Future()
        threading.Thread(target=self._publish, name="celery", daemon=True).start()

    def notify(self) -> None:
        with suppress(ValueError):
            self._wake_ups.release()

    def problem(self) -> str | None:
        return self._problem

    def close(self) -> None:
        self._stopping.set()

    def _publish(self) -> None:
        options = {"socket_timeout": 5, "max_retries": 0}
        while not self._stopping.is_set():
            try:
                with self._app.connection_for_write(transport_options=options) as connection:
                    self._publish_on(connection)
            except Exception as error:
                problem = f"the broker cannot be used: {error}"
                if problem != self._problem:
                    log.warning("%s", problem)
                self._set_problem(problem)
                self._stopping.wait(1)

    def _publish_on(self, connection: Connection) -> None:
        redis = connection.default_channel.client
        notified = True  # idle workers learn from a first message where the node is
        while not self._stopping.is_set():
            if redis.llen(QUEUE) < _MAX_QUEUED and notified:
                self._app.send_task(TASK, [self._data_dir], connection=connection)
            self._set_problem(None)
            notified = self._wake_ups.acquire(timeout=2)

    def _set_problem(self, problem: str | None) -> None:
        self._problem = problem
        if not self.ready.done():
            self.ready.set_result(None)
