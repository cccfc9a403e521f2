"""Real Celery workers on a real redis-server."""

import base64
import json
import os
import signal
import sys
from contextlib import closing, contextmanager

import redis
import requests

from densa.settings import Settings
from densa_worker.runtime.celery_dispatcher import CeleryDispatcher, celery_app
from support.exams import exam, image, save
from support.network import Cable
from support.peers import missing, program, run, running, storescu
from support.ports import free_port
from support.processes import DENSA, eventually, kill


def redis_server(tmp_path, port, *flags):
    command = (
        program("redis-server"),
        "--bind",
        "127.0.0.1",
        "--save",
        "",
        *(flags or ("--port", port)),
    )
    return running(command, tmp_path / "redis.log", port)


def worker(tmp_path, broker, *flags, prefix=(), **env):
    command = *prefix, *DENSA, "worker", "--broker", broker, *flags
    return running(command, tmp_path / "worker.log", env={"DENSA_WORKERS": "1", **env})


def test_the_node_receives_while_redis_and_workers_are_down(start_node, pacs, tmp_path):
    port = free_port()
    broker, flags = f"redis://:hush@127.0.0.1:{port}", ("--port", port, "--requirepass", "hush")
    node = start_node(broker=broker, send_to=[pacs.address])
    storescu(node.port, save(exam(PatientID="SECRET", PatientName="HIDDEN"), tmp_path))
    assert node.http("GET", "/healthz").json() == {"status": "degraded"}
    with redis_server(tmp_path, port, *flags) as server:
        (message, *_) = eventually(lambda: redis.from_url(broker).lrange("densa", 0, -1))
        envelope = json.loads(message)
        assert envelope["content-type"] == "application/json"
        assert json.loads(base64.b64decode(envelope["body"]))[:2] == [
            [str(node.settings.data_dir)],
            {},
        ]
        kill(server)
        with worker(tmp_path, broker) as process, redis_server(tmp_path, port, *flags):
            assert pacs.wait()[0].PatientID == "SECRET"
            assert len(node.http("GET", "/api/overview").json()["workers"]) == 1
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0
    log = (tmp_path / "worker.log").read_text()
    assert not any(word in log for word in ("hush", "SECRET", "HIDDEN"))


@contextmanager
def other_machine(hidden):
    """A network namespace, joined to this one by a cable, in which a folder cannot be seen."""
    name, ip = f"densa{os.getpid()}", program("ip")
    if run(ip, "netns", "add", name, check=False).returncode:
        missing("the right to make network namespaces")
    try:
        for step in (
            f"link add {name} type veth peer name eth0 netns {name}",
            f"addr add 198.18.77.1/30 dev {name}",
            f"link set {name} up",
            f"-n {name} addr add 198.18.77.2/30 dev eth0",
            f"-n {name} link set eth0 up",
        ):
            run(ip, *step.split())
        hide = 'mount -t tmpfs none "$0" && exec "$@"'
        yield "198.18.77.1", (ip, "netns", "exec", name, "sh", "-c", hide, hidden)
    finally:
        run(ip, "link", "delete", name, check=False)
        run(ip, "netns", "delete", name)


def test_a_worker_with_its_own_network_and_no_shared_disk(start_node, pacs, tmp_path):
    port, data = free_port(), tmp_path / "data"
    with other_machine(data) as (host, prefix):
        broker = f"redis://:hush@{host}:{port}"
        flags = "--port", port, "--requirepass", "hush", "--bind", "127.0.0.1", host
        node = start_node(broker=broker, send_to=[pacs.address], http_host=host)
        storescu(node.port, save(exam(), tmp_path / "exam"))
        assert not run(*prefix, "ls", "-A", data).stdout
        with (
            redis_server(tmp_path, port, *flags),
            worker(tmp_path, broker, "--node", node.url, prefix=prefix, DENSA_API_TOKEN=node.token),
        ):
            assert pacs.wait()[0].Modality == "SR"


