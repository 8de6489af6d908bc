"""The verifier on decisions, peaks, roibin, prescaled events and several streams; and their export."""

import copy
import shutil
import struct

import h5py
import numpy as np
import pytest
import xtc
from golden_data import TINY, TINY_PANEL, write_h5
from rig import FIXTURES, beamrig, run
from verify_case import Case, failures_of_disobedient_pipeline, place, record


def words_with_peaks(peaks, shape):
    """Noise in the tiny detector's first range, with a spot of 300 keV at each place."""
    words = np.random.default_rng(3).normal(2500, 12, shape)
    for frame, panel, row, col in peaks:
        words[frame, panel, row - 1 : row + 2, col - 1 : col + 2] += 3000 * np.outer([1, 2, 1], [1, 2, 1])
    return words.astype(np.uint16)


# As (frame, panel, row, column). Event e shows frame e % 4.
PEAKS = [(1, 0, 10, 20), (1, 0, 25, 100), (1, 1, 18, 60), (2, 1, 9, 9), (3, 0, 30, 40), (3, 1, 6, 120)]
WORDS = words_with_peaks(PEAKS, (4, 2, *TINY_PANEL))
SCORES = [0, 3, 1, 2] * 3
PRESCALED = [0, 5, 10]
WRITTEN = [0, 1, 3, 5, 7, 9, 10, 11]
SETTINGS = {"trigger": "peaks", "threshold": 2, "codec": "roibin", "prescale": 5}
KEEP_RAW = 1 << 22
WEIGHTS = FIXTURES / "weights" / "sfx.cnn"


class Stream:
    """One XTC2 file, with its blocks by name."""

    def __init__(self, path):
        self.datagrams = xtc.read(path)
        self.declared = xtc.declarations(self.datagrams[0])
        self.events = xtc.events(self.datagrams)

    def blocks(self, datagram, algorithm):
        return [block for block in datagram.blocks if self.declared[block.source][0] == algorithm]

    def remove(self, datagram, algorithm):
        for block in self.blocks(datagram, algorithm):
            datagram.root.children.remove(block)

    def decide(self, event, keep, score):
        self.blocks(self.events[event], "decision")[0].data[:] = struct.pack("<IQ", keep, score)

    def restate(self, right, wrong):
        (settings,) = self.blocks(self.datagrams[0], "settings")
        assert right in settings.data
        settings.data[:] = settings.data.replace(right, wrong, 1)


class TriggeredCase(Case):
    """`whole` are the files with the pixels: the streams themselves, or the hash sink's distinct events."""

    def __init__(self, folder):
        super().__init__(folder)
        self.streams = [Stream(path) for path in sorted(self.xtc.glob("*-c000.xtc2"))]
        self.stored = {path: Stream(path) for path in sorted(self.xtc.glob("distinct*"), reverse=True)}
        self.whole = list(self.stored.values()) or self.streams

    def blocks(self, event, algorithm, stream=0):
        return self.whole[stream].blocks(self.whole_event(event, stream), algorithm)

    def whole_event(self, event, stream=0):
        return next(e for e in self.whole[stream].events if e.timestamp == self.events[event].timestamp)

    def save(self):
        for number, stream in enumerate(self.streams):
            xtc.write_stream(self.xtc, stream.datagrams, number)
        for path, stream in self.stored.items():
            xtc.write(path, stream.datagrams)
        return self

    def first_failure(self):
        failure = self.save().failure()
        return failure["check"], failure.get("event"), failure["message"]

    def restate(self, right, wrong):
        for stream in {*self.streams, *self.whole}:
            stream.restate(right, wrong)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    frames = write_h5(tmp_path_factory.mktemp("source") / "frames.h5", frames=WORDS)
    return {"detector": TINY, "replay": frames, "panels": 2, "events": 12}


@pytest.fixture(scope="module")
def good_runs():
    return {}


