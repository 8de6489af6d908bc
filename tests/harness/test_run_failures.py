"""Bad usage, earlier output, and processes that die."""

import json
import os
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import xtc
from golden_data import TINY
from processes import flowing_run, ids_of, members, wait_until
from rig import BEAMRIG, FIXTURES, beamrig, run

QUICK = {"detector": TINY, "events": 3, "backend": "cpu"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--evnts", "3"], "unknown option 'evnts'; the nearest is 'events'"),
        (["--codec", "pak"], "the nearest is 'pack'"),
        (["--detector", "jungfru"], "jungfrau"),
        (["--error-bound", "0"], "--error-bound: 0 is outside"),
        (["--error-bound", "-1"], "--error-bound: -1 is outside"),
        (["--error-bound", "nan"], "not a finite number"),
        (["--error-bound", "3,5"], "comma"),
        (["--events", "0"], "--events: 0 is outside"),
        (["--events", "2.5"], "not a whole number"),
        (["--events"], "--events needs a value"),
        (["--events", "2", "--events", "3"], "given twice"),
        (["--events", "2", "--duration", "1s"], "either events or duration"),
        (["--duration", "5"], "needs a unit"),
        (["--rate", "fast"], "lockstep or a rate"),
        (["--rate", "900kHz"], "outside"),
        (["--replay", "absent.h5"], "absent.h5"),
        (["--constants", "absent.h5"], "absent.h5"),
        (["absent.yaml"], "absent.yaml: No such file"),
        (["--threshold", "3"], "--threshold needs --trigger"),
        (["--replay", "f.h5", "--flux", "2"], "flux is for a scene"),
        (["--ranks", "2"], "at least as many panels"),
        (["--common-mode", "7,9,100"], "--common-mode: 9 is outside 0 to 7"),
        (["--detector", TINY, "--link", "resident", "--pool", "3", "--buffers", "4"], "multiple of --pool"),
    ],
)
def test_bad_usage_is_named_and_leaves_nothing(tmp_path, words, message):
    assert message in beamrig("run", *words, out=tmp_path, status=2).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nevnts: 3\n", "s.yaml:2: unknown key 'evnts'; the nearest is 'events'"),
        ("error-bound: 1\n\nError_Bound: 2\n", "s.yaml:3: key 'Error_Bound' is repeated (first on line 1)"),
        ("seed: 1\ncodec: [lc, pack]\n", "s.yaml:2: codec: expected a single value"),
        ("events: many\n", "s.yaml:1: events: 'many'"),
        ("events: 3\n---\nseed: 2\n", "s.yaml:2: a second YAML document"),
        ("events: 3\n  seed: 2\n", "s.yaml:2: "),
        ("# nothing\n", "s.yaml: the scenario is empty"),
        ("- events\n", "s.yaml:1: expected lines of the form"),
    ],
)
def test_a_bad_scenario_is_named_with_its_line(tmp_path, text, message):
    (tmp_path / "s.yaml").write_text(text)
    assert message in beamrig("run", tmp_path / "s.yaml", out=tmp_path / "out", status=2).stderr


def test_a_scenario_as_people_save_it_gives_the_same_run(tmp_path):
    folder = tmp_path / "mes données"
    folder.mkdir()
    (folder / "my tiny.yaml").write_text(TINY.read_text())
    text = "\ufeff# mine\r\nDetector: my tiny.yaml\r\n\r\nEVENTS: '4'\r\n"
    text += 'error_bound: "0.5"\r\ncodec: LC # yes\r\nrate: 35 khz\r\n'
    (folder / "s.yaml").write_bytes(text.encode())
    assert run(folder / "out", folder / "s.yaml", backend="cpu", status=3)["rate"][
        "requested_hz"
    ] == pytest.approx(35714.286)
    run(tmp_path / "clean", detector=TINY, events=4, error_bound=0.5, codec="lc", backend="cpu")
    assert (folder / "out/xtc" / xtc.FIRST_CHUNK).read_bytes() == (
        tmp_path / "clean/xtc" / xtc.FIRST_CHUNK
    ).read_bytes()


