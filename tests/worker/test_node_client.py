"""A worker that fetches its images from the node."""

from densa.protocol.work import ExamineJob
from densa.settings import Settings
from densa_worker.runtime.node_client import NodeClient
from support.exams import image, save
from support.peers import storescu
from support.rig import WORKER


def test_a_fetched_image_has_no_name_that_a_killed_worker_could_leave(
    start_node, warm_pool, tmp_path
):
    node = start_node(broker="redis://127.0.0.1:1")
    storescu(node.port, save([image()], tmp_path))
    (scratch := tmp_path / "scratch").mkdir()
    client = NodeClient(Settings(node=node.url, api_token=node.token), scratch)
    lease = client.claim(WORKER)
    (job,) = lease.job.images
    elsewhere = job.model_copy(update={"path": tmp_path / "unmounted" / job.path.name})
    with client.localise(lease.model_copy(update={"job": ExamineJob(images=[elsewhere])})) as local:
        assert warm_pool.run(local.model, local.job).features[0].vector
        assert [path.name for path in scratch.iterdir()] == [lease.model.digest]


def test_a_worker_of_an_earlier_release_gets_no_work(start_node):
    earlier = WORKER.model_dump(exclude={"protocol"})
    assert start_node().http("POST", "/api/work/claim", json=earlier).status_code == 422
