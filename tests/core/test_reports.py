import re
from io import BytesIO
from pathlib import Path

import highdicom
import pytest
from pydicom import dcmread

from densa.dicom.record import describe
from densa.grading.terms import Category
from densa.model_card import DEFAULT
from densa.reports import wording
from densa_node.admin import actions
from densa_node.demo.run import summary_of
from support.exams import cited, encoded, exam, image, save, uids
from support.peers import dcmtk, missing, program, run

PIXELMED = Path("/usr/share/java/pixelmed.jar")
EXPECTED = {
    "dciodvfy": [
        r"\w+",  # the name of the IOD
        r"Warning - Unrecognized defined term <99DENSA> .*",
        r"Warning - CodingSchemeDesignator is deprecated - .*<SRT>.*",
    ],
    "dsrdump": [r"W: Check for template constraints not yet supported"],
    "pixelmed": [
        r"Found .*|.* [Vv]alidation [Cc]omplete",
        # The validator's own mistakes: DCMTK refuses CONTAINS there, and its copy has two spaces.
        r"Error: Template 4007 .*: .* expected CONTAINS - found HAS PROPERTIES",
        r'Warning: .*\(111024,DCM,"Failed Analyses"\).*[Mm]eaning.*',
        # Extensions: the calculated category, the qualitative evaluations, the summary in words.
        r"Warning: .*(NUM \(CATEGORY,99DENSA|Measurement Group\"\)/CODE \((129715009|BORDERLINE)"
        r"|CONTAINER \(121111,DCM).*: Content Item not in template",
    ],
}
EVERY_FORMAT = [
    {"name": "sct", "reports": ["tid1500", "tid1500-text", "cad-sr", "scorecard"]},
    {"name": "srt", "reports": ["cad-sr"], "codes": "srt"},
]


def complaints(path):
    outputs = {"dciodvfy": run(program("dciodvfy"), path).stderr}
    if dcmread(path).Modality != "OT":
        outputs["dsrdump"] = run(dcmtk("dsrdump"), path).stderr
        limits = [f"-Djdk.xml.xpath{name}Limit=0" for name in ("TotalOp", "ExprOp", "ExprGrp")]
        jar = PIXELMED if PIXELMED.exists() else missing("PixelMed (libpixelmed-java)")
        java = program("java"), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", *limits, "-cp", jar
        flags = "-donotmatchcase", "-checkcontentitemorder", "-checktemplateid"
        done = run(*java, "com.pixelmed.validate.DicomSRValidator", *flags, path)
        outputs["pixelmed"] = done.stdout + done.stderr
        assert "Root Template Validation Complete" in done.stdout
    return [
        f"{tool}: {line}"
        for tool, output in outputs.items()
        for line in output.splitlines()
        if not any(re.fullmatch(pattern, line) for pattern in EXPECTED[tool])
    ]


@pytest.fixture
def reports_for(make_rig, tmp_path):
    def build(*transfers):
        places = [{"address": str(tmp_path), "not_assessed": True} | more for more in EVERY_FORMAT]
        rig = make_rig(destinations=places)
        for datasets in transfers:
            rig.send(datasets)
            rig.run(after=31, deliver=False)
        names = [report["format"] for report in rig.study()["reports"]]
        return dict(zip(names, rig.reports(), strict=True)), rig.study()

    return build


def damaged(dataset):
    return encoded(dataset)[:-9000]


def with_a_predecessor():
    images = exam()
    return images[:1], images[1:]


def partly_failed():
    *sound, last = exam()
    return [[*sound, damaged(last)]]


@pytest.mark.parametrize(
    ("transfers", "formats", "analyses"),
    [
        (with_a_predecessor, "tid1500 cad-sr cad-sr-srt scorecard", "Succeeded"),
        (partly_failed, "cad-sr", "Partially Succeeded"),
        (lambda: [[damaged(image())]], "cad-sr", "Failed"),
        (lambda: [[image(PaddleDescription="SPOT")]], "tid1500 cad-sr scorecard", "Not Attempted"),
    ],
)
def test_validators_accept_every_form(reports_for, tmp_path, transfers, formats, analyses):
    reports, _ = reports_for(*transfers())
    assert reports["cad-sr"].ContentSequence[4].ConceptCodeSequence[0].CodeMeaning == analyses
    for name in formats.split():
        assert complaints(*save([reports[name]], tmp_path)) == [], name


def test_tid1500_reads_back_with_highdicom(reports_for):
    reports, study = reports_for(images := exam())
    result, report = study["assessment"], highdicom.sr.srread(BytesIO(encoded(reports["tid1500"])))
    groups = report.content.get_image_measurement_groups()
    for group, grade, count in zip(
        groups, [result, *result["breasts"].values()], (4, 2, 2), strict=True
    ):
        evaluation = group.get_qualitative_evaluations()[0]
        assert evaluation.value.value == wording.COMPOSITIONS[Category(grade["category"])].sct
        score, *chances = (measurement.value for measurement in group.get_measurements())
        assert score == grade["score"]
        assert chances == pytest.approx([100 * p for p in grade["probabilities"]], abs=0.051)
        assert len(group.source_images) == count
    assert [group.finding_sites[0].laterality.meaning for group in groups] == [
        "Bilateral",
        "Right",
        "Left",
    ]
    assert (report.VerificationFlag, cited(report)) == ("UNVERIFIED", uids(images))


