"""Batcher framing. The tests read and rewrite the emulator's pool, so each end meets only wire.py."""

import contextlib
import json
import mmap
import os
import struct
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import wire
import xtc
from fed_card import SESSION, feed, headers, is_event
from golden_data import write_h5
from processes import started, wait_until
from rig import BEAMRIG, DRP_GPU, ROOT, beamrig, flags, run

TINY = ROOT / "tests" / "data" / "tiny-batcher.yaml"
CORRUPTED, MISSING_DATA = 1 << 3, 1 << 5


def tiny_with_lines(folder, line):
    path = folder / "tiny.yaml"
    path.write_text(TINY.read_text().replace("line-bytes: 8", f"line-bytes: {line}"))
    return path


def plain_twin(folder):
    path = folder / "plain.yaml"
    path.write_text(TINY.read_text().partition("batcher: {")[0])
    return path


def tiny_with(folder, keys):
    path = folder / "tiny.yaml"
    path.write_text(TINY.read_text().replace("batcher: {", f"batcher: {{{keys}, "))
    return path


def tiny_of_runs(folder, keys=""):
    """Its tiles' rows are whole runs of 8 pixels, so the stages read them in place."""
    path = folder / "runs.yaml"
    text = TINY.read_text().replace("cols: 86", "cols: 176").replace("43", "88")
    path.write_text(text.replace("batcher: {", f"batcher: {{{keys}"))
    return path


def small_module(folder, keys=""):
    path = folder / "module.yaml"
    framing = f"batcher: {{{keys}line-bytes: 16, first-stream: 2, packets: true}}"
    path.write_text(f"name: module\nrows: 12\ncols: 1024\nranges: [{{gain: 40, pedestal: 2500}}]\n{framing}")
    return path


def random_images(seed, *shape):
    return np.random.default_rng(seed).integers(0, 4096, shape, "u2")


