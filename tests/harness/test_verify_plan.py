"""The files are held to what was asked for, and no pass is empty."""

import json
import shutil
import subprocess
import time
import uuid

import h5py
import numpy as np
import pytest
import xtc
from frozen import V1, v1_constants, v1_words
from golden_data import TINY, TINY_PANEL, golden, write_h5
from rig import BEAMRIG, DRP_GPU, beamrig, flags, run
from site_build import EXAMPLES, build
from verify_case import Case, failures_of_disobedient_pipeline, record

TILED = V1 / "detector.yaml"
SMALL = {"detector": TINY, "events": 4}


def recorded(folder, done=None, **options):
    record(folder, done, **SMALL | options)
    return Case(folder)


def messages(case, **options):
    return [failure["message"] for failure in case.verify(**options)["failures"]]


def exported_attributes(case, name="frames.h5"):
    beamrig("export", case.xtc, out=case.folder / name)
    with h5py.File(case.folder / name) as file:
        return dict(file.attrs)


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    return recorded(tmp_path_factory.mktemp("good")).folder


@pytest.fixture
def case(good, tmp_path):
    return Case(shutil.copytree(good, tmp_path / "case"))


# The events


def test_a_run_that_was_stopped_fails_and_its_export_says_so(tmp_path):
    fibre = f"fibre:test-{uuid.uuid4().hex}"
    sending = flags(detector=TINY, events=10**7, pool=2, to=fibre, golden=tmp_path / "golden.h5")
    receiving = flags(detector=TINY, backend="cpu", out=tmp_path / "xtc")
    big = tmp_path / "xtc" / xtc.FIRST_CHUNK
    with (
        subprocess.Popen([BEAMRIG, "emulate", *sending]) as emulator,
        subprocess.Popen([DRP_GPU, "--from", fibre, *receiving]) as pipeline,
    ):
        try:
            while emulator.poll() is None and not (big.exists() and big.stat().st_size > 100_000):
                time.sleep(0.01)
        finally:
            emulator.terminate()
        assert (emulator.wait(60), pipeline.wait(60)) == (4, 0)
    case = Case(tmp_path)
    assert case.failures() == [("cut", None)]
    said = f"10000000 events were asked for, and the emulator stopped after {len(case.events)}"
    assert said in case.result["failures"][0]["message"]
    attributes = exported_attributes(case)
    assert attributes["complete"] == 0
    assert f"after {len(case.events)} of the 10000000 events" in attributes["cut_short"]


def test_a_planted_stall_hides_no_cut(tmp_path):
    run(tmp_path, **SMALL, fault="stall@2", backend="cpu")
    case = Case(tmp_path)
    case.verify(status=0)
    with h5py.File(case.golden, "r+") as file:
        file.attrs["triggers"] += 1
    assert case.failures() == [("cut", None)]


def test_dead_time_is_too_slow_for_verify_too(case):
    with h5py.File(case.golden, "r+") as file:
        file.attrs["triggers"], file.attrs["withheld"] = 7, 3
    assert messages(case, status=3) == ["dead time withheld 3 of the 7 events that were asked for"]


@pytest.mark.parametrize("name", ["frames.h5", "frames.cxi"])
def test_an_export_says_whether_its_files_were_whole(case, name):
    assert exported_attributes(case, f"whole-{name}")["complete"] == 1
    del case.datagrams[case.datagrams.index(case.events[2]) :]
    attributes = exported_attributes(case.save(), name)
    assert attributes["complete"] == 0
    assert f"{xtc.FIRST_CHUNK}, byte {case.big.stat().st_size}" in attributes["cut_short"]


def test_an_export_without_the_last_ranks_files_says_so(tmp_path):
    case = recorded(tmp_path, panels=2)
    xtc.write_stream(case.xtc, xtc.split_by_panel(case.datagrams, 2)[0])
    assert exported_attributes(case)["cut_short"] == "the files have 1 of the 2 panels that were sent"


def test_an_event_that_no_datagram_could_hold_is_refused(tmp_path):
    large = {"detector": "jungfrau", "panels": 200, "codec": "calib", "prescale": 2}
    assert "divide the panels with --ranks" in beamrig("run", out=tmp_path / "out", status=2, **large).stderr
    assert not (tmp_path / "out").exists()


# The transitions


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    """A run of over a second with its golden file, and another that was made without any receiver."""
    folder = tmp_path_factory.mktemp("slow")
    source = {"detector": TILED, "scene": "dark", "events": 3, "rate": "1.5Hz"}
    record(folder, **source)
    beamrig("golden", out=folder / "alone.h5", **source)
    return folder


@pytest.mark.parametrize("name", ["golden.h5", "alone.h5"])
def test_a_missing_slow_update_fails(slow, tmp_path, name):
    case = Case(shutil.copytree(slow, tmp_path / "case"))
    case.golden = case.folder / name
    case.verify(status=0)
    case.datagrams.remove(xtc.first(case.datagrams, xtc.SLOW_UPDATE))
    (message,) = messages(case.save())
    assert message.startswith("the SlowUpdate of time 1136073600.")


