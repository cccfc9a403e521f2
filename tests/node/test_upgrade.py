"""A data folder of an earlier release opens whole, and a migration cannot harm it."""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from pydantic import AliasChoices, Field
from pydicom import dcmread
from sqlalchemy import select, text

from densa.dicom.record import ImageRecord
from densa.errors import DensaError
from densa.frozen import Stored
from densa.grading.assessment import Assessment
from densa.model_card import CARD_FILE, WEIGHTS_FILE, find_model
from densa.settings import Settings
from densa_node.admin import actions
from densa_node.admin.accounts import Accounts
from densa_node.retraining.jobs import TrainingJobs
from densa_node.storage import migrations
from densa_node.storage.data_folder import DataFolder, locked
from densa_node.storage.rows import Row, Study
from densa_node.storage.upgrade import REVISIONS, SCRIPTS, copies_of, revision_of, upgrade
from densa_node.web.dicomweb.holdings import instances_of
from densa_node.web.dicomweb.matching import matching_studies
from densa_node.workflow.retention import remove_traces
from support.exams import changed, presentation_state
from support.peers import run
from support.processes import DENSA
from support.rig import DAY, Rig, traces

TABLES = "studies", "images", "reports", "deliveries", "events", "audit", "users", "training_jobs"


@pytest.fixture
def old(tmp_path):
    """The ledger of a data folder that 0.1.0 filled; see `released/write_0_1_0.py`."""
    with tarfile.open(Path(__file__).parent / "released/0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    for card in tmp_path.rglob(CARD_FILE):
        shutil.copy(find_model("default-1") / WEIGHTS_FILE, card.parent)
    return tmp_path / "data/ledger.sqlite"


@pytest.fixture
def shown(old):
    return json.loads((old.parents[1] / "shown.json").read_text())


@pytest.fixture
def upgraded(old, shown, pacs):
    place = {"name": "pacs", "address": pacs.address, "reports": ["tid1500", "scorecard"]}
    return Rig(Settings(data_dir=old.parent, destinations=[place]), shown["now"])


def query(path, sql):
    with closing(sqlite3.connect(path)) as ledger:
        return ledger.execute(sql).fetchall()


def counts(path):
    return [query(path, f"SELECT count(*) FROM {table}") for table in TABLES]


def holds(new, then):
    """Whether everything in the older JSON value is in the newer one too."""
    if isinstance(then, dict):
        return all(key in new and holds(new[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(new) == len(then) and all(map(holds, new, then))
    return new == then


def test_every_study_is_shown_as_it_was(upgraded, shown):
    now = {study["id"]: study for study in upgraded.studies()}
    for then in shown["studies"]:
        keys = then.keys() - {"timeline", "due_at", "images", "reports"}
        if then["patient_id"] in ("REPORTED", "UNSENT"):  # their conflict is looked at again
            keys -= {"state"}
        assert [key for key in keys if not holds(now[then["id"]][key], then[key])] == []
        for part, names in (("images", "id sop_uid used held"), ("reports", "id sop_uid current")):
            for before, after in zip(then[part], now[then["id"]][part], strict=True):
                assert all(before[name] == after[name] for name in names.split())
        assert holds(now[then["id"]]["timeline"], then["timeline"])
    accounts = Accounts(upgraded.data.ledger)
    assert accounts.holder_of(accounts.log_in("ann", "a long password", "here", "")).role == "admin"
    assert upgraded.models.find("").name == "site-1" and not upgraded.data.orphans
    assert TrainingJobs(upgraded.data, upgraded.models).claim("test").request.site_labels
    assert not list(upgraded.data.spool.incoming.iterdir())


def test_what_was_under_way_ends_by_todays_rules(upgraded, pacs):
    upgraded.run_with_retries()
    assert sorted(pacs.got(), key=str) == [
        ("NAN", "d"),
        ("REPORTED", None),
        ("REVISED", "d"),
        ("WAITING", "d"),
    ]
    states = {study["patient_id"]: study["state"] for study in upgraded.studies()}
    assert [who for who, state in states.items() if state == "conflict"] == [
        "REPORTED",
        "REPORTED-TWIN",
        "UNSENT",
        "UNSENT-TWIN",
    ]
    actions.choose_identity(upgraded.data, 10, None, "ann")
    actions.reprocess(upgraded.data, 11, "ann")
    upgraded.run()
    assert sorted(pacs.got()[4:]) == [("FAILED", "d"), ("UNSENT-TWIN", "d")]


def test_an_old_study_takes_copies_late_objects_and_corrections(upgraded, pacs, old):
    upgraded.run_with_retries()
    pacs.received.clear()
    names = query(old, "SELECT file FROM images WHERE study_id = 2")
    images = [dcmread(upgraded.data.spool.path(name)) for (name,) in names]
    for later in ([presentation_state(images[0])], images):
        upgraded.send(later)
        upgraded.run_with_retries()
    assert not pacs.received
    upgraded.send(changed(images, AccessionNumber="NEW"))
    upgraded.run()
    assert {(r.AccessionNumber, r.InstanceNumber) for r in pacs.received} == {("NEW", 2)}


def test_the_upgrade_purges_nothing_and_gives_no_id_twice(old):
    last = query(old, "SELECT seq FROM sqlite_sequence WHERE name = 'studies'")[0][0]
    with closing(sqlite3.connect(old)) as ledger:
        ledger.executescript("PRAGMA foreign_keys = ON; DELETE FROM studies WHERE id > 11")
    rig = Rig(Settings(data_dir=old.parent, retention_days=1))
    rig.purge(0.9)
    assert all(one["held"] for one in rig.studies()[3]["images"])  # assessed, so never purged
    assert query(old, "SELECT seq FROM sqlite_sequence WHERE name = 'studies'") == [(last,)]


def test_a_copy_is_taken_first_and_follows_deletions_until_it_expires(old, shown):
    before = counts(old)
    rig = Rig(Settings(data_dir=old.parent))
    (copy,) = copies_of(old)
    assert (revision_of(copy), counts(copy), counts(old)) == ("1", before, before)
    actions.delete(rig.data, 2, "ann")
    assert traces(old.parent, "DELIVERED") == [] and len(query(copy, "SELECT * FROM studies")) == 12
    rig.now += 31 * DAY
    remove_traces(rig.data)
    assert not copy.exists()


def test_only_serve_migrates_and_only_under_its_lock(old):
    folder = "--data-dir", old.parent
    listing = run(*DENSA, "studies", "list", *folder, check=False)
    assert listing.returncode == 1 and "`densa serve` upgrades it" in listing.stderr
    assert "site-1" in run(*DENSA, "models", "list", *folder).stdout
    checked = run(*DENSA, "check", *folder, check=False).stdout
    assert "upgraded at the next start" in checked and "wait for pacs" in checked
    with locked(old.parent):
        assert "another node" in run(*DENSA, "serve", *folder, check=False).stderr
    assert revision_of(old) == "1" and not copies_of(old)


def test_a_backup_can_be_taken_before_the_upgrade(old, make_rig, tmp_path):
    run(*DENSA, "backup", tmp_path / "copy", "--data-dir", old.parent)
    assert revision_of(old) == "1"
    assert len(make_rig(data_dir=tmp_path / "copy").studies()) == 13


def with_a_third_migration(folder, body):
    scripts = shutil.copytree(Path(migrations.__file__).parent, folder / "scripts")
    head = f"from alembic import op\nrevision, down_revision = 'next', '{REVISIONS[-1]}'\n"
    (scripts / "versions/next.py").write_text(f"{head}def upgrade():\n    {body}\n")
    return str(scripts)


def test_altering_a_column_of_studies_loses_no_row(old, tmp_path):
    before = counts(old)
    alter = "with op.batch_alter_table('studies') as t: t.alter_column('scanner', nullable=True)"
    upgrade(old, with_a_third_migration(tmp_path, alter))
    assert counts(old) == before


@pytest.mark.parametrize(
    ("statement", "fault"),
    [
        ("UPDATE images SET study_id = 999", "rows of images would refer to nothing"),
        ("DELETE FROM deliveries", "rows got lost"),
    ],
)
def test_a_harmful_migration_is_undone(old, tmp_path, statement, fault):
    before = counts(old)
    with pytest.raises(DensaError, match=fault):
        upgrade(old, with_a_third_migration(tmp_path, f"op.execute('{statement}')"))
    assert (revision_of(old), counts(old)) == ("1", before)


def test_the_migrations_build_the_tables_that_the_code_uses(rig):
    with rig.data.ledger.reading() as session:
        context = MigrationContext.configure(session.connection())
        assert compare_metadata(context, Row.metadata) == []
    config = Config()
    config.set_main_option("script_location", SCRIPTS)
    assert ScriptDirectory.from_config(config).get_current_head() == REVISIONS[-1]
    with rig.data.ledger.writing() as session:
        session.execute(text("UPDATE alembic_version SET version_num = 'future'"))
    with pytest.raises(DensaError, match="later Densa"):
        DataFolder(rig.settings)


def test_every_field_that_a_release_stored_is_still_read(old):
    """A field that is renamed without its old name would otherwise be dropped in silence."""
    headers = query(old, 'SELECT header FROM images WHERE header NOT LIKE \'%"id":"NAN"%\'')
    results = query(old, "SELECT result FROM studies WHERE result IS NOT NULL")
    for kind, rows in ((ImageRecord, headers), (Assessment, results)):
        for (stored,) in rows:
            kind.model_validate_json(stored, extra="forbid")
    assert len(headers) > 30 and len(results) > 8


def test_stored_json_survives_a_new_renamed_or_dropped_field():
    class Before(Stored):
        scanner: str
        dropped: int

    class After(Stored):
        station: str = Field(validation_alias=AliasChoices("station", "scanner"))
        added: int = 7

    later = After.model_validate_json(Before(scanner="ROOM 1", dropped=1).model_dump_json())
    assert (later.station, later.added) == ("ROOM 1", 7)
    assert issubclass(ImageRecord, Stored) and issubclass(Assessment, Stored)


def test_qido_finds_the_studies_of_the_first_release(upgraded):
    with upgraded.data.ledger.reading() as session:
        studies = session.scalars(select(Study)).all()
        for study in studies:
            assert study.attributes.patient_id == study.patient_id
            assert study.attributes.date == f"{study.study_date:%Y%m%d}"
        held = instances_of(session, [study.id for study in studies])
        assert {one.modality for one in held} >= {"MG", "SR"}
        for one in held:
            keys = {"SOPInstanceUID": one.sop_uid, "SOPClassUID": one.sop_class_uid}
            with one.open(upgraded.data) as file:
                assert dcmread(file).SOPClassUID == one.sop_class_uid
            found = [row.study_id for rows in matching_studies(session, keys) for row in rows]
            assert one.study_id in found


def test_the_first_releases_results_count_under_their_model(upgraded):
    with upgraded.data.ledger.reading() as session:
        graded = session.scalars(select(Study).where(Study.category.is_not(None))).all()
        assert graded and all((s.model, s.image_type) == (s.assessment.model, "2d") for s in graded)
