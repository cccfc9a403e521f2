import re
import time
from datetime import datetime
from io import BytesIO
from pathlib import Path

import highdicom
import pytest
from pydicom import dcmread

from densa.dicom.implementation import IMPLEMENTATION_UID
from densa.dicom.record import describe
from densa.dicom.values import item
from densa.grading.terms import Category
from densa.model_card import DEFAULT
from densa.reports import scorecard, wording
from densa_node.admin import actions
from densa_node.demo.run import summary_of
from support.exams import changed, cited, code, encoded, exam, image, save, uids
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
        r"|Measurement Group\"\)/TEXT \(121106,DCM"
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
        *chances, score = (measurement.value for measurement in group.get_measurements())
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
    assert card.pixel_array[400:900, 500:700].mean() > 20  # the thumbnails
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


ORDER = {
    "SpecificCharacterSet": "ISO_IR 100",
    "AccessionNumber": "A7",
    "TimezoneOffsetFromUTC": "+1245",
    "IssuerOfPatientID": "NORTH",
    "IssuerOfPatientIDQualifiersSequence": [
        item(UniversalEntityID="1.2.3", UniversalEntityIDType="ISO")
    ],
    "IssuerOfAccessionNumberSequence": [item(LocalNamespaceEntityID="RIS")],
    "RequestAttributesSequence": [
        item(
            AccessionNumber="A7",
            RequestedProcedureID="RP1",
            RequestedProcedureDescription="Dépistage",
            RequestedProcedureCodeSequence=[code("24606-6", "LN")],
        )
    ],
}


def test_every_format_carries_the_time_zone_the_issuers_and_the_order(reports_for, tmp_path):
    reports, _ = reports_for(images := exam(**ORDER))
    for name, report in reports.items():
        for keyword in ORDER.keys() - {"RequestAttributesSequence"}:
            assert report[keyword] == images[0][keyword]
        (request,) = report.get("ReferencedRequestSequence") or report.RequestAttributesSequence
        assert all(request[e.tag] == e for e in ORDER["RequestAttributesSequence"][0])
        assert request.IssuerOfAccessionNumberSequence[0].LocalNamespaceEntityID == "RIS"
        stamp = report.ContentDate + report.ContentTime + report.TimezoneOffsetFromUTC
        assert abs(datetime.strptime(stamp, "%Y%m%d%H%M%S.%f%z").timestamp() - time.time()) < 600
        assert "Error" not in run(program("dciodvfy"), *save([report], tmp_path)).stderr, name


def test_reports_of_one_second_are_in_order_by_their_times(make_rig):
    rig = make_rig(destinations=[{"address": "/unused", "reports": ["tid1500-text"]}])
    rig.send(exam())
    rig.run(deliver=False)
    for act in (actions.withdraw, actions.reprocess) * 2:
        act(rig.data, 1, "ann")
        rig.run(deliver=False)
    times = [report.SeriesDate + report.SeriesTime for report in rig.reports()]
    assert len(times) > 2 and times == sorted(set(times))


def test_an_order_that_the_archive_has_replaced_is_not_cited(reports_for):
    report = reports_for(exam(**ORDER | {"AccessionNumber": "B8"}))[0]["tid1500"]
    (request,) = report.ReferencedRequestSequence
    assert (request.AccessionNumber, request.RequestedProcedureID) == ("B8", "")


def test_a_corrected_order_gets_a_new_report(rig):
    rig.send(images := exam(**ORDER))
    rig.run()
    rig.send(changed(images, IssuerOfAccessionNumberSequence=[item(LocalNamespaceEntityID="NEW")]))
    rig.run(after=31)
    issuers = [r.IssuerOfAccessionNumberSequence[0].LocalNamespaceEntityID for r in rig.reports()]
    assert issuers == ["RIS", "NEW"]


def test_each_installation_has_its_own_device_uid(make_rig, tmp_path):
    observers = []
    for name in ("north", "south", "north"):
        rig = make_rig(data_dir=tmp_path / name)
        rig.send(exam())
        rig.run()
        report = rig.reports()[-1]
        assert report.file_meta.ImplementationClassUID == IMPLEMENTATION_UID
        assert report.DeviceUID in [entry.get("UID") for entry in report.ContentSequence]
        observers.append(report.DeviceUID)
    assert observers[0] == observers[2] != observers[1]


def test_dsr2html_labels_each_value(reports_for, tmp_path):
    page = run(dcmtk("dsr2html"), *save([reports_for(exam())[0]["tid1500"]], tmp_path)).stdout
    assert len(re.findall(r"<b>Probability of category d:</b>", page)) == 3


def test_the_scorecard_hangs_the_views_back_to_back(reports_for):
    images = exam()
    for mirrored in images[1:3]:
        mirrored.PixelData = mirrored.pixel_array[:, ::-1].tobytes()
    picture = reports_for(images)[0]["scorecard"].pixel_array
    for rows in (slice(470, 560), slice(760, 850)):
        assert min(picture[rows, 570:595].mean(), picture[rows, 605:630].mean()) > 50
        assert max(picture[rows, 375:400].mean(), picture[rows, 800:825].mean()) < 10


def test_the_scorecard_names_patient_and_times_and_says_probability(reports_for, monkeypatch):
    written, write = [], scorecard._Card.write

    def recording(card, x, y, words, *more):
        written.append(words)
        write(card, x, y, words, *more)

    monkeypatch.setattr(scorecard._Card, "write", recording)
    card = reports_for(exam(PatientID="P-77", StudyDate="20260304"))[0]["scorecard"]
    text = " ".join(written)
    assert re.search(r"Patient ID P-77 +Study date 2026-03-04 +Issued \d{4}-", text)
    assert "d: probability" in text and card.BurnedInAnnotation == "YES"
