"""The pages of 20 nodes and 400 nights in Chromium. With BEAMRIG_WHOLE_FLEET=1 each node has that many."""

import os
import time
from urllib.parse import unquote

import pytest
from browsers import follow, visit
from fleets import DAY, WHOLE_SUITE, started, store, twenty_nodes
from rig import beamrig

ODD = "<script>document.title='ran'</script> #?%41"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    nights = tmp_path_factory.mktemp("our nights")
    first_red = twenty_nodes(nights, whole=bool(os.environ.get("BEAMRIG_WHOLE_FLEET")))
    beamrig("nights", "page", nights=nights, timeout=3000)
    return nights / "index.html", first_red


def states(page):
    rows = page.locator(".grid tr[data-state]")
    return dict(
        rows.evaluate_all("rows => rows.map(row => [row.cells[0].innerText, row.cells[1].innerText])")
    )


def test_the_fleet_fits_one_screen_and_leads_to_the_first_red_night(browser, fleet):
    path, first_red = fleet
    page, requests, errors = visit(browser, path)
    assert (requests, errors) == ([], [])
    odd = {"gpu1": "RED", "gpu4": "PARTIAL", "gpu7": "RED", "gpu12": "STALE", "gpu16": "INCOMPLETE"}
    assert list(states(page).items()) == [(f"gpu{n}", odd.get(f"gpu{n}", "GREEN")) for n in range(1, 21)]
    grid = page.locator(".grid").bounding_box()
    assert grid["y"] + grid["height"] < 700 and page.evaluate("document.documentElement.scrollWidth") <= 1280
    cells = page.evaluate(
        "[...document.querySelectorAll('.test a')].map(a => a.getBoundingClientRect().width)"
    )
    assert len(cells) == 20 * len(WHOLE_SUITE) and min(cells) >= 4

    def colour(node):
        cell = page.locator(f"tr[title^='{node}:'] .test a").first
        return cell.evaluate("a => getComputedStyle(a).backgroundColor")

    assert colour("gpu2") not in (colour("gpu4"), colour("gpu12"))
    reasons = page.inner_text(".reasons")
    assert f"{started(first_red)} (3 nights); changed that night: driver 550.54 -> 560.28" in reasons
    follow(page.locator(".reasons a", has_text="since"))
    assert f"{first_red.name}/night.html" in page.url and "slower" in page.inner_text(":target")

    follow(page.locator(":target a", has_text="rate"))
    plot = page.locator(":target")
    assert [plot.locator(f"svg .{part}").count() for part in ("band", "step")] == [1, 2]
    assert plot.locator(".out").get_attribute("d").count("M") == 3
    steps = [line.split(": ")[1] for line in plot.locator("td").last.inner_text().strip().splitlines()]
    assert steps == ["beamrig 0.2.0 (aaaa) -> 0.2.0 (bbbb)", "driver 550.54 -> 560.28"]
    assert "400 nights" in page.inner_text(".plots thead") and not errors


def test_a_page_that_nothing_draws_again_turns_stale_and_keeps_names_as_text(browser, tmp_path):
    folder = store(tmp_path, ODD, 0, [ODD])
    beamrig("nights", "page", nights=tmp_path)
    page, _, errors = visit(browser, tmp_path / "index.html")
    assert (states(page), page.get_attribute(".headline", "data-state")) == ({ODD: "GREEN"}, "GREEN")
    follow(page.locator(".test a"))
    assert folder.name in unquote(page.url) and ODD in page.inner_text(":target")

    page.add_init_script(f"Date.now = () => {1000 * (time.time() + 60 * DAY)}")
    page.goto((tmp_path / "index.html").as_uri())
    assert (states(page), page.get_attribute(".headline", "data-state")) == ({ODD: "STALE"}, "RED")
    assert "0 green, 1 stale" in page.inner_text("h1") and page.inner_text(".age") == "60 days ago"
    follow(page.locator(".grid th a"))
    assert page.inner_text("h1") == f"{ODD}: STALE"
    assert (page.title(), errors) == ("beamrig: nights", [])
