"""Each check of the verifier fails on a planted fault, and says where."""

import copy
import shutil
import struct

import h5py
import numpy as np
import pytest
import xtc
from golden_data import TINY, TINY_PANEL, write_h5
from rig import beamrig, run
from verify_case import Case, place, record

ROWS, COLS = TINY_PANEL
PANELS, EVENTS, POOL = 2, 6, 3
SOURCE = {"detector": TINY, "panels": PANELS, "events": EVENTS}


@pytest.fixture(scope="module")
def good_runs():
    return {}


@pytest.fixture
def make(good_runs, tmp_path_factory, tmp_path):
    def make(codec="pack", sink="file", **options):
        key = repr((codec, sink, options))
        if key not in good_runs:
            good_runs[key] = tmp_path_factory.mktemp("good")
            pool = {"pool": POOL} if sink == "hash" and "replay" not in options else {}
            record(good_runs[key], codec=codec, sink=sink, **(SOURCE | pool | options))
        return Case(shutil.copytree(good_runs[key], tmp_path / "case"))

    return make


@pytest.fixture(params=["file", "hash"])
def case(make, request):
    return make(sink=request.param)


def test_untouched_run_passes_also_when_rewritten(case):
    result = case.save().verify(status=0)
    assert case.ledger["written"] == result["checked"]["decoded"] + result["checked"]["checksummed"] == EVENTS
    assert 0 < result["max_error"] <= 3


def test_ratio_is_raw_bytes_over_the_big_files(make):
    case = make(chunk_events=2)
    chunks = list(case.xtc.glob("*.xtc2"))
    assert len(chunks) == 3
    raw_bytes = EVENTS * PANELS * ROWS * COLS * 2
    assert case.verify(status=0)["ratio"] == raw_bytes / sum(chunk.stat().st_size for chunk in chunks)


# Pixels


def test_flipped_bit_in_a_raw_word_is_placed(make):
    case = make("raw")
    with h5py.File(case.golden) as golden:
        words = golden["raw"][4, 1]
    row, column = map(int, np.argwhere(words >> 14 == 1)[0])
    case.events[4].blocks[1].data[2 * (row * COLS + column)] ^= 1
    case.events[5].blocks[0].data[0] ^= 1
    failure = case.save().failure()
    word = int(words[row, column])
    assert place(failure) == (4, 1, row, column)
    assert (failure["range"], failure["expected"], failure["found"]) == (1, word, word ^ 1)
    assert failure["message"].startswith(
        f"event 4, panel 1, row {row}, column {column}, range 1: "
        f"expected word 0x{word:04x}, found word 0x{word ^ 1:04x}"
    )


def test_pool_that_is_kept_in_memory_still_judges_every_event(make):
    case = make("calib", pool=1)
    case.events[5].blocks[1].data[4 * COLS] ^= 1
    assert [place(failure) for failure in case.save().verify()["failures"]] == [(5, 1, 1, 0)]


def test_exact_codec_allows_not_even_the_last_bit(make):
    case = make("calib")
    case.events[2].blocks[0].data[4 * (ROWS * COLS - 1)] ^= 1
    assert place(case.save().failure(error_bound=3)) == (2, 0, ROWS - 1, COLS - 1)


@pytest.mark.parametrize("sink", ["file", "hash"])
def test_flipped_bit_beyond_the_bound_is_placed(make, sink):
    case = make(sink=sink)
    datagrams = xtc.read(case.distinct) if sink == "hash" else case.datagrams
    second_base = 32 + 2  # of the first chunk: it shifts pixels 512 to 1023
    xtc.events(datagrams)[1].blocks[1].data[second_base] ^= 0x40
    xtc.write(case.distinct if sink == "hash" else case.big, datagrams)
    failure = case.failure()
    assert place(failure) == (1, 1, *divmod(512, COLS))
    assert failure["wrong_pixels"] == 512
    assert case.result["max_error"] >= abs(failure["found"] - failure["expected"]) > 3


@pytest.mark.parametrize("sink", ["file", "hash"])
def test_swapped_panels_fail(make, sink):
    case = make(sink=sink)
    datagrams = xtc.read(case.distinct) if sink == "hash" else case.datagrams
    one, other = xtc.events(datagrams)[2].blocks
    one.source, other.source = other.source, one.source
    xtc.write(case.distinct if sink == "hash" else case.big, datagrams)
    assert case.failures()[:2] == [("pixels", 2), ("pixels", 2)]


