"""The routes by which workers take leases, fetch their inputs, and hand in results."""

from pathlib import Path
from typing import Annotated
from urllib.parse import unquote

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import FileResponse
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool

from densa.errors import DensaError
from densa.frozen import Frozen
from densa.model_card import CARD_FILE, WEIGHTS_FILE
from densa.protocol.release import NAME_HEADER, RELEASE, RELEASE_HEADER
from densa.protocol.retraining import RESULT_FILES, Status
from densa.protocol.work import Outcome, Worker
from densa_node.storage.ledger import NotFound
from densa_node.storage.rows import JobState
from densa_node.web.auth import address_of
from densa_node.web.services import TheNode


async def _worker_name(request: Request) -> str:
    return unquote(request.headers.get(NAME_HEADER, ""))[:128] or f"at {address_of(request)}"


WorkerName = Annotated[str, Depends(_worker_name)]


async def _check_release(request: Request, name: WorkerName, node: TheNode) -> None:
    if (release := request.headers.get(RELEASE_HEADER, "Densa 0.1.0")[:128]) != RELEASE:
        cause = f"it runs {release}, and the node {RELEASE}"
        node.queue.note_refused(name, cause)
        raise DensaError(f"worker {name} is refused: {cause}")


router = APIRouter(dependencies=[Depends(_check_release)])


def _json(value: Frozen | None) -> Response:
    if value is None:
        return Response(status_code=204)
    return Response(value.model_dump_json(), media_type="application/json")


def _file(folder: Path, name: str) -> Response:
    path = (folder / name).resolve()
    if not (path.is_relative_to(folder.resolve()) and path.is_file()):
        raise NotFound("there is no such file")
    response = FileResponse(path)
    response.chunk_size = 2**20
    return response


@router.post("/claim")
def claim(worker: Worker, node: TheNode) -> Response:
    return _json(node.queue.claim(worker))


@router.post("/heartbeat")
def heartbeat(worker: Worker, node: TheNode) -> float:
    return node.queue.heartbeat(worker)


@router.put("/leases/{lease_id}")
async def finish(lease_id: str, request: Request, node: TheNode) -> None:
    try:
        outcome = Outcome.model_validate_json(await request.body())  # JSON mode decodes the base64
    except ValidationError:
        raise HTTPException(422, "the body is not the outcome of a lease") from None
    await run_in_threadpool(node.queue.finish, lease_id, outcome)


@router.delete("/leases/{lease_id}")
def hand_back(lease_id: str, node: TheNode) -> None:
    node.queue.finish(lease_id, None)


@router.get("/images/{name}")
def image(name: str, node: TheNode) -> Response:
    return _file(node.data.spool.folder, name)


@router.get("/models/{digest}/{name}")
def model_file(digest: str, name: str, node: TheNode) -> Response:
    if name not in (CARD_FILE, WEIGHTS_FILE):
        raise NotFound("there is no such file")
    return _file(node.models.named(digest).folder, name)


@router.post("/training/claim")
def claim_training(status: Status, node: TheNode) -> Response:
    return _json(node.training.claim(status.worker))


@router.put("/training/{job_id}")
def update_training(job_id: int, status: Status, node: TheNode) -> bool:
    return node.training.update(job_id, status)


@router.get("/training/{job_id}/inputs/{name:path}")
def training_input(job_id: int, name: str, node: TheNode) -> Response:
    return _file(node.training.folder(job_id), name)


@router.put("/training/{job_id}/results/{name:path}")
async def training_result(
    job_id: int, name: str, request: Request, node: TheNode, worker: WorkerName
) -> None:
    folder = node.training.folder(job_id)
    (job,) = await run_in_threadpool(node.training.describe, job_id)
    if name not in RESULT_FILES or (job.state, job.worker) != (JobState.RUNNING, worker):
        raise NotFound("there is no such result")
    target = folder / "out" / name
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:
        async for chunk in request.stream():
            await run_in_threadpool(file.write, chunk)
