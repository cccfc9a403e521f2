"""`/healthz` and `/metrics`. They need no token, and say nothing about any patient."""

from collections import Counter
from collections.abc import Iterator

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from densa_node.admin.overview import node_status
from densa_node.admin.problems import Kind
from densa_node.web.services import Services, TheNode

router = APIRouter()


@router.get("/healthz")
def health(node: TheNode) -> Response:
    """200 while images can be stored, and 503 when not. `status` also covers assessing them."""
    status = node.monitor.health()
    return JSONResponse({"status": status}, 200 if node.data.spool.has_room() else 503)


@router.get("/metrics")
def metrics(node: TheNode) -> Response:
    """For Prometheus."""
    return Response(generate_latest(_Figures(node)), media_type=CONTENT_TYPE_LATEST)


class _Figures(Collector):
    def __init__(self, node: Services) -> None:
        self.node = node

    def collect(self) -> Iterator[Metric]:
        now = node_status(self.node.monitor, self.node.intake.refusals)
        oldest = now.oldest_waiting.seconds if now.oldest_waiting else 0
        for name, meaning, value in (
            ("problems", "Faults that need an admin.", len(now.problems)),
            ("queued_images", "Images that are yet to be examined.", now.queued_images),
            ("waiting_tasks", "Work that no worker has taken.", self.node.queue.leases_waiting()),
            ("oldest_waiting_seconds", "Since the oldest waiting study arrived.", oldest),
            ("workers", "Workers that are alive.", len(now.workers)),
            ("disk_free_bytes", "Free space for the data folder.", now.disk.free),
            (
                "result_seconds",
                "Median from last image to result.",
                now.median_seconds_to_result,
            ),
        ):
            yield GaugeMetricFamily(f"densa_{name}", meaning, value)
        problems = Counter(problem.kind for problem in self.node.monitor.problems())
        by_kind = {kind.value: problems[kind] for kind in Kind}
        undelivered = {place.name: place.undelivered for place in now.destinations}
        received = dict(self.node.intake.counts)
        refused = self.node.intake.refusals.counts()
        for kind, name, meaning, label, values in (
            (GaugeMetricFamily, "studies", "Studies in the ledger.", "state", now.states),
            (
                GaugeMetricFamily,
                "undelivered",
                "Reports in the outbox.",
                "destination",
                undelivered,
            ),
            (GaugeMetricFamily, "problem", "Faults of each kind.", "kind", by_kind),
            (GaugeMetricFamily, "model", "The active model.", "name", {now.model: 1}),
            (CounterMetricFamily, "objects", "Objects received.", "outcome", received),
            (CounterMetricFamily, "refusals", "Objects and senders turned away.", "kind", refused),
        ):
            family = kind(f"densa_{name}", meaning, labels=[label])
            for key, value in values.items():
                family.add_metric([key], value)
            yield family
