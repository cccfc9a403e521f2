"""The console's pages. They only read; every change goes through the API."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from densa.bundled import bundled_recipes
from densa_node.admin import audit, detail, labels, search
from densa_node.admin.agreement import site_agreement
from densa_node.admin.label_folder import latest_exports
from densa_node.admin.overview import node_overview
from densa_node.storage.rows import State
from densa_node.web.audit_api import WantedEntries
from densa_node.web.auth import Actor
from densa_node.web.console.rendering import render
from densa_node.web.parameters import Id, Wanted, WantedCohort
from densa_node.web.services import TheNode

router = APIRouter()


@router.get("/")
def studies_page(request: Request, wanted: Wanted, node: TheNode, actor: Actor) -> Response:
    rows = search.search(node.data, wanted)
    search.note_shown(node.data, wanted, rows, actor)
    return render(
        request,
        "studies",
        studies=rows,
        total=search.total(node.data, wanted, rows),
        wanted=wanted,
        filters=wanted.given,
        states=State,
        problems=[problem.text for problem in node.monitor.problems()],
        settings=node.settings,
    )


@router.get("/studies")
def studies_address(request: Request) -> Response:
    return RedirectResponse(f"/?{request.url.query}".rstrip("?"), 303)


@router.get("/studies/{study_id}")
def study_page(request: Request, study_id: Id, node: TheNode, actor: Actor) -> Response:
    return render(request, "study", study=detail.view(node.data, study_id, actor))


@router.get("/overview")
def overview_page(request: Request, node: TheNode) -> Response:
    return render(request, "overview", now=node_overview(node.monitor, node.intake.refusals))


@router.get("/labels")
def labels_page(request: Request, node: TheNode) -> Response:
    counts, exports = labels.count_labels(node.data), latest_exports(node.data)
    return render(request, "labels", counts=counts, exports=exports, folder=node.settings.label_dir)


@router.get("/agreement")
@router.get("/acceptance")
def agreement_page(request: Request, cohort: WantedCohort, node: TheNode) -> Response:
    active = node.models.serving()
    found = site_agreement(node.data, cohort, active)
    filters = cohort.model_dump(mode="json", exclude_none=True) | {"model": found.model}
    page, now = request.url.path.rpartition("/")[2], node.data.ledger.now()
    return render(request, page, found=found, filters=filters, active=active, now=now)


@router.get("/retraining")
def retraining_page(request: Request, node: TheNode) -> Response:
    return render(
        request,
        "retraining",
        jobs=node.training.describe(),
        total=node.training.count(),
        recipes=bundled_recipes(),
        folders=node.settings.training_data,
        counts=labels.count_labels(node.data),
    )


@router.get("/models")
def models_page(request: Request, node: TheNode) -> Response:
    models = sorted(node.models.describe(), key=lambda model: not model.active)
    folders = node.settings.training_data
    return render(
        request, "models", models=models, previous=node.models.previous(), folders=folders
    )


@router.get("/audit")
def audit_page(request: Request, wanted: WantedEntries, node: TheNode) -> Response:
    ledger = node.data.ledger
    entries, total = audit.audit_trail(ledger, wanted), audit.count_entries(ledger, wanted)
    may_have_more = len(entries) == audit.PAGE and total > audit.PAGE
    return render(request, "audit", entries=entries, total=total, more=may_have_more, wanted=wanted)
