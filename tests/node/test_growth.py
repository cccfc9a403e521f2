"""The work for one image or one claim must not grow with the study or the queue.

It is counted in steps of SQLite's virtual machine, which unlike time are the same in every run.
"""

from contextlib import contextmanager

import pytest
from sqlalchemy import insert, select, text

from densa_node.admin import actions
from densa_node.storage.rows import Image, Study
from densa_node.workflow.exams import MOST_FOR_COMPLETE
from support.exams import exam, presentation_state
from support.rig import QUIET, WORKER, work_on

pytestmark = pytest.mark.quick


@contextmanager
def counting(rig):
    steps = []
    with rig.data.ledger.writing() as session:
        connection = session.connection().connection.driver_connection
    connection.set_progress_handler(lambda: steps.append(1), 10)
    yield steps
    connection.set_progress_handler(None, 0)


def copy_first(rig, table, changes):
    """Add a copy of the table's first row for each set of changes."""
    with rig.data.ledger.writing() as session:
        first = session.execute(select(table.__table__).limit(1)).mappings().one()
        session.execute(insert(table.__table__), [{**first, "id": None, **one} for one in changes])


@pytest.mark.parametrize("examined", [False, True])
def test_a_claim_costs_the_same_in_a_long_queue(make_rig, tmp_path, examined):
    def steps_with(count):
        rig, numbers = make_rig(data_dir=tmp_path / str(count)), range(2, count + 2)
        rig.send(exam())
        if examined:
            lease = rig.queue.claim(WORKER)
            rig.queue.finish(lease.id, work_on(lease))
        copy_first(rig, Study, [{"id": n, "patient_id": f"P{n}"} for n in numbers])
        copy_first(
            rig, Image, [{"study_id": n, "file": f"{n}", "sop_uid": f"{n}"} for n in numbers]
        )
        with counting(rig) as steps:
            assert len(rig.queue.claim(WORKER).job.images) == 4
        return len(steps)

    assert steps_with(2000) < 1.2 * steps_with(20)


def test_an_image_costs_the_same_in_a_large_study(rig):
    images = exam()
    rig.send(images[:1])

    def steps_with_more(name, count):
        copy_first(rig, Image, [{"file": None, "sop_uid": f"{name}{n}"} for n in range(count)])
        with counting(rig) as steps:
            rig.send([presentation_state(images[0])])
        return len(steps)

    assert 1.2 * steps_with_more("a", MOST_FOR_COMPLETE) > steps_with_more("b", 2000)


def test_a_large_study_is_graded_after_its_quiet_time(rig):
    images = exam()
    rig.send([*images, *(presentation_state(images[0]) for _ in range(MOST_FOR_COMPLETE))])
    rig.run()
    assert rig.states() == ["waiting"]
    rig.run(after=QUIET)
    assert rig.study()["category"] == "d"


def test_a_study_knows_whether_an_image_of_it_is_pending(rig):
    def marked():
        with rig.data.ledger.reading() as session:
            return session.scalar(select(Study.unexamined))

    rig.send(exam())
    assert marked()
    rig.run()
    assert not marked()
    actions.reprocess(rig.data, 1, "test")
    for left in (3, 0):
        assert marked()
        with rig.data.ledger.writing() as session:
            session.execute(text(f"DELETE FROM images WHERE id > {left}"))
    assert not marked()
