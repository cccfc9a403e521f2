"""What follows when an exam changes after its first report."""

import pytest
from pydicom import uid

from densa.errors import DensaError
from densa_node.admin import actions
from densa_node.demo.run import summary_of
from support.exams import (
    DENSE,
    changed,
    cited,
    encoded,
    image,
    lopsided,
    presentation_state,
    rejection_note,
    stated,
    uids,
)
from support.rig import QUIET


def categories(pacs):
    return [category for _, category in pacs.got()]


def repeat_of(dataset, density=DENSE, **attributes):
    view = dataset.ImageLaterality, dataset.ViewPosition
    fields = {"StudyInstanceUID": dataset.StudyInstanceUID, "AcquisitionTime": "2300"}
    return image(*view, density, **fields, **attributes)


def promote(rig, folder):
    rig.models.promote(rig.models.add(folder).name, "ann", force=True)


def test_a_superseded_report_is_never_sent(site, pacs):
    pacs.stop()
    images = lopsided()
    for part in (images[:2], images[2:]):
        site.send(part)
        site.run(after=QUIET)
    pacs.start()
    site.run(after=600)
    (report,) = pacs.received
    assert stated(report) == "d" and "PredecessorDocumentsSequence" not in report
    assert site.states() == ["delivered"]


def test_a_report_is_held_while_newer_images_wait(site, pacs):
    images = lopsided()
    site.send(images[:2])
    site.run(after=QUIET, deliver=False)
    site.send([presentation_state(images[0])])
    site.run()
    assert not pacs.received and site.study()["reports"][0]["deliveries"][0]["status"] == "held"
    site.run(after=QUIET)
    assert categories(pacs) == ["a"]


@pytest.mark.parametrize(
    "correction",
    [
        {"PatientName": "ROE^ANN"},
        {"PatientBirthDate": "19800101"},
        {"AccessionNumber": "NEW"},
        {"StudyDate": "20200101"},
        {"StudyDescription": "SCREENING"},
    ],
)
@pytest.mark.parametrize("at_once", [True, False])
def test_a_corrected_header_gets_one_new_report(site, pacs, correction, at_once):
    site.send(images := lopsided())
    site.run()
    corrected = changed(images, **correction)
    for part in [corrected] if at_once else [[one] for one in corrected]:
        site.send(part)
        site.run()
    _, second = pacs.received
    assert all(second.get(key) == value for key, value in correction.items())
    assert "Replaces" in summary_of(second) and stated(second) == "d"
    study = site.study()
    assert (study["patient_name"], study["accession"]) == (
        second.PatientName,
        second.AccessionNumber,
    )
    assert (study["state"], len(study["images"]), len(site.files())) == ("delivered", 4, 4)


def test_an_accession_number_that_is_corrected_slowly_gets_one_new_report(site, pacs):
    site.send(images := lopsided())
    for one in changed(images, AccessionNumber="NEW"):
        site.run(after=QUIET)
        site.send([one])
    site.run(after=QUIET)
    assert [report.AccessionNumber for report in pacs.received] == ["DEMO", "NEW"]


def test_corrected_sides_change_the_breasts(site, pacs):
    site.send(images := lopsided())
    site.run()
    for one in changed(images[:2], ImageLaterality="L") + changed(images[2:], ImageLaterality="R"):
        site.send([one])
        site.run()
    assert ["Right breast: d" in summary_of(report) for report in pacs.received] == [False, True]


def test_a_corrected_picture_is_graded_again(site, pacs):
    images = lopsided()
    site.send(images[:2] + changed(images[2:], PhotometricInterpretation="MONOCHROME1"))
    site.run(after=QUIET)
    site.send(images)
    site.run(after=QUIET)
    assert categories(pacs) == ["a", "d"]


@pytest.mark.parametrize(
    "later",
    [
        lambda images: changed(images, StationName="ROOM 2"),
        lambda images: changed(images, SpecificCharacterSet="ISO_IR 192"),
        lambda images: [repeat_of(images[2])],
        lambda images: [encoded(images[2])[:-9000], encoded(images[3])[:-9000]],
    ],
)
def test_what_changes_nothing_for_a_reader_gets_no_twin(site, pacs, later):
    site.send(images := lopsided())
    site.run()
    site.send(later(images))
    site.run(after=QUIET)
    actions.reprocess(site.data, 1, "ann")
    site.run()
    assert categories(pacs) == ["d"] and site.states() == ["delivered"]
    assert {one["sop_uid"] for one in site.study()["images"] if one["used"]} == uids(images)


@pytest.mark.parametrize("title", ["113001", "113037", "113038"])
@pytest.mark.parametrize("note_first", [False, True])
def test_rejected_images_stop_counting(site, pacs, title, note_first):
    images = lopsided()
    note = [rejection_note(images[2:], title)]
    for part in (note, images) if note_first else (images, note, images):
        site.send(part)
        site.run(after=QUIET)
    assert categories(pacs) == (["a"] if note_first else ["d", "a"])
    assert cited(pacs.received[-1]) == uids(images[:2])


