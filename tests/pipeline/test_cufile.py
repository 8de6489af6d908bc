"""The cufile sink, against tests/support/cufile.c."""

import os

import pytest
import xtc
from golden_data import TINY
from rig import PREFIX, beamrig, run

MIB = 1 << 20


@pytest.fixture(autouse=True)
def stand_in(tmp_path, monkeypatch, backend):
    folder = tmp_path / "lib"
    folder.mkdir()
    for name in ["libcufile.so.0"] + ["libcuda.so.1"] * (backend == "cpu"):
        (folder / name).symlink_to(PREFIX / "tests" / "libcufile.so.0")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("STAND_IN_TRACE", str(tmp_path / "writes"))
    return folder


def recorded(out):
    return {path.name: path.read_bytes() for path in (out / "xtc").rglob("*.xtc2")}


@pytest.mark.parametrize(
    "options",
    [
        {"codec": "lc", "events": 40, "chunk_events": 7, "panels": 3},
        {"codec": "pack", "events": 30, "trigger": "peaks", "prescale": 4},
        {"codec": "lossless", "events": 3, "detector": "epixuhr"},
        {"codec": "raw", "events": 3800, "pool": 3},
    ],
    ids=["odd-sizes-and-chunks", "vetoes-and-prescale", "long-configure", "both-buffers"],
)
def test_the_files_are_those_of_the_file_sink(tmp_path, backend, options):
    options = {"detector": TINY, "backend": backend, **options}
    run(tmp_path / "file", **options)
    result = run(tmp_path / "cufile", sink="cufile", **options)
    assert result["rate"]["sink_path"] == {"cpu": "direct from host memory", "cuda": "direct"}[backend]
    ours, theirs = recorded(tmp_path / "cufile"), recorded(tmp_path / "file")
    assert len(theirs) >= 2
    assert ours.keys() == theirs.keys()
    assert [name for name in theirs if ours[name] != theirs[name]] == []

    writes = [list(map(int, line.split())) for line in (tmp_path / "writes").read_text().splitlines()]
    data_bytes = sum(len(data) for name, data in theirs.items() if ".smd." not in name)
    assert data_bytes <= sum(size for _, size, _ in writes) <= data_bytes + 4096 * len(writes)
    if options["codec"] == "raw":
        assert {(at // (16 * MIB), memory // (16 * MIB)) for at, _, memory in writes} == {
            (0, 0),
            (1, 1),
            (2, 0),
        }


@pytest.mark.parametrize(
    ("host", "reason"), [("compatibility", "nvidia-fs driver"), ("forced", "settings force")]
)
def test_compatibility_mode_is_named_with_its_reason(tmp_path, monkeypatch, backend, host, reason):
    monkeypatch.setenv("STAND_IN_HOST", host)
    done = beamrig(
        "run", no_report=True, out=tmp_path / "run", detector=TINY, events=2, sink="cufile", backend=backend
    )
    assert "sink cufile, compatibility mode" in done.stdout
    assert reason in done.stderr


@pytest.mark.parametrize(
    ("backend", "host", "reason"),
    [
        ("cpu", "no-udev", "error 5027"),
        ("cpu", "no-gpu", "needs a GPU"),
        ("cpu", "broken", "libcufile.so.0"),
        pytest.param("cuda", "no-udev", "error 5027", marks=pytest.mark.gpu),
    ],
)
def test_where_cufile_cannot_work_the_run_exits_4(tmp_path, monkeypatch, stand_in, backend, host, reason):
    if host == "broken":
        (stand_in / "libcufile.so.0").unlink()
        (stand_in / "libcufile.so.0").write_text("no library")
    monkeypatch.setenv("STAND_IN_HOST", host)
    result = run(tmp_path / "run", detector=TINY, events=2, sink="cufile", backend=backend, status=4)
    assert any(
        "--sink cufile cannot write" in str(failure) and reason in str(failure)
        for failure in result["failures"]
    )
    assert not recorded(tmp_path / "run")


def test_a_full_disk_leaves_whole_datagrams_that_smalldata_does_not_outrun(tmp_path, monkeypatch, backend):
    monkeypatch.setenv("STAND_IN_ROOM", str(34 * MIB))
    options = {"detector": TINY, "codec": "raw", "events": 6000, "pool": 2, "backend": backend}
    result = run(tmp_path / "run", sink="cufile", status=4, **options)
    assert "No space left on device" in str(result["failures"])
    path = tmp_path / "run" / "xtc" / xtc.FIRST_CHUNK
    datagrams = xtc.read(path)
    assert b"".join(map(bytes, datagrams)) == path.read_bytes()
    assert 0 < len(xtc.events(xtc.read(path.parent / xtc.SMALLDATA))) <= len(xtc.events(datagrams))
