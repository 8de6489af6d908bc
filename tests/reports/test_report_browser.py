"""report.html in headless Chromium, which runs in a network namespace with no way out."""

import re

import pytest
from browsers import visit
from golden_data import TINY
from rig import beamrig

NAME = "<script>document.title='ran'</script>"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    detector = folder / "<img src=x>.yaml"
    detector.write_text(re.sub("^name:.*", f'name: "{NAME}"', TINY.read_text(), flags=re.MULTILINE))
    options = {"scene": "saxs", "events": 16, "codec": "lc,dither,calib", "error_bound": "0.1,3"}
    beamrig("sweep", detector=detector, out=folder / "out", **options)
    return folder / "out" / "report.html"


def test_the_page_asks_for_nothing_and_keeps_names_as_text(browser, report):
    page, requests, errors = visit(browser, report)
    assert (requests, errors) == ([], [])
    assert NAME in page.inner_text("header")
    assert "<img src=x>.yaml" in page.inner_text("body")
    assert page.locator("script").count() == 0
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) >= 5
    assert min(widths) > 500


@pytest.mark.parametrize(("media", "width"), [("screen", 1280), ("print", 688)])
def test_nothing_is_wider_than_a_laptop_or_an_a4_page(browser, report, media, width):
    page, *_ = visit(browser, report)
    page.emulate_media(media=media)
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.is_visible(".signature") == (media == "print")


def test_these_checks_see_a_planted_request_error_and_script(browser, report, tmp_path):
    unguarded = re.sub("<meta http-equiv.*", "", report.read_text(encoding="utf-8"))
    planted = tmp_path / "planted.html"
    planted.write_text(
        unguarded.replace("</body>", f'<img src="missing.png">{NAME}</body>'), encoding="utf-8"
    )
    page, requests, errors = visit(browser, planted)
    assert requests == [(tmp_path / "missing.png").as_uri()]
    assert errors
    assert page.title() == "ran"