def test_bound_is_kept_to_the_last_bit_in_double_precision(make, tmp_path):
    case = make()
    beamrig("export", case.xtc, out=tmp_path / "frames.h5")
    with h5py.File(tmp_path / "frames.h5") as frames:
        row, column = map(int, np.argwhere(frames["entry/data/data"][3, 0] == np.float32(3 * 1.96875))[0])
    edge = np.float32(3 * 1.96875 - 3)
    with h5py.File(case.golden, "r+") as golden:
        golden["calibrated"][3, 0, row, column] = edge
    assert case.verify(status=0)["max_error"] == 3
    with h5py.File(case.golden, "r+") as golden:
        golden["calibrated"][3, 0, row, column] = np.nextafter(edge, np.float32(0))
    assert place(case.failure()) == (3, 0, row, column)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_value_that_is_not_finite_must_come_back(case, value):
    with h5py.File(case.golden, "r+") as golden:
        golden["calibrated"][1, 0, 5, 6] = value
    failure = case.failure()
    assert place(failure) == (1, 0, 5, 6)
    assert failure["expected"].startswith(str(value))


@pytest.mark.parametrize(("found", "status"), [(0x7FC00000, 0), (0x7FC00001, 1), (0xFFC00000, 1)])
def test_nan_is_compared_bit_for_bit(make, found, status):
    case = make("calib")
    with h5py.File(case.golden, "r+") as golden:
        golden["calibrated"][0, 0, 0, :1] = np.uint32([0x7FC00000]).view("f4")
    struct.pack_into("<I", case.events[0].blocks[0].data, 0, found)
    assert case.save().verify(status=status)["failure_count"] == status


def test_given_codec_and_bound_overrule_the_files(case):
    assert case.failure(error_bound=1)["check"] == "pixels"
    assert "use codec pack, not lc" in case.failure(codec="lc")["message"]
    assert case.verify(status=0, codec="pack", error_bound=4)["checked"]["error_bound"] == 4


def test_undecodable_stream_is_placed(make):
    case = make()
    case.events[3].blocks[1].data[0] ^= 1
    failure = case.save().failure()
    assert (failure["check"], failure["event"], failure["panel"]) == ("stream", 3, 1)


@pytest.mark.parametrize(
    ("kept", "message"), [([0], "panel 1 is missing"), ([0, 1, 0], "panel 0 is there twice")]
)
def test_every_panel_is_there_once(make, kept, message):
    case = make()
    case.events[2].root.children = [case.events[2].blocks[panel] for panel in kept]
    assert case.save().failures() == [("panels", 2)]
    assert message in case.result["failures"][0]["message"]


# Golden data


@pytest.mark.parametrize(("other", "check"), [({"seed": 2}, "pixels"), ({"panels": 3}, "configure")])
def test_wrong_golden_file_fails(case, other, check):
    beamrig("golden", out=case.golden, force=True, **(SOURCE | other))
    assert case.failure()["check"] == check


def test_golden_file_of_another_rate_makes_events_foreign(case):
    beamrig("golden", out=case.golden, force=True, rate="1kHz", **SOURCE)
    case.verify()
    assert case.ledger["foreign"] == case.ledger["unexplained"] >= EVENTS - 1


def test_missing_input_is_bad_usage(make, tmp_path):
    case = make()
    assert "absent" in beamrig("verify", tmp_path / "absent", golden=case.golden, status=2).stderr
    assert "absent.h5" in beamrig("verify", case.xtc, golden=tmp_path / "absent.h5", status=2).stderr
    assert "its folder xtc" in beamrig("verify", case.folder, golden=case.golden, status=2).stderr
    assert "--force" in beamrig("verify", case.xtc, golden=case.golden, json=case.golden, status=2).stderr
    shutil.copy(case.big, case.xtc / xtc.FIRST_CHUNK.replace("r0001", "r0002"))
    assert "more than one run" in beamrig("verify", case.xtc, golden=case.golden, status=2).stderr


# The ledger