@pytest.fixture(params=["file", "hash"])
def make(request, source, good_runs, tmp_path_factory, tmp_path):
    def make(**options):
        key = repr((request.param, options))
        if options.get("ranks"):
            request.getfixturevalue("_mpi")
        if key not in good_runs:
            good_runs[key] = tmp_path_factory.mktemp("good")
            record(good_runs[key], sink=request.param, **(source | SETTINGS | options))
        return TriggeredCase(shutil.copytree(good_runs[key], tmp_path / "case"))

    return make


@pytest.fixture
def case(make):
    return make()


def change_golden(case, dataset, where, step):
    with h5py.File(case.golden, "r+") as golden:
        golden[dataset][where] += step


@pytest.mark.parametrize(
    "options",
    [{}, {"ranks": 2}, {"codec": "raw"}, {"codec": "lossless"}, {"codec": "pack"}],
    ids=str,
)
def test_untouched_run_passes_with_every_event_checked(make, options):
    case = make(**options).save()
    checked = case.verify(status=0)["checked"]
    assert (case.ledger["written"], case.ledger["vetoed"], checked["decisions"]) == (8, 4, 12)
    assert (checked["decoded"], checked["checksummed"]) == ((5, 3) if case.stored else (8, 0))


# Decisions


@pytest.mark.parametrize("trigger", ["peaks", "cnn"])
@pytest.mark.parametrize("event", [0, 6, 9], ids=["prescaled", "vetoed", "kept"])
def test_wrong_score_is_named_with_the_right_one(make, trigger, event):
    case = make(trigger=trigger)
    (stream,) = case.streams
    keep, score = struct.unpack("<IQ", stream.blocks(stream.events[event], "decision")[0].data)
    stream.decide(event, keep, score + 2**32)
    assert case.save().failures() == [("decision", event)]
    assert (
        f"wrong score: expected score {score}, found {score + 2**32}" in case.result["failures"][0]["message"]
    )


@pytest.mark.parametrize("score", [1, 2])
def test_wrongly_dropped_event_fails_and_counts_as_vetoed(case, score):
    (stream,) = case.streams
    stream.events[7].root.children = stream.blocks(stream.events[7], "decision")
    stream.decide(7, keep=0, score=score)
    assert (
        case.first_failure()[2] == f"event 7: wrongly dropped: expected score 2, found {score} (threshold 2)"
    )
    assert (case.result["failure_count"], case.ledger["vetoed"]) == (1, 5)


def test_wrongly_kept_event_fails_although_its_pixels_are_right(make):
    case = make(threshold=1, prescale=100)
    case.restate(b"peaks\0" + struct.pack("<I", 1), b"peaks\0" + struct.pack("<I", 2))
    assert case.save().failure()["message"] == "in the files, threshold is 2, not 1"
    with h5py.File(case.golden, "r+") as golden:
        golden.attrs["settings"] = "{}"
    assert case.failures() == [("decision", event) for event in (2, 6, 10)]
    assert "wrongly kept: expected score 1, found 1" in case.result["failures"][0]["message"]


def test_scores_come_from_the_golden_pixels(case):
    with h5py.File(case.golden, "r+") as golden:
        golden["calibrated"][2, 0] = golden["calibrated"][1, 0]
    assert case.failure()["message"] == "event 2: wrongly dropped: expected score 3, found 1 (threshold 2)"


def test_every_event_needs_a_decision_of_0_or_1(case):
    (stream,) = case.streams
    stream.remove(stream.events[7], "decision")
    stream.decide(9, keep=2, score=3)
    assert case.save().failures() == [("decision", 7), ("decision", 9)]


def test_vetoed_event_holds_nothing_but_its_decision(case):
    (stream,) = case.streams
    decision, *others = stream.events[1].blocks
    for block in others:
        stream.events[4].root.children[1:] = [block]
        assert case.save().failures() == [("veto", 4)]
    assert stream.blocks(stream.events[1], "decision") == [decision]


def test_missing_vetoed_event_is_unexplained(case):
    case.streams[0].datagrams.remove(case.streams[0].events[4])
    assert case.save().failures() == [("missing", 4)]
    assert (case.ledger["vetoed"], case.ledger["unexplained"]) == (3, 1)


