"""The models that a node can serve, and which of them is active."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from densa.bundled import bundled_models
from densa.errors import DensaError
from densa.files import write_atomically
from densa.frozen import Frozen
from densa.model_card import (
    CARD_FILE,
    WEIGHTS_FILE,
    Architecture,
    Calibration,
    Preprocessing,
    find_model,
    model_ref,
    read_card,
)
from densa.protocol.retraining import Comparison
from densa.protocol.work import ModelRef
from densa.settings import Settings
from densa_node.storage.data_folder import DataFolder, ledger_revision, prepare
from densa_node.storage.ledger import NotFound
from densa_node.storage.rows import ComparisonRow, Promotion

_LATEST_FIRST = select(Promotion).order_by(Promotion.id.desc())
_LATEST = _LATEST_FIRST.limit(1)


class TrainingSummary(Frozen):
    model_config = {"extra": "allow"}

    recipe: dict[str, Any]
    steps: int
    sources: dict[str, int]


class ModelSummary(Frozen):
    """A model's card without its patients' hashes, and its place on this node."""

    model_config = {"extra": "allow"}  # whatever else its card says

    format: int
    name: str
    digest: str
    architecture: Architecture
    preprocessing: Preprocessing
    calibration: Calibration
    training: TrainingSummary
    results: dict[str, Any]
    active: bool
    comparison: Comparison | None


def _modified(folder: Path) -> tuple[float, ...]:
    return tuple(
        p.stat().st_mtime for p in (folder / CARD_FILE, folder / WEIGHTS_FILE) if p.exists()
    )


def _read_folder(folder: Path, _modified: tuple[float, ...]) -> ModelRef | str:
    """The model, or what is wrong with it. The times only tell a cache when to read again."""
    try:
        return model_ref(folder)
    except (DensaError, OSError) as error:
        return f"model folder {folder.name} cannot be used: {error}"


class Models:
    """A model's name stands for one digest for good: reports cite it."""

    def __init__(self, data: DataFolder) -> None:
        self.ledger, self.settings = data.ledger, data.settings
        self.folder = data.settings.data_dir / "models"
        self._read = cache(_read_folder)
        self.initial = model_ref(find_model(self.settings.model))
        """The model that serves until one is promoted."""

    def active(self, session: Session) -> ModelRef:
        """The last one promoted. Until there is one, the `model` setting or the default."""
        if model := self._usable_active(session):
            return model
        name = self.active_name(session)
        raise DensaError(f"the active model {name} cannot be read; restore it, or roll it back")

    def problem(self) -> str | None:
        """Why no model can serve, if that is so."""
        with self.ledger.reading() as session:
            try:
                self.active(session)
            except DensaError as error:
                return str(error)
        return None

    def active_name(self, session: Session) -> str:
        promotion = session.scalar(_LATEST)
        return promotion.name if promotion else self.initial.name

    def serving(self) -> str:
        """The active model's name."""
        with self.ledger.reading() as session:
            return self.active_name(session)

    def all(self) -> list[ModelRef]:
        known = [model for model in self._folders() if isinstance(model, ModelRef)]
        return list({model.digest + model.name: model for model in (*known, self.initial)}.values())

    def broken(self) -> list[str]:
        """What is wrong with each model folder that cannot be used."""
        return [fault for fault in self._folders() if isinstance(fault, str)]

    def _folders(self) -> list[ModelRef | str]:
        added = sorted(card.parent for card in self.folder.glob(f"[!.]*/{CARD_FILE}"))
        return [self._read(one, _modified(one)) for one in (*bundled_models().values(), *added)]

    def _usable_active(self, session: Session) -> ModelRef | None:
        if not (promotion := session.scalar(_LATEST)):
            return self.initial
        return next((model for model in self.all() if model.name == promotion.name), None)

    def named(self, name: str) -> ModelRef:
        for model in self.all():
            if name in (model.name, model.digest):
                return model
        raise NotFound(f"there is no model {name}")

    def add(self, source: Path) -> ModelRef:
        """Copy a model folder into the data folder."""
        model = model_ref(source)
        for known in self.all():
            if known.name == model.name and known.digest != model.digest:
                raise DensaError(f"another model is named {model.name}; train with another --name")
        target = self.folder / model.name
        if target.exists() and isinstance(fault := _read_folder(target, ()), str):
            raise DensaError(f"{fault}; remove {target} first")
        if not target.exists():
            self.folder.mkdir(exist_ok=True)
            staging = Path(tempfile.mkdtemp(prefix=".", dir=self.folder))
            try:
                for name in (WEIGHTS_FILE, CARD_FILE):
                    write_atomically(staging / name, (source / name).read_bytes())
                staging.rename(target)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
        return model_ref(target)

    def add_unless_known(self, source: Path) -> ModelRef:
        """The same labels give the same calibration, which needs no second name."""
        digest = model_ref(source).digest
        return next((known for known in self.all() if known.digest == digest), None) or self.add(
            source
        )

    def sharing_features(self, model: ModelRef) -> set[str]:
        """The digests of the models whose stored features this one can use."""
        card = read_card(model.folder)
        return {one.digest for one in self.all() if read_card(one.folder).gives_features_of(card)}

    def find(self, name_or_folder: str) -> ModelRef:
        """With no name, the active model."""
        if not name_or_folder:
            with self.ledger.reading() as session:
                return self.active(session)
        try:
            return self.named(name_or_folder)
        except NotFound:
            return model_ref(find_model(name_or_folder))

    def card(self, model: ModelRef) -> ModelSummary:
        """Its card, whether it is active, and how it compares with the one that is."""
        with self.ledger.reading() as session:
            active = self._usable_active(session)
            comparison = self._comparison(session, model, active)
        card = read_card(model.folder)
        return ModelSummary(
            **card.model_dump(exclude={"training": {"patients", "salt"}}),
            digest=model.digest,
            active=active is not None
            and (model.name, model.digest) == (active.name, active.digest),
            comparison=comparison,
        )

    def describe(self) -> list[ModelSummary]:
        return [self.card(model) for model in self.all()]

    def previous(self) -> str | None:
        """The model that a rollback would bring back."""
        with self.ledger.reading() as session:
            last = session.scalars(_LATEST_FIRST.limit(2)).all()
            return [None, self.initial.name, *(row.name for row in last[1:])][len(last)]

    def record(self, comparison: Comparison) -> None:
        with self.ledger.writing() as session:
            session.merge(
                ComparisonRow(
                    candidate_digest=comparison.candidate.digest,
                    active_digest=comparison.active.digest,
                    content=comparison.model_dump(mode="json"),
                )
            )

    def promote(self, name: str, actor: str, force: bool = False) -> ModelRef:
        # The copy outlives a changed `model` setting, and a release that bundles another default.
        candidate = self.add(self.named(name).folder)
        with self.ledger.writing() as session:
            active, replaced = self._usable_active(session), self.active_name(session)
            if active and candidate.digest == active.digest:
                raise DensaError(f"{candidate.name} is already active")
            comparison = self._comparison(session, candidate, active)
            objection = comparison.objection if comparison else "they have not been compared"
            if objection and not force:
                raise DensaError(
                    f"{candidate.name} does not replace {replaced} unless forced: {objection}"
                )
            session.add(Promotion(name=candidate.name))
            forced = f", forced although {objection}" if objection else ""
            self.ledger.audit(session, actor, f"promoted {candidate.name} over {replaced}{forced}")
        return candidate

    def roll_back(self, actor: str, to: str | None = None) -> str:
        """Returns the name of the model that is active then. It must be `to`, if that is given."""
        with self.ledger.writing() as session:
            if not (promotion := session.scalar(_LATEST)):
                raise DensaError("no model has been promoted, so there is nothing to roll back")
            session.delete(promotion)
            name = self.active_name(session)
            if to and to != name:
                raise DensaError(
                    f"Nothing was changed. {promotion.name} is active now, and a rollback would "
                    f"bring back {name}, not {to}. Reload the page."
                )
            self.ledger.audit(session, actor, f"rolled back from {promotion.name} to {name}")
        return name

    def _comparison(
        self, session: Session, model: ModelRef, active: ModelRef | None
    ) -> Comparison | None:
        row = session.get(ComparisonRow, (model.digest, active.digest)) if active else None
        if not (active and row and row.content):
            return None
        return Comparison.model_validate(row.content).with_names(model.name, active.name)


@contextmanager
def models_in(settings: Settings) -> Iterator[Models]:
    """The data folder's models, without making a data folder where there is none."""
    with tempfile.TemporaryDirectory() as empty:
        if not ledger_revision(settings):
            settings = settings.model_copy(update={"data_dir": Path(empty)})
            prepare(settings)
        data = DataFolder(settings, any_revision=True)
        with closing(data.ledger):
            yield Models(data)