@pytest.mark.parametrize("event", [0, 4, EVENTS - 1])
def test_missing_event_is_named_and_the_rest_are_checked(case, event):
    case.datagrams.remove(case.events[event])
    assert case.save().failures()[0] == ("missing", event)
    assert (case.ledger["written"], case.ledger["unexplained"]) == (EVENTS - 1, 1)
    assert case.result["checked"]["decoded"] + case.result["checked"]["checksummed"] == EVENTS - 1


def test_repeated_event_is_not_written_twice(case):
    case.datagrams.insert(case.datagrams.index(case.events[4]), case.events[1])
    assert case.save().failures() == [("repeated", 1), ("time", None)]
    assert [case.ledger[key] for key in ("written", "repeated", "foreign")] == [EVENTS, 1, 0]


@pytest.mark.parametrize("shift", [1, 1 << 40])
def test_event_with_a_wrong_timestamp_is_foreign(case, shift):
    case.events[4].timestamp += shift
    failures = case.save().failures()
    assert failures[0] == ("foreign", None)
    assert ("missing", 4) in failures
    assert [case.ledger[key] for key in ("written", "repeated", "foreign")] == [EVENTS - 1, 0, 1]


def test_events_out_of_order_fail_but_count_as_written(case):
    at = case.datagrams.index(case.events[3])
    case.datagrams[at : at + 2] = case.events[4], case.events[3]
    assert case.save().failures() == [("missing", 3), ("time", 3)]
    assert (case.ledger["written"], case.ledger["repeated"]) == (EVENTS, 0)


def test_run_without_events_fails(case):
    case.datagrams = [item for item in case.datagrams if item not in case.events]
    assert case.save().failures() == [("missing", 0), ("empty", None)]
    assert case.ledger["unexplained"] == EVENTS


# Headers


@pytest.mark.parametrize(
    "transition", [xtc.BEGIN_RUN, xtc.BEGIN_STEP, xtc.ENABLE, xtc.DISABLE, xtc.END_STEP, xtc.END_RUN]
)
def test_missing_transition_fails(case, transition):
    case.datagrams.remove(xtc.first(case.datagrams, transition))
    assert [check for check, _ in case.save().failures()] == ["order"]


def test_run_begins_with_configure_and_only_unconfigure_follows_its_end(case):
    case.datagrams.append(xtc.datagram(xtc.UNCONFIGURE, case.datagrams[-1].timestamp + 1))
    case.save().verify(status=0)
    case.datagrams[-1].env = xtc.SLOW_UPDATE << 24 | 1
    assert "SlowUpdate follows EndRun" in case.save().failure()["message"]
    case.datagrams.insert(0, xtc.datagram(xtc.SLOW_UPDATE, 1))
    assert "comes before Configure" in case.save().failure()["message"]


@pytest.mark.parametrize("change", [lambda time: time, lambda time: time | 0xFFFFFFFF], ids=["same", "ns"])
def test_transition_with_an_impossible_time_fails(case, change):
    case.datagrams[-1].timestamp = change(case.datagrams[-2].timestamp)
    assert case.save().failures() == [("time", None)]


@pytest.mark.parametrize("bit", [0, 3, 28])
def test_wrong_env_fails(case, bit):
    case.events[2].env ^= 1 << bit
    assert case.save().failures() == [("env", 2)]


def test_damage_at_any_depth_is_counted(case):
    case.events[3].root.damage = 0x20
    case.events[5].blocks[0].child(xtc.DATA).damage = 0x1000
    assert case.save().failures() == [("damage", 3), ("damage", 5)]
    assert (case.ledger["written"], case.ledger["damaged"]) == (EVENTS, 2)


# Files


def test_empty_file_fails(case):
    case.big.write_bytes(b"")
    assert "is empty" in case.failure()["message"]
    assert case.ledger["unexplained"] == EVENTS


def test_cut_file_fails_with_its_offset(case):
    whole = sum(len(bytes(item)) for item in case.datagrams[: case.datagrams.index(case.events[4])])
    case.big.write_bytes(case.big.read_bytes()[: whole + 40])
    assert case.failures() == [("format", None), ("missing", 4)]
    assert f"byte {whole}:" in case.result["failures"][0]["message"]