def test_event_that_timed_out_fails_by_its_damage_alone(case):
    case.streams[0].decide(7, keep=1, score=0)
    case.streams[0].events[7].root.damage = 0x50
    assert case.first_failure()[2].endswith("has damage 0x50, DroppedContribution, TimedOut")
    assert (case.result["failure_count"], case.ledger["damaged"]) == (1, 1)


# Peaks and roibin


@pytest.mark.parametrize("field", range(5), ids=["panel", "row", "col", "intensity", "snr"])
def test_last_bit_of_a_peak_fails(case, field):
    case.blocks(1, "peaks")[0].data[4 * (3 * field + 2)] ^= 1
    check, event, message = case.first_failure()
    assert (check, event) == ("peaks", 1)
    assert "expected the peak at panel 1, row 18, column 60" in message


@pytest.mark.parametrize(("kept", "message"), [([0, 1], "ends before"), ([0, 1, 2, 2], "goes on with")])
def test_peak_list_has_the_twins_length(case, kept, message):
    (block,) = case.blocks(1, "peaks")
    columns = np.frombuffer(bytes(block.data), "u4").reshape(5, 3)[:, kept]
    block.children = xtc.block(block.source, columns.tobytes(), *[(len(kept),)] * 5).children
    assert case.first_failure()[:2] == ("peaks", 1)
    assert f"{message} panel 1, row 18, column 60" in case.result["failures"][0]["message"]


def test_peak_list_must_be_there_and_even(case):
    (block,) = case.blocks(1, "peaks")
    block.children = xtc.block(block.source, block.data, (3,), (3,), (3,), (2,), (4,)).children
    assert "the peaks' 'intensity' is missing, or has the wrong" in case.first_failure()[2]
    case.whole[0].remove(case.whole_event(1), "peaks")
    assert "the peak list is missing" in case.first_failure()[2]


def test_pixel_in_a_box_is_exact(case):
    first_box_pixel = 24 + 2 * 4
    case.blocks(1, "roibin")[0].data[first_box_pixel] ^= 1
    assert place(case.save().failure()) == (1, 0, 10 - 4, 20 - 4)


def test_pixel_outside_the_boxes_is_judged_by_its_blocks_mean(case):
    block = np.s_[3, 0, 2, 100:102]
    change_golden(case, "calibrated", block, np.float32([-20, 20]))
    result = case.verify(status=0)
    assert 0 < result["max_error"] <= 3
    assert result["checked"]["against"] == "promise"
    change_golden(case, "calibrated", block, np.float32([30, 0]))
    failure = case.failure()
    assert (place(failure), failure["wrong_pixels"]) == ((3, 0, 2, 100), 4)


@pytest.mark.parametrize("stated", [(5, 2), (4, 1)], ids=["radius", "bin"])
def test_promise_is_the_one_that_configure_states(make, stated):
    case = make(error_bound=0.1)
    case.restate(struct.pack("<II", 4, 2), struct.pack("<II", *stated))
    assert case.first_failure()[0] == "pixels"


# The prescale


def test_prescaled_raw_word_is_compared_and_placed(case):
    case.blocks(10, "raw")[1].data[2 * (3 * TINY_PANEL[1] + 7)] ^= 1
    failure = case.save().failure()
    assert place(failure) == (10, 1, 3, 7)
    assert (failure["expected"], failure["found"]) == (WORDS[2, 1, 3, 7], WORDS[2, 1, 3, 7] ^ 1)


def test_raw_words_are_compared_although_their_frame_has_passed_before(case):
    change_golden(case, "raw", (1, 0, 0, 0), 1)
    assert case.failures() == [("pixels", 5)]


@pytest.mark.parametrize(("event", "message"), [(5, "lacks bit 22"), (9, "has bit 22")])
def test_env_marks_the_prescaled_events_alone(case, event, message):
    case.streams[0].events[event].env ^= KEEP_RAW
    assert case.save().failures() == [("prescale", event)]
    assert message in case.result["failures"][0]["message"]


