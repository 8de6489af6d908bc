"""What report.html says. The results written here have the form of a run that measures no fidelity."""

import base64
import io
import json
import shutil
from html.parser import HTMLParser

import h5py
import numpy as np
import pytest
from golden_data import TINY
from matplotlib.image import imread
from rig import FIXTURES, beamrig, run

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
        self.links += [value for name, value in attrs if name == "src"]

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
            "FAIL",
            "3 events are missing",
            "sent 120",
            "unexplained 3",
            "withheld 9",
            "3.25",
            "2.5 keV",
        ),
        *("raw_gb_s: 13.8", "detector epixuhr", "Event 7, panel 2", "size is 1.5 keV", "lost or made: 1."),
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
    assert "no-python: No such file" in beamrig("report", tmp_path, status=4).stderr


FROZEN_SWEEP = FIXTURES / "formats" / "v1" / "sweep"
SECTIONS = (
    *(
        "What decided, for serial crystallography",
        "Ratio against fidelity",
        "Gates",
        "The worst frame",
        "Error and photon histograms",
        "I(q) and its",
    ),
    *("Peak intensities", "Merging statistics by shell", "Provenance"),
)


def gated(folder, limit, **options):
    folder.mkdir()
    (folder / "limits.yaml").write_text(f"limits: {{mean_intensity_error: {limit}}}\ngates-only: true\n")
    options = {"scene": "speckle", "flux": 10, "events": 64, "error_bound": 2} | options
    return run(folder, detector=TINY, limits=folder / "limits.yaml", status=None, **options)


def test_a_full_page_has_every_section_in_order(tmp_path):
    result = run(tmp_path, hit_fraction=1, events=24, codec="lc", error_bound=12, trigger="peaks")
    page = Page(tmp_path)
    places = [page.text.index(SECTIONS[0])]
    for title in SECTIONS[1:]:
        places.append(page.text.index(title, places[-1]))
    assert (
        "PASS, but fidelity is outside its limits We cannot recommend lc at 12 keV" in page.text[: places[0]]
    )
    assert "synthetic , scene sfx" in page.text[: places[0]]
    assert len(page.links) == 10
    shells = result["fidelity"]["curves"]["shells"]
    assert f"{1 / shells['resolution'][0]:.2f} {shells['reflections'][0]:.0f}" in page.text
    assert result["provenance"]["frames_xxh128"] in page.text[places[-1] :]


@pytest.mark.parametrize(
    ("options", "opening", "verdict"),
    [
        ({"codec": "dither"}, "✓ PASS We recommend dither at 2 keV", "✓ pass"),
        ({"codec": "lc"}, "✗ FAIL We cannot recommend lc at 2 keV", "✗ fail"),
        ({"codec": "dither", "events": 2}, "? FAIL for too little data", "? too little data"),
    ],
)
def test_a_gated_run_opens_with_its_verdict_and_shows_the_gate(tmp_path, options, opening, verdict):
    gate = gated(tmp_path / "run", 0.02, **options)["metrics"]["mean_intensity_error"]
    text = Page(tmp_path / "run").text
    assert opening in text.partition("Ratio against")[0]
    row = text.partition("Remark Error in mean intensity ")[2].replace("\N{MINUS SIGN}", "-")
    value, _, spread, rest = row.split(" ", 3)
    assert float(value) == pytest.approx(100 * gate["value"], abs=5 * gate["uncertainty"])
    assert float(spread) == pytest.approx(100 * gate["uncertainty"], rel=0.05)
    assert rest.startswith(f"% within ± 2 % {verdict}")


def test_a_replay_says_what_it_cannot_show(tmp_path):
    beamrig("golden", detector=TINY, events=1, out=tmp_path / "f.h5")
    run(tmp_path, detector=TINY, replay=f"{tmp_path}/f.h5:/raw", codec="lossless")
    text = Page(tmp_path).text
    for part in (
        "recorded , f.h5",
        "calibration is nominal",
        "difference Not applicable: the frames have no geometry",
    ):
        assert part in text


