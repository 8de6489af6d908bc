"""`roibin` against a reading of docs/reference/codecs.md in NumPy."""

import struct

import h5py
import numpy as np
import pytest
import xtc
from codec_cases import padded, reference_pack
from golden_data import write_h5
from rig import beamrig, run

PEAKS_MAX = 1024
PEDESTAL = 1000


def boxed(shape, peaks, radius):
    marks = np.zeros(shape, bool)
    for row, col in peaks:
        marks[max(row - radius, 0) : row + radius + 1, max(col - radius, 0) : col + radius + 1] = True
    return marks


def block_means(image, marks, size):
    past_edges = [(0, -length % size) for length in image.shape]
    values, counted = np.pad(np.where(marks, np.float32(0), image), past_edges), np.pad(~marks, past_edges)
    sums, counts = np.float32(0), np.float32(0)
    with np.errstate(all="ignore"):
        for row, col in np.ndindex(size, size):
            sums = sums + values[row::size, col::size]
            counts = counts + np.float32(counted[row::size, col::size])
        return np.where(np.isnan(sums), np.float32(np.nan), sums / np.maximum(counts, np.float32(1)))


def reference_roibin(image, peaks, radius, size, bound):
    """The stream, and what it decodes to."""
    rows, cols = image.shape
    marks = boxed(image.shape, peaks, radius)
    means = block_means(image, marks, size)
    rest, decoded = reference_pack(means.ravel(), bound)
    body = struct.pack("<IIHHI", rows, cols, radius, size, len(peaks))
    body += np.uint32([row * cols + col for row, col in peaks]).tobytes() + image[marks].tobytes()
    preamble = padded(b"BRR1" + struct.pack("<I", len(padded(bytes(8) + body))) + body)
    spread = decoded.reshape(means.shape).repeat(size, 0).repeat(size, 1)[:rows, :cols]
    return preamble + rest, np.where(marks, image, spread)


def recorded(folder):
    """Of each event and panel: the stream, and the peaks that the event lists."""
    datagrams = xtc.read(folder / "xtc" / xtc.FIRST_CHUNK)
    declared, streams, peaks = xtc.declarations(datagrams[0]), {}, {}
    for index, event in enumerate(xtc.events(datagrams)):
        blocks = {declared[block.source]: block for block in event.blocks}
        listed = np.frombuffer(blocks["peaks", 0].data, "u4").reshape(5, -1)[:3].T.tolist()
        for (algorithm, panel), block in blocks.items():
            if algorithm == "roibin":
                streams[index, panel] = bytes(block.data)
                peaks[index, panel] = [(row, col) for own, row, col in listed if own == panel]
    return streams, peaks


def run_and_compare(folder, roi_radius, bin, error_bound=3, **options):
    """Checks every stream and exported frame. Returns the golden frames, the exported ones and the peaks."""
    run(folder, codec="roibin", roi_radius=roi_radius, bin=bin, error_bound=error_bound, **options)
    beamrig("export", folder / "xtc", out=folder / "frames.h5")
    with h5py.File(folder / "golden.h5") as file, h5py.File(folder / "frames.h5") as frames:
        images, exported = file["calibrated"][:][file["events/frame"][:]], frames["entry/data/data"][:]
    streams, peaks = recorded(folder)
    assert list(streams) == list(np.ndindex(images.shape[:2]))
    for frame, stream in streams.items():
        expected, decoded = reference_roibin(images[frame], peaks[frame], roi_radius, bin, error_bound)
        assert np.array_equal(np.frombuffer(stream, "u1"), np.frombuffer(expected, "u1")), frame
        assert np.array_equal(exported[frame].view("u4"), decoded.view("u4")), frame
    return images, exported, peaks


def replay_of(folder, signal, pedestals=None):
    """Options that play (events, panels, rows, cols) keV through a detector with a gain of 1."""
    rows, cols = signal.shape[2:]
    detector = folder / "flat.yaml"
    ranges = f"[{{gain: 1, pedestal: {PEDESTAL}}}, {{gain: 0.1, pedestal: {PEDESTAL}}}]"
    detector.write_text(f"name: flat\nrows: {rows}\ncols: {cols}\nranges: {ranges}\n")
    planes = np.ones((2, *signal.shape[1:]), "f4")
    pedestals = planes * np.float32(PEDESTAL if pedestals is None else pedestals)
    return {
        "detector": detector,
        "replay": write_h5(folder / "replay.h5", frames=np.uint16(signal + PEDESTAL)),
        "constants": write_h5(folder / "constants.h5", pedestals=pedestals, pixel_gain=planes),
    }


def plant(image, places):
    for row, col in places:
        image[row : row + 2, col : col + 2] += 2000
        image[row, col] += 3000


