"""--prometheus, as read by Prometheus's own Python parser."""

import math
import os
import signal
import subprocess
import time

import pytest
from conftest import unavailable
from golden_data import TINY
from processes import flowing_run, ids_of, started, wait_until
from rig import BEAMRIG, DRP_GPU, beamrig, run


@pytest.fixture
def read():
    try:
        from prometheus_client.parser import text_string_to_metric_families as families
    except ImportError:
        unavailable("prometheus", "needs prometheus-client")

    def samples(path):
        """{name, or (name, le or fate): value}, and "labels". The parser adds _total to every counter."""
        found = {}
        for family in families(path.read_text()):
            assert family.documentation
            for sample in family.samples:
                labels = dict(sample.labels)
                name = sample.name.removesuffix("_total")
                own = labels.pop("le", None) or labels.pop("fate", None)
                key = (name, own) if own else name
                assert key not in found
                assert math.isfinite(sample.value)
                assert found.setdefault("labels", labels) == labels
                found[key] = sample.value
        return found

    return samples


def test_the_counters_are_those_of_the_planted_faults(read, tmp_path, backend):
    faults = [
        "drop@2",
        "duplicate@4",
        "truncate@6",
        "oversize@8",
        "dma-error@10",
        "header-error@12",
        "stall@14",
    ]
    path = tmp_path / "run" / "rig.prom"
    words = [f"--fault={fault}" for fault in faults]
    run(
        path.parent,
        *words,
        detector=TINY,
        events=20,
        codec="raw",
        buffers=8,
        backend=backend,
        prometheus=path,
    )
    found = read(path)
    expected = {
        "labels": {"alias": "rig", "detname": "tiny", "codec": "raw", "rank": "0"},
        "beamrig_events_written": 16,
        "beamrig_duplicates": 1,
        "beamrig_triggers_withheld": 4,
        "drp_num_pgp_jump": 1,
        "drp_num_dma_errors": 3,
        "drp_num_th_error": 1,
        "DRP_Damage": 3,
        ("DRP_DamageType_bucket", "0"): 1,
        ("DRP_DamageType_bucket", "4"): 2,
        ("DRP_DamageType_bucket", "+Inf"): 3,
        "DRP_DamageType_sum": 0 + 3 + 5,
        "DRP_evtCtr": 20 + 8,
        "DRP_transitionId": 3,
        "drp_dma_in_use_max": 8,
        "drp_event_rate": 0,
        "beamrig_pipeline_running": 0,
        "beamrig_pipeline_exit_status": 0,
        "beamrig_run_exit_status": 0,
    }
    assert {key: found[key] for key in expected} == expected
    (recording,) = path.parent.glob("xtc/*.xtc2")
    assert 16 * 37 * 131 * 2 < found["DRP_RecordSize"] < recording.stat().st_size
    assert abs(found["beamrig_updated_timestamp_seconds"] - time.time()) < 300


@pytest.mark.usefixtures("_mpi")
def test_each_rank_has_a_file(read, tmp_path):
    options = {"detector": TINY, "panels": 2, "ranks": 2, "events": 20, "trigger": "peaks", "threshold": 1000}
    ledger = run(tmp_path / "run", prometheus=tmp_path / "rig.prom", **options)["ledger"]
    assert ledger["vetoed"]
    for rank, name in enumerate(["rig.prom", "rig.1.prom"]):
        found = read(tmp_path / name)
        assert found["labels"]["rank"] == str(rank)
        assert (found["beamrig_events"], found["beamrig_events_vetoed"]) == (20, ledger["vetoed"])
        assert found["beamrig_run_exit_status"] == 0
    run(tmp_path / "one rank", prometheus=tmp_path / "rig.prom", detector=TINY, events=2)
    assert not (tmp_path / "rig.1.prom").exists()