def test_prescaled_event_cannot_be_vetoed(case):
    (stream,) = case.streams
    stream.events[10].root.children = stream.blocks(stream.events[10], "decision")
    assert case.first_failure()[:2] == ("panels", 10)
    stream.events[10].env ^= KEEP_RAW
    assert case.first_failure()[:2] == ("prescale", 10)


def test_prescaled_event_needs_the_raw_words_of_every_panel(case):
    case.whole_event(5).root.children.remove(case.blocks(5, "raw")[0])
    assert "the raw words of panel 0 are missing" in case.first_failure()[2]
    case.whole[0].remove(case.whole_event(5), "raw")
    assert case.first_failure()[:2] == ("prescale", 5)


@pytest.mark.parametrize(("event", "like", "message"), [(9, 5, "holds raw words"), (5, 1, "no raw words")])
def test_same_frame_with_and_without_raw_words_cannot_trade_places(case, event, like, message):
    events = case.streams[0].events
    events[event].root = copy.deepcopy(events[like].root)
    if case.stored and event == 5:
        case.whole[0].datagrams.remove(case.whole_event(5))
    failure = case.save().failure()
    assert failure["event"] == event
    assert ("of the same frame" if case.stored and event == 9 else message) in failure["message"]


def test_golden_file_says_which_events_are_prescaled(case):
    with h5py.File(case.golden, "r+") as golden:
        assert golden.attrs["prescale"] == 5
        golden.attrs["prescale"] = 10
    assert set(case.failures()) == {("prescale", 5)} | ({("checksum", 5)} if case.stored else set())


# Streams


@pytest.mark.parametrize(("keep", "score"), [(0, 2), (1, 3)])
def test_streams_must_agree_on_the_decision(make, keep, score):
    case = make(ranks=2)
    case.streams[1].decide(7, keep, score)
    assert case.save().failures() == [("decision", 7)]
    assert "the streams disagree" in case.result["failures"][0]["message"]


def test_streams_must_agree_on_the_settings(make):
    case = make(ranks=2)
    case.streams[1].restate(struct.pack("<f", 6), struct.pack("<f", 7))
    assert "the streams disagree: peak_snr is 7, not 6" in case.first_failure()[2]


@pytest.mark.parametrize(
    ("algorithm", "byte", "check"), [("roibin", 28, "pixels"), ("raw", 0, "pixels"), ("peaks", 12, "peaks")]
)
def test_second_stream_is_checked_too(make, algorithm, byte, check):
    case = make(ranks=2)
    case.blocks(5, algorithm, stream=1)[0].data[byte] ^= 1
    assert case.first_failure()[:2] == (check, 5)
    assert "panel 1" in case.result["failures"][0]["message"]


def test_repeat_in_the_second_stream_is_checked_too(make):
    case = make(ranks=2)
    events = case.streams[1].events
    events[9].root.children[1:] = events[3].root.children[1:]
    check, event, _ = case.first_failure()
    assert (check, event) == ("checksum" if case.stored else "pixels", 9)


# Settings


@pytest.mark.parametrize(
    ("trigger", "right", "wrong", "message"),
    [
        ("peaks", b"peaks", b"leaks", "unknown trigger 'leaks'"),
        ("peaks", struct.pack("<f", 6), struct.pack("<f", np.nan), "peak_snr is nan"),
        ("peaks", struct.pack("<II", 4, 2), struct.pack("<II", 4, 0), "bin is 0"),
        ("cnn", WEIGHTS.read_bytes()[:8], bytes(8), "weights: "),
    ],
)
def test_settings_must_be_usable(make, trigger, right, wrong, message):
    case = make(trigger=trigger)
    case.restate(right, wrong)
    assert message in case.first_failure()[2]


def test_roibin_needs_its_settings(case):
    case.streams[0].remove(case.streams[0].datagrams[0], "settings")
    assert "settings: roibin needs them" in case.first_failure()[2]


