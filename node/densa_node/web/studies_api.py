"""The admin API's routes for finding studies and acting on them."""

from typing import Annotated

from fastapi import APIRouter, Body, Response

from densa_node.admin import actions, bulk, detail, search
from densa_node.web.answers import TOTAL, attachment, csv_download
from densa_node.web.auth import Actor
from densa_node.web.parameters import Id, OptionalId, Wanted
from densa_node.web.services import TheNode

router = APIRouter()


@router.get("/studies")
def list_studies(
    wanted: Wanted, node: TheNode, actor: Actor, response: Response
) -> list[search.StudySummary]:
    """Search the ledger."""
    found = search.search(node.data, wanted)
    search.note_shown(node.data, wanted, found, actor)
    response.headers[TOTAL] = str(search.total(node.data, wanted, found))
    return found


@router.get("/studies.csv")
def export_studies(wanted: Wanted, node: TheNode, actor: Actor) -> Response:
    """Every match of the same search, as CSV."""
    return csv_download("studies.csv", search.export_csv(node.data, wanted, actor))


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
    name, content = detail.report_file(node.data, study_id, report_id, actor)
    kind = "application/json" if name.endswith(".json") else "application/dicom"
    return Response(content, media_type=kind, headers=attachment(name))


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
def delete_study(study_id: Id, node: TheNode, actor: Actor, force: bool = False) -> None:
    """Remove it from the node, with its images and reports. It needs `force` while a destination
    is still owed the correction of a category."""
    actions.delete(node.data, study_id, actor, force)


@router.post("/studies/{study_id}/withdraw", status_code=204)
def withdraw(study_id: Id, node: TheNode, actor: Actor) -> None:
    """Take its category back from every destination, until it is reprocessed."""
    actions.withdraw(node.data, study_id, actor)


@router.post("/studies/{study_id}/identity", status_code=204)
def choose_identity(
    study_id: Id,
    node: TheNode,
    actor: Actor,
    image_id: Annotated[int | None, Body(embed=True, ge=1, lt=2**63)] = None,
) -> None:
    """End a conflict in favour of this study. If its own images disagree, `image_id` names one
    of the right patient."""
    actions.choose_identity(node.data, study_id, image_id, actor)


@router.post("/studies/{study_id}/images/{image_id}/exclude", status_code=204)
def exclude_image(study_id: Id, image_id: Id, node: TheNode, actor: Actor) -> None:
    """Grade the study without this image."""
    actions.exclude_image(node.data, study_id, image_id, actor)


@router.post("/studies/{study_id}/images/{image_id}/include", status_code=204)
def include_image(study_id: Id, image_id: Id, node: TheNode, actor: Actor) -> None:
    """Let an excluded image count again."""
    actions.include_image(node.data, study_id, image_id, actor)


@router.post("/studies/resend")
def resend_many(wanted: bulk.Selection, node: TheNode, actor: Actor) -> bulk.BulkResult:
    """Resend the studies with these `ids`, or every match of a search."""
    return bulk.apply_to(node.data, actions.resend, wanted, actor)


@router.post("/studies/reprocess")
def reprocess_many(wanted: bulk.Selection, node: TheNode, actor: Actor) -> bulk.BulkResult:
    """Reprocess the studies with these `ids`, or every match of a search."""
    return bulk.apply_to(node.data, actions.reprocess, wanted, actor)
