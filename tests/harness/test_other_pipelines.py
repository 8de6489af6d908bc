"""`run --pipeline`, with the small programs of small_daq.py in the place of SLAC's."""

import ctypes.util
import json
import os
import shlex
import shutil
import signal
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import xtc
from conftest import unavailable
from golden_data import TINY, golden
from processes import members, started, wait_until
from rig import BEAMRIG, DRP_GPU, FIXTURES, PREFIX, ROOT, beamrig, flags

HAS_ZEROMQ = ctypes.util.find_library("zmq")
SMALL = {"pipeline": "lcls2-drp", "detector": TINY, "events": 6}


@pytest.fixture(autouse=True)
def _programs(tmp_path, monkeypatch):
    if not HAS_ZEROMQ:
        unavailable("network", "needs libzmq")
    (tmp_path / "bin").mkdir()
    for name in ("drp", "teb", "drp_gpu"):
        command = shlex.join([sys.executable, "-S", str(ROOT / "tests/support/small_daq.py"), name])
        (tmp_path / "bin" / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.defpath}")


def start(out, **options):
    return started(BEAMRIG, "run", *flags(out=out, no_report=True, **options))


def finish(process, out, status=0):
    output = process.communicate(timeout=120)[0]
    assert process.returncode == status, output
    assert not members(process.pid)
    return json.loads((out / "result.json").read_text())


def run(out, status=0, **options):
    with start(out, **options) as process:
        return finish(process, out, status)


def messages(result):
    return "\n".join(failure["message"] for failure in result["failures"])


def described(folder, command, **keys):
    """A description of one program without run control."""
    keys = {
        "name": "mine",
        "control": "none",
        "programs": [{"name": "it", "command": command}],
        "files": "xtc",
    } | keys
    (folder / "mine.yaml").write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in keys.items()))
    return folder / "mine.yaml"


def test_two_runs_share_a_node_and_have_the_same_contents_in_other_bytes(tmp_path):
    a, b = tmp_path / "a", tmp_path / "b"
    with start(a, panels=2, **SMALL) as first, start(b, panels=2, **SMALL) as second:
        result, _ = finish(first, a), finish(second, b)
    assert (result["ledger"]["written"], result["provenance"]["pipeline"]) == (6, "lcls2-drp")
    assert result["rate"]["events_per_second"] > 0 == result["rate"]["dead_time"]
    assert (a / "xtc" / xtc.FIRST_CHUNK).read_bytes() != (b / "xtc" / xtc.FIRST_CHUNK).read_bytes()
    assert "the same contents in 1 of 1 runs" in beamrig("diff", a, b, status=None).stdout


def test_the_cameras_own_framing_passes_and_verify_and_export_read_its_files(tmp_path):
    out = tmp_path / "out"
    run(out, pipeline="lcls2-drp", events=2, scene="dark")
    beamrig("verify", out / "xtc", golden=out / "golden.h5")
    beamrig("export", out / "xtc", detector="epixuhr-batcher", out=tmp_path / "frames.h5")
    with h5py.File(tmp_path / "frames.h5") as exported, h5py.File(out / "golden.h5") as golden:
        assert np.array_equal(exported["entry/data/data"], golden["raw"])


def test_the_gpu_description_expects_the_adc_field(tmp_path):
    result = run(tmp_path / "out", pipeline="lcls2-drp-gpu", events=1)
    assert (result["ledger"]["written"], result["provenance"]["codec"]) == (1, "calib")


def test_a_wrong_pixel_fails_and_rerun_needs_the_flag(tmp_path, monkeypatch):
    out = tmp_path / "out"
    run(out, **SMALL)
    assert "name it or its file with --pipeline" in beamrig("rerun", out, status=2).stderr
    assert "SAME contents" in beamrig("rerun", out, pipeline="lcls2-drp", no_report=True).stdout
    monkeypatch.setenv("SMALL_DAQ_BUG", "wrong pixel")
    done = beamrig("rerun", out, pipeline="lcls2-drp", no_report=True, force=True, status=1)
    assert "event 2, panel 0, row 0, column 5" in done.stdout
    assert "DIFFERENT contents" in done.stdout
    assert "contents    differ in" in beamrig("diff", out, out / "rerun", status=1).stdout


def test_two_runs_with_a_scan(tmp_path):
    result = run(tmp_path / "out", **SMALL | {"events": 12, "runs": 2, "steps": 3})
    assert result["ledger"]["written"] == 12
    second = xtc.read(tmp_path / "out/xtc" / xtc.FIRST_CHUNK.replace("r0001", "r0002"))
    assert [item.transition for item in second].count(xtc.BEGIN_STEP) == 3


