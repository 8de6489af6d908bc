"""How a child's cause, its figures and a failure's class reach the exit status."""

import json
import signal
import subprocess

import pytest
from golden_data import TINY
from rig import BEAMRIG, PREFIX, beamrig, flags, run

QUICK = {"detector": TINY, "events": 3, "backend": "cpu"}
LINES = 16384  # of 64 bytes
TALKER = r"""
#include <beamrig.h>
#include <stdio.h>
#include <string.h>
static const char *start(const struct beamrig_setup *setup, void **state, size_t *most)
{
    *most = 4;
    return NULL;
}
static const char *encode(const void *state, const struct beamrig_batch *frame, uint8_t *out, size_t *bytes)
{
    for (int i = 0; i < LINES; i++)
        fprintf(stderr, "line %058d\n", i);
    return "out of breath";
}
static const char *decode(const void *state, const uint8_t *in, size_t bytes, float *values) { return NULL; }
__attribute__((destructor)) static void bye(void) { fputs("bye\n", stderr); }
const struct beamrig_codec beamrig_codec_plug_in = {
    .plug_in = {.table_version = BEAMRIG_PLUG_IN_VERSION, .version = 1, .name = "talker"},
    .open = start, .encode = encode, .decode = decode};
"""


def test_a_plug_in_that_prints_a_megabyte_and_fails_loses_no_line(tmp_path):
    talker, out = tmp_path / "talker.so", tmp_path / "out"
    build = ["cc", "-shared", "-fPIC", f"-DLINES={LINES}", f"-I{PREFIX}/include", "-xc", "-", "-o", talker]
    subprocess.run(build, input=TALKER, text=True, check=True)
    done = beamrig("run", out=out, plug_in=talker, no_report=True, status=1, **QUICK | {"events": 1})
    expected = [f"line {i:058d}" for i in range(LINES)]
    for said in (done.stderr, (out / "logs" / "drp-gpu.log").read_text()):
        assert [line for line in said.splitlines() if line.startswith("line ")] == expected
    first = json.loads((out / "result.json").read_text())["failures"][0]
    assert first["class"] == "data"
    assert "out of breath" in first["message"]


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["card", "exec", "--loopback", "--", "false"], 1),
        (["card", "exec", "--loopback", "--", "true"], 0),
        (["run", "--out=out", "--no-report", *flags(**QUICK)], 0),
        (["report", "."], 2),
    ],
    ids=["false", "true", "run", "report"],
)
def test_a_childs_status_arrives_with_sigchld_ignored(tmp_path, words, status):
    def ignore():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)

    done = subprocess.run([BEAMRIG, *words], cwd=tmp_path, preexec_fn=ignore, timeout=120, check=False)
    assert done.returncode == status


@pytest.mark.parametrize("code", [0, 1, 2, 3])
def test_an_exit_code_without_a_cause_is_not_believed(tmp_path, wrap_pipeline, code):
    wrap_pipeline(f"echo 'libfoo.so is missing' >&2; exit {code}")
    first = run(tmp_path / "out", status=4, **QUICK)["failures"][0]
    assert first["class"] == "host"
    assert f"status {code}" in first["message"]
    assert "libfoo.so is missing" in first["message"]


@pytest.mark.parametrize("key", ["finished_at", "dma_errors", "incidents"])
def test_a_figure_that_is_missing_is_not_zero(tmp_path, wrap_pipeline, key):
    out = tmp_path / "out"
    wrap_pipeline(f'"$DRP" "$@" && sed -i s/{key}/other/ "{out}/logs/drp-gpu.json"')
    (failure,) = run(out, status=4, **QUICK)["failures"]
    assert "drp-gpu.json" in failure["message"]
    assert key in failure["message"]


def test_verify_holds_the_runs_counters_to_the_planted_faults(tmp_path):
    result = run(tmp_path, fault="duplicate@1", **QUICK)
    verify = ("verify", tmp_path / "xtc", "--golden", tmp_path / "golden.h5")
    beamrig(*verify, json=tmp_path / "verdict.json")
    assert json.loads((tmp_path / "verdict.json").read_text())["faults"] == result["faults"]
    figures = tmp_path / "logs" / "drp-gpu.json"
    figures.write_text(figures.read_text().replace('"dma_errors": 0', '"dma_errors": 1'))
    assert "counted 1 dma_errors" in beamrig(*verify, status=1).stdout
    figures.write_text("{}")
    assert "drp-gpu.json" in beamrig(*verify, status=2).stderr


def test_each_failure_has_its_class_also_beyond_the_first_twenty(tmp_path):
    faults = ",".join(f"bitflip@{event}" for event in range(22))
    options = QUICK | {"events": 24, "fault": faults, "limits": "sfx", "error_bound": 30, "codec": "lc"}
    failures = run(tmp_path, status=1, **options)["failures"]
    assert [failure["class"] for failure in failures] == ["data"] * 20 + ["limit"]