def pool_file(emulator):
    for link in Path(f"/proc/{emulator.pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            if "beamrig-fibre" in link.readlink().name and link.stat().st_size:
                return link
    return None


def send_instead(folder, detector, images, bodies, others, prescale=None, **options):
    """Finds `bodies` in the pool of an emulator that replays `images`, and has drp-gpu take `others`."""
    fibre = f"fibre:framing-{os.getpid()}"
    source = flags(replay=write_h5(folder / "frames.h5", frames=images), events=len(images) + 1)
    source += flags(prescale=prescale) if prescale else []
    with started(BEAMRIG, "emulate", "--to", fibre, "--detector", detector, *source) as emulator:
        wait_until(lambda: pool_file(emulator))
        with pool_file(emulator).open("r+b") as file, mmap.mmap(file.fileno(), 0) as pool:
            wait_until(lambda: pool.find(b"".join(bodies)) >= 0, 20)
            at = pool.find(b"".join(bodies))
            pool[at : at + sum(map(len, bodies))] = b"".join(others)
        output = flags(out=folder / "xtc", json=folder / "pipeline.json", codec="raw", **options)
        with started(DRP_GPU, "--from", fibre, "--detector", detector, *output) as pipeline:
            assert pipeline.wait(60) == 0, pipeline.stdout.read()
        assert emulator.wait(60) == 0
    return json.loads((folder / "pipeline.json").read_text())["counters"]


def exported(folder):
    beamrig("export", folder / "xtc", out=folder / "exported.h5")
    with h5py.File(folder / "exported.h5") as file:
        return file["entry/data/data"][:]


@pytest.mark.parametrize(
    ("detector", "line", "shape", "streams"),
    [
        ("epixuhr-batcher", 16, (336, 576), wire.streams_3x2),
        ("epixuhr-image", 16, (336, 576), wire.streams_image),
        ("jungfrau-batcher", 16, (512, 1024), wire.streams_jungfrau),
        ("epixuhr-2x2", 16, (336, 384), wire.streams_2x2),
        *((None, line, (26, 86), wire.streams_tiny) for line in (8, 32, 64)),
    ],
)
def test_both_ends_agree_with_an_independent_packer(tmp_path, backend, detector, line, shape, streams):
    sent, taken = random_images(1, 2, 3, 2, *shape)
    bodies = [wire.body(line, streams(image)) for image in sent.reshape(-1, *shape)]
    # Only the tails say which stream is which, so the order must not matter.
    others = [wire.body(line, streams(image)[::-1]) for image in taken.reshape(-1, *shape)]
    detector = detector or tiny_with_lines(tmp_path, line)
    counters = send_instead(tmp_path, detector, sent, bodies, others, backend=backend, buffers=3)
    assert not any(counters.values())
    assert np.array_equal(exported(tmp_path), taken[[0, 1, 2, 0]])


@pytest.mark.parametrize("line", [8, 64])
def test_whole_frames_from_the_device_are_the_independent_packers(tmp_path, line):
    images = random_images(4, 2, 26, 86)
    source = flags(
        detector=tiny_with_lines(tmp_path, line),
        replay=write_h5(tmp_path / "frames.h5", frames=images),
        events=260,
    )
    done = beamrig("card", "exec", *source, "--", sys.executable, wire.__file__, timeout=60)
    frames = [bytes.fromhex(text[6:]) for text in done.stdout.splitlines() if text.startswith("frame ")]
    assert [frame[line + 7] & 15 for frame in frames] == [2, 4, 6, 8, *[12] * 260, 9, 7, 5, 3]
    for number, frame in enumerate(frames):
        timing = frame[line : line + 32]
        is_event = timing[7] & 15 == xtc.L1_ACCEPT
        body = (
            wire.body(line, wire.streams_tiny(images[number % 2]))
            if is_event
            else wire.body(line, [], first=1)
        )
        assert frame == wire.head(line, timing[20]) + timing + body


def with_last_tail(body, **changes):
    fields = dict(
        zip(["size", "stream", "first", "last", "width"], struct.unpack("<IBBBB", body[-8:]), strict=True)
    )
    return body[:-8] + struct.pack("<IBBBB", *{**fields, **changes}.values())


@pytest.mark.parametrize(
    "options", [{}, {"trigger": "peaks", "threshold": 1, "prescale": 1}], ids=["alone", "triggered"]
)
def test_a_malformed_batch_is_damage_and_spares_its_neighbours(tmp_path, backend, options):
    faults = [
        ({"size": 0}, CORRUPTED),
        ({"size": 0xFFFFFFFF}, CORRUPTED),
        ({"size": 0x7FFFFFF8}, CORRUPTED),
        ({"size": 13 * 43 * 2 + 2}, CORRUPTED),
        ({"size": 13 * 43 * 2 - 2}, MISSING_DATA),
        ({"stream": 4}, CORRUPTED),
        ({"stream": 200}, MISSING_DATA),
        ({"last": 1}, CORRUPTED),
        ({"width": 3}, CORRUPTED),
    ]
    images = random_images(2, 2 * len(faults) + 1, 2, 26, 86)
    bodies = [wire.body(8, wire.streams_tiny(image)) for image in images.reshape(-1, 26, 86)]
    others, damage = list(bodies), [0] * (len(images) + 1)
    for number, (changes, kind) in enumerate(faults):
        event = 2 * number + 1
        others[2 * event + number % 2] = with_last_tail(bodies[2 * event + number % 2], **changes)
        damage[event] = kind
    counters = send_instead(tmp_path, TINY, images, bodies, others, backend=backend, **options)
    assert {name: count for name, count in counters.items() if count} == {"framing_errors": len(faults)}
    events = xtc.events(xtc.read(tmp_path / "xtc" / xtc.FIRST_CHUNK))
    assert [event.root.damage for event in events] == damage
    for event, image, kind in zip(events, [*images, images[0]], damage, strict=True):
        stored = [b"".join(data for _, data in wire.streams_tiny(panel)[3:]) for panel in image]
        assert sum(panel in bytes(event) for panel in stored) == {0: 2, MISSING_DATA: 1, CORRUPTED: 0}[kind]


@pytest.mark.parametrize(
    "options",
    [
        {"codec": "pack", "buffers": 4, "chunk_events": 9},
        {"codec": "lossless", "link": "resident", "pool": 4, "buffers": 8},
        {"codec": "lc", "trigger": "peaks", "prescale": 3, "teb_latency": "1ms", "buffers": 4, "hold": 11},
    ],
    ids=lambda options: options["codec"],
)
def test_framing_leaves_no_trace_in_the_files(tmp_path, backend, options):
    plain = plain_twin(tmp_path)
    files = []
    for name, detector, side in [("plain", plain, "cpu"), ("batcher", TINY, backend)]:
        run(tmp_path / name, detector=detector, backend=side, panels=3, events=30, **options)
        files.append({path.name: path.read_bytes() for path in (tmp_path / name / "xtc").rglob("*.xtc2")})
    assert files[0]
    assert files[0] == files[1]


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        ("", {"codec": "photon", "buffers": 4, "prescale": 3, "fault": "truncate@2"}),
        ("wrapped: true, ", {"codec": "lossless", "link": "resident", "pool": 4, "buffers": 8}),
        ("disabled: [2], ", {"codec": "roibin", "trigger": "peaks", "peak_snr": 1, "peak_noise_floor": 1}),
    ],
    ids=["photon", "lossless", "roibin"],
)
def test_tiles_that_are_read_in_place_give_the_golden_pixels(tmp_path, backend, keys, options):
    """With lines of 8 bytes, every other tile lies between two multiples of 16."""
    detector = tiny_of_runs(tmp_path, keys)
    result = run(tmp_path / "run", detector=detector, backend=backend, panels=2, events=10, **options)
    assert result["ledger"]["written"] >= 9


def test_words_too_wide_for_the_packing_are_refused(tmp_path):
    images = random_images(3, 1, 336, 384)
    images[0, 5, 7] = 0x1000
    frames = write_h5(tmp_path / "frames.h5", frames=images)
    done = beamrig("run", detector="epixuhr-2x2", replay=frames, out=tmp_path / "run", status=2)
    assert "0x1000 at panel 0, row 5, col 7, but epixuhr-2x2 sends only 12 bits" in done.stderr


