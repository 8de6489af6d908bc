"""`beamrig sweep` on a tiny detector."""

import json
import re
import shutil
import signal
import subprocess

import h5py
import numpy as np
import pytest
from conftest import unavailable
from fidelity_case import COARSE
from golden_data import TINY, golden, write_h5
from rig import BEAMRIG, FIXTURES, ROOT, beamrig, flags, run
from site_build import build

SPARSE = {"detector": TINY, "scene": "speckle", "flux": 10, "events": 64, "backend": "cpu"}


def sweep(out, *words, status=0, **options):
    done = beamrig("sweep", *words, "--no-report", out=out, status=status, **options)
    return json.loads((out / "sweep.json").read_text()), done


def names(summary):
    return [(setting["codec"], setting["error_bound"]) for setting in summary["settings"]]


def limits_file(folder, **limits):
    path = folder / "limits.yaml"
    path.write_text(json.dumps({"limits": limits}))
    return path


def large_files(folder):
    return [*folder.rglob("*.xtc2"), *folder.rglob("golden.h5")]


@pytest.fixture(scope="module")
def sparse(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sparse")
    limits = limits_file(folder, mean_intensity_error=0.02, rmse=1.5)
    options = {"codec": "lc,calib,dither,lc", "error_bound": "0.1, 2, 2.0,3", "limits": limits}
    return folder / "out", *sweep(folder / "out", **SPARSE, **options)


def test_each_combination_appears_once_and_leaves_no_large_file(sparse):
    out, summary, done = sparse
    lossy = [[(codec, bound) for bound in (0.1, 2, 3)] for codec in ("lc", "dither")]
    assert names(summary) == [*lossy[0], ("calib", None), *lossy[1]]
    assert summary["complete"]
    assert re.findall(r"setting (\d) of 7", done.stderr) == list("1234567")
    assert not large_files(out)


def test_the_recommendation_is_the_highest_ratio_that_passes(sparse):
    _, summary, done = sparse
    passing = [setting for setting in summary["settings"] if setting["verdict"] == "pass"]
    assert summary["recommended"] == max(passing, key=lambda setting: setting["ratio"])
    assert re.fullmatch(r"recommended  dither at 2 keV, ratio [\d.]+", done.stdout.splitlines()[-1])
    biased = summary["settings"][1]
    assert biased["ratio"] > summary["recommended"]["ratio"]
    assert biased["verdict"] == biased["metrics"]["mean_intensity_error"]["verdict"] == "fail"
    assert biased["metrics"]["mean_intensity_error"]["limit"] == 0.02


@pytest.mark.parametrize("index", [2, 5])
def test_a_setting_is_measured_on_the_file_that_a_run_writes(sparse, tmp_path, index):
    out, summary, _ = sparse
    setting = summary["settings"][index]
    result = run(tmp_path, out / setting["folder"] / "scenario.yaml", status=None)
    assert (setting["ratio"], setting["metrics"]) == (result["ratio"], result["metrics"])
    assert summary["provenance"]["frames_xxh128"] == result["provenance"]["frames_xxh128"]
    beamrig("export", tmp_path / "xtc", out=tmp_path / "y.h5")
    with h5py.File(tmp_path / "golden.h5") as original, h5py.File(tmp_path / "y.h5") as decoded:
        x, y = np.float64(original["calibrated"]), np.float64(decoded["entry/data/data"])
    assert setting["metrics"]["max_error"]["value"] == pytest.approx(np.abs(y - x).max())
    assert setting["metrics"]["mean_intensity_error"]["value"] == pytest.approx(
        y.sum() / x.sum() - 1, abs=1e-7
    )


def test_too_little_data_is_named_and_never_recommended(tmp_path):
    options = SPARSE | {
        "events": 2,
        "error_bound": 2,
        "limits": limits_file(tmp_path, mean_intensity_error=0.02),
    }
    summary, done = sweep(tmp_path / "a", codec="dither,calib", **options)
    assert [setting["verdict"] for setting in summary["settings"]] == ["too_little_data", "pass"]
    assert (summary["recommended"]["codec"], summary["undecided"]["codec"]) == ("calib", "dither")
    assert done.stdout.endswith("(larger than the raw words)\n")
    assert re.search("undecided +dither at 2 keV.*more events.*mean_intensity_error", done.stdout)
    summary, done = sweep(tmp_path / "b", codec="dither", status=1, **options)
    assert summary["recommended"] is None


def test_without_limits_the_scenes_own_decide_and_finding_none_is_no_failure(tmp_path):
    summary, done = sweep(tmp_path, codec="lc", **SPARSE)
    assert summary["settings"][0]["metrics"]["contrast_error"]["limit"] == 0.01
    assert (summary["settings"][0]["verdict"], summary["recommended"]) == ("fail", None)
    assert "recommended  none" in done.stdout
    again = beamrig("rerun", tmp_path / summary["settings"][0]["folder"], "--no-report", status=1)
    assert "FAIL\nSAME bytes" in again.stdout
    assert "is a sweep" in beamrig("rerun", tmp_path, status=2).stderr


RUNGS = [1, 1.25, 1.6, 2, 2.5, 3.2, 4, 5, 6.3, 8]
LADDER = [float(f"{step}e{power}") for power in range(-3, 3) for step in RUNGS]


def test_a_sweep_without_settings_finds_each_codecs_loosest_and_recommends_the_best(tmp_path):
    limits = tmp_path / "limits.yaml"
    limits.write_text("gates-only: true\nlimits: {max_error: 2.2}")
    summary, _ = sweep(tmp_path / "a", detector=TINY, events=2, limits=limits, backend="cpu")
    verdicts = dict(zip(names(summary), (setting["verdict"] for setting in summary["settings"]), strict=True))
    for codec in ("pack", "lc", "pfpl", "sleek", "sz3", "dither"):
        loosest = max(
            bound for (name, bound), verdict in verdicts.items() if (name, verdict) == (codec, "pass")
        )
        assert loosest >= 2
        assert verdicts[codec, LADDER[LADDER.index(loosest) + 1]] == "fail"
    assert verdicts["lossless", None] == "pass"
    assert 0.1 in [setting.get("extra_beam_time") for setting in summary["settings"]]
    passing = [setting for setting in summary["settings"] if setting["verdict"] == "pass"]
    assert summary["recommended"] == max(passing, key=lambda setting: setting["ratio"])
    assert (summary["complete"], summary["planned_settings"]) == (True, len(summary["settings"]))
    assert len(summary["settings"]) < 40
    assert not re.search(
        "^(codec|error-bound|extra-beam-time):", (tmp_path / "a" / "scenario.yaml").read_text(), re.M
    )


def test_a_search_finds_the_most_beam_time_that_photon_may_take(tmp_path):
    options = {"detector": COARSE, "scene": "saxs", "flux": 10, "events": 16, "max_events": 16}
    limits = limits_file(tmp_path, extra_beam_time=0.17)
    summary, done = sweep(tmp_path / "out", "--search", codec="photon", limits=limits, **options)
    verdicts = {setting["extra_beam_time"]: setting["verdict"] for setting in summary["settings"]}
    assert verdicts[0.16] == "pass" != verdicts[0.2]
    assert "recommended  photon with --extra-beam-time 16%" in done.stdout
    again = run(tmp_path / "again", tmp_path / "out" / summary["recommended"]["folder"] / "scenario.yaml")
    assert again["ratio"] == summary["recommended"]["ratio"]


def test_a_sweep_adds_events_within_its_budget_or_says_how_many_it_needs(tmp_path):
    options = SPARSE | {"events": 16, "codec": "dither", "error_bound": 2}
    options["limits"] = limits_file(tmp_path, mean_intensity_error=0.006)
    short, done = sweep(tmp_path / "short", max_events=17, status=1, **options)
    needed = short["undecided"]["events_needed"]
    assert needed > 17
    assert (
        f"needs about {needed - 16} more events ({needed} in all; the budget, --max-events, is 17)"
        in done.stdout
    )
    longer, _ = sweep(tmp_path / "long", max_events=1000, **options)
    assert longer["settings"] == [longer["recommended"]]
    assert needed <= longer["recommended"]["events"] <= 1000
    assert not large_files(tmp_path)


def test_a_replay_gives_no_more_events_than_it_has(tmp_path):
    frames = write_h5(
        tmp_path / "frames.h5", data=golden(tmp_path, scene="speckle", flux=10, events=16)["raw"]
    )
    options = {"detector": TINY, "replay": frames, "codec": "dither", "error_bound": 2, "max_events": 10**6}
    limits = limits_file(tmp_path, mean_intensity_error=0.006)
    summary, done = sweep(tmp_path / "out", limits=limits, status=1, **options)
    assert summary["undecided"]["events"] == 16
    assert "there are only 16 distinct frames): mean_intensity_error" in done.stdout


def test_a_search_stops_at_what_no_bound_can_mend(tmp_path):
    frames = write_h5(tmp_path / "frames.h5", data=golden(tmp_path, scene="saxs", events=4)["raw"])
    summary, done = sweep(tmp_path / "out", detector=TINY, replay=frames, limits="saxs", status=1)
    assert {setting["verdict"] for setting in summary["settings"]} == {"not_judged"}
    assert len(summary["settings"]) <= 3
    assert "not judged for saxs: the frames have no geometry; give --geometry" in done.stdout


@pytest.mark.parametrize("form", ["[1, 3]", "1, 3", "\n  - 1\n  - '3'", "'[1,3]'"])
def test_a_scenario_holds_lists_that_only_a_sweep_takes(tmp_path, form):
    scenario = tmp_path / "s.yaml"
    scenario.write_text(f"detector: {TINY}\nevents: 2\ncodec: [LC, sz3]\nerror_bound: {form}\n")
    summary, _ = sweep(tmp_path / "a", scenario, codec="pack")
    assert names(summary) == [("pack", 1), ("pack", 3)]
    assert "s.yaml:3: codec" in beamrig("run", scenario, out=tmp_path / "b", status=2).stderr


def test_the_saved_scenario_repeats_the_sweep(sparse, tmp_path):
    out, summary, _ = sparse
    assert sweep(tmp_path, out / "scenario.yaml", codec="lc")[0]["settings"] == summary["settings"][:3]


@pytest.fixture
def xxhash():
    try:
        import xxhash
    except ImportError as problem:
        unavailable("xxhash", str(problem))
    return xxhash


def test_a_replay_is_swept_and_its_inputs_are_hashed(tmp_path, xxhash):
    words = golden(tmp_path, scene="saxs", events=4)["raw"]
    frames = write_h5(tmp_path / "my frames.h5", data=words)
    options = {"detector": TINY, "replay": f"{frames}:/data", "photon_energy": 9.5, "events": 6}
    summary, done = sweep(tmp_path / "out", codec="lossless,pack", **options)
    assert summary["replay"]["nominal_calibration"]
    assert "calibration is nominal" in done.stdout
    assert summary["settings"][0]["verdict"] == "pass"
    assert summary["settings"][1]["metrics"]["iq_error"]["verdict"] == "not_applicable"
    provenance = summary["provenance"]
    assert provenance["synthetic"] is False
    assert provenance["command"][1:3] == ["sweep", "--no-report"]
    hashes = {file["path"]: file["xxh128"] for file in provenance["inputs"]}
    for path in (frames, TINY):
        assert hashes[str(path.resolve())] == xxhash.xxh128_hexdigest(path.read_bytes())
    assert xxhash.xxh128_hexdigest((FIXTURES / "limits" / "general.yaml").read_bytes()) in hashes.values()
    assert provenance["frames_xxh128"] == xxhash.xxh128_hexdigest(words.tobytes())


@pytest.mark.parametrize(
    "options",
    [
        {"rate": "10Hz"},
        {"sink": "hash", "pool": 3},
        {"link": "resident", "pool": 4},
        {"trigger": "peaks", "prescale": 2, "chunk_events": 3, "panels": 2, "common_mode": "7,3,200"},
    ],
)
def test_the_options_of_run_apply(tmp_path, backend, options):
    summary, _ = sweep(tmp_path, detector=TINY, events=8, codec="pack,roibin", backend=backend, **options)
    assert [setting["failures"] for setting in summary["settings"]] == [[], []]
    assert 0 < summary["settings"][0]["metrics"]["max_error"]["value"] <= 3
    assert not large_files(tmp_path)


@pytest.mark.parametrize("fault", ["breaks-bound", "gives-up"])
def test_a_plug_ins_wrong_data_fail_the_sweep_but_not_the_other_settings(tmp_path, fault):
    plug_in = build(ROOT / "tests/data/faulty_plug_in.c", tmp_path / "faulty.so")
    options = {"detector": TINY, "panels": 2, "events": 4, "plug_in": plug_in, "backend": "cpu"}
    lists = {"codec": "faulty,calib", "error_bound": "1,3", "codec_settings": fault}
    summary, done = sweep(tmp_path / "out", stage="none", status=1, **options, **lists)
    assert [setting["verdict"] for setting in summary["settings"]] == ["fail", "fail", "pass"]
    assert summary["settings"][0]["failures"][0]["message"] in done.stdout
    assert [path.parent.name for path in tmp_path.rglob("xtc")] == ["faulty-1"]
    assert (tmp_path / "out" / "golden.h5").exists()
    assert "plug-in" in [file["option"] for file in summary["provenance"]["inputs"]]
    assert "raw cannot follow" in beamrig("sweep", codec="pack,raw", out=tmp_path, status=2, **options).stderr


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"codec": "lc,pakc"}, "nearest is 'pack'"),
        ({"codec": "lc,,pack"}, "empty item"),
        ({"search": True, "error_bound": 1}, "leave out --error-bound"),
        ({"error_bound": "1,0"}, "--error-bound"),
        ({"error_bound": "1,nan"}, "--error-bound"),
        ({"error_bound": ",".join(map(str, range(1, 300)))}, "more than 256"),
        ({"limits": "./none.yaml"}, "none.yaml"),
        ({"beam_pixel": "3"}, "--beam-pixel"),
        ({"link": "resident", "pool": 4, "buffers": 6}, "multiple"),
    ],
)
def test_bad_input_leaves_the_earlier_sweep(sparse, tmp_path, options, text):
    out = shutil.copytree(sparse[0], tmp_path / "out")
    before = sorted(out.rglob("*"))
    assert text in beamrig("sweep", detector=TINY, out=out, force=True, status=2, **options).stderr
    assert sorted(out.rglob("*")) == before


