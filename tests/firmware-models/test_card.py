"""Real cards' back end, and the preload library that stands in for them."""

import json
import os
import platform
import re
import signal
import subprocess
import sys

import h5py
import numpy as np
import pytest
import xtc as xtc_files
from fed_card import SESSION, Tail, feed, headers, is_event
from processes import started
from rig import BEAMRIG, DRP_GPU, PREFIX, ROOT, beamrig, flags, run

CARD = "/dev/datadev_0"
CONTRACT = PREFIX / "tests" / "card_contract"
SOURCE = {"detector": ROOT / "tests" / "data" / "tiny.yaml", "events": 40, "seed": 5}
CLIENT = ROOT / "tests" / "support" / "datadev_client.py"
COPIED = "copied from the driver's host buffers"


def served(options, *program, status=0):
    return beamrig("card", "exec", *flags(**options), "--", *program, status=status, timeout=100)


def looped(*program, status=0, **options):
    return served({"loopback": True, **options}, *program, status=status)


def looped_run(out, card_options, status=0, **options):
    words = flags(**{**SOURCE, "codec": "pack", "card": CARD, "no_report": True, "out": out, **options})
    return looped(BEAMRIG, "run", *words, status=status, **card_options)


def exported(xtc):
    beamrig("export", xtc, out=xtc.with_suffix(".h5"))
    with h5py.File(xtc.with_suffix(".h5")) as file:
        return file["/entry/data/data"][:], file["/entry/data/timestamp"][:]


def assert_same(found, expected):
    assert len(expected[1]) == SOURCE["events"]
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.fixture(scope="module")
def over_the_model(tmp_path_factory):
    out = tmp_path_factory.mktemp("model") / "run"
    run(out, **SOURCE, backend="cpu")
    return exported(out / "xtc")


@pytest.mark.parametrize("model", ["c1100", "kcu1500"])
def test_contract_on_the_model(backend, model):
    done = subprocess.run(
        [CONTRACT, backend, model], capture_output=True, text=True, timeout=100, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("options", "route", "said"),
    [
        ({}, "direct", "GPUDirect, core version 5"),
        ({"card": "kcu1500", "stream_to_gpu": True}, "direct-no-root", "the host frees"),
        ({"driver": "released"}, "auto", "GPUDirect, core version 5"),
        ({"driver": "7.4", "core_version": 4}, "auto", "GPUDirect, core version 4"),
        ({"driver": "7.4"}, "auto", "is older than the firmware"),
        ({"core_version": 6}, "auto", "without GPUDirect (CoreVersion is 6"),
        (
            {"core_version": 1, "stream_to_gpu": True, "buffers": 4, "driver": "7.4"},
            "auto",
            "GPUDirect, core version 1",
        ),
        ({"core_version": 2, "driver": "pre-release"}, "auto", "GPUDirect, core version 2"),
        ({"core_version": 3}, "auto", "GPUDirect, core version 3"),
        ({"core_version": 0}, "auto", "the firmware has no GPU path"),
        ({"driver": "no-gpu", "stream_to_gpu": True}, "auto", "the driver was built without it"),
        ({"peer_fault": "pin"}, "auto", "cannot pin buffer 0 of 4: Operation not permitted"),
        ({"peer_fault": "map", "driver": "pre-release"}, "auto", "the card cannot reach this GPU"),
        ({}, "host", COPIED),
    ],
    ids=lambda value: "-".join(map(str, value.values())) if isinstance(value, dict) else value.split()[-1],
)
def test_contract_over_the_preload_library(backend, options, route, said):
    done = looped(CONTRACT, backend, CARD, route, **options)
    assert said in done.stdout
    assert not done.stderr  # the model has seen no misuse
    if backend == "cuda" and route == "direct":
        assert "the GPU frees" in done.stdout


@pytest.mark.skipif(
    "BEAMRIG_CARD" not in os.environ, reason="set BEAMRIG_CARD to a real card that is looped back"
)
@pytest.mark.parametrize("route", ["auto", "host"])
def test_contract_on_a_real_card(route):
    subprocess.run([CONTRACT, "auto", os.environ["BEAMRIG_CARD"], route], timeout=100, check=True)


@pytest.mark.parametrize(
    ("route", "said"), [("direct", "GPUDirect,"), ("direct-no-root", "GPUDirect,"), ("host", COPIED)]
)
def test_a_looped_back_run_gives_the_models_frames(tmp_path, over_the_model, backend, route, said):
    done = looped_run(tmp_path / "run", {}, backend=backend, route=route, buffers=6)
    rate = json.loads((tmp_path / "run" / "result.json").read_text())["rate"]
    assert rate["card"] == CARD
    assert rate["route"].startswith(said)
    assert "served by the model" in rate["route"]
    assert rate["route"] in done.stdout
    assert_same(exported(tmp_path / "run" / "xtc"), over_the_model)


