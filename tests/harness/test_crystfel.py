"""--crystfel. Stand-ins give back what CrystFEL's programs once wrote (tests/data/crystfel)."""

import gzip
import json
import os
import re
import shutil
import subprocess

import h5py
import numpy as np
import pytest
from golden_data import TINY, golden
from rig import ROOT, beamrig, run

RECORDED = ROOT / "tests" / "data" / "crystfel"
FRAMES = 48

# Each stand-in runs below the folder crystfel/, and finds its recordings beside itself.
STAND_INS = {
    "get_hkl": 'cp "$here/symmetry.hkl" .',
    "indexamajig": """side=$(head -1 batch.lst | cut -d/ -f1)
        cp -r "$side" "$here/given/"
        awk 'NR == FNR { listed[$0]; next }
             /^----- Begin chunk/ { chunks = 1; begin = $0; wanted = 0; next }
             /^Image filename/ && $3 in listed { wanted = 1; print begin }
             !chunks || wanted' batch.lst "$here/$side.stream" > batch.stream""",
    "partialator": 'for list; do :; done; cp "$here/${list%.hkl}"*.hkl .',
}


def stand_in(folder, name, script):
    lines = [
        "#!/bin/sh",
        '[ "$1" = --version ] && exit',
        'here=$(dirname "$0")',
        'echo "$@" >> "$0.calls"',
        script,
    ]
    (folder / name).write_text("\n".join(lines) + "\n")
    (folder / name).chmod(0o755)