@pytest.mark.parametrize(
    ("done", "message"),
    [
        ({"trigger": "none"}, "trigger is none, not peaks"),
        ({"threshold": 3}, "threshold is 3, not 2"),
        ({"peak_snr": 7}, "peak_snr is 7, not 6"),
        ({"peak_noise_floor": 9}, "peak_noise_floor is 9, not 10"),
        ({"roi_radius": 3}, "roi_radius is 3, not 4"),
        ({"bin": 4}, "bin is 4, not 2"),
    ],
)
def test_run_holds_the_files_to_the_settings_that_it_asked_for(source, tmp_path, done, message):
    assert failures_of_disobedient_pipeline(tmp_path, source | SETTINGS, done) == [f"in the files, {message}"]


def test_run_holds_the_files_to_its_weights(source, tmp_path):
    weights = bytearray(WEIGHTS.read_bytes())
    weights[-1] ^= 1
    (tmp_path / "other.cnn").write_bytes(weights)
    failures = failures_of_disobedient_pipeline(
        tmp_path, source | {"trigger": "cnn"}, {"weights": "other.cnn"}
    )
    assert failures == ["in the files, weights is another file"]


def test_verify_holds_the_files_to_a_trigger_that_it_is_told(case):
    case.verify(status=0, trigger="peaks", threshold=2)
    assert case.failure(trigger="peaks")["message"] == "in the files, threshold is 2, not 5"
    assert "--bin needs --trigger" in beamrig("verify", case.xtc, golden=case.golden, bin=2, status=2).stderr


@pytest.mark.parametrize("algorithm", ["decision", "peaks"])
def test_a_second_decision_or_peak_list_fails(case, algorithm):
    case.whole_event(1).root.children += case.blocks(1, algorithm)
    if algorithm == "decision":
        case.streams[0].events[1].root.children += case.blocks(1, algorithm)[:1]
    assert f"'{algorithm}' is there twice" in case.first_failure()[2]


def test_raw_words_need_the_shape_that_readers_expect(case):
    shapes = case.blocks(0, "raw")[1].child(xtc.SHAPES)
    shapes.payload[:12] = struct.pack("<3I", 1, *reversed(TINY_PANEL))
    assert "shape (1, 131, 37, 0), not (1, 37, 131, 0)" in case.first_failure()[2]


def test_transitions_hold_run_info_and_no_pixels(case):
    datagrams = case.streams[0].datagrams
    xtc.first(datagrams, xtc.DISABLE).root.children += case.blocks(1, "roibin")
    assert case.first_failure()[2].endswith("Disable holds pixels")
    xtc.first(datagrams, xtc.BEGIN_RUN).root.children.clear()
    assert case.first_failure()[2].endswith("BeginRun has no 'runinfo'")


def test_golden_data_of_another_detector_fails(case):
    with h5py.File(case.golden, "r+") as golden:
        golden["raw"].attrs["xtc2_name"] = "other"
    assert case.first_failure()[2] == "the files' detector is tiny, the golden data's other"


# The result


def test_run_that_rightly_vetoes_everything_passes_and_says_so(make):
    case = make(threshold=9, prescale=100)
    (stream,) = case.streams
    stream.events[0].root.children = stream.blocks(stream.events[0], "decision")
    stream.events[0].env ^= KEEP_RAW
    with h5py.File(case.golden, "r+") as golden:
        del golden.attrs["prescale"]
    summary = beamrig("verify", case.save().xtc, golden=case.golden).stdout
    assert "12 decisions; no pixels, since every event was vetoed" in summary
    assert summary.endswith("\nPASS, but no pixel was compared\n")
    assert case.verify(status=0)["ratio"] == 12 * WORDS[0].nbytes / case.big.stat().st_size

    stream.datagrams = [item for item in stream.datagrams if item not in stream.events]
    assert case.save().failures() == [("missing", 0), ("empty", None)]