def test_the_text_variant_differs_in_its_title_alone(reports_for, tmp_path):
    reports, _ = reports_for(exam())
    text = reports["tid1500-text"]
    assert text.ConceptNameCodeSequence[0].CodeMeaning == "Breast Density Report"
    assert summary_of(text) == summary_of(reports["tid1500"])
    # PixelMed follows a template only under a title that it knows.
    text.ConceptNameCodeSequence = reports["tid1500"].ConceptNameCodeSequence
    assert complaints(*save([text], tmp_path)) == []


def test_dsr2html_leads_with_the_result(reports_for, tmp_path):
    reports, study = reports_for(exam())
    page = run(dcmtk("dsr2html"), *save([reports["tid1500"]], tmp_path)).stdout
    top = page[: page.index("Imaging Measurements")]
    for words in (
        f"BI-RADS density {study['category']}",
        wording.MQSA[study["category"]],
        "unverified",
        DEFAULT,
    ):
        assert words in top


def test_a_study_that_was_not_assessed_has_no_category_in_any_format(reports_for):
    reports, _ = reports_for([image(BreastImplantPresent="YES")])
    assert "not assessed: implant" in summary_of(reports["tid1500"])
    for report in reports.values():
        codes = {e.value for e in report.iterall() if e.keyword == "CodeValue"}
        assert not codes & {code for term in wording.COMPOSITIONS.values() for code in term}


def test_legacy_codes_replace_every_snomed_code(reports_for):
    reports, _ = reports_for(exam())
    for name, used, unused in (("cad-sr", "SCT", "SRT"), ("cad-sr-srt", "SRT", "SCT")):
        schemes = {
            e.value for e in reports[name].iterall() if e.keyword == "CodingSchemeDesignator"
        }
        assert used in schemes and unused not in schemes


def test_the_scorecard_cannot_pass_for_a_mammogram(reports_for):
    card = reports_for(images := exam())[0]["scorecard"]
    assert (card.PatientID, card.StudyInstanceUID) == (
        images[0].PatientID,
        images[0].StudyInstanceUID,
    )
    assert card.Modality == "OT" and "ViewPosition" not in card
    assert card.pixel_array[640:860, 80:580].mean() > 20  # the thumbnails
    assert describe(card).own
    card.Manufacturer, card.Modality = "A PACS that rewrites headers", "MG"
    assert describe(card).reason


def test_gaps_in_the_header_give_a_report_all_the_same(reports_for, tmp_path):
    gaps = dict.fromkeys(("AccessionNumber", "StudyID", "StudyDate", "PatientName"))
    reports, _ = reports_for(
        exam(PatientSex="U", PatientBirthDate="00000000", StudyTime="99", **gaps)
    )
    for report in reports.values():
        assert (report.PatientSex, report.PatientBirthDate, report.AccessionNumber) == ("", "", "")
        assert "Error" not in run(program("dciodvfy"), *save([report], tmp_path)).stderr


@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        ("ISO_IR 100", "Müller^Zoë"),
        ("ISO_IR 144", "Иванова^Анна"),
        (["", "ISO 2022 IR 87"], "Yamada^Hanako=山田^花子=やまだ^はなこ"),
        (["", "ISO 2022 IR 149"], "Hong^Gildong=洪^吉洞"),
        ("ISO_IR 192", "Nguyễn^Thị"),
        (None, "Undeclared^Zoë"),
    ],
)
def test_names_are_unchanged(reports_for, character_set, name):
    source = encoded(
        image(SpecificCharacterSet=character_set, PatientName=name, IssuerOfPatientID="X")
    )
    original = dcmread(BytesIO(source)).get_item("PatientName").value
    for report in reports_for([source])[0].values():
        assert report.get_item("PatientName").value == original
        assert (report.PatientName, report.IssuerOfPatientID) == (name, "X")
        assert all(
            e.value.isascii() for e in report.iterall() if e.keyword in ("TextValue", "CodeMeaning")
        )


@pytest.mark.parametrize("form", ["tid1500", "scorecard"])
def test_validators_accept_a_withdrawal_and_its_rejection_note(make_rig, tmp_path, form):
    (out := tmp_path / "out").mkdir()
    rig = make_rig(
        destinations=[{"address": str(out), "reports": [form], "reject_superseded": True}]
    )
    rig.send(exam())
    rig.run()
    actions.withdraw(rig.data, 1, "ann")
    note, withdrawal = rig.reports()[-2:]
    assert (note.Modality, withdrawal.InstanceNumber) == ("KO", 2)
    for path in save([note, withdrawal], tmp_path):
        assert complaints(path) == []
