import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from densa.dicom.record import ImageRecord, describe, read_record
from densa.dicom.values import item
from densa.errors import UnusableImage
from support.exams import code, encoded, image, modified

pytestmark = pytest.mark.quick

NO_VIEW = {"ViewPosition": None, "ViewCodeSequence": None}
TOMO = uid.BreastTomosynthesisImageStorage
GENERATED = ["DERIVED", "PRIMARY", "TOMOSYNTHESIS", "GENERATED_2D"]


@pytest.mark.parametrize(
    "attributes",
    [
        {"ViewPosition": None},
        {"ViewPosition": None, "ViewCodeSequence": [code("R-10242", "SRT")]},
        {"ViewPosition": "", "ViewCodeSequence": [code("R-10242", "SNM3")]},
        {"ViewPosition": "cc", "ViewCodeSequence": [code("17", "99ACME")]},
        {"ViewPosition": "LCC", "ViewCodeSequence": None, "ImageLaterality": None},
        {"ImageLaterality": None, "Laterality": "L"},
        {**NO_VIEW, "ImageLaterality": None, "SeriesDescription": "Left CC"},
        {**NO_VIEW, "PatientOrientation": "CC", "SOPClassUID": uid.SecondaryCaptureImageStorage},
        {"SOPClassUID": uid.ComputedRadiographyImageStorage},
        {"SeriesDescription": "R MLO"},
        {"SeriesDescription": "MAMMOGRAPHIE DES SEINS, IMAGE"},
        {"ImageType": ["ORIGINAL", "PRIMARY", "POST_CONTRAST", "", "LOW_ENERGY"]},
        {"EstimatedRadiographicMagnificationFactor": 1.073},
        {
            "SOPClassUID": TOMO,
            "ImageType": GENERATED,
            "ImageLaterality": None,
            "SharedFunctionalGroupsSequence": [
                item(FrameAnatomySequence=[item(FrameLaterality="L")])
            ],
        },
    ],
)
def test_side_and_view_are_read_through_the_chain(attributes):
    record = describe(image("L", "CC", **attributes))
    assert (record.side, record.view, record.reason) == ("L", "CC", None)


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"Laterality": "R"}, "contradicts itself about the side"),
        ({"ViewPosition": "RCC"}, "contradicts itself about the side"),
        ({"ViewPosition": "MLO"}, "contradicts itself about the view"),
        ({"ImageLaterality": "B"}, "neither left nor right"),
        ({"ImageLaterality": None}, "does not give the side"),
        (NO_VIEW, "does not give the view"),
        ({"ViewPosition": "ML", "ViewCodeSequence": [code("399260004")]}, "ML view"),
        ({"ViewPosition": None, "ViewCodeSequence": [code("Y-X1770", "SNM3")]}, "XCCL view"),
        ({"ViewPosition": None, "ViewCodeSequence": [code("G-8310", "SRT")]}, "specimen"),
        ({"ViewCodeSequence": modified("399055006")}, "spot compression view"),
        ({"ViewCodeSequence": modified("R-102D6")}, "magnification view"),
        ({"ViewCodeSequence": modified("399197002")}, "rolled view"),
        ({"ViewCodeSequence": modified("unheard-of")}, "modified view"),
        ({"ViewModifierCodeSequence": [code("R-102D7")]}, "spot compression view"),
        ({"PaddleDescription": "7.5CM SPOT"}, "spot compression view"),
        ({"PaddleDescription": "10CM_MAG"}, "magnification view"),
        ({"EstimatedRadiographicMagnificationFactor": 1.8}, "magnification view"),
        ({"ImageType": ["DERIVED", "PRIMARY", "STEREO_MINUS"]}, "biopsy"),
        ({"ImageType": ["DERIVED", "PRIMARY", "POST_CONTRAST", "SUBTRACTION"]}, "recombined"),
        ({"ImageType": ["DERIVED", "PRIMARY", "TOMO_PROJ"]}, "tomosynthesis"),
        ({"SOPClassUID": TOMO}, "tomosynthesis"),
        (
            {
                "SOPClassUID": uid.SecondaryCaptureImageStorage,
                "SeriesDescription": "L CC Tomosynthesis",
            },
            "tomo",
        ),
        ({"NumberOfFrames": 2}, "multi-frame"),
        ({"QualityControlImage": "YES"}, "phantom"),
        ({"QualityControlSubject": "YES"}, "phantom"),
        ({"PresentationIntentType": "FOR PROCESSING"}, "For Processing"),
        ({"SOPClassUID": uid.DigitalMammographyXRayImageStorageForProcessing}, "For Processing"),
        ({"SOPClassUID": uid.CTImageStorage}, "not a mammogram (CT Image)"),
        ({"Modality": "DX"}, "not a mammogram"),
        ({"PhotometricInterpretation": "RGB"}, "greyscale"),
        ({"SOPInstanceUID": "../../etc/passwd"}, "not a valid UID"),
    ],
)
def test_an_image_is_left_out_with_its_reason(attributes, reason):
    assert reason in describe(image("L", "CC", **attributes)).reason


@pytest.mark.parametrize(
    "attributes", [{"ImageType": GENERATED}, {"SeriesDescription": "L CC C-View"}]
)
def test_synthetic_2d_is_recognised(attributes):
    record = describe(image(**attributes))
    assert record.synthetic and record.reason is None


def test_an_object_without_a_study_cannot_be_filed():
    with pytest.raises(UnusableImage, match="StudyInstanceUID"):
        describe(image(StudyInstanceUID=None))


@given(
    sides=st.tuples(*[st.sampled_from([None, "", "L", "R", "B"])] * 2),
    position=st.sampled_from([None, "", "CC", "MLO", "ML", "AP"]),
    coded=st.sampled_from([None, "CC", "MLO", "ML"]),
)
def test_an_image_is_usable_exactly_when_its_attributes_agree(sides, position, coded):
    values = {"CC": "R-10242", "MLO": "399368009", "ML": "R-10224"}
    dataset = image(
        ImageLaterality=sides[0],
        Laterality=sides[1],
        ViewPosition=position,
        ViewCodeSequence=coded and [code(values[coded])],
    )
    record, stated = (
        describe(dataset),
        (set(filter(None, sides)), set(filter(None, (position, coded)))),
    )
    if stated[0] in ({"L"}, {"R"}) and stated[1] in ({"CC"}, {"MLO"}):
        assert ({record.side}, {record.view}, record.reason) == (*stated, None)
    else:
        assert record.reason


@pytest.mark.parametrize("number", [b"NaN ", b"inf ", b"1e99", b"x "])
def test_an_instance_number_that_is_no_number_counts_as_absent(number, tmp_path):
    content = encoded(image(InstanceNumber="7777"))
    stated = b"IS" + len(number).to_bytes(2, "little") + number
    (tmp_path / "odd.dcm").write_bytes(content.replace(b"IS\x04\x007777", stated))
    record = read_record(tmp_path / "odd.dcm")
    assert (record.instance_number, record.reason) == (0, None)
    assert ImageRecord.model_validate_json(record.model_dump_json()) == record
