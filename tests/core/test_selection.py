import pytest
from hypothesis import given
from hypothesis import strategies as st

from densa.dicom.patient import Patient
from densa.dicom.record import ImageRecord
from densa.grading.selection import IMPLANT, choose_views
from densa.grading.terms import Side, View

pytestmark = pytest.mark.quick


def record(number, side="L", view="CC", **fields):
    uids = {"study_uid": "1", "series_uid": "1.1", "sop_class_uid": "1.2"}
    return ImageRecord(
        patient=Patient(id="P"), sop_uid=f"1.{number}", side=side, view=view, **uids, **fields
    )


def chosen(*records):
    return [image.sop_uid for image in choose_views(records).chosen.values()]


def test_the_latest_repeat_wins():
    assert chosen(record(2, acquired="0900"), record(1, acquired="0905")) == ["1.1"]


def test_a_whole_view_beats_a_tile_and_an_original_its_lossy_copy():
    assert chosen(record(1), record(2, partial=True, acquired="1")) == ["1.1"]
    assert chosen(record(1), record(2, lossy=True)) == ["1.1"]


def test_a_later_screen_save_does_not_displace_the_original():
    saved = record(2, acquired="1").model_copy(update={"is_copy": True})
    assert chosen(record(1), saved) == ["1.1"]


def test_synthetic_2d_is_used_only_without_2d():
    synthetic = record(2, synthetic=True, acquired="1")
    assert chosen(record(1), synthetic) == ["1.1"]
    assert chosen(record(1, reason="broken"), synthetic) == ["1.2"]


def test_an_implant_leaves_only_displaced_views_of_that_breast():
    records = [record(1, implant=True), record(2, view="MLO"), record(3, side="R")]
    assert choose_views(records).reasons == {"1.1": IMPLANT, "1.2": IMPLANT}
    assert chosen(*records, record(4, implant=True, implant_displaced=True)) == ["1.3", "1.4"]


FLAGS = dict.fromkeys(
    ("synthetic", "partial", "lossy", "implant", "implant_displaced"), st.booleans()
)
EXAMS = st.lists(
    st.fixed_dictionaries(
        {"side": st.sampled_from(Side), "view": st.sampled_from(View)},
        optional={"acquired": st.sampled_from(["1", "2"]), "reason": st.just("x"), **FLAGS},
    ),
    max_size=12,
)


@given(EXAMS, st.randoms())
def test_order_does_not_matter_and_every_image_is_used_or_has_a_reason(exam, random):
    records = [record(number, **fields) for number, fields in enumerate(exam)]
    selection = choose_views(records)
    assert choose_views(random.sample(records, len(records))) == selection
    assert sorted([*chosen(*records), *selection.reasons]) == sorted(r.sop_uid for r in records)
    for slot, image in selection.chosen.items():
        assert image.slot == slot and not image.reason
        assert image.implant_displaced or not any(
            r.implant for r in records if r.side == image.side
        )
