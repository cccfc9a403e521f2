"""The console's main flows, in Chromium."""

from playwright.sync_api import expect

from densa.model_card import DEFAULT
from densa_node.admin.accounts import Accounts
from support.browser import log_in, press, refresh, says, visit
from support.exams import DENSE, FATTY, changed, exam, image, lopsided, save
from support.peers import Pacs, storescu
from support.processes import eventually
from support.readings import record


def test_from_an_accession_number_to_the_result(page, start_node, tmp_path):
    pacs = Pacs()
    node = start_node(send_to=[pacs.address], quiet_seconds=300)
    Accounts(node.data.ledger).set_password("ann", "a long password", "test")
    page.goto(node.url)
    for password, answer in (("wrong", "not right"), ("a long password", "No studies yet")):
        page.get_by_label("User").fill("ann")
        page.get_by_label("Password").fill(password)
        press(page, "Log in")
        says(page, answer)
    markup = "<SCRIPT>ALERT(1)</SCRIPT>"
    images = exam(AccessionNumber="ACC7", PatientName=markup)
    images[3].PaddleDescription = "SPOT"
    storescu(node.port, save([*images, image(AccessionNumber="OTHER")], tmp_path))
    page.get_by_label("Accession number").fill("acc7")
    press(page, "Search")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="ACC7").click()
    says(page, markup)
    press(page, "Process now")
    for words in ("spot compression view", "from one view", "cannot connect"):
        says(page, words)
    expect(page.locator("figure img")).to_have_count(4)
    expect(page.locator("figure img").first).to_have_js_property("naturalHeight", 310)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download tid1500").click()
    assert download.value.path().read_bytes()[128:132] == b"DICM"
    visit(page, "Overview")
    press(page, "Echo")
    expect(page.get_by_role("status")).to_contain_text("cannot connect")
    pacs.start()
    press(page, "Echo")
    says(page, "answers.")
    pacs.wait()
    page.goto(f"{node.url}/studies/1")
    page.get_by_label("Radiologist's category").select_option("b")
    press(page, "Save")
    says(page, "Radiologist's label b (ann)")
    press(page, "Delete")
    expect(page.locator("#list tbody tr")).to_have_count(1)
    page.locator("[type=file]").set_input_files(save(exam(AccessionNumber="TRIAL"), tmp_path))
    expect(page.locator("tr", has_text="TRIAL")).to_contain_text("assessed")
    visit(page, "Audit")
    for action in ("viewed", "label b", "deleted"):
        expect(page.locator("tr", has_text=action).first).to_contain_text("ann")
    press(page, "Log out")
    says(page, "Log in")
    pacs.stop()
    assert len(pacs.received) == 1


def test_retraining_from_labels_to_rollback(page, start_node, tmp_path):
    node, count = start_node(), 64
    kinds = [(DENSE, "d") if number % 2 else (FATTY, "b") for number in range(count)]
    images = [
        image(density=density, seed=n, PatientID=f"P{n}", AccessionNumber=f"A{n}")
        for n, (density, _) in enumerate(kinds)
    ]
    storescu(node.port, save(images, tmp_path))
    rows = "".join(f"A{n};{label}\n" for n, (_, label) in enumerate(kinds))
    (tmp_path / "ris.csv").write_text(f"Accession;Density\n{rows}")
    eventually(lambda: len(node.studies(state="assessed", limit=count)) == count)
    page.goto(node.url)
    page.get_by_label("API token").fill(node.token)
    press(page, "Log in")
    visit(page, "Labels")
    page.get_by_label("RIS export").set_input_files(tmp_path / "ris.csv")
    page.get_by_label("Keep these").check()
    press(page, "Upload")
    says(page, f"Labelled {count} studies")
    visit(page, "Retraining")
    press(page, "Start")
    expect(page.locator("#jobs .done, #jobs .failed")).to_have_text("done", timeout=180_000)
    page.get_by_role("link", name="Report").click()
    says(page, "By study, before calibration")
    page.goto(f"{node.url}/models")
    says(page, "agrees with the radiologists better than")
    page.get_by_role("button", name="Promote", exact=True).click()
    expect(page.locator("h2:has(.active)")).to_contain_text("calibrated-")
    page.goto(f"{node.url}/studies/2")
    press(page, "Reprocess")
    says(page, "Model calibrated-")
    visit(page, "Models")
    press(page, f"Roll back to {DEFAULT}")
    expect(page.locator("h2:has(.active)")).to_contain_text(DEFAULT)


