"""The console when things change or go wrong around an open page, in Chromium."""

import re

from playwright.sync_api import expect

from densa_node.admin.accounts import Accounts
from densa_node.admin.roles import Role
from support.browser import log_in, press, says, visit
from support.exams import exam, image, save
from support.peers import Pacs, storescu
from support.processes import eventually


def test_search_by_name_or_uid_with_a_total(page, start_node, tmp_path):
    node = start_node(quiet_seconds=300)
    names = "Müller-Berg^Zoë^Ann", "Doe^Anna", "Hoberg^Jane"
    sent = [image(PatientName=name, SpecificCharacterSet="ISO_IR 192") for name in names]
    storescu(node.port, save(sent, tmp_path))
    for text, found in {
        "müller": [1],
        "Zoë berg": [1],
        "Doe, Anna": [2],
        "DOE^A": [2],
        "ann": [2, 1],
        "^": [],
        sent[2].StudyInstanceUID: [3],
    }.items():
        assert [study["id"] for study in node.studies(q=text)] == found, text
    assert node.http("GET", "/api/studies?limit=2").headers["Total-Count"] == "3"
    log_in(page, node, "/studies?limit=2")
    says(page, "1 to 2 of 3 studies")
    page.get_by_label("name or study UID").fill("berg")
    press(page, "Search")
    expect(page.locator("#total")).to_have_text("1 study")
    says(page, "MÜLLER-BERG, ZOË ANN")


def test_a_refresh_keeps_the_focus_and_a_selection(page, start_node, tmp_path):
    node = start_node(quiet_seconds=300)
    storescu(node.port, save([image(AccessionNumber="FIRST")], tmp_path))
    log_in(page, node, "/")
    page.get_by_role("link", name="FIRST").focus()
    storescu(node.port, save([image(AccessionNumber="SECOND")], tmp_path))
    node.http("POST", "/api/studies/1/process")
    expect(page.locator("#list tbody tr")).to_contain_text(["SECOND", "assessed"])
    expect(page.get_by_role("link", name="FIRST")).to_be_focused()
    visit(page, "Overview")
    page.get_by_role("heading", name="Destinations").dblclick(position={"x": 9, "y": 9})
    node.http("POST", "/api/studies/2/process")
    expect(page.locator(".tile", has_text="Studies to assess").locator("b")).to_have_text("0")
    assert page.evaluate("getSelection().toString()").strip() == "Destinations"


def test_alarms_end_with_their_cause(page, start_node, tmp_path):
    pacs = Pacs()
    node = start_node(send_to=[pacs.address])
    storescu(node.port, save(exam(AccessionNumber="ACC7", PatientName="O'Neil^<b>"), tmp_path))
    log_in(page, node, "/overview")
    says(page, "cannot connect")
    expect(page.locator(".tile", has_text="Reports to deliver").locator("b")).to_have_text("1")
    pacs.status = 0xA700
    pacs.start()
    press(page, "Echo")
    says(page, "its disk may be full")
    page.goto(f"{node.url}/studies/1")
    press(page, "Delete")
    assert re.search(rf"ACC7 \(O'NEIL, <B>.*not reached {pacs.address}", page.asked[0])
    says(page, "The study is deleted")
    pacs.stop()
    visit(page, "Overview")
    press(page, "Echo")
    says(page, "cannot connect")
    expect(page.get_by_text("cannot connect")).to_be_hidden()
    node.__exit__()
    says(page, "The node cannot be reached")
    start_node(http_port=node.settings.http_port)
    expect(page.get_by_text("cannot be reached")).to_be_hidden()


def test_an_upload_names_each_file_and_can_be_repeated(page, start_node, tmp_path):
    log_in(page, start_node(), "/")
    (bad := tmp_path / "<i>nötes.txt").write_text("not DICOM")
    chooser, message = page.locator("[type=file]"), page.locator("#message")
    chooser.set_input_files(bad)
    expect(message).to_have_class("alarm")
    expect(chooser).to_have_value("")  # so that the same file is a change again
    chooser.set_input_files([*save([image(AccessionNumber="TRIAL")], tmp_path / "in"), bad])
    expect(message).to_have_text("Took 1 of 2 files.")
    expect(message).to_have_class("caution")
    expect(page.locator("#uploaded tbody tr").last).to_contain_text("<i>nötes.txtRefused: not a")
    page.get_by_role("link", name="Study 1").click()
    expect(page.locator("h1")).to_contain_text("TRIAL")


def test_logins_across_tabs_links_and_nodes(page, start_node, tmp_path):
    node, other = start_node(), start_node(data_dir=tmp_path / "other")
    storescu(node.port, save(exam(PatientName="Hidden"), tmp_path))
    eventually(lambda: node.studies(state="assessed"))
    page.goto(f"{node.url}/studies/1")
    page.get_by_label("API token").fill(node.token)
    press(page, "Log in")
    says(page, "HIDDEN")
    tab = page.context.new_page()
    log_in(tab, other, "/no/such/page")
    says(tab, "There is nothing at this address.")
    tab.goto(f"{node.url}/api/studies/1/report?report_id=99")
    says(tab, "There is no such report")
    press(tab, "Log out")
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()
    assert "HIDDEN" not in page.content()
    tab.goto(f"{node.url}/api/studies/1/report")
    expect(tab.get_by_role("heading", name="Log in")).to_be_visible()
    page.get_by_label("API token").fill(node.token)
    press(page, "Log in")
    says(page, "HIDDEN")
    node.http("DELETE", "/api/studies/1")
    says(page, "There is no study 1.")


def test_a_role_is_offered_only_what_it_may_do(page, start_node, tmp_path):
    node = start_node(quiet_seconds=300)
    storescu(node.port, save([image()], tmp_path))
    for role, offered in ((Role.VIEWER, set()), (Role.LABELLER, {"Save", "Upload"})):
        Accounts(node.data.ledger).set_password(role, "a long password", "test", role)
        page.goto(f"{node.url}/login")
        page.get_by_label("User").fill(role)
        page.get_by_label("Password").fill("a long password")
        press(page, "Log in")
        buttons = set()
        for path in ("/", "/studies/1", "/overview", "/labels", "/retraining", "/models"):
            page.goto(node.url + path)
            buttons |= set(page.locator("main [data-api] :is(button, .button)").all_inner_texts())
        assert buttons == offered
        expect(page.get_by_role("link", name="Audit")).to_have_count(0)
        page.goto(f"{node.url}/audit")
        says(page, f"The role {role} does not allow this.")


def test_nothing_leaves_a_narrow_screen(page, start_node, tmp_path):
    node = start_node(send_to=[Pacs().address])
    long = {"PatientName": "W" * 60 + "^X", "PatientID": "9" * 64, "AccessionNumber": "A" * 16}
    storescu(node.port, save(exam(**long), tmp_path))
    eventually(lambda: node.studies(state="delivering"))
    log_in(page, node, "/")
    pages = "/", "/studies/1", "/overview", "/labels", "/agreement", "/retraining", "/models"
    for width in (390, 1100):
        page.set_viewport_size({"width": width, "height": 800})
        for path in (*pages, "/audit"):
            page.goto(node.url + path)
            assert page.evaluate("document.documentElement.scrollWidth") <= width, path
            assert page.locator("h1").bounding_box()["height"] < 80, path
            for state in page.locator(".state").all():
                box = state.bounding_box()
                assert box["x"] + box["width"] <= width, path