def test_a_pipeline_that_expects_other_framing_says_so(tmp_path):
    fibre = f"fibre:framing-{os.getpid()}"
    with (
        started(BEAMRIG, "emulate", "--to", fibre, "--detector", TINY),
        started(
            DRP_GPU, "--from", fibre, *flags(detector=plain_twin(tmp_path), out=tmp_path / "xtc")
        ) as pipeline,
    ):
        assert pipeline.wait(60) == 2
        assert "the emulator sends batches" in pipeline.stdout.read()


def from_camera(folder, events, line=8, wrapping=None, **options):
    """Each event is its streams. Gives each one's damage and stored words."""
    frames, left = [], iter(events)
    for header in headers(SESSION.replace("event event", " ".join(["event"] * len(events)))):
        frame = wire.batch(line, [(0, header), *next(left)] if is_event(header) else [(1, header)])
        frames.append(wire.batch(wrapping, [(2, frame), (3, bytes(32))]) if wrapping else frame)
    feed(folder, frames, **options)
    recorded = xtc.events(xtc.read(folder / "xtc" / xtc.FIRST_CHUNK))
    return [(event.root.damage, b"".join(block.data for block in event.blocks)) for event in recorded]


@pytest.mark.parametrize(
    ("line", "wrapping", "route"),
    [(16, None, "host"), (64, None, "direct"), (8, 64, "direct"), (32, 8, "host")],
)
def test_a_batch_states_its_own_lines_and_may_be_wrapped(tmp_path, backend, line, wrapping, route):
    images = random_images(5, 2, 26, 86)
    events = [wire.streams_tiny(image) for image in images]
    from_camera(tmp_path, events, line, wrapping, detector=TINY, route=route, backend=backend)
    assert np.array_equal(exported(tmp_path)[:, 0], images)


def test_a_disabled_tile_is_zeros_and_a_lost_one_is_damage_too(tmp_path, backend):
    streams = wire.streams_tiny(random_images(6, 26, 86))[3:]
    first, _, third, last = (data for _, data in streams)
    zeros = bytes(len(first))
    events = [streams, [streams[0], *streams[2:]], streams[2:], streams[1:2], streams]
    options = {"detector": tiny_with(tmp_path, "disabled: [1]"), "backend": backend, "buffers": 1}
    whole, lost = (0, first + zeros + third + last), (MISSING_DATA, zeros * 2 + third + last)
    assert from_camera(tmp_path, events, **options) == [whole, whole, lost, (MISSING_DATA, b""), whole]


def test_a_run_in_which_every_event_lacks_a_tile_does_not_end_well(tmp_path):
    events = [wire.streams_tiny(random_images(7, 26, 86))[:-1]] * 2
    assert [damage for damage, _ in from_camera(tmp_path, events, detector=TINY, status=1)] == [
        MISSING_DATA
    ] * 2


def test_a_modules_packets_are_placed_by_their_numbers(tmp_path, backend):
    image = random_images(8, 12, 1024)
    first, second, third = wire.packets_of(image)
    whole, refused = (0, image.tobytes()), (CORRUPTED, b"")
    cases = [
        ([second, first, third], whole),
        ([first, second, third, wire.packet(128, bytes(8192))], whole),
        ([first, third], (MISSING_DATA, first[48:] + bytes(8192) + third[48:])),
        ([first, second, second], refused),
        ([first, second, third[:-2]], refused),
        ([first, second, wire.packet(2, third[48:], frame=2)], refused),
    ]
    events = [[(2, wire.batch(64, [(0, data) for data in sent]))] for sent, _ in cases]
    found = from_camera(tmp_path, events, detector=small_module(tmp_path), backend=backend)
    assert found == [outcome for _, outcome in cases]


@pytest.mark.parametrize("keys", ["disabled: [0, 3]", "wrapped: true, trailer-bytes: 3", None], ids=str)
def test_the_emulator_sends_each_kind(tmp_path, backend, keys):
    detector = tiny_with(tmp_path, keys) if keys else small_module(tmp_path, "wrapped: true, ")
    (tmp_path / "shown.yaml").write_text(beamrig("detector", "show", detector).stdout)
    assert (
        beamrig("detector", "check", tmp_path / "shown.yaml").stdout
        == beamrig("detector", "check", detector).stdout
    )
    options = {"panels": 2, "events": 8, "prescale": 2, "fault": "truncate@2,oversize@5", "codec": "calib"}
    run(tmp_path / "run", detector=detector, backend=backend, **options)
    assert exported(tmp_path / "run")[:, :, :13, 43:].any() == (keys != "disabled: [0, 3]")


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("disabled: [4]", "disabled"),
        ("disabled: [0, 1, 2, 3]", "leaves no tile"),
        ("packets: true", "one tile"),
    ],
)
def test_a_framing_that_cannot_be_is_refused(tmp_path, keys, said):
    assert said in beamrig("detector", "check", tiny_with(tmp_path, keys), status=2).stderr