def test_an_earlier_run_is_replaced_only_when_forced(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    first = run(tmp_path, **QUICK)
    assert "--force" in beamrig("run", out=tmp_path, seed=2, status=2, **QUICK).stderr
    assert (
        "is an input"
        in beamrig(
            "run", out=tmp_path, replay=f"{tmp_path}/golden.h5:raw", force=True, status=2, **QUICK
        ).stderr
    )
    beamrig("run", out=tmp_path, link="resident", pool=2, buffers=3, force=True, status=2, **QUICK)
    assert json.loads((tmp_path / "result.json").read_text()) == first
    beamrig("verify", tmp_path / "xtc", golden=tmp_path / "golden.h5")
    assert run(tmp_path, seed=2, force=True, **QUICK)["provenance"]["seed"] == 2
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert not list(tmp_path.glob("earlier*"))


def test_force_never_replaces_an_input(tmp_path):
    run(tmp_path, **QUICK)
    golden, folder = tmp_path / "golden.h5", tmp_path / "xtc"
    weights = shutil.copy(FIXTURES / "weights" / "sfx.cnn", tmp_path / "logs")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    for words in (
        ["run", "--trigger", "cnn", "--weights", weights, "--out", tmp_path],
        ["verify", folder, "--golden", golden, "--json", golden],
        ["verify", folder, "--golden", golden, "--json", folder / xtc.SMALLDATA],
        ["export", folder, "--out", folder / xtc.FIRST_CHUNK],
    ):
        beamrig(*words, force=True, status=2)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_a_missing_output_folder_is_named_before_the_work(tmp_path):
    done = beamrig("bench", json=tmp_path / "absent" / "b.json", status=2)
    assert "absent/b.json: No such file" in done.stderr
    assert not done.stdout


def test_cuda_is_never_replaced_silently(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert (
        "no CUDA device"
        in run(tmp_path / "cuda", detector=TINY, backend="cuda", status=4)["failures"][0]["message"]
    )
    assert (
        "using the cpu back end"
        in beamrig("run", detector=TINY, out=tmp_path / "auto", no_report=True).stderr
    )


@pytest.mark.gpu
def test_a_gpu_that_is_not_there_is_named(tmp_path):
    assert (
        "--gpu 99: this host has devices 0 to"
        in beamrig("run", detector=TINY, gpu=99, out=tmp_path, status=2).stderr
    )


@pytest.mark.parametrize(
    "number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name
)
@pytest.mark.parametrize("victim", ["emulate", "drp-gpu", "run"])
def test_one_death_ends_everything_and_the_files_parse(tmp_path, victim, number):
    shared_memory = set(Path("/dev/shm").glob("*beamrig*"))
    with flowing_run(
        tmp_path, detector=TINY, rate="1kHz", duration="10min", pool=4, backend="cpu"
    ) as process:
        os.kill(ids_of(process, victim)[0], number)
        process.wait(20)
        wait_until(lambda: not members(process.pid), 20)
    assert set(Path("/dev/shm").glob("*beamrig*")) <= shared_memory
    if (victim, number) != ("run", signal.SIGKILL):
        assert process.returncode == 4
        result = json.loads((tmp_path / "result.json").read_text())
        assert (result["verdict"], result["ledger"]) == ("fail", None)
        assert any(number.name in failure["message"] for failure in result["failures"])
    stat = json.loads(beamrig("xtc", "stat", tmp_path / "xtc" / xtc.FIRST_CHUNK, status=None).stdout)
    assert stat["transitions"]["L1Accept"] > 10
    assert stat["trailing_bytes"] == 0 or (victim, number) == ("drp-gpu", signal.SIGKILL)


def test_a_write_that_fails_exits_4_and_names_the_file(tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))

    command = [
        BEAMRIG,
        "run",
        "--detector",
        TINY,
        "--events",
        "5000",
        "--pool",
        "2",
        "--codec",
        "calib",
        "--backend",
        "cpu",
        "--out",
        tmp_path,
    ]
    done = subprocess.run(
        command, preexec_fn=limit_files, capture_output=True, text=True, timeout=60, check=False
    )
    assert done.returncode == 4
    assert f"{xtc.FIRST_CHUNK}: File too large" in done.stdout
    for name in (xtc.FIRST_CHUNK, xtc.SMALLDATA):
        assert json.loads(beamrig("xtc", "stat", tmp_path / "xtc" / name).stdout)["trailing_bytes"] == 0
    beamrig("report", tmp_path)
    assert "were not checked" in (tmp_path / "report.html").read_text()


def test_an_emulator_that_goes_first_has_the_cause(tmp_path):
    """drp-gpu then fails too, and its message would be all that a night's summary shows."""
    with flowing_run(tmp_path, detector=TINY, backend="cpu", pool=2, rate="100Hz", events=10**5) as process:
        (parent,) = ids_of(process, "run")
        os.kill(parent, signal.SIGSTOP)  # so that it cannot end drp-gpu before that has noticed
        os.kill(ids_of(process, "emulate")[0], signal.SIGKILL)
        wait_until(lambda: list(members(parent)) == [parent])
        os.kill(parent, signal.SIGCONT)
        assert process.wait(60) == 4
    first, second = json.loads((tmp_path / "result.json").read_text())["failures"]
    assert (first["message"], "went away" in second["message"]) == (
        "the emulator was killed by SIGKILL",
        True,
    )