@pytest.fixture
def programs(tmp_path, monkeypatch):
    folder = tmp_path / "bin"
    (folder / "given").mkdir(parents=True)
    for path in RECORDED.glob("*.gz"):
        (folder / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    for name, script in STAND_INS.items():
        stand_in(folder, name, script)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return folder


def analyse(tmp_path, *words, **options):
    options = {"detector": TINY, "events": FRAMES, "backend": "cpu", "force": True} | options
    return run(tmp_path / "the run", "--crystfel", *words, **options)


def given(programs, side, frame):
    with h5py.File(programs / "given" / side / f"{frame}.h5") as file:
        return file["data"][:]


def intensities(path):
    rows = re.findall(r"^ *(-?\d+) +(-?\d+) +(-?\d+) +(\S+) +- ", path.read_text(), re.M)
    return {tuple(map(int, row[:3])): float(row[3]) for row in rows}


def test_the_figures_are_those_of_compare_hkl(tmp_path, programs):
    for suffix in "-half1", "-half2":
        shutil.copy(programs / f"original{suffix}.hkl", programs / f"reduced{suffix}.hkl")
    found = analyse(tmp_path)["crystfel"]
    expected = json.loads((RECORDED / "compare_hkl.json").read_text())
    assert len(expected) > 5
    for shell, theirs in zip([found["overall"], *found["shells"]], expected, strict=True):
        assert shell["resolution"] == pytest.approx(theirs.pop("resolution"), rel=1e-6)
        assert shell["reflections"]["common"] == theirs.pop("reflections")
        for name, value in theirs.items():
            assert shell[name]["original"]["value"] == pytest.approx(value, abs=1e-4), name
            assert shell[name]["change"]["value"] == 0
    assert (
        found["overall"]["rsplit"]["change"]["uncertainty"]
        == 0
        < found["overall"]["rsplit"]["original"]["uncertainty"]
    )
    assert found["notes"] == []


def test_a_change_is_of_the_same_reflections_and_has_their_scatter(tmp_path, programs):
    found = analyse(tmp_path)["crystfel"]
    lists = [
        intensities(programs / f"{side}-half{half}.hkl")
        for side in ("original", "reduced")
        for half in (1, 2)
    ]
    common = np.array([[one[key] for one in lists] for key in sorted(set.intersection(*map(set, lists)))])

    def rsplit(rows):
        first, second = rows[:, 0::2], rows[:, 1::2]
        return np.sqrt(2) * np.abs(first - second).sum(0) / (first + second).sum(0)

    samples = np.array([rsplit(rows) for rows in np.random.default_rng(1).choice(common, (400, len(common)))])
    figure = found["overall"]["rsplit"]
    assert (
        found["overall"]["reflections"]["common"] == len(common) < found["overall"]["reflections"]["original"]
    )
    assert [figure[side]["value"] for side in ("original", "reduced")] == pytest.approx(rsplit(common))
    assert figure["change"]["value"] == pytest.approx(np.diff(rsplit(common))[0])
    assert figure["original"]["uncertainty"] == pytest.approx(samples[:, 0].std(), rel=0.3)
    assert figure["change"]["uncertainty"] == pytest.approx(np.diff(samples).std(), rel=0.3)
    assert re.match(r"the reduced frames lose \d+% of the reflections", found["notes"][0])


def test_frames_are_counted_and_keep_their_half_on_both_sides(tmp_path, programs):
    found = analyse(tmp_path)["crystfel"]
    counts = found["counts"]
    assert (found["version"], found["frames"]) == ("0.12.0", FRAMES)
    assert [(side["indexed"], side["indexed_only_here"]) for side in counts.values()] == [(43, 2), (41, 0)]
    change = found["indexing_rate"]["change"]
    assert change == pytest.approx({"value": -2 / 48, "uncertainty": np.sqrt(2 - 4 / 48) / 48})
    halves = re.findall(r"(\w+)/(\d+).h5 (\w+)", (tmp_path / "the run/crystfel/halves.lst").read_text())
    original, reduced = ({row[1:] for row in halves if row[0] == side} for side in counts)
    assert reduced < original
    assert sorted(half for _, half in original) == ["half1"] * 22 + ["half2"] * 21


def test_crystfel_gets_the_untouched_and_the_written_frames_in_batches(tmp_path, programs):
    result = analyse(tmp_path, "--indexamajig=--min-snr=4  --multi", events=252, panels=2, codec="pack")
    beamrig("export", tmp_path / "the run/xtc", out=tmp_path / "written.h5")
    with h5py.File(tmp_path / "the run/golden.h5") as sent, h5py.File(tmp_path / "written.h5") as written:
        for frame in 0, 249, 251:
            assert np.array_equal(given(programs, "original", frame), np.vstack(sent["calibrated"][frame]))
            assert np.array_equal(
                given(programs, "reduced", frame), np.vstack(written["entry/data/data"][frame])
            )
    calls = (programs / "indexamajig.calls").read_text().splitlines()
    assert len(calls) == 1 + 2 * 2
    assert re.search("--threshold=19 --min-snr=5 .* --min-snr=4 --multi ", calls[-1])
    assert "says nothing of 204 original frames" in result["crystfel"]["notes"][0]
    assert not list((tmp_path / "the run/crystfel").rglob("*.h5"))


def test_a_vetoed_frame_is_a_lost_crystal(tmp_path, programs):
    found = analyse(tmp_path, trigger="peaks", threshold=1000, status=None)["crystfel"]
    assert [(side["given"], side["indexed"]) for side in found["counts"].values()] == [(FRAMES, 43), (0, 0)]
    assert found["notes"][0] == "too few reduced frames were indexed for a merge"
    assert found["overall"]["rsplit"]["original"]["value"] > 0
    assert found["overall"]["rsplit"]["reduced"]["value"] is None


def test_the_page_and_the_summary_show_it(tmp_path, programs):
    out = tmp_path / "out"
    said = beamrig("run", "--crystfel", "--partialator=<b>", detector=TINY, events=FRAMES, out=out).stdout
    found = json.loads((out / "result.json").read_text())["crystfel"]
    page = (out / "report.html").read_text()
    assert "indexing rate 0.896 -> 0.854 (-0.042 +- 0.029)" in said
    assert "89.6 ± 4.4" in page and "&lt;b&gt;" in page
    for shell in found["overall"], *found["shells"]:
        value, uncertainty = shell["rsplit"]["reduced"].values()
        assert f"{100 * value:.1f} ± {100 * uncertainty:.1f}" in page


TILTED = """photon_energy = 9300 eV
clen = 80 mm
res = 10000
min_fs = 0
max_fs = 149
a/min_ss = 0
a/max_ss = 29
a/corner_x = -70.5
a/corner_y = 12
a/fs = x
a/ss = y
b/min_ss = 30
b/max_ss = 49
b/corner_x = 5
b/corner_y = -8
b/coffset = 0.002
b/fs = -0.6x -0.8y
b/ss = 0.6y + 0.8z
"""
JUNGFRAU = "CAMERA 0 JUNGFRAU:V2 0 300 9000 0 0 0 0 0 2 1\nIP 0 CAMERA 0 0 0 80000 90 0 0 0 0 0\n"


@pytest.mark.parametrize(
    ("shape", "geometry", "options", "misplaced"),
    [
        ((50, 150), TILTED, {}, 0),
        ((50, 150), TILTED, {"distance": 200}, 0),
        # CrystFEL cannot move the wide pixels at the seams by their half pixel.
        ((512, 1024), JUNGFRAU, {"photon_energy": 9, "detector": "jungfrau"}, 6 * 512 + 2 * 1024),
    ],
)
def test_a_replay_is_placed_as_its_geometry_says(tmp_path, programs, shape, geometry, options, misplaced):
    photons = np.random.default_rng(2).poisson(3, (2, *shape))
    np.save(tmp_path / "f.npy", photons)
    (tmp_path / "given.txt").write_text(geometry)
    (tmp_path / "my.cell").write_bytes("the user's cell\r\n".encode("utf-8-sig"))
    source = {"replay": tmp_path / "f.npy", "detector": options.get("detector", TINY)}
    crystal = {"cell": tmp_path / "my.cell", "point_group": "4/mmm"}
    analyse(tmp_path, events=2, geometry=tmp_path / "given.txt", **crystal, **(source | options))
    folder = tmp_path / "the run" / "crystfel"
    placed = golden(tmp_path, geometry=folder / "detector.geom", **source)
    with h5py.File(tmp_path / "the run/golden.h5") as sent:
        error = np.nan_to_num(np.abs(placed["geometry/q"] - sent["geometry/q"][:]))
        assert np.array_equal(np.isnan(placed["geometry/q"]), np.isnan(sent["geometry/q"]))
    assert np.count_nonzero(error > 1e-5) <= misplaced and error.max() < 3e-3
    assert np.allclose(given(programs, "original", 1), photons[1] * placed["@photon_kev"], atol=1.1)
    assert (folder / "crystal.cell").read_bytes() == b"the user's cell\n"
    assert " -y 4/mmm" in (programs / "get_hkl.calls").read_text()


def test_compare_gives_crystfel_both_files_in_their_own_unit(tmp_path, programs, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photons = np.random.default_rng(2).poisson(3, (FRAMES, 50, 150))
    np.save("a.npy", photons)
    np.save("b.npy", photons // 2 * 2)
    (tmp_path / "a.geom").write_text(TILTED)
    words = "compare a.npy b.npy --crystfel --cell a.geom --point-group 422 --out out --no-report"
    assert "give --geometry" in beamrig(*words.split(), status=2).stderr
    assert "indexed 43 original and 41 reduced" in beamrig(*words.split(), geometry="a.geom", status=1).stdout
    assert len(json.loads((tmp_path / "out/result.json").read_text())["crystfel"]["shells"]) == 10
    assert np.array_equal(given(programs, "original", 9), photons[9])
    assert np.array_equal(given(programs, "reduced", 9), photons[9] // 2 * 2)
    assert "adu_per_photon = 1\n" in (tmp_path / "out/crystfel/detector.geom").read_text()


def test_masked_pixels_are_kept_from_crystfel(tmp_path, programs):
    frames = np.random.default_rng(3).normal(20, 5, (4, 37, 131))
    frames[:, 5, 7] = np.nan
    np.save(tmp_path / "f.npy", frames)
    beam = {"photon_energy": 9, "distance": 80, "beam_pixel": "10,10"}
    analyse(tmp_path, replay=tmp_path / "f.npy", units="keV", events=4, cell=TINY, point_group="1", **beam)
    for side in "original", "reduced":
        assert np.argwhere(np.isnan(given(programs, side, 2))).tolist() == [[5, 7]]


@pytest.mark.parametrize(
    ("words", "broken", "status", "expected"),
    [
        ("--cell x", None, 2, "--cell needs --crystfel"),
        ("--crystfel --scene saxs", None, 2, "the scene saxs has none"),
        ("--crystfel --sink hash", None, 2, "--sink hash keeps none"),
        ("--crystfel --cell absent.cell", None, 2, "absent.cell"),
        ("--crystfel --replay f.npy", None, 2, "needs --cell and --point-group"),
        ("--crystfel --replay f.npy --cell f.npy --point-group 1", None, 2, "give --geometry"),
        ("--crystfel --point-group P43212", "get_hkl", 2, "knows no point group 'P43212'"),
        ("--crystfel --indexamajig=--what", "indexamajig", 2, "indexamajig failed: no good"),
    ],
)
def test_what_cannot_work_is_refused_before_the_run(
    tmp_path, programs, monkeypatch, words, broken, status, expected
):
    monkeypatch.chdir(tmp_path)
    np.save("f.npy", np.ones((2, 37, 131)))
    if broken:
        stand_in(programs, broken, "echo no good >&2; exit 1")
    said = beamrig("run", *words.split(), detector=TINY, out="out", status=status).stderr
    assert expected in said
    assert not list(tmp_path.glob("out/*"))


def test_a_later_run_takes_away_what_crystfel_left_and_nothing_else(tmp_path, programs):
    analyse(tmp_path)
    (tmp_path / "the run/crystfel/mine.stream").touch()
    assert analyse(tmp_path)["crystfel"]["counts"]["original"]["indexed"] == 43
    assert (tmp_path / "the run/crystfel/original.stream").read_text().count("Begin chunk") == FRAMES
    assert "crystfel" not in run(tmp_path / "the run", detector=TINY, events=2, force=True)
    assert [path.name for path in (tmp_path / "the run/crystfel").iterdir()] == ["mine.stream"]


def test_a_missing_program_is_named(tmp_path, programs, monkeypatch):
    (programs / "partialator").unlink()
    (programs / "env").symlink_to(shutil.which("env"))
    monkeypatch.setenv("PATH", str(programs))
    said = beamrig("run", "--crystfel", detector=TINY, out=tmp_path / "out", status=4).stderr
    assert "--crystfel needs CrystFEL's partialator on PATH" in said


@pytest.mark.parametrize(
    ("name", "damage", "expected"),
    [
        ("reduced-half2.hkl", lambda text: text[: text.index("\n", 5000) + 1], "cut short"),
        (
            "original-half1.hkl",
            lambda text: text.replace("nmeas\n", "nmeas\n   1    2\n"),
            "line 4: expected h, k, l",
        ),
        ("reduced.stream", lambda text: text[: text.rindex("----- End chunk")], "cut short"),
        ("original.stream", lambda text: text.replace("original/7.h5", "original/6.h5"), "a frame twice"),
    ],
)
def test_damaged_output_gives_no_figures(tmp_path, programs, name, damage, expected):
    (programs / name).write_text(damage((programs / name).read_text()))
    result = analyse(tmp_path, status=4)
    assert "crystfel" not in result
    assert expected in result["failures"][0]["message"]


@pytest.mark.skipif(not shutil.which("indexamajig"), reason="CrystFEL is not on PATH")
def test_the_real_programs_index_and_merge_a_scene(tmp_path):
    detector = tmp_path / "square.yaml"
    detector.write_text(
        "name: square\nrows: 256\ncols: 256\npitch-um: 100\nranges: [{gain: 2, pedestal: 100}]\n"
    )
    scene = {"detector": detector, "beam_pixel": "128,128", "distance": 40, "hit_fraction": 1, "events": 20}
    words = "--indexamajig=--indexing=asdf", "--partialator=--min-measurements=1", "--point-group=4/mmm"
    found = analyse(tmp_path, *words, crystal_strength=0.3, codec="calib", threads=1, **scene)["crystfel"]
    assert found["counts"]["original"]["indexed"] >= 17
    assert found["indexing_rate"]["change"]["value"] == found["overall"]["rsplit"]["change"]["value"] == 0
    halves = [
        "compare_hkl",
        "reduced-half1.hkl",
        "reduced-half2.hkl",
        "-u",
        "-y",
        "4/mmm",
        "-p",
        "crystal.cell",
    ]
    said = subprocess.run(
        [*halves, "--fom=CC"], cwd=tmp_path / "the run/crystfel", capture_output=True, text=True, check=True
    )
    theirs = float(re.findall(r"Overall CC = (\S+)", said.stderr)[0])
    assert found["overall"]["cc_half"]["reduced"]["value"] == pytest.approx(theirs, abs=1e-6)
