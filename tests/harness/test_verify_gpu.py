"""`verify` and `export` say where they ran, and give the same on a GPU as on the CPU."""

import json
import shutil

import h5py
import numpy as np
import pytest
from golden_data import TINY, TINY_PANEL, write_h5
from rig import beamrig, run
from verify_case import Case, record

CODECS = ["raw", "calib", "lossless", "pack", "dither", "photon", "lc", "pfpl", "sleek", "sz3", "roibin"]
SMALL = {"detector": TINY, "panels": 2, "events": 6}
ON_CPU = "           on the CPU"


def make(folder, codec, **options):
    record(folder, codec=codec, **SMALL | ({"photon_energy": 9.5} if codec == "photon" else {}) | options)


def verify(folder, status=0, **options):
    path = folder / "verdict.json"
    done = beamrig(
        "verify", folder / "xtc", golden=folder / "golden.h5", json=path, force=True, status=status, **options
    )
    return json.loads(path.read_text()), done.stdout.splitlines()


def verify_on_both(folder, status=0, **options):
    (cpu, cpu_said), (gpu, gpu_said) = (verify(folder, status, backend=b, **options) for b in ("cpu", "cuda"))
    assert (cpu.pop("verified_on"), gpu.pop("verified_on")) == ("cpu", "cuda")
    assert gpu == cpu
    assert [line for line, other in zip(cpu_said, gpu_said, strict=True) if line != other] == [ON_CPU]
    return gpu


def exported(folder, **options):
    done = beamrig("export", folder / "xtc", out=folder / "frames.h5", force=True, **options)
    with h5py.File(folder / "frames.h5") as file:
        return file["entry/data/data"][...].tobytes(), done.stdout.splitlines()


@pytest.fixture(scope="module")
def short_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("short")
    make(folder, "photon")
    return folder


def test_a_short_run_does_not_start_a_gpu(short_run):
    result, said = verify(short_run)
    assert result["verified_on"] == "cpu"
    assert ON_CPU + " (so few pixels are not worth starting a GPU)" in said
    assert "decoded on the CPU (so few pixels are not worth starting a GPU)" in exported(short_run)[1]


def test_a_missing_gpu_fails_if_asked_for_and_is_named_otherwise(short_run, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for command in (["verify", "--golden", short_run / "golden.h5"], ["export", "--out", tmp_path / "no.h5"]):
        assert "no CUDA device" in beamrig(*command, short_run / "xtc", backend="cuda", status=4).stderr
    assert not (tmp_path / "no.h5").exists()
    shutil.copytree(short_run / "xtc", tmp_path / "xtc")
    beamrig("golden", out=tmp_path / "golden.h5", pool=1, **SMALL | {"events": 30000})
    result, said = verify(tmp_path, status=1, threads=1)
    assert result["verified_on"] == "cpu"
    assert any(line.startswith(ON_CPU + " (no CUDA device") for line in said)


@pytest.mark.gpu
@pytest.mark.parametrize("codec", CODECS)
def test_wrong_and_damaged_streams_get_the_same_verdict(codec, tmp_path):
    make(tmp_path, codec, hit_fraction=1)
    case = Case(tmp_path)
    streams = [event.blocks[-1 - (codec == "roibin")].data for event in case.events]
    with h5py.File(case.golden, "r+") as golden:
        golden["calibrated"][1, 1, 2, 3] += 500
        golden["raw"][1, 1, 2, 3] ^= 4
    streams[2][0] ^= 0x40
    streams[3][len(streams[3]) // 2] ^= 0xFF
    streams[4][-1] ^= 0x01
    case.save()
    assert {1, 2} <= {failure["event"] for failure in verify_on_both(tmp_path, status=1)["failures"]}


@pytest.mark.gpu
@pytest.mark.parametrize(
    "options",
    [
        {"codec": "photon", "events": 40, "pool": 7, "golden_frames": 3, "common_mode": "7,7,100"},
        {"codec": "roibin", "trigger": "peaks", "threshold": 1, "prescale": 3, "golden_frames": 2},
        {"codec": "lossless", "trigger": "cnn", "prescale": 2},
        {"codec": "pack", "sink": "hash", "events": 30, "pool": 4},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_a_run_gets_the_same_verdict(options, tmp_path):
    make(tmp_path, **options)
    assert verify_on_both(tmp_path)["checked"]["decoded"] > 0


@pytest.mark.gpu
def test_a_run_is_verified_on_the_gpu_where_that_pays(tmp_path):
    assert run(tmp_path / "short", backend="cuda", **SMALL)["verified_on"] == "cpu"
    options = {"backend": "cuda", "codec": "photon", "events": 360, "pool": 4}
    gpu, cpu = (run(tmp_path / str(threads), threads=threads, **options) for threads in (1, 2))
    assert (gpu["verified_on"], cpu["verified_on"]) == ("cuda", "cpu")
    for key in ("checked", "ledger", "max_error", "ratio"):
        assert gpu[key] == cpu[key]
    assert gpu["fidelity"]["frames"] == cpu["fidelity"]["frames"] > 0


@pytest.mark.gpu
def test_frames_give_way_to_those_of_later_batches(tmp_path):
    detector = tmp_path / "small.yaml"
    detector.write_text(
        "name: small\nrows: 13\ncols: 19\nranges:\n  - {gain: 40, pedestal: 2500, noise: 12}\n"
    )
    make(tmp_path, "pack", detector=detector, panels=3, events=1500, scene="speckle", golden_frames=5)
    assert verify_on_both(tmp_path)["checked"]["decoded"] == 1500


@pytest.mark.gpu
def test_a_replay_by_recipe_is_calibrated_on_the_gpu(tmp_path):
    kev = np.random.default_rng(2).normal(5, 3, (6, 2, *TINY_PANEL)).astype("f4")
    write_h5(tmp_path / "kev.h5", frames=kev)
    run(tmp_path / "run", replay=tmp_path / "kev.h5", units="keV", golden_frames=2, backend="cpu", **SMALL)
    assert verify_on_both(tmp_path / "run")["checked"]["decoded"] == 6


@pytest.mark.gpu
def test_a_frame_drawn_on_the_gpu_must_have_its_hash(tmp_path):
    run(tmp_path, golden_frames=2, backend="cpu", **SMALL)
    with h5py.File(tmp_path / "golden.h5", "r+") as golden:
        golden["frame_hash"][4] ^= np.uint64(1)
    done = beamrig("verify", tmp_path / "xtc", golden=tmp_path / "golden.h5", backend="cuda", status=4)
    assert "frame 4 has the hash" in done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("codec", ["photon", "lossless", "sz3"])
def test_export_writes_the_same_frames(codec, tmp_path):
    make(tmp_path, codec)
    (cpu, _), (gpu, said) = (exported(tmp_path, backend=b) for b in ("cpu", "cuda"))
    assert gpu == cpu
    assert said[-1].startswith("decoded on ")
    assert "CPU" not in said[-1].split()[:4]


@pytest.mark.gpu
def test_export_names_a_malformed_stream_as_on_the_cpu(short_run, tmp_path):
    case = Case(shutil.copytree(short_run, tmp_path / "case"))
    case.events[3].blocks[1].data[0] ^= 1
    case.save()
    cpu, gpu = (
        beamrig("export", case.xtc, out=tmp_path / "f.h5", backend=b, status=1) for b in ("cpu", "cuda")
    )
    assert "event 3: panel 1: photon stream" in cpu.stderr
    assert gpu.stderr == cpu.stderr
