"""A worker that fetches its images from the node."""

import pytest

from densa.errors import DensaError
from densa.protocol.release import RELEASE
from densa.protocol.work import ExamineJob, Outcome
from densa.settings import Settings
from densa_worker.runtime import node_client
from densa_worker.runtime.node_client import NodeClient
from densa_worker.runtime.training_worker import own_folder
from support.exams import image, save
from support.peers import storescu
from support.rig import WORKER


def test_a_fetched_image_has_no_name_that_a_killed_worker_could_leave(
    start_node, warm_pool, tmp_path
):
    node = start_node(broker="redis://127.0.0.1:1")
    storescu(node.port, save([image()], tmp_path))
    (scratch := tmp_path / "scratch").mkdir()
    client = NodeClient(Settings(node=node.url, api_token=node.token), scratch, "test")
    lease = client.claim(WORKER)
    (job,) = lease.job.images
    elsewhere = job.model_copy(update={"path": tmp_path / "unmounted" / job.path.name})
    with client.localise(lease.model_copy(update={"job": ExamineJob(images=[elsewhere])})) as local:
        assert warm_pool.run(local.model, local.job).features[0].vector
        assert [path.name for path in scratch.iterdir()] == [lease.model.digest]


def test_a_worker_of_another_release_is_refused_by_name(start_node, tmp_path, monkeypatch):
    node = start_node()
    assert node.http("POST", "/api/work/claim", json=WORKER.model_dump()).status_code == 409
    other = RELEASE.replace("preprocessing 2", "preprocessing 3")
    monkeypatch.setattr(node_client, "RELEASE", other)
    client = NodeClient(Settings(node=node.url, api_token=node.token), tmp_path, "gpü:7")
    for ask in (client.claim, client.heartbeat, lambda _: client.finish("1", Outcome())):
        with pytest.raises(DensaError, match=f"gpü:7 is refused: it runs {other}, and the node"):
            ask(WORKER)
    assert node.http("GET", "/api/overview").json()["problems"] == [
        f"worker at 127.0.0.1 is refused: it runs Densa 0.1.0, and the node {RELEASE}",
        f"worker gpü:7 is refused: it runs {other}, and the node {RELEASE}",
    ]


def test_training_workers_on_one_host_differ_and_keep_their_names(tmp_path):
    with (
        own_folder(tmp_path) as first,
        own_folder(tmp_path) as second,
        own_folder(tmp_path / "elsewhere") as third,
    ):
        assert [len(set(parts)) for parts in zip(first, second, third, strict=True)] == [3, 3]
    with own_folder(tmp_path) as again:
        assert again == first