def test_rediss_checks_the_servers_certificate(rig, tmp_path, certificates):
    port, ours = free_port(), certificates["ours"]
    files = "--tls-cert-file", ours["certificate"], "--tls-key-file", ours["key"]
    flags = "--port", 0, "--tls-port", port, *files, "--tls-ca-cert-file", ours["authority"]
    with redis_server(tmp_path, port, *flags):
        for name, fault in (("ours", None), ("theirs", "certificate verify failed")):
            settings = Settings(broker=f"rediss://127.0.0.1:{port}", tls=certificates[name])
            with closing(CeleryDispatcher(settings, rig.queue, None)) as dispatcher:
                dispatcher.ready.result()
                assert fault in dispatcher.problem() if fault else dispatcher.problem() is None


def test_the_queue_in_redis_is_as_long_as_the_work(start_node, tmp_path, monkeypatch):
    port = free_port()
    monkeypatch.setenv("CELERY_BROKER_URL", f"redis://127.0.0.1:{free_port()}")
    with redis_server(tmp_path, port):
        node = start_node(broker=f"redis://127.0.0.1:{port}", quiet_seconds=300)
        storescu(node.port, save([image(shape=(64, 48)) for _ in range(160)], tmp_path / "in"))
        eventually(lambda: redis.Redis(port=port).llen("densa") == 40)
        assert "densa_waiting_tasks 40.0" in node.http("GET", "/metrics").text


def test_celerys_tools_see_each_lease_and_each_failure(start_node, pacs, tmp_path):
    port, flower_port = free_port(), free_port()
    broker, celery = f"redis://127.0.0.1:{port}", (sys.executable, "-m", "celery")
    app, elsewhere = (*celery, "-A", "densa_worker"), f"redis://127.0.0.1:{free_port()}"
    flower = *app, "flower", "--address=127.0.0.1", f"--port={flower_port}"
    env = {"DENSA_BROKER": broker, "FLOWER_UNAUTHENTICATED_API": "true"}

    def shown(path):
        return requests.get(f"http://127.0.0.1:{flower_port}/{path}")

    def tasks(state):
        return [task for task in shown("api/tasks").json().values() if task["state"] == state]

    with (
        redis_server(tmp_path, port),
        running(flower, tmp_path / "flower.log", flower_port, env=env),
    ):
        node = start_node(broker=broker, send_to=[pacs.address])
        who = {"PatientID": "SECRET", "PatientName": "HIDDEN", "AccessionNumber": "ACC7"}
        storescu(node.port, save([image(**who)], tmp_path / "lost"))
        node.files()[0].unlink()
        with worker(tmp_path, broker, CELERY_BROKER_URL=elsewhere) as process:
            assert "No such file" in eventually(lambda: tasks("FAILURE"))[0]["exception"]
            process.send_signal(signal.SIGHUP)
            storescu(node.port, save(exam(**who), tmp_path / "exam"))
            pacs.wait()
            eventually(lambda: "concluded a study" in str(tasks("SUCCESS")))
            assert "examined images" in str(tasks("SUCCESS"))
            assert list(shown("api/workers?status=1").json().values()) == [True]
            assert not any(word in shown("api/tasks").text for word in who.values())
            ping = run(*app, "-b", broker, "inspect", "ping", "--timeout=3").stdout
            assert f"densa-{process.pid}@" in ping and "pong" in ping


def test_work_goes_on_through_a_silent_loss_of_redis(start_node, pacs, tmp_path):
    port = free_port()
    with redis_server(tmp_path, port), Cable(port) as cable:
        node = start_node(broker=f"redis://127.0.0.1:{port}", send_to=[pacs.address])
        with worker(tmp_path, f"redis://127.0.0.1:{cable.port}"):
            eventually(node.queue.workers)
            cable.cut()
            storescu(node.port, save(exam(), tmp_path / "exam"))
            pacs.wait()
            client = redis.Redis(port=port)
            celery_app(node.settings).send_task("densa.work", [str(node.settings.data_dir)])
            cable.mend()  # for new connections; the old ones stay silent
            eventually(lambda: not client.llen("densa"), 90)


def test_a_worker_does_not_start_on_a_gpu_that_is_not_there():
    done = run(
        *DENSA, "worker", "--broker", "redis://127.0.0.1:1", "--device", "cuda:63", check=False
    )
    assert done.returncode == 1 and "CUDA devices" in done.stderr
