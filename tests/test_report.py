"""report.html, from run folders made here."""

import base64
import io
import json
from html.parser import HTMLParser

import h5py
import numpy as np
import pytest
from matplotlib.image import imread
from rig import beamrig

HOSTILE = '<script>alert("é")</script> $\\x$'


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.links, self.pieces = set(), [], []
        beamrig("report", folder)
        self.feed((folder / "report.html").read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self.pieces).split())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.pieces.append(data)


def write_result(folder, **changes):
    counts = {"sent": 120, "written": 117, "vetoed": 0, "lost_to_faults": 0, "unexplained": 3}
    result = {
        "verdict": "fail",
        "ledger": counts | {"withheld": 9, "damaged": 0},
        "ratio": 3.25,
        "max_error": 2.5,
        "checked": {"decoded": 117},
        "failures": [{"message": "3 events are missing"}],
        "rate": {"raw_gb_s": 13.8},
        "provenance": {"detector": "epixuhr"},
    }
    folder.mkdir(exist_ok=True)
    (folder / "result.json").write_text(json.dumps(result | changes))


def write_sample(folder, expected, decoded, unit="keV"):
    with h5py.File(folder / "sample.h5", "w") as file:
        file["expected"], file["decoded"] = np.float32(expected), np.float32(decoded)
        file.attrs.update(event=7, panel=2, unit=unit)


def test_the_page_shows_the_result_and_stands_alone(tmp_path):
    write_result(tmp_path)
    write_sample(tmp_path, [[1, np.nan, np.inf], [4, np.nan, 6]], [[2.5, np.nan, np.inf], [4, 5, 6]])
    page = Page(tmp_path)
    for text in (
        *(
            "beamrig: FAIL",
            "3 events are missing",
            "sent 120",
            "unexplained 3",
            "withheld 9",
            "3.25",
            "2.5 keV",
        ),
        *("raw_gb_s 13.8", "detector epixuhr", "Event 7, panel 2", "frame is 1.5 keV", "lost or made: 1."),
    ):
        assert text in page.text
    (link,) = page.links
    assert imread(io.BytesIO(base64.b64decode(link.removeprefix("data:image/png;base64,")))).std() > 0.1


@pytest.mark.parametrize(
    ("hits", "text"),
    [(12, "lost 1 of 12 hits and kept 3 of 108 blanks"), (None, "does not say which events are hits")],
)
def test_the_page_shows_the_trigger_and_what_the_error_is_against(tmp_path, hits, text):
    trigger = {"name": "peaks", "threshold": 5, "hits": hits, "hits_lost": 1, "blanks": 108, "blanks_kept": 3}
    write_result(tmp_path, trigger=trigger, checked={"against": "promise"})
    page = Page(tmp_path)
    for expected in ("Trigger: peaks, threshold 5", text, "against what roibin promises"):
        assert expected in page.text


def test_names_stay_text(tmp_path):
    folder = tmp_path / "run $(false); 'é'"
    write_result(folder, failures=[{"message": HOSTILE}], provenance={HOSTILE: HOSTILE})
    write_sample(folder, np.zeros((4, 4)), np.zeros((4, 4)), unit=HOSTILE)
    page = Page(folder)
    assert "script" not in page.tags
    assert page.text.count(HOSTILE) == 5


def test_a_run_that_decoded_nothing_has_a_page(tmp_path):
    write_result(tmp_path, ratio=None, max_error=None)
    page = Page(tmp_path)
    assert "No frame was decoded" in page.text
    assert page.text.count("not measured") == 2


@pytest.mark.parametrize("text", [None, '{"verdict": "pa', '{"verdict": "pass"}'])
def test_a_missing_or_malformed_result_is_named(tmp_path, text):
    if text:
        (tmp_path / "result.json").write_text(text)
    assert "result.json" in beamrig("report", tmp_path, status=2).stderr
    assert not (tmp_path / "report.html").exists()


def test_a_missing_python_is_an_unfit_host(tmp_path, monkeypatch):
    write_result(tmp_path)
    monkeypatch.setenv("BEAMRIG_PYTHON", str(tmp_path / "no-python"))
    assert "no-python does not start" in beamrig("report", tmp_path, status=4).stderr