def test_wrong_data_and_a_refusal_take_an_earlier_pass_back(read, tmp_path):
    path, other = tmp_path / "rig.prom", tmp_path / "rig.1.prom"
    (tmp_path / "typo.yaml").write_text("codek: lc\n")
    options = {"detector": TINY, "events": 2, "no_report": True}
    beamrig("run", **options, out=tmp_path / "other", prometheus=other)
    options["prometheus"] = path
    beamrig("run", **options, out=tmp_path / "wrong", fault="bitflip@1", status=1)
    assert (read(path)["beamrig_pipeline_exit_status"], read(path)["beamrig_run_exit_status"]) == (0, 1)
    earlier = path.read_text()
    for words in (
        [BEAMRIG, "run", tmp_path / "typo.yaml"],
        [BEAMRIG, "run", "--detector=absent"],
        [DRP_GPU, tmp_path / "typo.yaml"],
        [DRP_GPU, "--detector=absent", "--from=fibre:nobody"],
    ):
        path.write_text(earlier)
        subprocess.run([*words, "--out", tmp_path / "refused", "--prometheus", path], check=False)
        assert (read(path)["beamrig_pipeline_exit_status"], read(path)["beamrig_run_exit_status"]) == (2, 2)
        assert "beamrig_events" not in read(path)
    assert read(other)["beamrig_run_exit_status"] == 0


def test_a_killed_pipeline_does_not_seem_to_run_on(read, tmp_path):
    path = tmp_path / "rig.prom"
    options = {"detector": TINY, "rate": "200Hz", "duration": "5min", "pool": 2, "prometheus": path}
    with flowing_run(tmp_path / "run", **options) as process:
        wait_until(lambda: read(path)["drp_event_rate"] > 0)
        os.kill(*ids_of(process, "drp-gpu"), signal.SIGKILL)
        assert process.wait(60) == 4
    found = read(path)
    assert (found["beamrig_pipeline_running"], found["drp_event_rate"]) == (0, 0)
    assert (found["beamrig_pipeline_exit_status"], found["beamrig_run_exit_status"]) == (4, 4)
    assert found["beamrig_events"] > 0


def test_packets_are_counted(read, tmp_path):
    options = {"detector": "jungfrau", "link": "udp", "scene": "dark", "events": 3, "fault": "packet-loss@1"}
    run(tmp_path / "run", prometheus=tmp_path / "rig.prom", **options)
    found = read(tmp_path / "rig.prom")
    assert (found["beamrig_packets", "placed"], found["beamrig_packets", "lost"]) == (3 * 128 - 1, 1)


def test_a_long_run_replaces_the_file_and_outlives_its_folder(read, tmp_path):
    path = tmp_path / "textfile" / "rig.prom"
    path.parent.mkdir()
    options = {"detector": TINY, "rate": "200Hz", "duration": "5min", "pool": 2, "prometheus": path}
    with flowing_run(tmp_path / "run", **options) as process, path.open() as held:
        first = held.read()
        wait_until(lambda: read(path)["drp_event_rate"] > 0)
        found = read(path)
        assert found["beamrig_pipeline_running"] == 1
        assert found["drp_event_rate"] < found["drp_pgp_byte_rate"] <= found["drp_event_rate"] * 9727
        held.seek(0)
        assert held.read() == first

        path.parent.rename(tmp_path / "gone")
        wait_until(lambda: "the run goes on" in (tmp_path / "run/logs/drp-gpu.log").read_text())
        path.parent.mkdir()
        wait_until(path.exists)
        os.kill(*ids_of(process, "drp-gpu"), signal.SIGTERM)
        assert process.wait(60) == 4
    last = read(path)
    assert last["DRP_evtCtr"] > found["DRP_evtCtr"]
    assert (last["beamrig_pipeline_running"], last["beamrig_pipeline_exit_status"]) == (0, 4)
    assert list(path.parent.iterdir()) == [path]


def test_a_users_text_stays_in_its_label(read, tmp_path):
    alias = 'bé "x"} 1\n# a\\n,b='
    path = tmp_path / f"{alias}.prom"
    path.write_text("# HELP beamrig_pipeline_running of an earlier run\n")
    words = ["--from", f"fibre:nobody-{os.getpid()}", "--out", tmp_path / "xtc", "--prometheus", path]
    with started(DRP_GPU, *words):
        wait_until(lambda: "DRP_evtCtr" in path.read_text())
        assert read(path)["labels"]["alias"] == alias


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("\udcff.prom", "only UTF-8"),
        ("mine.h5", "is not NAME.prom"),
        (".prom", "is not NAME.prom"),
        ("absent/rig.prom", "No such file"),
    ],
)
def test_a_bad_name_is_refused(tmp_path, name, message):
    (tmp_path / "mine.h5").write_text("mine")
    done = beamrig("run", detector=TINY, out=tmp_path / "run", prometheus=tmp_path / name, status=2)
    assert message in done.stderr
    assert [(path.name, path.read_text()) for path in tmp_path.rglob("*.*")] == [("mine.h5", "mine")]