def test_a_note_from_another_study_rejects_a_whole_exam_after_its_purge(site, pacs):
    site.send(images := lopsided(PatientID="A"))
    site.run()
    site.purge()
    site.send([rejection_note(images, "113038", PatientID="B", StudyInstanceUID="1.2")])
    site.run(after=QUIET)
    assert pacs.got() == [("A", "d"), ("A", None)]
    assert site.studies()[0]["reason"] == "taken back by a rejection note"


def test_a_report_is_replaced_when_the_image_that_a_repeat_followed_is_rejected(site, pacs):
    site.send(images := lopsided())
    for later in (repeat := repeat_of(images[2]), rejection_note(images[2:3])):
        site.run(after=QUIET)
        site.send([later])
    site.run(after=QUIET)
    assert [cited(r) for r in pacs.received] == [
        uids(images),
        uids([*images[:2], repeat, images[3]]),
    ]


@pytest.mark.parametrize("late", [repeat_of, presentation_state])
def test_a_result_stands_after_a_purge_and_a_promotion(site, pacs, denser_model, late):
    site.send(images := lopsided())
    site.run()
    before = site.study()["assessment"]
    site.purge()
    promote(site, denser_model)
    site.send([late(images[0])])
    site.run_with_retries()
    study = site.study()
    assert (study["assessment"], study["state"], len(pacs.received)) == (before, "delivered", 1)
    assert ("The result stands" in (study["note"] or "")) == (late is repeat_of)


def test_a_missing_breast_that_cannot_be_added_asks_for_the_whole_exam(site, pacs, denser_model):
    images = lopsided()
    site.send(images[:2])
    site.run(after=QUIET)
    site.purge()
    promote(site, denser_model)
    site.send(images[2:])
    site.run_with_retries()
    assert site.states() == ["failed"] and "send the whole exam again" in site.study()["reason"]
    site.send(images)
    site.run()
    assert categories(pacs) == ["a", "d"] and site.states() == ["delivered"]


def test_a_rejection_that_cannot_be_regraded_withdraws_the_result(site, pacs, denser_model):
    site.send(images := lopsided())
    site.run()
    site.purge()
    promote(site, denser_model)
    site.send([rejection_note(images[3:])])
    site.run_with_retries()
    assert categories(pacs) == ["d", None] and site.states() == ["failed"]


def test_an_exam_that_is_sent_again_after_a_promotion_gets_no_report(site, pacs, denser_model):
    site.send(images := lopsided())
    site.run()
    site.purge()
    promote(site, denser_model)
    site.send(images)
    site.run_with_retries()
    assert (len(pacs.received), len(site.files())) == (1, 4)
    actions.reprocess(site.data, 1, "ann")
    site.run()
    assert "Model denser" in summary_of(pacs.received[1])


def test_an_excluded_image_stays_out_until_it_is_let_in_again(site, pacs):
    site.send(images := lopsided())
    site.run()
    for image_id in (3, 4):
        actions.exclude_image(site.data, 1, image_id, "ann")
    site.run()
    site.send(changed(images, StationName="ROOM 2"))
    site.run(after=QUIET)
    assert categories(pacs) == ["d", "a"]
    for one in site.study()["images"][2:]:
        assert one["reason"] == "excluded by an admin"
        actions.include_image(site.data, 1, one["id"], "ann")
    site.run()
    assert categories(pacs) == ["d", "a", "d"]


def test_a_withdrawal_lasts_until_the_study_is_reprocessed(site, pacs):
    site.send(images := lopsided())
    site.run()
    actions.withdraw(site.data, 1, "ann")
    site.send([repeat_of(images[0])])
    site.run_with_retries()
    assert categories(pacs) == ["d", None] and site.states() == ["withdrawn"]
    with pytest.raises(DensaError, match="not possible for a study that is withdrawn"):
        actions.withdraw(site.data, 1, "ann")
    site.purge()
    actions.reprocess(site.data, 1, "ann")
    site.run()
    assert categories(pacs) == ["d", None, "d"]


def test_by_date_a_successor_stays_in_its_predecessors_study(make_rig, pacs):
    rig, images = make_rig(send_to=[pacs.address], group_by="date"), lopsided()
    for one in images:
        one.StudyInstanceUID = uid.generate_uid()
        rig.send([one])
        rig.run(after=QUIET)
    rig.send(changed(images, StudyDate="20200101"))
    rig.run()
    assert {report.StudyInstanceUID for report in pacs.received} == {images[0].StudyInstanceUID}
    assert pacs.received[-1].StudyDate == "20200101" and rig.states() == ["delivered"]