@pytest.mark.parametrize("options", [{}, {"core_version": 3}, {"driver": "no-gpu"}], ids=str)
def test_drp_gpu_on_a_fed_card_gives_the_models_frames(tmp_path, over_the_model, backend, options):
    golden, xtc = tmp_path / "golden.h5", tmp_path / "xtc"
    words = flags(detector=SOURCE["detector"], card=CARD, codec="pack", backend=backend, out=xtc)
    done = served({**SOURCE, **options, "golden": golden}, DRP_GPU, *words)
    assert (COPIED in done.stderr) == ("driver" in options)
    assert "served card" not in done.stderr
    beamrig("verify", xtc, golden=golden)
    assert_same(exported(xtc), over_the_model)


@pytest.mark.parametrize("route", ["direct", "host"])
def test_batches_cross_two_cards(tmp_path, backend, route):
    options = {"detector": "epixuhr-batcher", "scene": "dark", "events": 5, "panels": 2, "buffers": 4}
    looped_run(tmp_path / "run", {"panels": 2}, **options, backend=backend, route=route)


@pytest.mark.parametrize("route", ["direct", "host"])
def test_a_long_paced_run_through_listed_cards(tmp_path, backend, route):
    """More frames than the driver has buffers. A busy host may withhold some, but none is lost."""
    options = {"events": 3000, "rate": "5kHz", "pool": 4, "panels": 2, "sink": "hash", "teb_latency": "2ms"}
    cards = "/dev/datadev_1:1.2,/dev/datadev_0"
    done = looped_run(
        tmp_path / "run", {"panels": 2}, status=None, **options, card=cards, backend=backend, route=route
    )
    assert done.returncode in (0, 3), done.stdout + done.stderr
    ledger = json.loads((tmp_path / "run" / "result.json").read_text())["ledger"]
    assert ledger["written"] == ledger["sent"] == 3000 - ledger["withheld"] > 0


@pytest.mark.parametrize("route", ["direct", "host"])
def test_a_run_through_cards_as_slac_loads_them(tmp_path, backend, route):
    """A Jungfrau's frame takes more of the driver's buffers than the host route reads at once."""
    cards = {"buses": "04,05,53,84,85,a1,d5", "host_buffer_bytes": 4096}
    options = {"detector": "jungfrau", "scene": "dark", "events": 3, "codec": "raw", "fault": "oversize@1"}
    looped_run(tmp_path / "run", cards, **options, card="/dev/datadev_a1", backend=backend, route=route)


@pytest.mark.parametrize(
    ("cards", "paths", "said"),
    [
        ({"channel": "1.3"}, "/dev/datadev_0,/dev/datadev_1", "GPUDirect,"),
        (
            {"card": "kcu1500", "channel": "5.1", "lanes": 2, "host_buffer_bytes": 4096},
            "/dev/datadev_0:5.1,/dev/datadev_0:6.1",
            "panels share a card",
        ),
    ],
    ids=["direct", "lanes"],
)
def test_a_fed_card_takes_the_models_faults(tmp_path, backend, cards, paths, said):
    golden, xtc = tmp_path / "golden.h5", tmp_path / "xtc"
    kinds = ["oversize", "dma-error", "stall", "truncate", "drop", "duplicate", "header-error"]
    faults = ",".join(f"{kind}@{3 + 5 * number}" for number, kind in enumerate(kinds))
    words = flags(detector=SOURCE["detector"], card=paths, codec="pack", backend=backend, out=xtc)
    assert "2 cards are listed" in served(cards, DRP_GPU, *words, "--panels", "1", status=2).stderr
    words += ["--fault", "oversize@3"]
    done = served(
        {**SOURCE, **cards, "panels": 2, "fault": faults, "readout_group": 5, "golden": golden},
        DRP_GPU,
        *words,
    )
    assert said in done.stderr
    assert "counted 6 dma_errors, 2 header_errors, 1 counter_jumps, 1 duplicates" in done.stderr
    beamrig("verify", xtc, golden=golden)
    assert {datagram.env & 0xFFFF for datagram in xtc_files.read(xtc / xtc_files.FIRST_CHUNK)} == {1 << 5}