@pytest.mark.parametrize(
    ("radius", "size", "options"),
    [(4, 2, {}), (0, 1, {"batch": 1}), (15, 16, {}), (6, 3, {"common_mode": "7,7,200"})],
)
def test_streams_are_as_specified_with_odd_shapes_overlaps_and_non_finite_pixels(
    tmp_path, backend, radius, size, options
):
    rng = np.random.default_rng(1)
    signal = rng.integers(0, 8, (7, 2, 83, 131))
    for event in (1, 2, 5, 6):
        for panel in signal[event]:
            plant(panel, [(0, 0), (81, 129), (1, 128), (80, 2), (40, 30), (41, 37), (47, 33)])
    plant(signal[2, 1], rng.integers(0, 80, (30, 2)))
    pedestals = np.float32(rng.normal(PEDESTAL, 0.3, (2, 83, 131)))
    pedestals[1, 20, 90:95] = np.nan, np.inf, np.inf, -np.inf, -3e38
    pedestals[1, 60, 100:102] = -3e38
    pedestals[1, 70, 70], pedestals[1, 40, 18] = np.inf, np.nan

    source = replay_of(tmp_path, signal, pedestals)
    _, exported, peaks = run_and_compare(
        tmp_path / "run", radius, size, 0.5, backend=backend, **source, **options
    )
    assert len(peaks[1, 0]) >= 3
    assert not peaks[0, 0]
    assert np.isnan(exported[0, 1, 20, 90])
    assert exported[0, 1, 70, 70] == -np.inf


def test_a_bright_peak_is_exact_and_does_not_smear(tmp_path, backend):
    signal = np.full((1, 1, 64, 64), 5)
    plant(signal[0, 0], [(29, 29)])
    images, exported, peaks = run_and_compare(
        tmp_path / "run", 1, 8, 0.5, backend=backend, **replay_of(tmp_path, signal)
    )
    assert peaks[0, 0] == [(29, 29)]
    assert np.array_equal(exported[0, 0, 28:31, 28:31], images[0, 0, 28:31, 28:31])
    assert np.abs(exported - images).max() <= 0.5


def test_peaks_past_the_most_boxes_are_binned(tmp_path, backend):
    signal = np.zeros((1, 1, 500, 500), int)
    plant(signal[0, 0], [(row, col) for row in range(8, 490, 14) for col in range(8, 490, 14)])
    images, exported, peaks = run_and_compare(
        tmp_path / "run", 4, 2, backend=backend, **replay_of(tmp_path, signal)
    )
    assert len(peaks[0, 0]) == PEAKS_MAX
    assert exported[0, 0, 8, 8] == images[0, 0, 8, 8] == 5000
    assert exported[0, 0, 484, 484] == pytest.approx(2750, abs=3)


def test_sfx_hits_shrink_tenfold_and_pass_by_checksum(tmp_path, backend):
    source = {"backend": backend, "events": 3, "hit_fraction": 1}
    images, _, peaks = run_and_compare(tmp_path / "file", 4, 2, **source)
    assert any(peaks.values())
    assert sum(map(len, recorded(tmp_path / "file")[0].values())) < images.size * 2 / 10
    assert run(tmp_path / "hash", codec="roibin", sink="hash", **source)["ledger"]["written"] == 3


@pytest.fixture(scope="module")
def sample():
    image = np.float32(np.random.default_rng(2).normal(0, 20, (37, 131)))
    return reference_roibin(image, [(0, 0), (5, 130), (20, 60), (22, 63), (36, 7)], 4, 2, 3)


def decode(folder, stream, status):
    (folder / "in").write_bytes(stream)
    (folder / "out").unlink(missing_ok=True)
    return beamrig("codec", "decode", folder / "in", folder / "out", codec="roibin", status=status)


def test_a_stream_decodes_on_its_own(tmp_path, sample):
    decode(tmp_path, sample[0], 0)
    assert (tmp_path / "out").read_bytes() == sample[1].tobytes()


@pytest.mark.parametrize(
    ("offset", "field", "value", "cause"),
    [
        (0, "I", 0, "does not begin with BRR1"),
        (4, "I", 32, "the head says 32"),
        (8, "I", 0, "the shape at byte 8 is 0 x 131"),
        (12, "I", 2**32 - 1, "the shape at byte 8"),
        (16, "H", 16, "the radius at byte 16 is 16"),
        (18, "H", 0, "the bin at byte 18 is 0"),
        (18, "H", 3, "the binned image at byte"),
        (20, "I", PEAKS_MAX + 1, "number of boxes at byte 20"),
        (28, "I", 37 * 131, "box 1 is centred on pixel 4847, outside the panel"),
    ],
)
def test_a_damaged_field_is_named(tmp_path, sample, offset, field, value, cause):
    stream = bytearray(sample[0])
    struct.pack_into("<" + field, stream, offset, value)
    assert cause in decode(tmp_path, stream, 2).stderr
    assert not (tmp_path / "out").exists()


def test_a_stream_of_the_wrong_length_or_padding_is_refused(tmp_path, sample):
    stream = sample[0]
    (rest,) = struct.unpack_from("<I", stream, 4)
    for length in (0, 23, 30, 100, rest - 1, rest, rest + 20, len(stream) - 1):
        assert "cut short" in decode(tmp_path, stream[:length], 2).stderr
    assert "follow its end" in decode(tmp_path, stream + bytes(16), 2).stderr
    assert "padding" in decode(tmp_path, stream[: rest - 1] + b"\1" + stream[rest:], 2).stderr


def test_values_without_a_shape_are_not_encoded(tmp_path):
    (tmp_path / "in").write_bytes(bytes(64))
    done = beamrig("codec", "encode", tmp_path / "in", tmp_path / "out", codec="roibin", status=2)
    assert "roibin needs an image's shape" in done.stderr
