"""Which image is graded, when only an unusual place in the header tells the images apart."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from densa.dicom.image_rules import ImageRule
from densa.dicom.record import ImageRecord, describe, read_record
from densa.dicom.values import item
from densa.errors import DensaError
from densa.grading.assembly import Copy, Exclusion, assemble
from densa.grading.selection import choose_views
from densa.settings import load_settings
from support.exams import code, exam, image, save

pytestmark = pytest.mark.quick

NO_POSITION = {"ViewPosition": None, "ViewCodeSequence": None, "ImageLaterality": None}
SLICE = {
    "ImageType": ["DERIVED", "PRIMARY"],
    "VolumetricProperties": "VOLUME",
    "ConcatenationUID": "1.2.3",
    "TomoClass": "TOMOSYNTHESIS",
    "AcquisitionDeviceProcessingDescription": "TOMO L MAMMOGRAPHY,CC",
}
PLATE = {"Modality": "CR", "SOPClassUID": uid.ComputedRadiographyImageStorage}


def left_cc(rules=(), private=None, **attributes):
    dataset = image("L", "CC", **attributes)
    if private:
        group, creator, offset, value = private
        dataset.private_block(group, creator, create=True).add_new(offset, "LO", value)
    return describe(dataset, [ImageRule(**rule) for rule in rules])


def ge(label):
    return {"private": (0x0045, "GEMS_SENO_02", 0x1B, label)}


SPECIAL = [
    *(({keyword: value}, "tomosynthesis") for keyword, value in [*SLICE.items()][1:]),
    ({"ImageType": ["DERIVED", "PRIMARY", "VOLUME", "NONE"]}, "tomosynthesis"),
    ({"SeriesDescription": "ROUTINE3D_VOL_LCC"}, "tomosynthesis"),
    ({"SeriesDescription": "L CC Tomosynthesis Projection"}, "tomosynthesis"),
    ({"PaddleDescription": "7.5CM SPTMAG"}, "spot"),
    ({"PaddleDescription": "SmallSpotPaddle"}, "spot"),
    ({"PaddleDescription": "15CMMAG"}, "magnification"),
    ({"PaddleDescription": "10CM LOC PERF"}, "biopsy"),
    ({"PaddleDescription": "5X5 BX"}, "biopsy"),
    ({"XRay3DAcquisitionSequence": [item(PaddleDescription="10cm Spot")]}, "spot"),
    (
        {"XRay3DAcquisitionSequence": [item(EstimatedRadiographicMagnificationFactor=1.8)]},
        "magnification",
    ),
    ({"ViewPosition": "CC SPOT"}, "spot"),
    ({"ViewPosition": "LMCC"}, "magnification"),
    ({"ViewPosition": "CCRL"}, "special view"),
    ({"ViewPosition": "CC_BIOPSY"}, "biopsy"),
    ({"SeriesDescription": "CESM_PROC_LSCC"}, "spot"),
    ({"SeriesDescription": "L M CC"}, "magnification"),
    ({"SeriesDescription": "left cc magnified"}, "magnification"),
    ({"SeriesDescription": "L CC Stereo Scout"}, "biopsy"),
    ({"SeriesDescription": "L CC TAN"}, "special view"),
    ({"SeriesDescription": "Specimen"}, "specimen"),
    ({"SeriesDescription": "Biopsy with specimen"}, "biopsy"),
    ({"SeriesDescription": "Phantom", "StudyDescription": "Phantom"}, "phantom"),
    ({"ProtocolName": "L CC Spot"}, "spot"),
    ({"ImageComments": "LCC mag"}, "magnification"),
    ({"ViewName": "LSCC"}, "spot"),
    ({"AcquisitionDeviceProcessingDescription": "L MAMMOGRAPHY,CC MAG"}, "magnification"),
    (ge("LMSCC"), "spot"),
    (ge("LMCC"), "magnification"),
]
DOUBTFUL = [
    {"ProtocolName": "STEREO"},
    {"ProtocolName": "R MLO Spot"},
    {"PerformedProcedureStepDescription": "Recall: L CC spot"},
    {"ImageComments": "spot over the palpable area"},
    {"PerformedProcedureStepDescription": "Magnification views"},
    {"SeriesDescription": "Tomosynthesis"},
    {"SeriesDescription": "L XCCL"},
    {"SeriesDescription": "R CC"},
    {"SeriesDescription": "CC, MLO and spot views"},
    {"SeriesDescription": "Biopsy and specimen", "StudyDescription": "Biopsy and specimen"},
    {"SliceLocation": 14},
    {"DistanceSourceToDetector": 660, "DistanceSourceToPatient": 367},
    {"private": (0x0019, "ANY VENDOR", 0x87, "LMCC")},
]
COPIES = [
    {"ImageType": ["DERIVED", "SECONDARY"], "BurnedInAnnotation": "YES"},
    {"ImageType": ["DERIVED", "SECONDARY"]},
    {"BurnedInAnnotation": "YES"},
    {"SeriesDescription": "Key images"},
    {"SOPClassUID": uid.SecondaryCaptureImageStorage},
]
PLAIN = [
    {"ImageType": ["DERIVED", "PRIMARY", "TOMO_2D", "LEFT"]},
    {"ImageType": ["DERIVED", "PRIMARY", "TOMO_2D"], "SeriesDescription": "L-CC Tomo"},
    {"SeriesDescription": "L CC ComboHD", "ProtocolName": "L CC ComboHD"},
    {"SeriesDescription": "Screening with tomosynthesis"},
    {"SeriesDescription": "MAMMO TOMO BILAT", "StudyDescription": "MAMMO TOMO BILAT"},
    {"SeriesDescription": "L CC R2 CAD, IMAGE 1"},
    {"StudyDescription": "Stereotactic biopsy with specimen radiograph"},
    {"ProtocolName": "R MLO"},
    {"PaddleDescription": "24X29 FAST"},
    {"PaddleDescription": "SMALL BREAST IMAGING"},
    {"DistanceSourceToDetector": 700, "DistanceSourceToPatient": 652},
    {"Modality": None, "ImageType": None, "PresentationIntentType": None},
    {**PLATE, "BodyPartExamined": "BREAST", "ViewCodeSequence": None},
    {**PLATE, "AnatomicRegionSequence": [code("T-04000", "SRT")]},
    {"PhotometricInterpretation": "monochrome2"},
    ge("LCC"),
]


@pytest.mark.parametrize(("attributes", "reason"), SPECIAL)
def test_a_special_image_is_left_out_wherever_the_header_says_so(attributes, reason):
    assert reason in left_cc(**attributes).reason


@pytest.mark.parametrize("attributes", DOUBTFUL)
def test_a_doubtful_image_is_graded_only_for_want_of_another(attributes):
    record = left_cc(**attributes)
    assert (record.doubtful, record.reason) == (True, None)
    others = [
        describe(one) for one in exam() if (one.ImageLaterality, one.ViewPosition) != ("L", "CC")
    ]
    selection = choose_views([*others, record])
    assert selection.chosen["L", "CC"] is record and not selection.is_complete


@pytest.mark.parametrize("attributes", PLAIN)
def test_a_plain_view_raises_no_doubt(attributes):
    record = left_cc(**attributes)
    assert (record.slot, record.reason, record.mammography) == (("L", "CC"), None, True)
    assert not (record.doubtful or record.synthetic or record.is_copy or record.partial)


@given(
    plain=st.sampled_from(PLAIN),
    later=st.lists(
        st.sampled_from([*(one for one, _ in SPECIAL), *DOUBTFUL, *COPIES]), min_size=1, max_size=4
    ),
    random=st.randoms(),
)
def test_no_later_special_image_or_copy_displaces_a_plain_view(plain, later, random):
    first = left_cc(**plain, AcquisitionTime="0900")
    records = [first, *(left_cc(**one, AcquisitionTime="0910") for one in later)]
    random.shuffle(records)
    assert choose_views(records).chosen == {("L", "CC"): first}


@pytest.mark.parametrize(
    "attributes",
    [
        {"AcquisitionDeviceProcessingDescription": "L MAMMOGRAPHY,CC"},
        {"SeriesDescription": "CC_L"},
        {"SeriesDescription": "Cranio-caudal, left breast"},
        {"ProtocolName": "LCC"},
        {"ImageComments": "Lt CC"},
        {"ViewName": "L-CC"},
        {"ViewPosition": "CRANIOCAUDAL", "ImageType": ["DERIVED", "PRIMARY", "", "LEFT"]},
        {"ViewPosition": "CC", "BodyPartExamined": "LEFT BREAST"},
        {"ViewPosition": "CC", "AnatomicRegionSequence": [code("T-04030", "SRT")]},
        {"ViewPosition": "LEFT", "SeriesDescription": "CC"},
        {"ViewCodeSequence": [item(CodeValue="7", CodeMeaning="left cranio-caudal")]},
        ge("LCC"),
    ],
)
def test_side_and_view_are_found_in_unusual_places(attributes):
    record = left_cc(**NO_POSITION | attributes)
    assert (record.slot, record.reason, record.doubtful) == (("L", "CC"), None, False)


@pytest.mark.parametrize(
    ("label", "side", "view", "reason"),
    [
        ("LMLO", "L", "MLO", None),
        ("RMLO", "R", "MLO", None),
        ("RMLOID", "R", "MLO", None),
        ("RMMLO", "R", "MLO", "magnification view"),
        ("RSMLO", "R", "MLO", "spot compression view"),
        ("RML", "R", None, "ML view"),
        ("LLM", "L", None, "LM view"),
        ("LLMO", "L", None, "LMO view"),
        ("RSIO", "R", None, "SIO view"),
        ("R CC S-View", "R", "CC", None),
        ("CC and MLO, left", None, None, "the header does not give the view"),
        ("Left and right CC", None, None, "the header does not give the view"),
    ],
)
def test_labels_that_look_alike_are_told_apart(label, side, view, reason):
    record = left_cc(**NO_POSITION, SeriesDescription=label)
    assert (record.side, record.view, record.reason) == (side, view, reason)


@pytest.mark.parametrize(
    "attributes",
    [
        {**PLATE, "BodyPartExamined": "CHEST"},
        {"Modality": None, "SOPClassUID": uid.DigitalXRayImageStorageForPresentation},
        {"Modality": "US", "BodyPartExamined": "BREAST"},
    ],
)
def test_other_radiographs_stay_out(attributes):
    record = left_cc(**attributes)
    assert "not a mammogram" in record.reason and not record.mammography


def test_a_synthetic_image_may_carry_the_attributes_of_its_slices():
    record = left_cc(
        **SLICE | {"ImageType": ["DERIVED", "PRIMARY", "TOMOSYNTHESIS", "GENERATED_2D"]}
    )
    assert record.synthetic and record.reason is None


def test_a_stack_of_one_view_is_taken_for_slices():
    plain = left_cc(AcquisitionTime="0900")
    stack = [left_cc(SeriesInstanceUID="1.2.3", AcquisitionTime="0910") for _ in range(7)]
    assert choose_views([plain, *stack]).chosen == {("L", "CC"): plain}
    assert not choose_views(stack).chosen
    assert choose_views(stack[:6]).chosen


@pytest.mark.parametrize("value", ["LMCC", "LMCC "])
def test_a_vendors_label_is_read_in_implicit_vr(value, tmp_path):
    dataset = image()
    dataset.add_new(0x0045_101B, "LO", value)
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    assert read_record(*save([dataset], tmp_path)).reason == "magnification view"


def test_one_image_of_a_man_leaves_the_exam_without_a_category_until_it_is_taken_out():
    copies = [Copy(record=describe(one)) for one in exam()]
    stray = Copy(record=left_cc(PatientSex="M"))
    selection = assemble([*copies, stray]).selection
    assert not selection.chosen and all("male" in why for why in selection.reasons.values())
    rejected = stray.model_copy(update={"exclusion": Exclusion.REJECTED})
    assert assemble([*copies, rejected]).selection.is_complete


@pytest.mark.parametrize(
    ("rule", "attributes", "reason"),
    [
        (("PaddleDescription", ["K7", "K9"], "spot"), {"PaddleDescription": "k9 flex"}, "spot"),
        (("PaddleDescription", "K7", "spot"), {"PaddleDescription": "K70"}, None),
        (("PaddleDescription", "a.*", "spot"), {"PaddleDescription": "abc"}, None),
        (("(0021,1001)", "Z", "Special view"), {"private": (0x21, "ACME", 1, "Z")}, "special"),
        (("SeriesDescription", "Mag. Weber", "nothing"), {"SeriesDescription": "Mag. Weber"}, None),
        (("TomoClass", "TOMOSYNTHESIS", "2d"), {"TomoClass": "TOMOSYNTHESIS"}, None),
        (("ViewPosition", "FACE", "cc"), {"ViewPosition": "FACE", "ViewCodeSequence": None}, None),
        (
            ("ImageComments", "links", "left"),
            {"ImageLaterality": None, "ImageComments": "Links"},
            None,
        ),
    ],
)
def test_a_site_extends_the_table(rule, attributes, reason):
    record = left_cc([dict(zip(("attribute", "words", "means"), rule, strict=True))], **attributes)
    assert (
        reason in record.reason if reason else (record.reason, record.slot) == (None, ("L", "CC"))
    )


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('attribute = "Padle"\nwords = ["x"]\nmeans = "spot"', "Padle is neither"),
        ('attribute = "ViewName"\nwords = [" "]\nmeans = "spot"', "a word is empty"),
        ('attribute = "ViewName"\nwords = ["x"]\nmeans = "blur"', "'magnification'"),
        ('attribute = "(7E01,1001)"\nwords = ["x"]\nmeans = "spot"', "are not read"),
    ],
)
def test_a_wrong_rule_is_named(line, complaint, tmp_path):
    (path := tmp_path / "densa.toml").write_text(f"[[image_rules]]\n{line}")
    with pytest.raises(DensaError, match=complaint):
        load_settings(path)


def test_a_record_of_the_first_release_keeps_its_rank_and_equals_a_new_one():
    new = left_cc(SOPClassUID=uid.SecondaryCaptureImageStorage, ImageType=["DERIVED", "SECONDARY"])
    stored = new.model_dump_json(exclude={"mammography", "is_copy", "secondary"})
    old = ImageRecord.model_validate_json(stored)
    assert old.is_copy and old.mammography and new.is_same_as(old)
    of_a_man = left_cc(PatientSex="M").model_dump_json(exclude={"male"})
    assert ImageRecord.model_validate_json(of_a_man).male