@pytest.mark.parametrize("name", ["big", "small"])
def test_trailing_bytes_fail(case, name):
    with getattr(case, name).open("ab") as file:
        file.write(b"\0")
    assert "1 trailing bytes" in case.failure()["message"]


def test_missing_chunk_fails(make):
    case = make(chunk_events=2)
    (case.xtc / xtc.FIRST_CHUNK.replace("c000", "c001")).unlink()
    assert "c001.xtc2, is missing" in case.failure()["message"]
    assert case.ledger["written"] == 2


def test_chunks_that_lead_in_a_circle_fail(make):
    case = make(chunk_events=2)
    case.big.write_bytes(case.big.read_bytes().replace(b"c001.xtc2", b"c000.xtc2"))
    assert any("from chunk 1 to chunk 1" in failure["message"] for failure in case.verify()["failures"])


def test_datagram_after_the_chunks_last_enable_fails(make):
    case = make(chunk_events=2)
    xtc.write(case.big, [*case.datagrams, case.events[0]])
    assert "after the Enable" in case.failure()["message"]


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        (b"pack", b"puck", "unknown codec 'puck'"),
        (struct.pack("<II", 1, ROWS), struct.pack("<II", 2, ROWS), "stream_version is 2"),
        (struct.pack("<II", ROWS, COLS), struct.pack("<II", ROWS, 0), "cols is 0"),
        (struct.pack("<f", 3), struct.pack("<f", np.inf), "error_bound is inf"),
        (struct.pack("<f", 3), struct.pack("<f", 300), "is not the other panels'"),
    ],
)
def test_configure_must_describe_the_streams(make, right, wrong, message):
    case = make()
    data = case.layout(panel=1).data
    data[:] = data.replace(right, wrong, 1)
    assert message in case.save().failure()["message"]


# Smalldata


@pytest.mark.parametrize("field", [0, 8], ids=["offset", "size"])
def test_smalldata_must_point_at_its_event(case, field):
    small = xtc.read(case.small)
    xtc.events(small)[3].blocks[0].data[field] ^= 1
    xtc.write(case.small, small)
    assert case.failures() == [("smalldata", 3)]


SMALLDATA_FAULTS = {
    "entry missing": lambda small: small.remove(xtc.events(small)[1]),
    "entry empty": lambda small: xtc.events(small)[1].root.children.clear(),
    "damage": lambda small: setattr(xtc.events(small)[1].root, "damage", 1),
    "env": lambda small: setattr(xtc.events(small)[1], "env", xtc.events(small)[1].env | 1 << 22),
    "ends early": lambda small: small.pop(),
    "goes on": lambda small: small.append(small[-1]),
    "BeginRun changed": lambda small: small[1].blocks[0].data.reverse(),
    "BeginRun emptied": lambda small: small[1].root.children.clear(),
    "Configure changed": lambda small: small[0].root.children.reverse(),
    "empty": lambda small: small.clear(),
}


@pytest.mark.parametrize("fault", SMALLDATA_FAULTS)
def test_smalldata_must_mirror_the_big_file(case, fault):
    small = xtc.read(case.small)
    SMALLDATA_FAULTS[fault](small)
    xtc.write(case.small, small)
    assert [check for check, _ in case.failures()] == ["smalldata"]


def test_missing_smalldata_fails(case):
    case.small.unlink()
    assert case.failures() == [("smalldata", None)]


# Several streams


def save_streams(case, streams):
    for number, datagrams in enumerate(streams):
        xtc.write_stream(case.xtc, datagrams, number)


def test_streams_are_merged_by_timestamp(make):
    case = make()
    streams = xtc.split_by_panel(case.datagrams, PANELS)
    save_streams(case, streams[::-1])
    assert case.verify(status=0)["checked"]["decoded"] == EVENTS
    streams[1].remove(xtc.events(streams[1])[2])
    streams[0].remove(xtc.first(streams[0], xtc.END_STEP))
    save_streams(case, streams)
    assert case.failures() == [("streams", 2), ("panels", 2), ("streams", None)]