def test_a_transition_that_was_never_sent_fails(case):
    second = case.datagrams.index(case.events[1])
    case.datagrams.insert(second, xtc.datagram(xtc.SLOW_UPDATE, case.events[1].timestamp - 1))
    (message,) = messages(case.save())
    assert "no SlowUpdate was sent at time" in message


def test_a_transition_at_another_time_fails(case):
    xtc.first(case.datagrams, xtc.BEGIN_STEP).timestamp += 1
    missing, foreign = messages(case.save())
    assert "the BeginStep of time" in missing
    assert "no BeginStep was sent" in foreign


def test_chunks_that_were_asked_for_must_be_there(tmp_path):
    case = recorded(tmp_path, chunk_events=2)
    second = case.xtc / xtc.FIRST_CHUNK.replace("c000", "c001")
    case.datagrams[-2:] = xtc.read(second)
    second.unlink()
    case.save()
    assert [message.split()[1] for message in messages(case)] == ["Disable", "Enable"]


def test_an_enable_between_events_must_begin_a_chunk(tmp_path):
    case = recorded(tmp_path, chunk_events=2)
    second = case.xtc / xtc.FIRST_CHUNK.replace("c000", "c001")
    case.datagrams[-1].root.children.clear()
    case.datagrams += xtc.read(second)
    second.unlink()
    (message,) = messages(case.save())
    assert message.endswith("Enable names no new chunk, where one was asked for")


# The folder


@pytest.mark.parametrize(
    "name",
    [
        "beamrig-r0001-s000-c001.xtc2",
        "beamrig-r0001-s001-c003.xtc2",
        "beamrig-r0001-s000-c001.xtc2.inprogress",
        "distinct.xtc2",
        "smalldata/beamrig-r0001-s001-c000.smd.xtc2",
    ],
)
def test_a_file_of_no_stream_fails(case, name):
    shutil.copy(case.big, case.xtc / name)
    assert messages(case) == [f"{name} belongs to no stream of the run"]


def test_other_files_may_lie_in_the_folder(case):
    for name in ("notes.txt", f"._{xtc.FIRST_CHUNK}"):
        (case.xtc / name).write_text("mine")
    case.xtc = f"{case.xtc}/"
    case.verify(status=0)


def test_files_named_as_another_run_fail(case):
    for path in (case.big, case.small):
        path.rename(path.with_name(path.name.replace("r0001", "r0002")))
    assert messages(case) == ["beamrig-r0002-s000-c000.xtc2 is not named as a file of run 1"]


@pytest.mark.parametrize(("at", "said"), [(-4, "run 3 of beamrig"), (0, "run 1 of deamrig")])
def test_another_run_or_experiment_in_begin_run_fails(case, at, said):
    xtc.first(case.datagrams, xtc.BEGIN_RUN).blocks[0].data[at] += 2
    (message,) = messages(case.save())
    assert message.endswith(f"this is {said}, not run 1 of beamrig")


# The detector


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("flip-cols: true", "flip-cols: false", "tile 1 has the row, column and flips (0, 0, 0, 0), not"),
        ("tiling:", "xtc2: {type: other}\ntiling:", "the detector's type is other, not jungfrau"),
        ("tiling:", "xtc2: {version: 9.0.0}\ntiling:", "the raw words have version 0x090000"),
    ],
    ids=["tiles", "type", "version"],
)
@pytest.mark.parametrize("raw", [{"codec": "raw"}, {"prescale": 2}], ids=["codec", "prescale"])
def test_raw_words_of_another_description_fail(tmp_path, old, new, said, raw):
    (tmp_path / "other.yaml").write_text(TILED.read_text().replace(old, new))
    case = recorded(tmp_path, {"detector": tmp_path / "other.yaml"}, detector=TILED, scene="dark", **raw)
    (message,) = messages(case)
    assert said in message


# The settings


@pytest.mark.parametrize(
    ("asked", "done", "said"),
    [
        ({"codec": "lc"}, {"codec": "pfpl"}, "the files use codec pfpl, not lc"),
        ({"error_bound": 1}, {"error_bound": 1000}, "in the files, error_bound is 1000, not 1"),
        ({"error_bound": 1}, {"error_bound": 0.5}, "in the files, error_bound is 0.5, not 1"),
        ({"sink": "file"}, {"sink": "hash"}, "the files use sink hash, not file"),
        ({"trigger": "none"}, {"trigger": "peaks"}, "in the files, trigger is peaks, not none"),
        ({"codec": "roibin", "bin": 2}, {"bin": 3}, "in the files, bin is 3, not 2"),
    ],
)
def test_verify_holds_the_files_to_what_the_emulators_scenario_names(tmp_path, asked, done, said):
    case = recorded(tmp_path, done, **asked)
    assert messages(case)[0] == said
    case.verify(status=0, **done | ({"trigger": "none"} if "bin" in done else {}))