def test_a_pipeline_that_falls_behind_is_too_slow(tmp_path, monkeypatch):
    monkeypatch.setenv("SMALL_DAQ_BUG", "slow")
    result = run(tmp_path / "out", status=3, **SMALL | {"rate": 100, "events": 10})
    assert "behind the triggers" in messages(result)
    assert result["rate"]["events_per_second"] < 25
    beamrig("verify", tmp_path / "out/xtc", golden=tmp_path / "out/golden.h5", status=3)


def test_the_programs_and_their_own_libraries_are_inputs(tmp_path, monkeypatch):
    shutil.copy(PREFIX / "lib/beamrig-loopback.so", tmp_path / "theirs.so")
    monkeypatch.setenv("LD_PRELOAD", str(tmp_path / "theirs.so"))
    inputs = run(tmp_path / "out", **SMALL)["provenance"]["inputs"]
    hashed = {(file["option"], Path(file["path"]).name) for file in inputs if file["xxh128"]}
    assert hashed >= {("program", "drp"), ("program", "teb"), ("pipeline", "lcls2-drp.yaml")}
    assert [name for option, name in hashed if option == "library"] == ["theirs.so"]


@pytest.mark.parametrize(
    ("bug", "said"),
    [
        ("dies", "at connect, tiny_0 was killed by SIGABRT; tiny_0 last said: out of luck"),
        ("dies at an event", "tiny_0 was killed by SIGABRT; tiny_0 last said: out of luck"),
        ("refuses", "at phase 1 of configure: tiny_0 reported an error: no"),
        ("garbles", "at alloc: a program sent a message that is not as run control's"),
        ("writes nothing", "the pipeline wrote no XTC2 file into tst/beamrig/xtc"),
        ("wrong segment", "the last panel has segment 1, not 0"),
    ],
)
def test_a_failure_names_its_step(tmp_path, monkeypatch, bug, said):
    monkeypatch.setenv("SMALL_DAQ_BUG", bug)
    assert said in messages(run(tmp_path / "out", status=1, **SMALL))


def test_a_pipeline_that_never_answers_fails_at_the_time_out(tmp_path):
    command = ["sh", "-c", "echo waiting for a lock; exec sleep 600"]
    mute = described(tmp_path, command, control="lcls2", instrument="tst", trigger={"soname": "none"})
    said = messages(run(tmp_path / "out", status=1, **SMALL | {"pipeline": mute, "peer_timeout": "2s"}))
    assert (
        "at rollcall: it did not answer within 2 s (--peer-timeout); it last said: waiting for a lock" in said
    )


def test_last_words_are_the_cause_and_not_the_backtrace_after_it(tmp_path):
    frames = "for i in $(seq 40); do echo '/lib/libc.so.6(abort+0xdf)[0x7f0a620288ff]'; done"
    programs = [
        {"name": "first", "command": ["sh", "-c", f"sleep 0.3; echo lost its peer; {frames}; kill -ABRT $$"]},
        {"name": "slow", "command": ["sh", "-c", f"echo header too large; {frames}; exec sleep 600"]},
    ]
    mine = described(tmp_path, None, programs=programs)
    said = messages(run(tmp_path / "out", status=1, **SMALL | {"pipeline": mine}))
    assert "first last said: lost its peer; slow last said: header too large" in said


HOLDS_THE_CARD = """
import ctypes, mmap, os, time
with open(os.environ["BEAMRIG_SERVED_CARDS"].split("=")[1], "r+b") as file:
    card = mmap.mmap(file.fileno(), 0)
state = next(at for at in range(len(card) - 65536, 0, -65536) if card[at + 4 : at + 8] == b"CARD")
assert not ctypes.CDLL(None).pthread_mutex_lock(ctypes.byref(ctypes.c_char.from_buffer(card, state + 8)))
print("stuck in a copy", flush=True)
time.sleep(600)
"""


def test_a_pipeline_that_hangs_with_the_cards_lock_fails_at_the_time_out(tmp_path):
    """SLAC's drp_gpu does so when a call of CUDA's waits for its endless graphs."""
    (tmp_path / "holds.py").write_text(HOLDS_THE_CARD)
    stuck = described(tmp_path, [sys.executable, "-S", str(tmp_path / "holds.py")])
    said = messages(run(tmp_path / "out", status=1, **SMALL | {"pipeline": stuck, "peer_timeout": "3s"}))
    assert "took no frame for 3 s" in said
    assert "stuck in a copy" in said