@pytest.mark.parametrize(
    ("kept", "message"), [([1], "no stream declares panel 0"), ([0, 0], "declared twice")]
)
def test_every_panel_is_declared_once(make, kept, message):
    case = make()
    streams = xtc.split_by_panel(case.datagrams, PANELS)
    save_streams(case, [streams[panel] for panel in kept])
    assert message in case.failure()["message"]


# The hash sink


@pytest.mark.parametrize("codec", ["raw", "pack"])
def test_hash_sink_decodes_each_frame_once(make, codec):
    checked = make(codec, "hash").verify(status=0)["checked"]
    assert (checked["decoded"], checked["checksummed"]) == (POOL, EVENTS - POOL)


def test_hash_sink_gives_the_ratio_of_the_file_sink(tmp_path):
    options = SOURCE | {"events": 400, "pool": POOL, "backend": "cpu"}
    hashed, stored = (run(tmp_path / sink, sink=sink, **options)["ratio"] for sink in ("hash", "file"))
    assert hashed == pytest.approx(stored, rel=0.01)


@pytest.mark.parametrize("event", [1, 4], ids=["stored", "repeat"])
@pytest.mark.parametrize("field", [0, 8], ids=["checksum", "bytes"])
def test_wrong_checksum_or_size_fails_that_event_alone(make, event, field):
    case = make(sink="hash")
    case.events[event].blocks[0].data[field] ^= 1
    assert case.save().failures() == [("checksum", event)]


def test_checksum_of_another_frame_fails(make):
    case = make(sink="hash")
    case.events[4].root = case.events[0].root
    assert case.save().failures() == [("checksum", 4)]


def test_stored_event_is_checksummed_again(make):
    case = make(sink="hash")
    stored = xtc.read(case.distinct)
    stored[2].blocks[0].data[32] ^= 1
    xtc.write(case.distinct, stored)
    case.verify(error_bound=100)
    assert [(f["check"], f["event"]) for f in case.result["failures"]] == [("checksum", 1), ("checksum", 4)]


def later_copy(datagram):
    later = copy.deepcopy(datagram)
    later.timestamp += 1
    return later


DISTINCT_FAULTS = {
    "no event before here has its checksum": lambda stored: stored.pop(),
    "the run has no event at time": lambda stored: stored.append(later_copy(stored[-1])),
    "later than the one before": lambda stored: stored.append(stored[-1]),
    "not an undamaged L1Accept": lambda stored: setattr(stored[1].root, "damage", 1),
    "not the run's Configure": lambda stored: stored[0].root.children.reverse(),
    "panel 1 is missing": lambda stored: stored[1].root.children.pop(),
    "is empty": lambda stored: stored.clear(),
}


@pytest.mark.parametrize("message", DISTINCT_FAULTS)
def test_distinct_events_must_be_whole(make, message):
    case = make(sink="hash")
    stored = xtc.read(case.distinct)
    DISTINCT_FAULTS[message](stored)
    xtc.write(case.distinct, stored)
    assert message in case.failure()["message"]


def test_checksums_alone_are_no_pass(make):
    case = make(sink="hash")
    case.distinct.unlink()
    assert "distinct.xtc2 is missing" in case.failure()["message"]


def test_stream_that_two_frames_share_is_compared_with_both(make, tmp_path):
    frames = write_h5(tmp_path / "frames.h5", frames=np.full((2, PANELS, ROWS, COLS), 2500, "u2"))
    case = make(sink="hash", replay=frames)
    assert len(xtc.events(xtc.read(case.distinct))) == 1
    assert case.verify(status=0)["checked"]["decoded"] == 2
    with h5py.File(case.golden, "r+") as golden:
        golden["calibrated"][1, 1, 2, 3] += 10
    assert case.failures() == [("pixels", 1), ("checksum", 3), ("checksum", 5)]


def test_sample_shows_the_panel_with_the_largest_error(tmp_path):
    result = run(tmp_path / "run", **SOURCE)
    with h5py.File(tmp_path / "run/sample.h5") as sample, h5py.File(tmp_path / "run/golden.h5") as golden:
        expected = golden["calibrated"][sample.attrs["event"], sample.attrs["panel"]]
        assert np.array_equal(sample["expected"], expected)
        assert np.abs(sample["decoded"][:].astype("f8") - expected).max() == result["max_error"]
        assert sample.attrs["unit"] == "keV"