def test_the_served_cards_golden_file_names_its_scenario_too(tmp_path):
    pipeline = [DRP_GPU, *flags(detector=TINY, card="/dev/datadev_0", backend="cpu", out=tmp_path / "xtc")]
    (tmp_path / "scenario.yaml").write_text("codec: lc")
    sending = [tmp_path / "scenario.yaml", *flags(golden=tmp_path / "golden.h5", **SMALL)]
    beamrig("card", "exec", *sending, "--", *pipeline, "--codec=pack")
    assert messages(Case(tmp_path)) == ["the files use codec pack, not lc"]


def test_pixels_are_judged_by_the_bound_that_was_asked_for(tmp_path):
    case = recorded(tmp_path, {"error_bound": 8}, error_bound=1)
    assert ("pixels", 0) in case.failures()
    assert case.result["checked"]["error_bound"] == 1


def test_what_the_scenario_does_not_name_is_free(tmp_path):
    assert json.loads(golden(tmp_path, events=1, error_bound=2)["@settings"]) == {"error_bound": 2}
    (tmp_path / "golden.h5").unlink()
    recorded(tmp_path, {"codec": "lc", "error_bound": 7}).verify(status=0)


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    return build(EXAMPLES / "average_stage.c", tmp_path_factory.mktemp("stage") / "average.so")


@pytest.mark.parametrize(
    ("done", "said"),
    [
        ({"stage": "none"}, "the files use stage none, not average"),
        ({"stage_settings": 2}, "the files' stage-settings are '2', not '3'"),
        ({"sink": "hash"}, "the files use sink hash, not file"),
    ],
)
def test_run_holds_the_files_to_its_stage_and_sink(tmp_path, stage, done, said):
    asked = SMALL | {"plug_in": stage, "stage_settings": 3, "codec": "pack"}
    assert failures_of_disobedient_pipeline(tmp_path, asked, done) == [said]


def test_a_plug_in_that_the_emulator_is_given_is_named(tmp_path, stage):
    case = recorded(tmp_path, {"stage": "none"}, plug_in=stage, codec="pack")
    assert messages(case) == ["the files use stage none, not average"]


# Dead pixels


def replay_with(folder, words, **constants):
    pedestals, gains = v1_constants()
    write_h5(folder / "constants.h5", **{"pedestals": pedestals, "pixel_gain": gains} | constants)
    write_h5(folder / "words.h5", data=words)
    return {"detector": TILED, "replay": folder / "words.h5", "constants": folder / "constants.h5"}


@pytest.mark.parametrize("codec", ["pack", "lossless"])
def test_the_summary_gives_the_share_of_dead_pixels(tmp_path, codec):
    """Of 70 pixels one has a NaN for a pedestal, 14 are masked, and 4 others have a gain of 0."""
    mask, gains = np.ones((1, 5, 14), "u1"), v1_constants()[1].copy()
    mask[0, 0], gains[..., 0] = 0, 0
    source = replay_with(tmp_path, np.full((2, 1, 5, 14), 1000, "u2"), mask=mask, pixel_gain=gains)
    summary = beamrig(
        "run", out=tmp_path / "out", codec=codec, backend="cpu", no_report=True, **source
    ).stdout
    assert "27.14% of the pixels are masked or not finite" in summary
    assert json.loads((tmp_path / "out/result.json").read_text())["checked"]["dead_share"] == 19 / 70


def test_frames_that_use_only_dead_ranges_fail(tmp_path):
    gains = v1_constants()[1].copy()
    gains[0] = 0
    source = replay_with(tmp_path, v1_words() & 0x3FFF, pixel_gain=gains)
    result = run(tmp_path / "out", codec="pack", backend="cpu", status=1, **source)
    assert [failure["check"] for failure in result["failures"]] == ["empty"]


def test_a_users_golden_file_of_nans_is_no_pass(tmp_path):
    case = recorded(tmp_path, codec="calib")
    nans = np.full(TINY_PANEL, 0x7FC00000, "u4").view("f4")
    with h5py.File(case.golden, "r+") as file:
        file.attrs["format_version"] = 1
        file["calibrated"][:3] = nans
    for event in case.events[:3]:
        event.blocks[0].data[:] = nans.tobytes()
    assert case.save().verify(status=0)["checked"]["dead_share"] == 0.75
    with h5py.File(case.golden, "r+") as file:
        file["calibrated"][3] = nans
    case.events[3].blocks[0].data[:] = nans.tobytes()
    assert case.save().failures() == [("empty", None)]


def test_the_page_says_when_no_pixel_was_compared(tmp_path):
    beamrig("run", out=tmp_path, backend="cpu", scene="dark", trigger="peaks", **SMALL)
    assert "PASS, but no pixel was compared" in (tmp_path / "report.html").read_text()
