"""What a run of LCLS says of its detector: gain modes, segments, streams and the form of its words.

test_psana_calibration.py holds the values to psana's.
"""

import json

import h5py
import lcls_runs
import numpy as np
import pytest
import xtc
from golden_data import TINY, TINY_PANEL, golden, refusal, write_h5
from lcls_runs import Camera, constants_of, words
from rig import beamrig, run


def fixed_low(level=3100):
    settings = {"asicPixelConfig": np.full((4, 176, 192), 8, "u1"), "trbit": np.zeros(4, "u1")}
    frames = [{0: {"raw": np.full((352, 384), 1 << 14 | level, "u2")}}]
    return Camera("epix10ka", 0x020001, frames, {0: settings}, constants_of(7, 1, 352, 384))


def test_the_pipeline_takes_the_plane_of_the_runs_gain_mode(tmp_path):
    camera = fixed_low()
    result = run(tmp_path / "out", codec="calib", backend="cpu", **camera.write(tmp_path / "xtc"))
    assert "gain mode FL" in result["replay"]["summary"]
    beamrig("export", tmp_path / "out" / "xtc", out=tmp_path / "e.h5")
    expected = (3100 - camera.constants["pedestals"][2]) / camera.constants["pixel_gain"][2]
    expected[0, 7, 9] = 0
    with h5py.File(tmp_path / "e.h5") as file:
        np.testing.assert_allclose(np.nan_to_num(file["entry/data/data"][0]), expected, rtol=1e-6)


def test_planes_that_were_picked_for_another_mode_are_refused(tmp_path):
    camera = fixed_low()
    camera.constants = constants_of(2, 1, 352, 384)
    assert "but the run's is FL" in refusal(tmp_path, "epix10ka", **camera.write(tmp_path / "xtc"))


def test_a_gain_mode_that_changes_is_refused_with_its_event(tmp_path):
    camera = fixed_low()
    automatic = {0: camera.config[0] | {"asicPixelConfig": np.zeros((4, 176, 192), "u1")}}
    camera.events += [[camera.config], camera.events[0], [automatic], camera.events[0]]
    message = refusal(tmp_path, "epix10ka", **camera.write(tmp_path / "xtc"))
    assert (
        "from FL to AML before event 2; FILE:det:MODE takes the events of one mode; --events 2 replays"
        in message
    )


@pytest.mark.parametrize(("mode", "events", "plane"), [("FL", [0, 3], 2), ("aml", [1, 2], 6), ("FM", [4], 1)])
def test_one_mode_of_a_dark_run_is_chosen_by_name(tmp_path, mode, events, plane):
    camera = fixed_low()
    low, automatic, medium = (
        [{0: camera.config[0] | {"asicPixelConfig": np.full((4, 176, 192), bits, "u1")}}]
        for bits in (8, 0, 12)
    )
    frame = camera.events[0]
    camera.events += [automatic, frame, frame, low, frame, medium, frame]
    options = camera.write(tmp_path / "xtc")
    data = golden(tmp_path, "epix10ka", **options | {"replay": f"{options['replay']}:det:{mode}"})
    expected = (3100 - camera.constants["pedestals"][plane]) / camera.constants["pixel_gain"][plane]
    expected[0, 7, 9] = 0
    assert data["source/event"].tolist() == events
    assert f"being in another gain mode: {5 - len(events)}." in data["@replay_report"]
    np.testing.assert_allclose(data["calibrated"], [expected] * len(events), rtol=1e-6)
    lacking = options | {"replay": f"{options['replay']}:det:FH"}
    assert "in the gain mode FH" in refusal(tmp_path, "epix10ka", **lacking)


def test_settings_of_an_unknown_form_are_refused(tmp_path):
    camera = fixed_low()
    camera.config[0]["trbit"] = np.zeros(5, "u1")
    assert "trbit has 5 values, not 4" in refusal(tmp_path, "epix10ka", **camera.write(tmp_path / "xtc"))


def test_a_mode_that_psana_reads_otherwise_is_named(tmp_path):
    data = golden(tmp_path, "epixuhr", **lcls_runs.epixuhr3x2(modes=[40]).write(tmp_path / "xtc"))
    assert "psana 4.3.4 gives those in FMG the constants of FHG" in data["@replay_report"]


@pytest.mark.parametrize(
    ("mode", "pedestal", "offset", "gain"), [(40, 1, None, 1), (24, 2, 2, 10), (48, 3, 1, 9)]
)
def test_a_switched_pixel_of_the_epixuhr_adds_its_modes_offset(tmp_path, mode, pedestal, offset, gain):
    """The planes are those of psana's later versions, which have 8 pedestals, 4 offsets and 12 gains."""
    camera = lcls_runs.epixuhr3x2()
    camera.config[0]["gainAsic"][:] = mode
    camera.events[0][0]["raw"][:] = 900 << 1 | 1
    gains, offsets = (constants_of(planes, 1, 336, 576)["pixel_gain"] for planes in (12, 4))
    pedestals = camera.constants["pedestals"]
    camera.constants = {"pedestals": pedestals, "pixel_gain": gains, "pixel_offset": offsets}
    expected = (900 - pedestals[pedestal] - (0 if offset is None else offsets[offset])) / gains[gain]
    data = golden(tmp_path, "epixuhr", **camera.write(tmp_path / "xtc"))
    np.testing.assert_allclose(data["calibrated"][0], expected, rtol=1e-6)


