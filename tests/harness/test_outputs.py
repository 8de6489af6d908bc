"""A command replaces only beamrig's files, only with --force, and only once the new one is whole."""

import json
import os
import re
import shutil
import signal
import subprocess

import h5py
import numpy as np
import pytest
import xtc
from golden_data import TINY
from processes import started, wait_until
from rig import BEAMRIG, DRP_GPU, FIXTURES, beamrig, flags, run

QUICK = {"detector": TINY, "events": 3, "backend": "cpu"}
SLOW = {"detector": TINY, "events": 10**4, "pool": 2, "rate": "20Hz", "backend": "cpu", "no_report": True}
MODULE = {"detector": "jungfrau", "scene": "dark", "events": 1}


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    run(folder / "run", **QUICK)
    np.linspace(0, 50, 100, dtype="f4").tofile(folder / "values")
    with h5py.File(folder / "darks.h5", "w") as file:
        file["raw"] = np.random.default_rng(1).integers(990, 1010, (4, 37, 131), "u2")
    return folder


def writers(made):
    """Each way of writing one file, as the words before its name."""
    recorded, tiny = made / "run" / "xtc", flags(detector=TINY)
    return {
        "golden": ["golden", *tiny, "--events=1", "--out={}"],
        "export": ["export", recorded, "--out={}"],
        "verify": ["verify", recorded, "--golden", made / "run" / "golden.h5", "--json={}"],
        "constants": ["constants", *tiny, "--from-darks", made / "darks.h5", "--out={}"],
        "capture": ["emulate", *flags(**MODULE), "--to=pcap:{}"],
        "counts": ["emulate", *flags(**MODULE), f"--to=pcap:{os.devnull}", "--json={}"],
        "record": ["card", "exec", *tiny, "--events=1", "--golden={}", "--", "true"],
        "bench": ["bench", *tiny, "--cases=cpu/raw", "--panels=1", "--pool=2", "--events=2000", "--json={}"],
    }


WRITERS = ["golden", "export", "verify", "constants", "capture", "counts", "record", "bench"]


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_is_replaced_only_by_force_and_only_if_it_is_beamrigs(made, tmp_path, name):
    path = tmp_path / "output"

    def write(*force, status):
        words = [str(word).replace("{}", str(path)) for word in writers(made)[name]]
        return beamrig(
            *words[: 1 + (name == "record")], *force, *words[1 + (name == "record") :], status=status
        )

    for users in (b'{"verdict": "my notes"}\n', (made / "darks.h5").read_bytes()):
        path.write_bytes(users)
        assert "is not beamrig's" in write("--force", status=2).stderr
        assert path.read_bytes() == users
    path.unlink()
    write(status=0)
    path.chmod(0o600)
    first = path.stat()
    assert "replace it with --force" in write(status=2).stderr
    assert path.stat().st_ino == first.st_ino
    write("--force", status=0)
    assert (path.stat().st_ino != first.st_ino, path.stat().st_mode) == (True, first.st_mode)
    assert [each.name for each in tmp_path.iterdir()] == ["output"]


@pytest.mark.parametrize("name", ["..", ".", "../here/..", "../here"])
def test_a_folder_is_no_name_for_a_file(made, tmp_path, monkeypatch, name):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    for number in range(200):
        (tmp_path / "here" / str(number)).write_text("mine")
    before = contents(tmp_path)
    assert "names a folder" in beamrig("export", made / "run" / "xtc", out=name, force=True, status=2).stderr
    assert contents(tmp_path) == before


def test_codec_never_replaces_a_file_since_a_users_values_look_like_its_own(made, tmp_path):
    original = tmp_path / "frame.f32"
    np.arange(9, dtype="f4").tofile(original)
    before = contents(tmp_path)
    words = ["codec", "encode", "--backend=cpu", made / "values", original]
    assert "frame.f32 exists; remove it" in beamrig(*words, status=2).stderr
    beamrig(*words, "--force", status=2)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("earlier", [False, True])