def test_a_panel_without_a_reader_is_named(tmp_path):
    cards = flags(detector=SOURCE["detector"], events=2, panels=2, channel="1.2")
    words = flags(detector=SOURCE["detector"], card=f"{CARD}:1.2", backend="cpu", out=tmp_path / "xtc")
    with started(BEAMRIG, "card", "exec", *cards, "--", DRP_GPU, *words, "--peer-timeout", "30s") as process:
        said = next(line for line in process.stdout if "no frames come" in line)
        process.terminate()
        process.communicate(timeout=60)
    assert "card 1 has 1, from lane 1 on virtual channel 2" in said


@pytest.mark.parametrize("buffer_bytes", [4096, 12288])
def test_the_pieces_of_a_long_frame_are_not_taken_for_frames(tmp_path, buffer_bytes):
    """Every piece of these pixels looks like an Unconfigure. The reader comes in mid-frame."""
    pixels = b"\3" * (2 * 37 * 131)
    frames = [header + pixels * is_event(header) for header in headers(SESSION)]
    frames[4] += pixels * 130
    frames = [Tail(pixels)] * (buffer_bytes == 4096) + frames
    cards = {"host_buffer_bytes": buffer_bytes}
    feed(tmp_path, frames, card_options=cards, detector=SOURCE["detector"], route="host", status=1)
    events = xtc_files.events(xtc_files.read(tmp_path / "xtc" / xtc_files.FIRST_CHUNK))
    assert [(event.root.damage, pixels in bytes(event)) for event in events] == [(1, False), (0, True)]


@pytest.mark.usefixtures("_mpi")
def test_each_rank_has_its_own_card(tmp_path):
    looped_run(tmp_path / "run", {"panels": 2}, panels=2, ranks=2, backend="cpu")


def beside_drp_gpu(folder, commands, status=0):
    """Runs shell commands once drp-gpu, which is $!, reads the card. Gives their output and its log."""
    script = f"""
        beamrig=$1 detector=$3 python=$5 client=$6
        "$2" --detector "$3" --codec pack --backend cpu --card /dev/datadev_0 --buffers 2 \
            --out "$4" 2>"$4.log" &
        until grep -qs reading "$4.log"; do kill -0 $! || exit 9; sleep 0.02; done
        {commands}"""
    words = [BEAMRIG, DRP_GPU, SOURCE["detector"], folder / "xtc", sys.executable, CLIENT]
    return looped("sh", "-c", script, "sh", *words, status=status).stdout, (folder / "xtc.log").read_text()


def test_emulate_sends_through_a_card(tmp_path, over_the_model):
    beside_drp_gpu(
        tmp_path,
        '"$beamrig" emulate --detector "$detector" --events 40 --seed 5 --to /dev/datadev_0 && wait $!',
    )
    assert_same(exported(tmp_path / "xtc"), over_the_model)