def test_a_fault_must_end_the_pipeline_as_described_after_right_events(tmp_path):
    long = SMALL | {"events": 20, "panels": 2}
    result = run(tmp_path / "aborts", fault="header-error@1,drop@14", **long)
    assert [fault["seen"] for fault in result["faults"]] == ["flagged", "abort"]
    assert result["ledger"]["written"] in (4, 12)
    assert result["ledger"]["written"] + result["ledger"]["lost_to_faults"] == result["ledger"]["sent"]


@pytest.mark.parametrize(
    ("bug", "fault", "said"),
    [
        ("wrong pixel", "drop@14", "event 2, panel 0, row 0, column 5"),
        ("ignores jumps", "drop@14", "drop must show as: abort; seen: missing"),
        ("dies at an event", "drop@14", "out of luck"),
        ("hides errors", "header-error@1,drop@14", "header-error must show as: flagged; seen: nothing"),
        ("", "drop@1", "plant the fault"),
        ("", "header-error@13,drop@14", "header-error cannot be judged"),
    ],
)
def test_an_abort_excuses_nothing_else(tmp_path, monkeypatch, bug, fault, said):
    monkeypatch.setenv("SMALL_DAQ_BUG", bug)
    assert said in messages(run(tmp_path / "out", status=1, **SMALL | {"events": 20, "fault": fault}))


def test_an_abort_before_the_fault_was_read_is_a_failure(tmp_path, monkeypatch):
    """In lockstep the fault is sent long before a slow reader comes to it."""
    monkeypatch.setenv("SMALL_DAQ_BUG", "miscounts")
    said = messages(run(tmp_path / "out", status=1, **SMALL | {"events": 20, "fault": "drop@18"}))
    assert "tiny_0 was killed by SIGABRT" in said


def test_the_small_pipeline_hangs_on_a_tight_disable_as_theirs_does(tmp_path):
    with start(tmp_path / "out", fault="tight-disable@5", **SMALL) as process:
        log = tmp_path / "out/logs/under-test/tiny_0.log"
        wait_until(lambda: log.exists() and "cut short" in log.read_text())
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
        assert process.returncode
        assert not members(process.pid)


OUR_OWN = [str(DRP_GPU), "{scenario}", "--card", "{cards}", "--backend", "cpu", "--out", "xtc"]


def test_a_description_of_ones_own_without_run_control(tmp_path):
    mine = described(tmp_path, OUR_OWN)
    result = run(
        tmp_path / "out", **SMALL | {"pipeline": mine, "panels": 2, "codec": "pack", "fault": "drop@2"}
    )
    assert (result["ledger"]["written"], result["ledger"]["lost_to_faults"]) == (5, 1)


def scripted(folder, script):
    """`record` in the script is drp-gpu."""
    return described(folder, ["sh", "-c", script.replace("record", shlex.join(OUR_OWN))])


def test_only_xtc2_files_leave_the_pipelines_folder(tmp_path):
    mine = scripted(tmp_path, "record; mkdir xtc/notes; touch xtc/notes/a; mkfifo xtc/orders")
    for _ in range(2):
        run(tmp_path / "out", force=True, **SMALL | {"pipeline": mine})
    assert sorted(path.name for path in (tmp_path / "out/xtc").iterdir()) == [xtc.FIRST_CHUNK, "smalldata"]
    assert (tmp_path / "out/logs/under-test/xtc/notes/a").exists()


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("record; mkfifo xtc/beamrig-r0001-s001-c000.xtc2", "s001-c000.xtc2 is not a regular file"),
        ("record; ln -s ../gone xtc/beamrig-r0001-s001-c000.xtc2", "s001-c000.xtc2 is not a regular file"),
        ("record; rm it.log; mkfifo it.log; exit 1", "it ended with status 1"),
        ("touch xtc/a.xtc2; echo bye", "were read: the pipeline ended before the run did; it last said: bye"),
    ],
)
def test_what_a_pipeline_leaves_behind_does_not_hide_its_failure(tmp_path, script, said):
    assert said in messages(
        run(tmp_path / "out", status=1, **SMALL | {"pipeline": scripted(tmp_path, script)})
    )


@pytest.mark.parametrize("link", ["xtc", "xtc/smalldata"])
def test_files_behind_a_pipelines_link_stay_where_they_are(tmp_path, link):
    (earlier := tmp_path / "disk" / "beamrig-r0000-s000-c000.xtc2").parent.mkdir()
    earlier.write_text("an earlier run")
    mine = scripted(tmp_path, f"rm -rf {link}; ln -s {earlier.parent} {link}; record")
    assert "outside the run's folder" in messages(
        run(tmp_path / "out", status=1, **SMALL | {"pipeline": mine})
    )
    assert earlier.read_text() == "an earlier run"