def test_a_file_that_turns_up_meanwhile_stays(made, tmp_path, earlier):
    counts, pipe = tmp_path / "counts.json", tmp_path / "pipe"
    os.mkfifo(pipe)
    if earlier:
        counts.touch()
    with started(BEAMRIG, "emulate", *flags(**MODULE, to=f"pcap:{pipe}", json=counts, force=True)) as process:
        with pipe.open("rb") as capture:
            counts.write_text("mine")
            assert len(capture.read()) > 10**6
        assert process.wait(60) == 4
    assert counts.read_text() == "mine"


@pytest.mark.parametrize("name", ["verify", "capture"])
def test_a_pipe_that_nobody_reads_meets_the_deadline(made, tmp_path, name):
    os.mkfifo(tmp_path / "pipe")
    words = [str(word).replace("{}", str(tmp_path / "pipe")) for word in writers(made)[name]]
    assert "nothing has read" in beamrig(*words, peer_timeout="0.1s", status=4, timeout=60).stderr


def test_a_pipe_whose_reader_stalls_meets_the_deadline(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)):
        done = beamrig("emulate", to=f"pcap:{pipe}", peer_timeout="0.2s", status=4, timeout=60, **MODULE)
    assert f"cannot write {pipe}: Timer expired" in done.stderr


def test_files_of_the_first_release_count_as_beamrigs(tmp_path):
    shutil.copy(FIXTURES / "formats/v1/golden.h5", tmp_path)
    shutil.copytree(FIXTURES / "formats/v1/sweep", tmp_path, dirs_exist_ok=True)
    shutil.copytree(FIXTURES / "formats/v1/hash", tmp_path / "hash")
    run(tmp_path, force=True, **QUICK)
    assert {path.name for path in tmp_path.iterdir()} == {
        *("scenario.yaml", "logs", "golden.h5", "xtc", "sample.h5", "result.json")
    }


def test_a_link_stays_and_its_target_is_replaced(tmp_path):
    beamrig("golden", out=tmp_path / "real.h5", detector=TINY, events=1)
    (tmp_path / "link.h5").symlink_to("real.h5")
    beamrig("golden", out=tmp_path / "link.h5", detector=TINY, events=2, force=True)
    with h5py.File(tmp_path / "real.h5") as file:
        assert ((tmp_path / "link.h5").is_symlink(), len(file["raw"])) == (True, 2)


