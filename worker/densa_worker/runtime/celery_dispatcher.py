"""The Celery dispatcher, on the node's side.

Redis holds one task for each lease that waits. A task names no work: the worker that runs it
claims the most urgent lease from the ledger. So order and batching are exact, Redis never sees a
patient, and a lost or repeated task does no harm.
"""

import logging
import os
import ssl
import threading
import time
from concurrent.futures import Future

from celery import Celery
from kombu import Connection

from densa.errors import DensaError
from densa.protocol.work import Backlog, ModelRef
from densa.settings import Settings

log = logging.getLogger(__name__)

TASK = "densa.work"
QUEUE = "densa"
_SOCKET_SECONDS = 5
_AT_ONCE = 200


def celery_app(settings: Settings) -> Celery:
    if not settings.broker:
        raise DensaError("a broker is needed: --broker redis://HOST:6379")
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]  # Celery lets these override whatever it is given
    url, tls = settings.broker.get_secret_value(), settings.tls
    app = Celery("densa", broker=url, set_as_current=False)
    app.conf.update(
        accept_content=["json"],
        task_ignore_result=True,
        task_default_queue=QUEUE,
        task_publish_retry=False,
        worker_prefetch_multiplier=1,
        worker_send_task_events=True,
        worker_hijack_root_logger=False,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        broker_transport_options={
            "socket_connect_timeout": _SOCKET_SECONDS,
            "socket_timeout": _SOCKET_SECONDS,  # or a connection that died silently hangs for good
            "health_check_interval": _SOCKET_SECONDS,
            "socket_keepalive": True,
        },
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

    def __init__(self, settings: Settings, backlog: Backlog, model: ModelRef) -> None:
        self._app, self._backlog = celery_app(settings), backlog
        self._data_dir = str(settings.data_dir)
        self._notified, self._stopping = threading.Event(), threading.Event()
        self._problem: str | None = "not connected to the broker yet"
        self.ready: Future[None] = Future()
        threading.Thread(target=self._publish, name="celery", daemon=True).start()

    def notify(self) -> None:
        self._notified.set()

    def problem(self) -> str | None:
        return self._problem

    def close(self) -> None:
        self._stopping.set()

    def _publish(self) -> None:
        while not self._stopping.is_set():
            try:
                with self._app.connection_for_write(transport_options={"max_retries": 0}) as link:
                    self._publish_on(link)
            except DensaError as error:  # the ledger's, which the node reports itself
                log.error("%s", error)
                self._set_problem(None)
            except Exception as error:
                problem = f"the broker cannot be used: {error}"
                if problem != self._problem:
                    log.warning("%s", problem)
                self._set_problem(problem)
            self._stopping.wait(1)

    def _publish_on(self, connection: Connection) -> None:
        redis = connection.default_channel.client
        while not self._stopping.is_set():
            self._notified.clear()
            queued, start = redis.llen(QUEUE), time.thread_time()
            missing = self._tasks_wanted() - queued
            counting = time.thread_time() - start
            for _ in range(min(missing, _AT_ONCE)):
                self._app.send_task(TASK, [self._data_dir], connection=connection)
            self._set_problem(None)
            if queued > _AT_ONCE:  # a long queue is slow to count, and in no hurry
                self._stopping.wait(10 * counting)
            self._notified.wait(2)

    def _tasks_wanted(self) -> int:
        # A worker on this machine learns from its first task where the node is.
        return self._backlog.leases_waiting() or int(not self._backlog.workers())

    def _set_problem(self, problem: str | None) -> None:
        self._problem = problem
        if not self.ready.done():
            self.ready.set_result(None)