def test_a_pipeline_is_told_the_scenes_photon_energy(tmp_path):
    out, options = tmp_path / "out", SMALL | {"pipeline": described(tmp_path, OUR_OWN)}
    assert run(out, **options)["provenance"]["codec"] == "photon"
    assert "photon-energy" not in (out / "scenario.yaml").read_text()
    assert "peer-timeout: 60s" in (out / "scenario.yaml").read_text()
    assert run(out, force=True, peer_timeout="10min", **options)["ledger"]["written"] == 6
    assert "peer-timeout: 600s" in (out / "scenario.yaml").read_text()


def test_a_pipeline_is_told_a_replays_mask(tmp_path):
    frames = np.ones((6, *golden(tmp_path, TINY, events=1)["raw"].shape[2:]), "f4")
    frames[:, 1, 2] = np.nan
    np.save(tmp_path / "frames.npy", frames)
    replay = {"replay": tmp_path / "frames.npy", "units": "kev", "codec": "calib"}
    result = run(tmp_path / "out", **SMALL | replay | {"pipeline": described(tmp_path, OUR_OWN)})
    assert result["ledger"]["written"] == 6


@pytest.mark.parametrize(("ending", "clear"), [("time-out", ""), ("SIGKILL", ""), ("SIGKILL", "env -i")])
def test_no_process_is_left_even_of_another_session(tmp_path, ending, clear):
    note = tmp_path / "id"
    mine = described(
        tmp_path, ["sh", "-c", f"{clear} setsid sh -c 'echo $$ > {note}; exec sleep 600' & sleep 600"]
    )
    with start(
        tmp_path / "out",
        **SMALL | {"pipeline": mine, "peer_timeout": "2s" if ending == "time-out" else "60s"},
    ) as process:
        wait_until(lambda: note.exists() and note.read_text())
        if ending == "SIGKILL":
            process.kill()
        else:
            assert "before its cards were read: the pipeline took no frame for 2 s" in messages(
                finish(process, tmp_path / "out", status=1)
            )
        wait_until(lambda: not members(process.pid) and not members(int(note.read_text())))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"pipeline": "lcls2-drq"}, "lcls2-drp"),
        ({"codec": "pack"}, "does not take codec pack; it has raw"),
        ({"detector": "epixuhr-2x2"}, "does not take detector epixuhr-2x2"),
        ({"link": "udp"}, "--link udp is for drp-gpu"),
        ({"fault": "drop@1,header-error@3"}, "must be the last fault"),
        ({"fault": "drop@1", "runs": 2}, "of a single run"),
        ({"pipeline": "lcls2-drp-gpu", "codec": "lc", "error_bound": 1}, "it has 3 built in"),
    ],
)
def test_what_a_pipeline_does_not_take_is_refused(tmp_path, options, said):
    assert said in beamrig("run", out=tmp_path / "out", status=2, **SMALL | options).stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("{card}", "{crad}", "'crad'"),
        ("files: tst/", "files: ../", "a folder below"),
        ("header-error: flagged", "bitflip: intact", "no pipeline may pass it"),
        ("header-error: flagged", "header-error: abort", "write {abort: WORDS}"),
        ("instrument: tst", "instrumnet: tst", "instrumnet"),
    ],
)
def test_a_mistake_in_a_description_is_named_with_its_line(tmp_path, old, new, said):
    text = (FIXTURES / "pipelines/lcls2-drp.yaml").read_text()
    (tmp_path / "mine.yaml").write_text(text.replace(old, new))
    done = beamrig("run", out=tmp_path / "out", status=2, **SMALL | {"pipeline": tmp_path / "mine.yaml"})
    assert said in done.stderr
    assert f"mine.yaml:{text.partition(old)[0].count(chr(10)) + 1}" in done.stderr


def test_a_scenario_cannot_name_a_pipeline(tmp_path):
    (tmp_path / "scenario.yaml").write_text("pipeline: lcls2-drp\n")
    assert "pipeline" in beamrig("run", tmp_path / "scenario.yaml", out=tmp_path / "out", status=2).stderr


def test_a_missing_program_is_named(tmp_path):
    (tmp_path / "bin/teb").unlink()
    assert (
        "needs the program teb, which is not on PATH"
        in beamrig("run", out=tmp_path / "out", status=4, **SMALL).stderr
    )
