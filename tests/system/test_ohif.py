"""The reports in the OHIF viewer, in Chromium, read from Orthanc."""

import pytest
from playwright.sync_api import expect, sync_playwright

from densa_node.admin import actions
from support import ohif
from support.exams import lopsided, save
from support.peers import program

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def viewer_files(tmp_path_factory):
    return ohif.unpack(tmp_path_factory.mktemp("ohif"))


@pytest.fixture
def view(viewer_files, orthanc):
    """Opens a study, and then the series with this description, until it shows these words."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium"), args=["--enable-unsafe-swiftshader"]
        )
        page = browser.new_page(viewport={"width": 1400, "height": 900}, service_workers="block")
        page.set_default_timeout(60_000)
        page.add_init_script("localStorage.setItem('shownTours', '[\"basicViewerTour\"]')")
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        ohif.serve(page, viewer_files, orthanc)

        def open_series(study_uid, description, words):
            page.goto(f"{ohif.ORIGIN}/viewer?StudyInstanceUIDs={study_uid}")
            expect(page.locator("canvas").first).to_be_visible()
            expect(page.get_by_text("MG", exact=True)).to_have_count(4)
            # On a busy machine, OHIF may not draw a report that is opened while it still loads.
            for last in (False, False, True):
                page.get_by_text(description, exact=True).first.dblclick()
                try:
                    expect(page.locator("body")).to_contain_text(words, timeout=20_000)
                    break
                except AssertionError:
                    if last:
                        raise
                    page.get_by_text("MG", exact=True).first.dblclick()
            return page

        yield open_series
        assert "Something went wrong" not in page.inner_text("body")
        assert not faults


@pytest.fixture
def reported(make_rig, orthanc, tmp_path):
    rig = make_rig(
        destinations=[{"address": orthanc.address, "reports": ["tid1500", "tid1500-text"]}]
    )
    images = lopsided(SeriesNumber=1)
    orthanc.upload(save(images, tmp_path / "images"))
    rig.send(images)
    rig.run()
    return rig, images[0].StudyInstanceUID


def test_the_default_report_shows_the_category_and_then_its_withdrawal(reported, view):
    rig, study_uid = reported
    page = view(study_uid, "Densa breast density", "BI-RADS density")
    layer = page.locator("svg.svg-layer")
    study, breast = (
        layer.locator("text", has_text=words) for words in ("density d for", "breast,")
    )
    expect(study).to_contain_text("Probability of category d")
    screen, upper, lower = (part.bounding_box() for part in (layer, study, breast))
    assert upper["y"] + upper["height"] < lower["y"]
    for box in (upper, lower):
        assert box["x"] + box["width"] < screen["x"] + screen["width"]
        assert box["y"] + box["height"] < screen["y"] + screen["height"]
    actions.withdraw(rig.data, 1, "ann")
    rig.run()
    page = view(study_uid, "Densa breast density", "Breast density was")
    expect(page.locator("svg.svg-layer")).to_contain_text("not assessed")
    expect(page.locator("svg.svg-layer")).not_to_contain_text("density d")


def test_the_text_report_that_is_listed_first_is_the_current_one(reported, view):
    rig, study_uid = reported
    actions.withdraw(rig.data, 1, "ann")
    rig.run()
    page = view(study_uid, "Densa breast density, as text", "Conclusion")
    expect(page.locator("body")).to_contain_text("Breast density was not assessed")
