"""The manual's tables and examples, held against the code."""

import os
import re
import shlex
import sys
import tomllib
from io import BytesIO

import pytest
from pydicom import dcmread
from typer.main import get_command
from typer.testing import CliRunner

from densa import cli
from densa.dicom.eligibility import PRESENTATION_CLASSES
from densa.dicom.record import describe
from densa.dicom.syntaxes import LOSSLESS, LOSSY
from densa.grading.terms import ReportFormat
from densa.protocol.work import IssuedReport
from densa.reports.build import build_rejection_note
from densa.reports.study_table import COLUMNS
from densa.reports.wording import COMPOSITIONS
from densa.settings import Destination, Settings, Tls, load_settings
from densa_node.admin.problems import SUMMARIES, Kind
from densa_node.dimse import listener
from densa_node.storage import spool
from densa_node.web.dicomweb.matching import MATCHING_KEYS
from densa_worker.imaging.decoding import DECODED
from support.exams import exam, save
from support.peers import ROOT, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def table(heading, page="conformance"):
    section = (ROOT / f"docs/{page}.md").read_text().split(f"# {heading}\n")[1].split("\n#")[0]
    rows = [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("|")]
    return rows[2:]


def blocks(language):
    return [
        block
        for page in PAGES
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
    ]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text().lower(), re.M)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}


def test_the_conformance_statement_lists_what_is_accepted():
    assert table("Classes that are assessed") == [[c.name, c] for c in sorted(PRESENTATION_CLASSES)]
    syntaxes = *LOSSLESS, *LOSSY
    assert table("Transfer syntaxes that are decoded") == [[s.name, s] for s in syntaxes]
    assert set(syntaxes) <= DECODED and "1.2.840.10008.1.20.1" not in listener.SOP_CLASSES
    statuses = [int(row[0], 16) for row in table("C-STORE statuses")]
    assert statuses == [0, spool.OUT_OF_RESOURCES, spool.CANNOT_UNDERSTAND]
    assert table("DICOMweb") == [[level, ", ".join(keys)] for level, keys in MATCHING_KEYS.items()]


def test_the_conformance_statement_lists_what_is_created(make_rig):
    every = {"address": "/unused", "reports": ["tid1500", "tid1500-text", "cad-sr", "scorecard"]}
    rig = make_rig(destinations=[every, every | {"name": "legacy", "codes": "srt"}])
    rig.send(exam())
    rig.run(deliver=False)
    pairs = zip(rig.study()["reports"], rig.reports(), strict=True)
    made = [[row["format"], report.SOPClassUID, str(report.SeriesNumber)] for row, report in pairs]
    assert len(made) == len(ReportFormat)
    target = IssuedReport(
        format="tid1500", study_uid="1", series_uid="2", sop_uid="3", sop_class_uid="4", number=1
    )
    note = dcmread(BytesIO(build_rejection_note(target, describe(exam()[0]), "113001").content))
    made.append(["rejection-note", note.SOPClassUID, str(note.SeriesNumber)])
    assert sorted(table("Objects that are created")) == sorted(made)
    assert table("Report content") == [[c, term.sct, term.srt] for c, term in COMPOSITIONS.items()]


def test_the_api_page_lists_every_route(start_node):
    paths = start_node().http("GET", "/api/openapi.json").json()["paths"]
    routes = {
        f"`{m.upper()} {p}`"
        for p, methods in paths.items()
        for m in methods
        if p.startswith("/api")
    }
    assert {row[0] for row in table("The admin API", "api")} == routes


def test_the_monitoring_page_lists_every_kind_of_problem():
    assert [row[0] for row in table("Problems", "monitoring")] == [f"`{kind}`" for kind in Kind]
    assert set(SUMMARIES) == set(Kind)


def test_every_command_in_the_manual_has_its_options():
    lines = [
        line for block in blocks("sh") for line in block.splitlines() if line.startswith("densa ")
    ]
    assert len(lines) > 15
    for line in lines:
        command, words = get_command(cli.build_app()), shlex.split(line.replace("\\", ""))[1:]
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {name for parameter in command.params for name in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= known, line


@pytest.mark.parametrize("block", blocks("toml"))
def test_every_setting_in_the_manual_exists(block):
    content = tomllib.loads(block)
    assert set(content.pop("tls", {})) <= set(Tls.model_fields)
    assert all(Destination(**place) for place in content.pop("destinations", []))
    assert Settings(**content)


def test_links_lead_somewhere():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {name}#{anchor}"


def test_help_shows_no_python_types_and_no_cut_summaries():
    def pages(command, words):
        yield CliRunner().invoke(cli.build_app(), [*words, "--help"], terminal_width=78).output
        for name, part in getattr(command, "commands", {}).items():
            yield from pages(part, [*words, name])

    for page in pages(get_command(cli.build_app()), []):
        assert "Usage:" in page and "<bool>" not in page
        assert not re.search(r"--\S+ <list|[a-z,]\.\.\.$", page.partition("\n")[2], re.M), page


def test_the_printed_settings_are_a_working_file(tmp_path):
    printed = CliRunner().invoke(cli.build_app(), ["settings"]).stdout
    (tmp_path / "densa.toml").write_text(printed)
    assert printed == (ROOT / "config/densa.toml").read_text()
    assert load_settings(tmp_path / "densa.toml").ae_title == "DENSA"


def test_the_research_page_has_every_column_and_its_example_runs(tmp_path):
    listed = re.findall(r"`(\w+)`", " ".join(row[0] for row in table("The columns", "research")))
    sides = {name.replace("right_", "left_") for name in listed}
    assert set(listed) | sides == set(COLUMNS)
    save(exam(PatientID="P1"), tmp_path / "studies")
    (script,) = blocks("python")
    done = run(sys.executable, "-c", script, cwd=tmp_path, env=os.environ | {"DENSA_WORKERS": "1"})
    assert done.stdout.count("P1 d") == 2
