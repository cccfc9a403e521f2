"""No fault of the node changes a category, and one bad row or folder fails only itself."""

import shutil

import pytest
from sqlalchemy import text

from densa.errors import DensaError
from densa.model_card import CARD_FILE, DEFAULT, WEIGHTS_FILE
from densa.protocol.work import ExamineJob, Outcome
from densa_node.admin import actions
from support.exams import changed, encoded, image, lopsided, rejection_note
from support.rig import QUIET, work_on


def sql(rig, statement):
    with rig.data.ledger.writing() as session:
        result = session.execute(text(statement))
        return result.scalars().all() if result.returns_rows else None


def left_files(rig):
    return [rig.data.spool.path(name) for name in sql(rig, "SELECT file FROM images WHERE id > 2")]


def remove(rig):
    for path in left_files(rig):
        path.unlink()


def garble(rig):
    for path in left_files(rig):
        path.write_bytes(path.read_bytes()[:-9000] + bytes(range(250)) * 36)


def truncate(rig):
    for path in left_files(rig):
        path.write_bytes(path.read_bytes()[:-9000])


def make_unreadable(rig):
    for path in left_files(rig):
        path.unlink()
        path.symlink_to(path.name)  # root reads any mode, but not a link to itself


def kill_workers(rig):
    def die_on_left(lease):
        left = isinstance(lease.job, ExamineJob) and any(i.slot[0] == "L" for i in lease.job.images)
        return Outcome(failure="the worker process crashed") if left else work_on(lease)

    rig.work_on = die_on_left


HARMS = [remove, garble, truncate, make_unreadable, kill_workers]


@pytest.mark.parametrize("harm", HARMS)
def test_a_lost_side_fails_the_study_until_it_is_sent_again(site, pacs, harm):
    site.send(images := lopsided())
    harm(site)
    site.run_with_retries()
    study = site.study()
    assert (study["state"], study["category"], pacs.received) == ("failed", None, [])
    assert study["reason"].endswith("(3 attempts)")
    site.work_on = work_on
    site.send(images)
    site.run()
    assert [category for _, category in pacs.got()] == ["d"]


@pytest.mark.parametrize("harm", HARMS)
def test_a_result_stands_when_reprocessing_fails(site, pacs, harm):
    site.send(lopsided())
    site.run()
    before = site.study()["assessment"]
    harm(site)
    actions.reprocess(site.data, 1, "ann")
    site.run_with_retries()
    assert (site.states(), site.study()["assessment"], len(pacs.received)) == (
        ["failed"],
        before,
        1,
    )


def test_a_file_from_before_checksums_is_not_blamed_for_its_damage(site, pacs):
    site.send(lopsided())
    site.run()
    sql(site, "UPDATE images SET checksum = NULL")
    truncate(site)
    actions.reprocess(site.data, 1, "ann")
    site.run_with_retries()
    assert (site.states(), site.study()["category"], len(pacs.received)) == (["failed"], "d", 1)


def test_files_that_are_away_for_a_moment_cost_only_time(site, pacs):
    site.send(lopsided())
    kept = {path: path.read_bytes() for path in left_files(site)}
    remove(site)
    site.run()
    site.run(after=10)
    for path, content in kept.items():
        path.write_bytes(content)
    site.run(after=QUIET)
    assert [category for _, category in pacs.got()] == ["d"]


def test_a_failure_does_not_keep_a_rejected_result_standing(site, pacs):
    site.send(images := lopsided())
    site.run()
    site.work_on = lambda lease: Outcome(failure="the worker process crashed")
    site.send([rejection_note(images[2:])])
    site.run_with_retries()
    assert [category for _, category in pacs.got()] == ["d", None] and site.states() == ["failed"]


def test_a_lost_image_that_is_not_needed_fails_nothing(site):
    images = lopsided()
    site.send(
        [*images, image(StudyInstanceUID=images[0].StudyInstanceUID, PaddleDescription="SPOT")]
    )
    left_files(site)[-1].unlink()
    site.run_with_retries()
    assert (site.states(), site.study()["category"]) == (["delivered"], "d")


def test_an_instance_number_that_is_no_number_stops_nothing(site):
    odd = [encoded(one) for one in lopsided(InstanceNumber="7777")]
    site.send([content.replace(b"IS\x04\x007777", b"IS\x04\x00NaN ") for content in odd])
    site.restart()
    site.run()
    assert site.states() == ["delivered"]


@pytest.mark.parametrize("damage", ["header = '{'", "header = '[]'"])
def test_a_damaged_row_fails_only_its_study(site, pacs, damage):
    site.send(images := lopsided(PatientID="BAD"), end=False)
    site.send(lopsided(PatientID="GOOD"))
    sql(site, f"UPDATE images SET {damage} WHERE id = 3")
    site.restart()
    site.run_with_retries()
    assert site.states() == ["failed", "delivered"] and "damaged" in site.studies()[0]["reason"]
    site.send(images)
    site.run(after=QUIET)
    assert pacs.got() == [("GOOD", "d"), ("BAD", "d")]


@pytest.mark.parametrize("damage", ["studies SET senders = '['", "images SET exclusion = 'x'"])
def test_a_damaged_column_stops_neither_start_up_nor_the_queue(site, pacs, damage):
    site.send(lopsided(PatientID="BAD"), end=False)
    site.send(lopsided(PatientID="GOOD"))
    sql(site, f"UPDATE {damage} WHERE id = 1")
    site.restart()
    site.run_with_retries()
    assert sql(site, "SELECT state FROM studies ORDER BY id") == ["failed", "delivered"]
    assert pacs.got() == [("GOOD", "d")]


def test_damaged_rows_do_not_keep_a_conflict_from_withdrawing(site, pacs):
    site.send(images := lopsided(PatientID="A"))
    site.run()
    sql(site, "UPDATE images SET header = '{' WHERE id = 1")
    sql(site, "UPDATE studies SET result = 'x'")
    site.send(changed(images, PatientID="B"))
    site.run()
    assert pacs.got() == [("A", "d"), ("A", None)]


def test_a_broken_model_folder_fails_only_itself(site, denser_model):
    site.models.promote(site.models.add(denser_model).name, "ann", force=True)
    broken = shutil.copytree(denser_model, site.models.folder / "broken")
    (broken / CARD_FILE).write_text("{")
    site.restart()
    site.send(lopsided())
    site.run()
    assert site.states() == ["delivered"] and "broken" in site.models.broken()[0]
    (site.models.folder / "denser" / WEIGHTS_FILE).write_bytes(b"")
    site.send(lopsided())
    with pytest.raises(DensaError, match="denser cannot be read"):
        site.run()
    assert not any(model.active for model in site.models.describe())
    assert site.models.roll_back("ann") == DEFAULT
    site.run()
    assert site.states() == ["delivered"] * 2


def test_a_clock_that_is_set_back_stalls_nothing(site, pacs):
    pacs.status = 0xA700
    site.send(lopsided(PatientID="REFUSED"))
    site.run()
    pacs.stop()
    site.send(lopsided(PatientID="WAITING")[:2])
    site.run(after=5)
    pacs.status = 0
    pacs.start()
    site.run(after=-3600)
    site.run(after=QUIET)
    assert site.states() == ["delivered"] * 2
