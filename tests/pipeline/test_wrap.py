"""Runs that start just short of where a counter wraps. tests/unit/restarts.c sees the event counter do so."""

import re
import shlex

import h5py
import numpy as np
import pytest
import xtc
from golden_data import TINY
from rig import BEAMRIG, DRP_GPU, beamrig, flags, run

BATCHER = TINY.with_name("tiny-batcher.yaml")
TAG_BITS = 0x1F << 17  # of env, which follow the event counter


def content(folder):
    datagrams = [each for path in sorted(folder.rglob("*.xtc2")) for each in xtc.read(path)]
    assert xtc.events(datagrams)
    return [(each.timestamp, each.env & ~TAG_BITS, bytes(each.root)) for each in datagrams]


def short_of(bits):
    """Both wrap at event 9."""
    return {"counter_offset": 2**bits - 4 - 9, "pulse_offset": 2**bits - 338 - 26 * 9}


@pytest.mark.parametrize(
    "options",
    [
        {"detector": TINY, "trigger": "peaks", "prescale": 3, "codec": "dither", "chunk_events": 20},
        {"detector": BATCHER, "panels": 2},
    ],
    ids=["trigger", "batcher"],
)
def test_the_files_are_the_same(tmp_path, backend, options):
    options = {"events": 20, "pool": 3, "backend": backend, **options}
    run(tmp_path / "plain", **options)
    for bits in (24, 32):
        out = tmp_path / str(bits)
        run(out, **options, **short_of(bits))
        assert content(out) == content(tmp_path / "plain")
        with h5py.File(out / "golden.h5") as golden:
            np.testing.assert_array_equal(golden["events/pulse_id"], 2**bits + 26 * (np.arange(20) - 9))


@pytest.mark.parametrize("kind", ["drop", "reorder", "counter-jump"])
def test_a_fault_at_the_wrap_shows_as_anywhere_else(tmp_path, kind):
    result = run(tmp_path, detector=TINY, events=12, pool=1, fault=f"{kind}@9", backend="cpu", **short_of(32))
    assert "counter_jumps" in result["faults"][0]["seen"]


def test_the_cards_frame_counter_wraps(tmp_path):
    options = {"detector": TINY, "events": 20, "pool": 3}
    offset = 2**32 - 13
    card = ["--card", "/dev/datadev_0"]
    read = [
        DRP_GPU,
        *card,
        "--codec=pack",
        "--detector",
        TINY,
        "--backend",
        "cpu",
        "--counter-offset",
        offset,
        "--out",
        tmp_path / "xtc",
    ]
    look = [BEAMRIG, "card", "regs", "FramesReceived", *card]
    script = " && ".join(shlex.join(map(str, words)) for words in (look, read, look))
    words = [*flags(counter_offset=offset, **options), "--", "sh", "-c", script]
    counts = re.findall(r"FramesReceived +0x(\w+)", beamrig("card", "exec", *words).stdout)
    assert [int(count, 16) for count in counts] == [offset, 4 + 20 + 4 - 13]
    run(tmp_path / "plain", backend="cpu", **options)
    assert content(tmp_path / "xtc") == content(tmp_path / "plain")
