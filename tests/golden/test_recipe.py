"""Golden data by recipe: the verifier makes the frames again that golden.h5 does not store."""

import json
import resource
import shutil

import h5py
import numpy as np
import pytest
from golden_data import TINY, TINY_PANEL, golden, limited, random_words, refusal, write_h5
from rig import beamrig, peak_memory, run

SMALL = {"detector": TINY, "panels": 2, "events": 9, "backend": "cpu", "threads": 3}
KEV = np.random.default_rng(2).normal(5, 3, (9, 2, *TINY_PANEL)).astype("f4")
KEV[:, 1, 3, 4] = np.nan


def judgement(result):
    return {
        key: result[key] for key in ("verdict", "checked", "max_error", "trigger", "metrics", "files")
    } | {
        "checked": result["checked"] | {"dead_share": None},
        "frames": result["provenance"]["frames_xxh128"],
    }


def verify(folder, status, **options):
    done = beamrig("verify", folder / "xtc", golden=folder / "golden.h5", status=status, **options)
    return done.stdout + done.stderr


def frame_hash(frame):
    """As docs/reference/formats.md defines it."""
    total = 0
    for panel, words in enumerate(frame):
        low, high = np.frombuffer(words.tobytes() + bytes(-words.nbytes % 8), "<u4").reshape(-1, 2).T
        i = np.arange(1, len(low) + 1, dtype="u4")
        terms = np.uint64(low + np.uint32(0x9E3779B1) * i) * (high + np.uint32(0x85EBCA77) * i)
        total += int(terms.sum()) * (2 * panel + 1) * 0x9E3779B97F4A7C15
    return total % 2**64


def test_a_recipe_holds_the_first_frames_and_all_hashes_and_truth(tmp_path):
    source = {"panels": 3, "events": 6, "hit_fraction": 0.5}
    whole, short = golden(tmp_path, **source), golden(tmp_path, golden_frames=2, **source)
    assert (whole["@format_version"], short["@format_version"], short["@frames"]) == (2, 3, 6)
    assert short["frame_hash"].tolist() == [frame_hash(frame) for frame in whole["raw"]]
    assert len(whole["truth/spots/row"])
    for name in (name for name in whole if "@" not in name):
        kept = 2 if name in ("raw", "calibrated", "truth/photons") else None
        assert short[name].tobytes() == whole[name][:kept].tobytes(), name


def test_frames_are_all_stored_up_to_1_gb(tmp_path):
    """738 frames of an ePixUHR's panel are just under that."""
    options = {"scene": "ramp", "out": tmp_path / "golden.h5"}
    with limited(resource.RLIMIT_FSIZE, 48 << 20):
        assert "golden.h5: File too large" in beamrig("golden", events=738, status=4, **options).stderr
        assert "16 of the 739 frames are stored" in beamrig("golden", events=739, **options).stdout
    said = beamrig("golden", events=10**11, golden_frames="all", force=True, status=4, **options).stderr
    assert "would take 1.35e+08 GB" in said


@pytest.mark.parametrize(
    "options",
    [
        {"scene": "sfx", "hit_fraction": 0.5, "trigger": "peaks", "threshold": 1, "codec": "roibin"},
        {"scene": "saxs", "delays": 2, "seed": 5, "photon_energy": 12, "codec": "photon", "prescale": 4},
        {"scene": "speckle", "speckle_time": 3, "common_mode": "7,7,200,5", "codec": "lossless"},
        {"scene": "dark", "events": 24, "pool": 5, "codec": "dither"},
    ],
    ids=lambda options: options["scene"],
)
def test_a_scene_is_judged_as_if_all_frames_were_stored(tmp_path, options):
    whole, short = (run(tmp_path / str(n), golden_frames=n, **SMALL | options) for n in ("all", 2))
    assert judgement(short) == judgement(whole)


@pytest.mark.parametrize("frames", [KEV, random_words(*KEV.shape)], ids=["keV", "raw"])
def test_a_replay_is_judged_as_if_all_frames_were_stored(tmp_path, frames):
    replay = write_h5(tmp_path / "f.h5", data=frames)
    whole, short = (run(tmp_path / str(n), golden_frames=n, replay=replay, **SMALL) for n in ("all", 1))
    assert judgement(short) == judgement(whole)


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    """Its detector's file is gone, and event 7 has a flipped bit."""
    folder = tmp_path_factory.mktemp("drawn")
    options = SMALL | {"detector": shutil.copy(TINY, folder), "codec": "raw", "golden_frames": 1}
    run(folder / "clean", **options)
    run(folder / "flipped", fault="bitflip@7", status=1, **options)
    (folder / TINY.name).unlink()
    return folder


def test_a_wrong_pixel_in_a_frame_that_is_not_stored_is_named(drawn):
    verify(drawn / "clean", 0)
    assert "leave out --replay" in verify(drawn / "clean", 2, replay="f.h5")
    said = beamrig("verify", drawn / "flipped/xtc", golden=drawn / "clean/golden.h5", status=1).stdout
    assert "event 7, panel" in said and "wrong pixels in this panel: 1" in said