@pytest.mark.parametrize("second", ["a", "./a", "sub/../a", "alias/a"])
def test_one_file_is_never_two_outputs(tmp_path, monkeypatch, second):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sub").mkdir()
    (tmp_path / "alias").symlink_to(".")
    assert (
        "named for two outputs" in beamrig("emulate", to="pcap:a", golden=second, status=2, **MODULE).stderr
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["alias", "sub"]


def test_force_leaves_a_users_files_in_a_runs_folders(tmp_path):
    run(tmp_path, **QUICK)
    mine = [tmp_path / name for name in ("logs/cron.log", "xtc/notes.txt", "xtc/smalldata/notes.txt", "a.h5")]
    for path in mine:
        path.write_text("mine")
    assert run(tmp_path, force=True, sink="hash", **QUICK)["verdict"] == "pass"
    assert [path.read_text() for path in mine] == ["mine"] * len(mine)
    assert not list(tmp_path.rglob("*.xtc2"))


@pytest.mark.parametrize(
    "name",
    [
        "xtc/mfx101-r0042-s000-c000.xtc2",
        "scenario.yaml",
        "result.json",
        "sample.h5",
        "report.html",
        "logs",
        "logs/emulator.log/mine",
    ],
)
def test_a_users_file_that_is_in_a_runs_way_is_refused_by_name(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("events: 2\n")
    before = contents(tmp_path)
    assert name.removesuffix("/mine") in beamrig("run", out=tmp_path, force=True, status=2, **QUICK).stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("command", ["run", "sweep", "rerun"])
def test_a_run_never_replaces_its_own_scenario(tmp_path, command):
    run(tmp_path, **QUICK)
    before = contents(tmp_path)
    source = tmp_path if command == "rerun" else tmp_path / "scenario.yaml"
    assert "is an input" in beamrig(command, source, out=tmp_path, force=True, status=2).stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("way", ["virtual", "link", "storage"])
def test_no_file_is_replaced_that_an_input_leads_to(made, tmp_path, way):
    out = shutil.copytree(made / "run", tmp_path / "run")
    golden, view = out / "golden.h5", tmp_path / "view.h5"
    with h5py.File(golden) as source, h5py.File(view, "w") as file:
        raw = source["raw"]
        if way == "virtual":
            layout = h5py.VirtualLayout(raw.shape, raw.dtype)
            layout[:] = h5py.VirtualSource("run/golden.h5", "raw", raw.shape)
            file.create_virtual_dataset("data", layout)
        elif way == "link":
            file["data"] = h5py.ExternalLink("run/golden.h5", "raw")
        else:
            stored = [(golden, raw.id.get_chunk_info(0).byte_offset, raw[0].nbytes)]
            file.create_dataset("data", raw[:1].shape, raw.dtype, external=stored)
    before, options = contents(out), {"force": True, "status": 2, **QUICK}
    assert "golden.h5 is an input" in beamrig("run", replay=view, out=out, **options).stderr
    assert "golden.h5 is an input" in beamrig("golden", replay=view, out=golden, **options).stderr
    assert contents(out) == before


def test_verify_never_replaces_the_result_that_it_reads(made):
    folder = made / "run"
    options = {"golden": folder / "golden.h5", "json": folder / "result.json", "force": True}
    assert "is an input" in beamrig("verify", folder / "xtc", status=2, **options).stderr


def test_a_live_runs_folder_is_its_own(tmp_path):
    out, counters = tmp_path / "out", tmp_path / "live.prom"
    with started(BEAMRIG, "run", *flags(out=out, prometheus=counters, **SLOW)):
        wait_until((out / "xtc" / xtc.SMALLDATA).exists)
        for words in (
            ["run", "--out", out],
            ["sweep", "--out", out],
            ["golden", "--out", out / "golden.h5"],
            ["run", "--out", tmp_path / "other", "--prometheus", counters],
        ):
            assert "another command" in beamrig(*words, force=True, status=2, **QUICK).stderr


@pytest.mark.parametrize("written", ["golden.h5", "xtc"])
def test_a_run_spares_what_a_live_emulator_or_pipeline_writes(tmp_path, written):
    (tmp_path / "out").mkdir()
    golden, files = (tmp_path / ("out" if name == written else "") / name for name in ("golden.h5", "xtc"))
    fibre = f"fibre:spared-{os.getpid()}"
    with (
        started(
            BEAMRIG,
            "emulate",
            *flags(detector=TINY, events=10**4, pool=2, rate="20Hz", to=fibre, golden=golden),
        ),
        started(DRP_GPU, "--from", fibre, *flags(detector=TINY, backend="cpu", out=files)),
    ):
        wait_until((files / xtc.SMALLDATA).exists)
        assert "another command" in beamrig("run", out=tmp_path / "out", force=True, status=2, **QUICK).stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGKILL])
def test_an_earlier_run_stays_until_the_new_one_is_whole(tmp_path, number):
    run(tmp_path, **QUICK)
    before = contents(tmp_path)
    with started(BEAMRIG, "run", "--force", *flags(out=tmp_path, **SLOW)) as process:
        wait_until(lambda: len(list(tmp_path.rglob("*.smd.xtc2"))) == 2)
        process.send_signal(number)
        assert process.wait(60)
    if number == signal.SIGKILL:
        assert before.items() <= contents(tmp_path).items()
        run(tmp_path, force=True, **QUICK)
        assert contents(tmp_path).keys() == before.keys()
    else:
        assert contents(tmp_path) == before


