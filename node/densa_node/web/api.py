"""The admin API. The console's buttons call these same routes."""

import shutil
import tempfile
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Body, Form, Query, Request, Response, UploadFile
from fastapi import Path as InPath
from fastapi.responses import FileResponse, StreamingResponse
from starlette.concurrency import run_in_threadpool

from densa.errors import DensaError
from densa.frozen import Frozen
from densa.grading.terms import Category
from densa.protocol.retraining import NewJobRequest
from densa.settings import CONSOLE_SENDER
from densa.tables import SUFFIXES
from densa_node.admin import actions, detail, labels, search
from densa_node.admin.audit import AuditLine, audit_trail
from densa_node.admin.overview import Overview
from densa_node.remote.sending import echo
from densa_node.retraining.jobs import JobSummary
from densa_node.retraining.models import ModelSummary
from densa_node.storage.ledger import NotFound
from densa_node.web.auth import Actor
from densa_node.web.multipart import receive_parts
from densa_node.web.services import TheNode

router = APIRouter()

Id = Annotated[int, InPath(ge=1, lt=2**63)]
OptionalId = Annotated[int | None, Query(ge=1, lt=2**63)]
Wanted = Annotated[search.Search, Query()]


class Message(Frozen):
    message: str


class Upload(Message):
    studies: list[int]
    refused: list[str]


class ActiveModel(Frozen):
    active: str


def _download(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}


@router.get("/overview")
def get_overview(node: TheNode) -> Overview:
    """Queue, workers, destinations, disk, latency, and the a-d mix per scanner and month."""
    return node.monitor.overview()


@router.post("/echo")
def echo_destination(name: Annotated[str, Body(embed=True)], node: TheNode) -> Message:
    """Try a destination. If it answers, its waiting reports are tried again without a pause."""
    if not (worker := node.delivery_workers.get(name)):
        raise NotFound("there is no destination of that name")
    echo(worker.destination, node.settings)
    worker.retry_now()
    return Message(message=f"{name} answers.")


@router.get("/studies")
def list_studies(wanted: Wanted, node: TheNode) -> list[search.StudySummary]:
    """Search the ledger."""
    return search.search(node.data, wanted)


@router.get("/studies.csv")
def export_studies(wanted: Wanted, node: TheNode, actor: Actor) -> Response:
    """Every match of the same search, as CSV."""
    lines = search.export_csv(node.data, wanted, actor)
    return StreamingResponse(lines, media_type="text/csv", headers=_download("studies.csv"))


@router.get("/studies/{study_id}")
def get_study(study_id: Id, node: TheNode, actor: Actor) -> detail.StudyDetail:
    """Result, images, reports, deliveries and timeline."""
    return detail.view(node.data, study_id, actor)


@router.get("/studies/{study_id}/images/{image_id}/thumbnail")
def get_thumbnail(study_id: Id, image_id: Id, node: TheNode) -> Response:
    """A small JPEG."""
    return Response(detail.thumbnail(node.data, study_id, image_id), media_type="image/jpeg")


@router.get("/studies/{study_id}/report")
def get_report(study_id: Id, node: TheNode, actor: Actor, report_id: OptionalId = None) -> Response:
    """The current report as a DICOM file, or the one with `report_id`."""
    uid, content = detail.report_file(node.data, study_id, report_id, actor)
    return Response(content, media_type="application/dicom", headers=_download(f"{uid}.dcm"))


@router.post("/studies/{study_id}/process", status_code=204)
def process_now(study_id: Id, node: TheNode, actor: Actor) -> None:
    """Stop waiting for more images."""
    actions.process_now(node.data, study_id, actor)


@router.post("/studies/{study_id}/reprocess", status_code=204)
def reprocess(study_id: Id, node: TheNode, actor: Actor) -> None:
    """Assess it again with the active model."""
    actions.reprocess(node.data, study_id, actor)


@router.post("/studies/{study_id}/resend", status_code=204)
def resend(study_id: Id, node: TheNode, actor: Actor) -> None:
    """Send its current reports again."""
    actions.resend(node.data, study_id, actor)


@router.delete("/studies/{study_id}", status_code=204)
def delete_study(study_id: Id, node: TheNode, actor: Actor) -> None:
    """Remove it from the node, with its images and reports."""
    actions.delete(node.data, study_id, actor)


@router.put("/studies/{study_id}/label", status_code=204)
def set_label(
    study_id: Id,
    node: TheNode,
    actor: Actor,
    label: Annotated[Category | None, Body()] = None,
    keep: Annotated[bool, Body()] = False,
) -> None:
    """Record the radiologist's category, and whether to keep the images for training."""
    labels.set_label(node.data, study_id, label, keep, actor)


@router.post("/uploads")
async def upload(request: Request, node: TheNode, actor: Actor) -> Upload:
    """DICOM files as a multipart form, assessed at once. Their reports stay on the node."""
    transfer = node.intake.transfer(CONSOLE_SENDER)
    parts = await receive_parts(request, transfer)
    for study_id in transfer.studies:
        await run_in_threadpool(actions.process_now, node.data, study_id, actor)
    refused = [f"file {n}: {part.refusal}" for n, part in enumerate(parts, 1) if part.refusal]
    if len(refused) == len(parts):
        raise DensaError("; ".join(refused[:5]))
    message = " ".join([f"Took {len(parts) - len(refused)} of {len(parts)} files.", *refused[:5]])
    return Upload(studies=sorted(transfer.studies), refused=refused, message=message)


@router.get("/labels")
def get_agreement(node: TheNode) -> labels.SiteAgreement:
    """How well the model agrees with the recorded labels."""
    return labels.agreement(node.data)


@router.post("/labels")
def import_labels(
    table: UploadFile, node: TheNode, actor: Actor, keep: Annotated[bool, Form()] = False
) -> labels.LabelImport:
    """Label studies from a RIS export with accession numbers and densities."""
    suffix = Path(table.filename or "").suffix.lower()
    with tempfile.TemporaryDirectory(dir=node.settings.data_dir) as folder:
        path = Path(folder, "upload").with_suffix(suffix if suffix in SUFFIXES else ".csv")
        with path.open("wb") as file:
            shutil.copyfileobj(table.file, file)
        return labels.import_labels(node.data, path, keep, actor)


@router.get("/training-jobs")
def list_jobs(node: TheNode) -> list[JobSummary]:
    """The latest hundred."""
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
def roll_back(node: TheNode, actor: Actor) -> ActiveModel:
    """Undo the last promotion."""
    return ActiveModel(active=node.models.roll_back(actor).name)


@router.post("/models/{name}/promote")
def promote(
    name: str, node: TheNode, actor: Actor, force: Annotated[bool, Body(embed=True)] = False
) -> ActiveModel:
    """Serve this model from now on. One that is worse, or not compared, needs `force`."""
    return ActiveModel(active=node.models.promote(name, actor, force).name)


@router.get("/audit")
def get_audit(node: TheNode, before: OptionalId = None) -> list[AuditLine]:
    """Who did what: a hundred entries, the latest first."""
    return audit_trail(node.data.ledger, before)