def test_the_page_leads_with_what_decided_and_names_what_was_not_judged(tmp_path):
    beamrig("golden", detector=TINY, scene="saxs", events=12, out=tmp_path / "f.h5")
    options = {"detector": TINY, "replay": f"{tmp_path}/f.h5:/raw", "codec": "dither", "error_bound": 0.1}
    run(tmp_path / "saxs", limits="saxs", status=1, **options)
    lead = Page(tmp_path / "saxs").text.partition("Ratio against")[0]
    assert "! FAIL: not judged We cannot recommend dither" in lead
    assert "Not judged: “Error in I(q) over its tolerance”" in lead
    assert "What decided, for solution scattering" in lead
    assert "! not judged the frames have no geometry; give --geometry" in lead
    shots = run(tmp_path / "general", limits="general", **options)["fidelity"]["certified_shots"]
    lead = Page(tmp_path / "general").text.partition("Ratio against")[0]
    assert f"for at least {shots} shots" in lead
    assert "more beam time" in lead


@pytest.mark.parametrize("stored_by_first_release", [False, True])
def test_no_row_shows_a_value_beyond_its_limit_as_a_pass(tmp_path, stored_by_first_release):
    (tmp_path / "limits.yaml").write_text("limits: {miscount_rate: 1e-4, miscount_growth: 9}")
    folder = tmp_path / "run"
    result = run(folder, detector=TINY, events=20, codec="pack", limits=tmp_path / "limits.yaml")
    waived = result["metrics"]["miscount_rate"]
    assert waived["value"] > waived["limit"]
    assert waived["verdict"] == "not_applicable"
    if stored_by_first_release:
        waived |= {"verdict": "pass", "reason": "judged by miscount_growth, since either is enough"}
        (folder / "result.json").write_text(json.dumps(result))
    lead = Page(folder).text.partition("Ratio against")[0]
    assert lead.count("✓ pass") == 1
    assert "not checked: “Pixels whose photon count changes”" in lead


@pytest.mark.parametrize(
    ("changes", "opening"),
    [
        ({}, "✓ PASS We recommend dither at 2 keV: it passes 1 gate at a compression ratio of 4.65"),
        ({"complete": False, "planned_settings": 9}, "? INCOMPLETE We recommend dither"),
        ({"recommended": None}, "✗ FAIL No setting is recommended"),
        ({"failures": [{"message": "wrong"}]}, "✗ FAIL: faults in 1 setting We recommend dither"),
    ],
)
def test_a_stored_sweep_opens_with_its_recommendation(tmp_path, changes, opening):
    folder = shutil.copytree(FROZEN_SWEEP, tmp_path / "sweep")
    summary = json.loads((folder / "sweep.json").read_text())
    summary["settings"][0]["failures"] = changes.get("failures", [])
    (folder / "sweep.json").write_text(json.dumps(summary | changes))
    head, _, rest = Page(folder).text.partition("Ratio against")
    assert opening in head
    assert "Error in mean intensity ✗ ✓" in rest


@pytest.mark.parametrize(
    "changes", [{"format_version": 2}, {"settings": []}, {"settings": [{"codec": "lc"}]}]
)
def test_a_malformed_sweep_is_named(tmp_path, changes):
    summary = json.loads((FROZEN_SWEEP / "sweep.json").read_text())
    (tmp_path / "sweep.json").write_text(json.dumps(summary | changes))
    assert "sweep.json" in beamrig("report", tmp_path, status=2).stderr


def test_the_page_says_that_some_metrics_saw_a_sample(tmp_path):
    result = run(tmp_path, detector=TINY, events=3)
    result["fidelity"]["sample_frames"] = 2
    (tmp_path / "result.json").write_text(json.dumps(result))
    assert "Metrics without a GPU kernel, such as SSIM, saw the first 2." in Page(tmp_path).text