def test_a_file_that_turns_up_during_a_forced_run_stays(tmp_path):
    run(tmp_path, **QUICK)
    with started(BEAMRIG, "run", "--force", *flags(out=tmp_path, **SLOW | {"events": 40})) as process:
        wait_until(lambda: len(list(tmp_path.rglob("*.smd.xtc2"))) == 2)
        (tmp_path / "report.html").write_text("mine")
        assert "report.html exists and is not beamrig's" in process.communicate(timeout=60)[0]
    assert (process.returncode, (tmp_path / "report.html").read_text()) == (2, "mine")


def test_a_forced_runs_failures_name_its_files_where_they_end_up(tmp_path):
    run(tmp_path, **QUICK)
    done = beamrig("run", "--no-report", out=tmp_path, force=True, fault="bitflip@1", status=1, **QUICK)
    result = (tmp_path / "result.json").read_text()
    assert json.loads(result)["verdict"] == "fail"
    assert ".beamrig" not in result + done.stdout


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
@pytest.mark.parametrize("command", ["golden", "export", "emulate"])
def test_a_signal_leaves_no_partial_file(tmp_path, tmp_path_factory, command, number):
    words = {
        "golden": flags(detector=TINY, events=10**7, pool=2, out=tmp_path / "out"),
        "emulate": flags(**MODULE | {"events": 2000}, pool=1, to=f"pcap:{tmp_path}/out"),
    }.get(command)
    if command == "export":
        recorded = tmp_path_factory.getbasetemp() / "long"
        if not recorded.exists():
            run(recorded, detector=TINY, events=3000, pool=2, backend="cpu")
        words = [recorded / "xtc", "--out", tmp_path / "out"]
    with started("env", "--default-signal", BEAMRIG, command, *words) as process:
        while process.poll() is None and not list(tmp_path.rglob("out")):
            pass  # at once, since the export is short
        process.send_signal(number)
        assert process.wait(60)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "words",
    [
        ["run", "--events=1e10"],
        ["run", "--events=1e9", "--pool=2", "--codec=raw"],
        ["run", "--events=1e8", "--pool=2", "--prescale=1", "--panels=64", "--trigger=peaks"],
        ["sweep", "--events=1e10"],
        ["golden", "--events=1e10"],
    ],
)
def test_what_cannot_fit_the_disk_is_refused_at_the_start(tmp_path, words):
    words = [re.sub(r"1e\d+", lambda number: f"{float(number[0]):.0f}", word) for word in words]
    assert "GB free" in beamrig(*words, detector=TINY, out=tmp_path / "out", status=4, timeout=20).stderr
    assert not list(tmp_path.iterdir())


def test_the_counters_replace_only_beamrigs_own(tmp_path):
    counters = tmp_path / "node.prom"
    counters.write_text("node_load1 0.5\n")
    for words in ([BEAMRIG, "run"], [DRP_GPU, "--from", "fibre:nobody"]):
        command = [*words, *flags(detector=TINY, out=tmp_path / "out", prometheus=counters)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=20, check=False)
        assert (done.returncode, "is not beamrig's" in done.stderr) == (2, True)
    assert counters.read_text() == "node_load1 0.5\n"


def test_report_replaces_only_its_own_page(made, tmp_path):
    folder = shutil.copytree(made / "run", tmp_path / "run")
    (folder / "report.html").write_text("<title>beamrig notes</title>My notes")
    assert "is not beamrig's" in beamrig("report", folder, status=2).stderr
    assert "My notes" in (folder / "report.html").read_text()


def test_a_folder_may_begin_with_a_dash(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    beamrig("run", "--out=-x", **QUICK)
    assert (tmp_path / "-x" / "report.html").exists()


def test_a_small_stack_is_no_crash(tmp_path):
    words = [BEAMRIG, "run", "--no-report", *flags(out=tmp_path, **QUICK)]
    subprocess.run(["sh", "-c", 'ulimit -s 128 && exec "$@"', "sh", *words], check=True, timeout=60)