def test_expanded_gains_are_refused_by_name(tmp_path):
    camera = lcls_runs.epixuhr3x2()
    camera.events.append({0: {"raw": np.full((6, 32256), 50, "f2").view("u2")}})
    message = beamrig("golden", out=tmp_path / "g.h5", status=2, **camera.write(tmp_path / "xtc")).stderr
    assert "event 1, segment 0 of det" in message
    assert "float16" in message


def tiny(segments, events=1):
    frames = [{segment: {"raw": words(0x3FFF, *TINY_PANEL)} for segment in segments} for _ in range(events)]
    return Camera("tiny", 0, frames)


def test_some_segments_take_their_part_of_the_whole_constants_and_geometry(tmp_path):
    constants = constants_of(3, 4, *TINY_PANEL)
    lines = (f"IP 0 MTRX:V2:37:131:100:100 {n} {9000 * n} 0 {50000 + 99 * n} 0 0 0 0 0 0\n" for n in range(4))
    (tmp_path / "g.data").write_text("".join(lines))
    options = {"geometry": tmp_path / "g.data", "photon_energy": 9, "distance": 70}
    options["constants"] = write_h5(tmp_path / "c.h5", **constants)
    whole = golden(tmp_path, **tiny(range(4)).write(tmp_path / "whole"), **options)
    part = golden(tmp_path, **tiny([0, 3]).write(tmp_path / "part"), **options)
    assert np.array_equal(part["constants/pedestals"], constants["pedestals"][:, [0, 3]])
    assert np.array_equal(part["constants/mask"], whole["constants/mask"][[0, 3]])
    assert np.array_equal(part["geometry/q"], whole["geometry/q"][[0, 3]])
    beyond = tiny([0, 4]).write(tmp_path / "beyond")
    assert "but the run has segment 4" in refusal(tmp_path, **beyond, **options)
    assert "if they reached segment 4" in refusal(tmp_path, **beyond, constants=options["constants"])


def test_a_stream_in_progress_is_read_as_far_as_it_has_come(tmp_path):
    cameras = [tiny([segment], events=3) for segment in range(2)]
    xtc.write(tmp_path / xtc.FIRST_CHUNK, cameras[0].datagrams())
    unfinished = xtc.write(tmp_path / "beamrig-r0001-s001-c000.xtc2.inprogress", cameras[1].datagrams())
    unfinished.write_bytes(unfinished.read_bytes()[:-100])
    data = golden(tmp_path, replay=tmp_path / xtc.FIRST_CHUNK)
    assert np.array_equal(
        data["raw"], [[cameras[n].events[at][n]["raw"] for n in range(2)] for at in range(2)]
    )
    report = json.loads(data["@replay_report"])
    assert report["skipped_events"] == 1
    assert unfinished.name in report["cautions"][-1]


def test_a_detector_that_is_not_described_or_has_no_words_is_refused_with_the_cause(tmp_path):
    replay = lcls_runs.opal().write(tmp_path / "opal")["replay"]
    message = beamrig("golden", replay=replay, out=tmp_path / "g.h5", status=2).stderr
    assert "det, of type opal, has raw arrays (16, 24), and no built-in detector is like that" in message
    floats = Camera("andor", 2, [{0: {"calib": np.zeros((3, 6), "f4")}}]).write(tmp_path / "andor")
    assert "det.raw.calib is float32" in refusal(tmp_path, **floats)


@pytest.mark.parametrize("given", [{}, {"pedestals": np.full((3, 1, *TINY_PANEL), 2500)}])
def test_nominal_constants_are_never_the_basis_of_a_fidelity_pass(tmp_path, given):
    options = tiny([0], events=4).write(tmp_path / "xtc") | {"detector": TINY}
    if given:
        np.save(tmp_path / "pedestals.npy", given["pedestals"])
        options["constants"] = tmp_path / "pedestals.npy"
        general = run(tmp_path / "general", codec="lossless", backend="cpu", limits="general", **options)
        assert general["fidelity"]["verdict"] == "pass"
    options |= {"limits": "droplets", "photon_energy": 9.5} if given else {"limits": "general"}
    result = run(tmp_path / "out", codec="lossless", backend="cpu", status=None, **options)
    assert result["verdict"] != "pass"
    assert result["fidelity"]["verdict"] != "pass"
    assert "rest on nominal constants" in json.dumps(result)
    if given:
        options.pop("replay")
        words = ["compare", tmp_path / "xtc", "--no-report"]
        done = beamrig(*words, codec="pack", out=tmp_path / "compared", status=1, **options)
        assert "rest on nominal constants" in done.stdout


@pytest.mark.parametrize("typed", [["9500eV"], ["9500 eV"], ["9500", "eV"], ["9.5 keV"], ["9.5e3 ev"]])
def test_an_energy_may_have_its_unit(tmp_path, typed):
    beamrig("golden", "--photon-energy", *typed, detector=TINY, events=1, out=tmp_path / "g.h5")
    with h5py.File(tmp_path / "g.h5") as file:
        assert file.attrs["photon_kev"] == 9.5


def test_an_energy_in_the_wrong_unit_is_refused(tmp_path):
    assert "if it is in eV, write 9500eV" in refusal(tmp_path, photon_energy=9500)
    assert "outside 0.1 to 100 keV" in refusal(tmp_path, photon_energy="9.5 eV")
    np.save(tmp_path / "f.npy", np.ones((2, 8, 8), "i4"))
    options = {"codec": "pack", "error_bound": "3 keV", "out": tmp_path / "out"}
    assert "is in photons" in beamrig("compare", tmp_path / "f.npy", status=2, **options).stderr