def set_attribute(name, value):
    return lambda file: file.attrs.create(name, value)


def replace_in(name, old, new):
    return lambda file: file.attrs.create(name, file.attrs[name].replace(old, new))


@pytest.mark.parametrize(
    ("edit", "status", "said"),
    [
        (set_attribute("drawing_version", 99), 2, "need drawing version 99, and this beamrig has version 1"),
        (
            lambda file: file["frame_hash"].write_direct(np.uint64([1]), None, np.s_[6:7]),
            4,
            "frame 6 has the",
        ),
        (replace_in("recipe", '"seed": "1"', '"seed": "2"'), 4, "frame 0 has the hash"),
        (replace_in("recipe", '"seed"', '"frames-from"'), 2, "'frames-from' is no key of a recipe"),
        (replace_in("description", "rows: 37", "rows: x"), 2, "attribute 'description':2: rows"),
        (set_attribute("frames", 8), 2, "/frame_hash has 9 rows"),
        (lambda file: file["frame_hash"].resize((3,)), 0, "PASS"),
    ],
)
def test_a_recipe_that_does_not_give_its_frames_gives_no_verdict(tmp_path, drawn, edit, status, said):
    """The last file is that of an emulator which has left most frames to the pipeline's own drawing."""
    folder = shutil.copytree(drawn / "clean", tmp_path / "run")
    with h5py.File(folder / "golden.h5", "r+") as file:
        edit(file)
    assert said in verify(folder, status)


def test_a_replayed_file_that_has_moved_or_changed_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_h5(tmp_path / "f.h5", data=KEV, other=KEV + 1)
    run(tmp_path / "run", replay="f.h5:/data", golden_frames=1, **SMALL)
    monkeypatch.chdir("/")
    verify(tmp_path / "run", 0)
    moved = (tmp_path / "f.h5").rename(tmp_path / "g.h5")
    assert f"{tmp_path}/f.h5:/data, which has moved or is gone" in verify(tmp_path / "run", 2)
    verify(tmp_path / "run", 0, replay=moved)
    beamrig("export", tmp_path / "run/xtc", out=tmp_path / "export.h5")
    with h5py.File(tmp_path / "export.h5") as file:
        assert list(file["entry/source/event"]) == list(range(9))

    changed = KEV.copy()
    changed[5, 1, 2, 3] += 1
    for frames, cause in (changed, "frame 5 has the hash"), (KEV[:4], "has become shorter"):
        write_h5(moved, data=frames)
        said = verify(tmp_path / "run", 2, replay=moved)
        assert "g.h5:/data has changed since it was replayed" in said and cause in said


def test_a_run_whose_replayed_file_goes_away_keeps_its_files(tmp_path, wrap_pipeline):
    replay = write_h5(tmp_path / "f.h5", data=KEV)
    wrap_pipeline(f'"$DRP" "$@" && rm {replay}')
    done = beamrig(
        "run", replay=replay, golden_frames=1, no_report=True, out=tmp_path / "run", status=4, **SMALL
    )
    assert "stores only 1, so keep that file" in done.stdout and "has moved or is gone" in done.stdout
    verify(tmp_path / "run", 0, replay=write_h5(tmp_path / "g.h5", data=KEV))


def test_the_first_frames_do_not_stand_in_for_all(tmp_path, drawn):
    short = drawn / "clean/golden.h5"
    assert "stores only 1 of its 9 frames" in refusal(tmp_path, replay=short)
    named = golden(tmp_path, replay=f"{short}:/raw")
    assert len(named["raw"]) == 1
    assert "stores only 1 of its 9 frames" in named["@replay_report"]


def test_frames_from_code_are_all_stored(tmp_path):
    (tmp_path / "f.py").write_text("import numpy\ndef f():\n    yield from numpy.ones((3, 37, 131), 'u2')\n")
    assert "--golden-frames all" in refusal(tmp_path, frames_from=f"{tmp_path}/f.py:f", golden_frames=1)


def test_a_sweep_by_recipe_finds_the_same(tmp_path):
    def settings(frames):
        out = tmp_path / str(frames)
        beamrig("sweep", codec="pack", error_bound=1, golden_frames=frames, no_report=True, out=out, **SMALL)
        (setting,) = json.loads((out / "sweep.json").read_text())["settings"]
        return setting["ratio"], setting["metrics"], setting["failures"]

    assert settings(2) == settings("all")


def test_memory_stays_flat_at_ten_times_the_frames(tmp_path):
    """Keeping the frames that were drawn again would add 18 MB."""
    options = SMALL | {"panels": 1, "scene": "dark", "codec": "roibin", "golden_frames": 1}
    peaks = []
    for events in 60, 600:
        out = tmp_path / str(events)
        run(out, **options | {"events": events, "trigger": "peaks", "prescale": 8})
        peaks.append(peak_memory("verify", out / "xtc", "--golden", out / "golden.h5", "--threads=2"))
    assert peaks[1] - peaks[0] < 5 << 10, peaks
