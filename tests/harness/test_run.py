"""`beamrig run` from end to end."""

import json

import h5py
import numpy as np
import pytest
import xtc
from golden_data import TINY, write_h5
from processes import started
from rig import BEAMRIG, DRP_GPU, beamrig, run

CODECS = ["raw", "calib", "pack", "dither", "photon", "lc", "pfpl", "sleek", "sz3", "lossless"]
JUNGFRAU_GAINS = [41.0, -1.439, -0.1145]


def recorded(out):
    return {path.name: path.read_bytes() for path in (out / "xtc").rglob("*.xtc2")}


def assert_all_written(result, events):
    assert result["verdict"] == "pass"
    assert result["ledger"]["sent"] == result["ledger"]["written"] == events
    assert result["checked"]["decoded"] + result["checked"]["checksummed"] == events


@pytest.fixture(scope="module")
def real_jungfrau(samples, tmp_path_factory):
    folder = tmp_path_factory.mktemp("jungfrau")
    frames = [np.fromfile(samples / "frames" / f"mod5_raw{i}.bin", "<u2") for i in range(2)]
    planes = [np.fromfile(samples / "frames" / f"mod5_pedeG{i}.bin", "<f4") for i in range(3)]
    pedestals = np.reshape(planes, (3, 1, 512, 1024))
    gains = np.broadcast_to(np.reshape(JUNGFRAU_GAINS, (3, 1, 1, 1)), pedestals.shape)
    write_h5(folder / "frames.h5", data=np.reshape(frames, (2, 512, 1024)))
    write_h5(folder / "constants.h5", pedestals=pedestals, pixel_gain=np.float32(gains))
    return {"detector": "jungfrau", "replay": folder / "frames.h5", "constants": folder / "constants.h5"}


def test_the_defaults_pass_and_leave_the_contracts_files(tmp_path):
    done = beamrig("run", out=tmp_path)
    result = json.loads((tmp_path / "result.json").read_text())
    assert_all_written(result, 100)
    assert (result["checked"]["codec"], result["checked"]["against"]) == ("photon", "promise")
    assert 4.5 < result["max_error"] < 200
    assert result["ratio"] == pytest.approx(
        100 * 387072 / (tmp_path / "xtc" / xtc.FIRST_CHUNK).stat().st_size
    )
    assert result["rate"]["time"] == "virtual"
    assert "\nfile       right\nscience    " in done.stdout
    assert done.stdout.splitlines()[-1].startswith("PASS")
    assert len(done.stdout.splitlines()) <= 24
    for name in ["golden.h5", "report.html", "scenario.yaml", "logs/drp-gpu.log", f"xtc/{xtc.SMALLDATA}"]:
        assert (tmp_path / name).is_file()


@pytest.mark.parametrize("codec", CODECS)
def test_real_frames_pass(real_jungfrau, tmp_path, backend, codec):
    result = run(tmp_path, backend=backend, codec=codec, photon_energy=12.4, **real_jungfrau)
    assert_all_written(result, 2)
    assert result["rate"]["backend"] == backend
    if codec == "pack":
        assert result["ratio"] >= 3.3
    if codec == "lossless":
        # Configure holds the pedestals once, which two events would not pay off.
        events = xtc.events(xtc.read(tmp_path / "xtc" / xtc.FIRST_CHUNK))
        assert result["event_ratio"] == 2 * 2**20 / sum(len(bytes(event)) for event in events) > 1.29


def test_the_whole_detector_passes(tmp_path, backend):
    assert_all_written(run(tmp_path, backend=backend, panels=87, events=2), 2)


@pytest.mark.parametrize("codec", CODECS)
def test_bytes_depend_on_neither_back_end_nor_batching(tmp_path, backend, codec):
    """With constants that give NaN, infinities and zeros, on words of every range code."""
    rng = np.random.default_rng(7)
    beamrig("golden", detector=TINY, panels=3, events=9, out=tmp_path / "scene.h5")
    with h5py.File(tmp_path / "scene.h5") as scene:
        words, pedestals, gains = (
            scene[name][...] for name in ["raw", "constants/pedestals", "constants/pixel_gain"]
        )
    words[1], words[2], words[3] = 0, 0xFFFF, rng.integers(0, 1 << 16, words[3].shape)
    for plane, odd_values in [(pedestals, [np.nan, np.inf, 1e30]), (gains, [0, np.nan, 1e-42, np.inf])]:
        plane.flat[rng.choice(plane.size, 60)] = rng.choice(odd_values, 60)
    np.save(tmp_path / "in.npy", words)  # In HDF5, flat frames would count as absent.
    write_h5(
        tmp_path / "c.h5",
        pedestals=pedestals,
        pixel_gain=gains,
        mask=np.uint8(rng.random(words[0].shape) > 0.01),
    )
    common = {
        "detector": TINY,
        "replay": tmp_path / "in.npy",
        "constants": tmp_path / "c.h5",
        "photon_energy": 9.5,
        "codec": codec,
        "events": 70,
    }

    assert_all_written(run(tmp_path / "plain", backend="cpu", buffers=1, threads=1, **common), 70)
    assert_all_written(run(tmp_path / "batched", backend=backend, buffers=23, card="kcu1500", **common), 70)
    assert recorded(tmp_path / "plain") == recorded(tmp_path / "batched")


def test_a_resident_link_records_the_same_also_across_chunks(tmp_path, backend):
    common = {"detector": TINY, "panels": 2, "events": 90, "pool": 8, "chunk_events": 40, "backend": backend}
    run(tmp_path / "pcie", **common)
    assert_all_written(run(tmp_path / "resident", link="resident", buffers=16, **common), 90)
    assert len(recorded(tmp_path / "resident")) == 4
    assert recorded(tmp_path / "resident") == recorded(tmp_path / "pcie")