def test_replay_has_no_truth(case):
    unknown = dict.fromkeys(["hits", "hits_lost", "blanks", "blanks_kept"])
    assert case.verify(status=0)["trigger"] == {"name": "peaks", "threshold": 2} | unknown


def test_decisions_are_counted_against_the_scenes_truth(case):
    with h5py.File(case.golden, "r+") as golden:
        del golden.attrs["replay"]
        golden["events/hit"][:] = [1, 1, 1, 1, 0, 0, 0, 0, 0, 1, 0, 0]
    counts = {"hits": 5, "hits_lost": 2, "blanks": 7, "blanks_kept": 3}
    assert case.verify(status=0)["trigger"] == {"name": "peaks", "threshold": 2} | counts
    summary = beamrig("verify", case.xtc, golden=case.golden).stdout
    assert "peaks, threshold 2: lost 2 of 5 hits, kept 3 of 7 blanks" in summary
    assert "against roibin's promise" in summary


# Export


def export(folder):
    beamrig("export", folder / "xtc", out=folder / "frames.h5")
    with h5py.File(folder / "frames.h5") as file:
        return {
            name: {key: values[:] for key, values in group.items() if key != "source"}
            for name, group in file["entry"].items()
        }


@pytest.mark.parametrize("codec", ["calib", "raw"])
def test_export_has_written_frames_all_decisions_peaks_and_raw_words(source, tmp_path, codec):
    run(tmp_path, backend="cpu", **(source | SETTINGS | {"codec": codec}))
    entry = export(tmp_path)
    with h5py.File(tmp_path / "golden.h5") as golden:
        frames = golden["raw" if codec == "raw" else "calibrated"][:]
        times = golden["events/timestamp"][:]
    assert np.array_equal(entry["data"]["data"], frames[np.mod(WRITTEN, 4)])
    assert np.array_equal(entry["data"]["timestamp"], times[WRITTEN])
    assert np.array_equal(entry["trigger"]["timestamp"], times)
    assert list(entry["trigger"]["score"]) == SCORES
    assert list(entry["trigger"]["keep"]) == [score >= 2 for score in SCORES]
    assert np.array_equal(entry["prescaled"]["data"], WORDS[np.mod(PRESCALED, 4)])
    assert np.array_equal(entry["prescaled"]["timestamp"], times[PRESCALED])
    peaks = entry["peaks"]
    assert list(zip(*(peaks[key] for key in ("event", "panel", "row", "col")), strict=True)) == [
        (index, *peak) for index, event in enumerate(WRITTEN) for frame, *peak in PEAKS if frame == event % 4
    ]
    assert peaks["intensity"] == pytest.approx(16 * 3000 / 40, rel=0.03)
    # All of it lies in the core, whose 9 pixels each have the noise floor of 10 keV.
    assert peaks["snr"] == pytest.approx(16 * 3000 / 40 / 30, rel=0.03)


def test_export_of_a_run_that_vetoed_everything_has_its_decisions(source, tmp_path):
    run(tmp_path, backend="cpu", trigger="peaks", threshold=9, **source)
    entry = export(tmp_path)
    assert set(entry) == {"data", "trigger", "peaks", "source"}
    assert entry["data"]["data"].shape == (0, 2, *TINY_PANEL)
    assert list(entry["trigger"]["score"]) == SCORES


EXPORT_FAULTS = {
    "event 5: is prescaled, but has no raw words": lambda stream: stream.remove(stream.events[5], "raw"),
    "no decision": lambda stream: stream.remove(stream.events[4], "decision"),
    "it is vetoed, but holds": lambda stream: stream.decide(1, keep=0, score=3),
}


@pytest.mark.parametrize("make", ["file"], indirect=True)
@pytest.mark.parametrize("message", EXPORT_FAULTS)
def test_export_refuses_an_event_that_contradicts_itself(case, message):
    EXPORT_FAULTS[message](case.streams[0])
    assert message in beamrig("export", case.save().xtc, out=case.folder / "frames.h5", status=1).stderr
