"""The admin API. The console's buttons call these same routes."""

from typing import Annotated

from fastapi import APIRouter, Body, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from pydantic import computed_field
from starlette.concurrency import run_in_threadpool

from densa.frozen import Frozen
from densa.protocol.retraining import NewJobRequest
from densa_node.admin import actions, destinations
from densa_node.admin.overview import Overview, node_overview
from densa_node.remote.sending import echo
from densa_node.retraining.jobs import JobSummary
from densa_node.retraining.models import ModelSummary
from densa_node.storage.ledger import NotFound
from densa_node.web import audit_api, labels_api, studies_api
from densa_node.web.answers import TOTAL
from densa_node.web.auth import Actor
from densa_node.web.multipart import receive_parts
from densa_node.web.parameters import Id
from densa_node.web.services import TheNode

router = APIRouter()
router.include_router(studies_api.router)
router.include_router(labels_api.router)
router.include_router(audit_api.router)


class Message(Frozen):
    message: str


class UploadedFile(Frozen):
    name: str
    study_id: int | None
    refusal: str | None


class Upload(Message):
    studies: list[int]
    refused: list[str]
    files: list[UploadedFile]


class ActiveModel(Frozen):
    active: str

    @computed_field  # type: ignore[prop-decorator]
    @property
    def message(self) -> str:
        return f"{self.active} is now the active model."


@router.get("/overview")
def get_overview(node: TheNode) -> Overview:
    """Queue, workers, destinations, disk, latency, and the a-d mix per scanner and month."""
    return node_overview(node.monitor, node.intake.refusals)


@router.post("/echo")
def echo_destination(name: Annotated[str, Body(embed=True)], node: TheNode) -> Message:
    """Try a destination. If it answers, its waiting reports are tried again without a pause."""
    if not (worker := node.deliveries.workers.get(name)):
        raise NotFound("there is no destination of that name")
    echo(worker.destination, node.settings)
    worker.retry_now()
    return Message(message=f"{name} answers.")


@router.post("/destinations/move")
def move_reports(
    old: Annotated[str, Body()],
    new: Annotated[str, Body(min_length=1)],
    node: TheNode,
    actor: Actor,
) -> Message:
    """Give a destination the reports that wait for one which is no longer in the settings."""
    return Message(message=destinations.reassign(node.data, old, new, actor))


@router.post("/destinations/drop")
def drop_reports(old: Annotated[str, Body(embed=True)], node: TheNode, actor: Actor) -> Message:
    """Stop keeping reports for a destination that is no longer in the settings."""
    return Message(message=destinations.reassign(node.data, old, None, actor))


@router.put("/pulls/{study_uid}", status_code=204)
def expect_pull(study_uid: str, node: TheNode) -> None:
    """For the next hour, this study's images are an old exam that is to get no report."""
    node.intake.expect_pull(study_uid, True)


@router.delete("/pulls/{study_uid}", status_code=204)
def end_pull(study_uid: str, node: TheNode) -> None:
    """The study has been fetched."""
    node.intake.expect_pull(study_uid, False)


@router.post("/uploads", response_model=Upload)
async def upload(request: Request, node: TheNode, actor: Actor) -> Upload | Response:
    """DICOM files as a multipart form, assessed at once. Their reports stay on the node."""
    transfer = node.intake.trial(uploader=actor)
    parts = await receive_parts(request, transfer)
    for study_id in transfer.studies:
        await run_in_threadpool(actions.finish_upload, node.data, study_id)
    files = [
        UploadedFile(
            name=part.file_name or f"file {number}",
            study_id=part.study_id,
            refusal=str(part.refusal) if part.refusal else None,
        )
        for number, part in enumerate(parts, 1)
    ]
    refused = [f"{file.name}: {file.refusal}" for file in files if file.refusal]
    message = f"Took {len(files) - len(refused)} of {len(files)} files."
    outcome = Upload(
        studies=sorted(transfer.studies), refused=refused, files=files, message=message
    )
    if len(refused) < len(files):
        return outcome
    return JSONResponse(outcome.model_dump() | {"detail": "; ".join(refused[:5])}, 409)


@router.get("/training-jobs")
def list_jobs(node: TheNode, response: Response) -> list[JobSummary]:
    """The latest hundred."""
    response.headers[TOTAL] = str(node.training.count())
    return node.training.describe()


@router.post("/training-jobs", status_code=201)
def start_job(request: NewJobRequest, node: TheNode, actor: Actor) -> JobSummary:
    """Queue a calibration, a training run or a comparison."""
    return node.training.describe(node.training.start(request, actor))[0]


@router.get("/training-jobs/{job_id}")
def get_job(job_id: Id, node: TheNode) -> JobSummary:
    """Its state and progress."""
    return node.training.describe(job_id)[0]


@router.post("/training-jobs/{job_id}/cancel", status_code=204)
def cancel_job(job_id: Id, node: TheNode, actor: Actor) -> None:
    """Stop it for good."""
    node.training.cancel(job_id, actor)


@router.get("/training-jobs/{job_id}/report")
def get_job_report(job_id: Id, node: TheNode) -> Response:
    """Its `report.html`."""
    if not node.training.describe(job_id)[0].has_report:
        raise NotFound(f"job {job_id} has no report")
    policy = {"Content-Security-Policy": "sandbox; default-src data:; style-src 'unsafe-inline'"}
    return FileResponse(node.training.folder(job_id) / "out/report.html", headers=policy)


@router.get("/models")
def list_models(node: TheNode) -> list[ModelSummary]:
    """Each model's card, and its comparison with the active one."""
    return node.models.describe()


@router.post("/models/rollback")
def roll_back(
    node: TheNode, actor: Actor, to: Annotated[str | None, Body(embed=True)] = None
) -> ActiveModel:
    """Undo the last promotion. With `to`, only if that brings back the model of this name."""
    return ActiveModel(active=node.models.roll_back(actor, to))


@router.post("/models/{name}/promote")
def promote(
    name: str, node: TheNode, actor: Actor, force: Annotated[bool, Body(embed=True)] = False
) -> ActiveModel:
    """Serve this model from now on. One that is worse, or not compared, needs `force`."""
    return ActiveModel(active=node.models.promote(name, actor, force).name)
