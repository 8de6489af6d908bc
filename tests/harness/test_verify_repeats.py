"""A frame that comes again with the same streams is not decoded again, and that hides nothing."""

import shutil

import pytest
from golden_data import TINY
from verify_case import Case, record


@pytest.fixture(scope="module")
def pooled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pooled")
    record(folder, detector=TINY, panels=2, events=8, pool=2, codec="raw")
    return folder


@pytest.mark.parametrize("spoiled", [[5], [1], [1, 3, 5, 7]], ids=["a-repeat", "the-first", "all-alike"])
def test_each_wrong_event_of_a_frame_is_named(tmp_path, pooled, spoiled):
    case = Case(shutil.copytree(pooled, tmp_path / "run"))
    for event in spoiled:
        case.events[event].blocks[1].data[-1] ^= 1
    assert case.save().failures() == [("pixels", event) for event in spoiled]


def test_the_right_streams_of_another_frame_or_panel_are_wrong(tmp_path, pooled):
    case = Case(shutil.copytree(pooled, tmp_path / "run"))
    case.events[4].blocks[0].data[:] = case.events[1].blocks[0].data
    case.events[7].blocks[0].data[:] = case.events[7].blocks[1].data
    assert case.save().failures() == [("pixels", 4), ("pixels", 7)]