def test_from_a_conflict_to_the_right_patient(page, start_node, pacs, tmp_path):
    node, images = start_node(send_to=[pacs.address]), lopsided(PatientID="A")
    storescu(node.port, save(images, tmp_path))
    pacs.wait()
    storescu(node.port, save(changed(images, PatientID="B", PatientName="<I>B</I>"), tmp_path))
    page.goto(node.url)
    page.get_by_label("API token").fill(node.token)
    press(page, "Log in")
    says(page, "Studies in conflict: 2")
    page.goto(f"{node.url}/studies/1")
    says(page, "<I>B</I>")
    page.get_by_role("link", name="Study 2").click()
    for count, button in enumerate(
        ("This is the patient", "Exclude", "Count again", "Withdraw"), 3
    ):
        press(page, button)
        pacs.wait(count)
        says(page, "withdrawn" if button == "Withdraw" else "delivered")
    page.goto(f"{node.url}/?state=withdrawn")
    press(page, "Reprocess all matches")
    says(page, "Done for 1 of 1 studies.")
    pacs.wait(7)
    assert pacs.got() == [("A", "d"), ("A", None), *[("B", c) for c in ("d", "d", "d", None, "d")]]


def test_the_label_form_survives_a_refresh_and_overwrites_nothing_unseen(
    page, start_node, tmp_path
):
    node = start_node(quiet_seconds=300)
    storescu(node.port, save([image()], tmp_path))
    log_in(page, node, "/studies/1")
    choice, keep = page.get_by_label("Radiologist's category"), page.get_by_label("Keep images")
    choice.select_option("c")
    keep.check()
    page.get_by_role("heading", name="Timeline").click()
    node.http("POST", "/api/studies/1/process")
    eventually(lambda: node.studies(state="assessed"))
    refresh(page)
    press(page, "Save")
    says(page, "Saved. Its label is c. Its images are kept for training.")
    choice.select_option("")
    press(page, "Save")
    says(page, "It has no label. Its images are kept.")
    node.http("PUT", "/api/studies/1/label", json={"label": "d"})
    press(page, "Save")
    says(page, "Nothing was saved")
    assert (node.studies()[0]["label"], node.studies()[0]["keep"]) == ("d", True)


def test_a_stale_rollback_and_a_job_that_cannot_start(page, start_node, denser_model):
    node = start_node()
    node.models.promote("default-1", "test", force=True)
    log_in(page, node, "/models")
    node.models.promote(node.models.add(denser_model).name, "test", force=True)
    press(page, f"Roll back to {DEFAULT}")
    says(page, "Nothing was changed. denser is active now")
    assert node.models.serving() == "denser"
    visit(page, "Retraining")
    page.get_by_text("Training options").click()
    page.get_by_label("Recipe changes").fill("loss.kind = focal  schedule.epochs= 2")
    with page.expect_request("**/api/training-jobs") as sent:
        press(page, "Start")
    assert sent.value.post_data_json["settings"] == ["loss.kind = focal", "schedule.epochs= 2"]
    says(page, "no labelled study")
    assert not node.training.describe()


def test_from_skipped_rows_to_agreement_its_studies_and_the_acceptance(page, start_node, tmp_path):
    node = start_node()
    record(node.data, {"aa": 20, "bb": 60, "cc": 60, "dd": 20, "bc": 5}, scanner="<i>R&1")
    record(node.data, {"bc": 3}, scanner="R2")
    log_in(page, node, "/labels")
    (tmp_path / "ris.csv").write_text("Accession,Density\nA1,<b>B or C\n")
    page.get_by_label("RIS export").set_input_files(tmp_path / "ris.csv")
    press(page, "Upload")
    expect(page.locator("#message.alarm")).to_contain_text("No study was labelled")
    expect(page.locator("#skipped")).to_contain_text("<b>B or C")
    visit(page, "Agreement")
    page.get_by_role("link", name="<i>R&1").click()
    says(page, "165 studies")
    page.get_by_title("Radiologist b, model c").click()
    expect(page.locator("#list tbody tr")).to_have_count(5)
    visit(page, "Agreement")
    page.get_by_role("link", name="Acceptance report").click()
    expect(page.locator("h1")).to_have_text("Acceptance report pass")
    expect(page.get_by_role("row", name="R2")).to_contain_text("too few")
    page.emulate_media(media="print")
    expect(page.locator("nav")).to_be_hidden()