def test_only_force_replaces_a_sweep_and_a_run_leaves_none_of_it(sparse, tmp_path):
    out = shutil.copytree(sparse[0], tmp_path / "out")
    assert "--force" in beamrig("sweep", detector=TINY, out=out, status=2).stderr
    assert names(sweep(out, detector=TINY, events=2, codec="pack", force=True)[0]) == [("pack", 3)]
    assert [path.name for path in (out / "sweep-runs").iterdir()] == ["pack-3"]
    run(out, detector=TINY, events=2, force=True)
    assert not list(out.glob("sweep*"))


def test_frames_that_cannot_fit_the_disk_are_refused_at_once(tmp_path):
    assert "GB free" in beamrig("sweep", panels=64, events=10**10, out=tmp_path, status=4).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_sweep_keeps_what_it_has_finished(tmp_path, number):
    words = flags(out=tmp_path, no_report=True, error_bound=",".join(map(str, range(1, 201))), **SPARSE)
    with subprocess.Popen([BEAMRIG, "sweep", *words], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "setting 3 of" in line)
        process.send_signal(number)
        rest = process.stderr.read()
    summary = json.loads((tmp_path / "sweep.json").read_text())
    assert not summary["complete"]
    assert names(summary)[:2] == [("pack", 1), ("pack", 2)]
    if number == signal.SIGINT:
        assert (process.returncode, large_files(tmp_path)) == (4, [])
        assert "interrupted by SIGINT" in rest