def test_the_hash_sink_checks_every_event_and_stores_none(tmp_path, backend):
    result = run(tmp_path, detector=TINY, sink="hash", events=40000, pool=16, backend=backend)
    assert_all_written(result, 40000)
    assert result["checked"]["decoded"] == 16
    assert not list(tmp_path.rglob("*.xtc2"))


def test_a_paced_run_takes_its_time_and_shows_its_status(tmp_path):
    done = beamrig(
        "run", detector=TINY, rate="120 Hz", duration="1.5s", out=tmp_path, no_report=True, backend="cpu"
    )
    result = json.loads((tmp_path / "result.json").read_text())
    assert_all_written(result, 180)
    assert result["rate"]["time"] == "real"
    assert result["rate"]["seconds"] >= 179 / 120
    assert "0 withheld" in done.stderr
    assert [each.transition for each in xtc.read(tmp_path / "xtc" / xtc.FIRST_CHUNK)].count(
        xtc.SLOW_UPDATE
    ) == 1


def test_a_card_too_slow_for_the_panel_gives_dead_time_and_no_loss(tmp_path, backend):
    result = run(
        tmp_path, card="kcu1500", rate="35kHz", events=8000, pool=2, sink="hash", backend=backend, status=3
    )
    ledger = result["ledger"]
    assert result["verdict"] == "fail"
    assert ledger["sent"] + ledger["withheld"] == 8000
    assert (
        ledger["sent"]
        == ledger["written"]
        <= 8000 * 7.2 / 13.82 + 512 + 1000 * result["rate"]["worst_trigger_delay_ms"] / 28
    )
    assert "kcu1500 carries 7.2, which implies 47.9%" in result["failures"][0]["message"]
    with h5py.File(tmp_path / "golden.h5") as golden:
        steps = np.diff(golden["events/pulse_id"])
    assert (steps % 26 == 0).all()
    assert 0 < (steps // 26 - 1).sum() <= ledger["withheld"]


def test_the_saved_scenario_repeats_the_run(tmp_path):
    run(tmp_path / "first", detector=TINY, events=5, seed=9, codec="lc", error_bound=0.1, backend="cpu")
    run(tmp_path / "again", tmp_path / "first" / "scenario.yaml")
    run(tmp_path / "other", tmp_path / "first" / "scenario.yaml", seed=10)
    assert recorded(tmp_path / "first") == recorded(tmp_path / "again") != recorded(tmp_path / "other")


@pytest.mark.parametrize(("detector", "status"), [(TINY, 0), ("jungfrau", 2)])
def test_the_two_programs_work_by_hand(tmp_path, detector, status):
    fibre, golden = f"fibre:{abs(hash(tmp_path))}", tmp_path / "golden.h5"
    with (
        started(
            DRP_GPU, "--from", fibre, "--out", tmp_path / "xtc", "--detector", detector, "--backend", "cpu"
        ) as pipeline,
        started(
            BEAMRIG, "emulate", "--to", fibre, "--detector", TINY, "--panels", 2, "--golden", golden
        ) as emulator,
    ):
        assert pipeline.wait(60) == status
        assert emulator.wait(60) == (4 if status else 0)
        if status:
            assert "sends 2 panels of 37 x 131, not 2 of 512 x 1024" in pipeline.stdout.read()
    if not status:
        assert "100 written" in beamrig("verify", tmp_path / "xtc", golden=golden).stdout


def test_the_rate_counts_the_time_that_events_wait_in_buffers(tmp_path):
    # All 20 fit the DMA buffers at once, but only 2 can wait for a decision at a time.
    slow = {"detector": TINY, "events": 20, "pool": 2, "hold": 2, "teb_latency": "20ms", "backend": "cpu"}
    rate = run(tmp_path, **slow)["rate"]
    assert rate["seconds"] >= 9 * 0.02
    assert rate["events_per_second"] == pytest.approx(20 / rate["seconds"])


def test_a_backlog_that_buffers_hide_is_named(tmp_path):
    slow = {"detector": TINY, "rate": "5kHz", "pool": 2, "hold": 1, "teb_latency": "20ms", "backend": "cpu"}
    done = beamrig("run", events=3, out=tmp_path / "short", no_report=True, status=3, **slow)
    assert "does not show that 5000 Hz can be sustained" in done.stdout
    result = run(tmp_path / "long", events=60, status=3, **slow)
    assert (result["ledger"]["withheld"], result["rate"]["sustained"]) == (0, False)
    assert "s behind the triggers" in result["failures"][0]["message"]


def test_flags_replace_what_a_saved_scenario_settled(tmp_path):
    common = {"detector": TINY, "events": 3, "backend": "cpu"}
    run(tmp_path / "first", trigger="peaks", sink="hash", flux=2, **common)
    scenario = tmp_path / "first" / "scenario.yaml"
    assert run(tmp_path / "cnn", scenario, trigger="cnn")["trigger"]["threshold"] == 200
    run(tmp_path / "longer", scenario, trigger="none", sink="file", events=5)
    assert len(recorded(tmp_path / "longer")) == 2
    assert not run(tmp_path / "replay", scenario, replay=tmp_path / "first/golden.h5")["provenance"][
        "synthetic"
    ]


def test_the_summary_says_which_constants_are_absent(real_jungfrau, tmp_path):
    summary = beamrig("run", out=tmp_path, codec="lossless", no_report=True, **real_jungfrau).stdout
    assert "constants.h5, no mask, no pixel_offset" in summary
    assert "for the events alone" in summary