@pytest.mark.parametrize(
    ("card_options", "options", "status", "said"),
    [
        ({"core_version": 6}, {"route": "direct"}, 4, "no GPUDirect: CoreVersion is 6"),
        ({}, {"buffers": 0}, 2, "--buffers"),
        ({}, {"buffers": 1025}, 2, "--buffers"),
        ({"core_version": 3}, {"buffers": 17}, 2, "17 buffers: MaxBuffers allows 1 to 16"),
        ({"driver": "no-gpu"}, {"route": "direct"}, 4, "no GPUDirect: the driver was built without it"),
        ({"buses": "84,85"}, {}, 4, "the cards here are /dev/datadev_84,/dev/datadev_85"),
        *(
            ({"buses": buses}, {"card": f"/dev/datadev_{buses[:2]}", "panels": 2}, 2, "list a card for each")
            for buses in ("84,85", "a1,a2", "04,05")
        ),
        ({}, {"fault": "dma-error@1"}, 2, "cannot be sent through a card"),
        ({}, {"link": "resident"}, 2, "--link resident is for the card models"),
        ({"peer_fault": "map"}, {"route": "direct"}, 4, "no GPUDirect: /dev/datadev_0: WriteAddress[0] is 0"),
        ({}, {"card": "c1100", "route": "host"}, 2, "are for a real card"),
        ({}, {"panels": 2}, 4, "cannot open /dev/datadev_1"),
        ({}, {"card": "/dev/null"}, 2, "/dev/null is no datadev card"),
        ({}, {"card": CARD + ":7"}, 2, "'7' is not LANE.VC"),
        ({}, {"card": CARD + ":5.0"}, 4, "sending on this lane"),
        ({"panels": 2}, {"send_card": "/dev/datadev_1", "card_timeout": "0.1s"}, 4, "has delivered 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(tmp_path, card_options, options, status, said):
    assert said in looped_run(tmp_path / "run", card_options, status=status, backend="cpu", **options).stderr


@pytest.mark.parametrize(
    ("disturbance", "said"),
    [
        ("kill -TERM $!", "SIGTERM"),
        ('"$python" "$client" stop_writing >&2', "another program or a reset has stopped the card"),
    ],
    ids=["interrupted", "stopped"],
)
def test_a_failed_run_leaves_writing_off_and_no_address(tmp_path, disturbance, said):
    show = '"$beamrig" card regs control,writeaddress,routetogpu'
    shown, log = beside_drp_gpu(tmp_path, f"{show}; {disturbance}; wait $!; {show}")
    values = [int(line.split()[-1]) for line in shown.splitlines()]
    assert values[:2] == [0x8001, 1]
    assert all(values[2:4])
    assert values[4:] == [0, 0, 0]
    assert said in log


@pytest.mark.parametrize(
    "words",
    [
        ["host_buffers"],
        ["late_reuse"],
        ["sudden_death"],
        *(["gpu_calls", name] for name in ("7.4", "released", "pre-release")),
    ],
    ids="-".join,
)
def test_the_drivers_calls(words):
    done = looped(sys.executable, CLIENT, *words, driver=[*words, "pre-release"][1], core_version=4)
    assert done.stdout == "held\n"
    assert ("FreeList[1] (0x2A004): Control counts fewer buffers" in done.stderr) == (len(words) > 1)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other processors' stores are only polled")
def test_a_pulse_of_writing_off_is_seen_and_the_program_keeps_its_own_faults():
    done = looped(sys.executable, CLIENT, "pulse", status=128 + signal.SIGSEGV)
    assert done.stdout == "held\n"
    assert "Fatal Python error: Segmentation fault" in done.stderr
    assert re.findall(r"register (\S+) .*free already", done.stderr) == ["FreeList[2]"]


def test_regs_by_name():
    shown = looped(BEAMRIG, "card", "regs", card="kcu1500", core_version=3).stdout
    assert re.search(r"0x20424 +HardwareType +0x0000000D +13", shown)
    assert re.search(r"0x28108 +PayloadLimit\[0\]", shown)
    assert "MaxBuffers" not in shown
    assert looped(BEAMRIG, "card", "regs", "CoreVersion", buses="a1").stdout.split()[-1] == "5"
    assert beamrig("card", "regs", "MaxBuffers", card="c1100").stdout.split()[-1] == "1024"
    assert "Control" in beamrig("card", "regs", "Contrl", card="c1100", status=2).stderr
    assert "write-only" in beamrig("card", "regs", "FreeList", card="c1100", status=2).stderr


def test_regs_traces_changes(tmp_path):
    script = """
        "$1" card regs FramesReceived --trace 1min >"$3" &
        until [ -s "$3" ]; do kill -0 $! || exit 9; sleep 0.02; done
        "$1" emulate --detector "$2" --events 3 --to /dev/datadev_0
        until grep -q ' 11$' "$3"; do kill -0 $! || exit 9; sleep 0.02; done; kill $!; wait $!"""
    looped("sh", "-c", script, "sh", BEAMRIG, SOURCE["detector"], tmp_path / "trace", stream_to_gpu=True)
    counts = [int(line.split()[-1]) for line in (tmp_path / "trace").read_text().splitlines()]
    assert (counts[0], counts[-1]) == (0, 3 + 8)  # with the transitions
    assert counts == sorted(set(counts))


def test_exec_passes_on_words_status_and_signals():
    assert (
        served(SOURCE, "sh", "-c", 'echo "$@"; exit 7', "sh", "--help", "--", status=7).stdout
        == "--help --\n"
    )
    command = [BEAMRIG, "card", "exec", "--loopback", "--", "sh", "-c", "echo up; exec sleep 100"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(20) == 128 + signal.SIGTERM


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "card regs"),
        (["exec", "true"], "no program after '--'"),
        (["exec", "--loopback", "--", "no-such-program"], "cannot run no-such-program"),
        (["exec", "--loopback", "--events", "3", "--", "true"], "events is for card exec's own emulator"),
        (["exec", "--card", CARD, "--", "true"], "names the model"),
        (["exec", "--core-version", "2", "--buffers", "17", "--", "true"], "at most 16"),
        (["exec", "--loopback", "--buses", "a1,1a1", "--", "true"], "'1a1' is no bus"),
        (["exec", "--loopback", "--buses", "a1,A1", "--", "true"], "has a1 twice"),
        (["exec", "--loopback", "--buses", "a1", "--panels", "2", "--", "true"], "need 2 cards"),
        (["exec", "--loopback", "--channel", "2.0", "--", "true"], "the c1100 has lanes 0 to 1"),
    ],
)
def test_exec_refuses(words, said):
    assert said in beamrig("card", *words, status=2).stderr
