"""The admin API's routes for the radiologists' labels, and the agreement with them."""

import tempfile
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Body, Form, Response, UploadFile
from fastapi.responses import JSONResponse

from densa.grading.terms import Category
from densa.tables import SUFFIXES
from densa_node.admin import agreement, labels
from densa_node.web.auth import Actor
from densa_node.web.parameters import Id, WantedCohort
from densa_node.web.services import TheNode

router = APIRouter()


@router.put("/studies/{study_id}/label", status_code=204)
def set_label(
    study_id: Id,
    node: TheNode,
    actor: Actor,
    response: Response,
    label: Annotated[Category | None, Body()] = None,
    keep: Annotated[bool | None, Body()] = None,
    shown: labels.Shown | None = None,
) -> None:
    """Record the radiologist's category, and whether to keep the images for training. With
    `shown`, nothing is saved unless the study still has that label and that `keep`."""
    standing = labels.set_label(node.data, study_id, label, keep, actor, shown)
    response.headers["Densa-Message"] = f"Saved. {standing}"


@router.get("/labels")
def get_labels(node: TheNode) -> agreement.LabelSummary:
    """How many labels there are, and the headline figures of `/api/agreement`."""
    return agreement.label_summary(node.data, node.models.serving())


@router.post("/labels", response_model=labels.LabelImport)
def import_labels(
    table: UploadFile,
    node: TheNode,
    actor: Actor,
    keep: Annotated[bool, Form()] = False,
    overwrite: Annotated[bool, Form()] = False,
) -> labels.LabelImport | Response:
    """Label studies from a RIS export. If it labels none, the status is 409."""
    suffix = Path(table.filename or "").suffix.lower()
    # The export names patients, so it gets only a link: a killed node leaves none of it behind.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "upload").with_suffix(suffix if suffix in SUFFIXES else ".csv")
        path.symlink_to(f"/proc/self/fd/{table.file.fileno()}")
        table.file.flush()
        outcome = labels.import_labels(node.data, path, keep, actor, overwrite)
    if outcome.labelled:
        return outcome
    return JSONResponse(outcome.model_dump(mode="json") | {"detail": outcome.message}, 409)


@router.get("/agreement")
def get_agreement(cohort: WantedCohort, node: TheNode) -> agreement.SiteAgreement:
    """Agreement with the labels by study, with intervals, splits and the site's verdict."""
    return agreement.site_agreement(node.data, cohort, node.models.serving())
