"""Records good runs for the verifier's tests to spoil."""

import json
import shlex
import shutil
import subprocess
import uuid

import xtc
from rig import BEAMRIG, DRP_GPU, PREFIX, beamrig, flags, with_codec

# On this host alone, and off the network.
MPIRUN = shlex.split(
    "mpirun --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,vader "
    "--mca plm isolated --mca oob_tcp_if_include lo"
)


class Case:
    """A private copy of a good run. Change `datagrams`, then save() them with fitting smalldata."""

    def __init__(self, folder):
        self.folder = folder
        self.xtc = folder / "xtc"
        self.golden = folder / "golden.h5"
        self.big = self.xtc / xtc.FIRST_CHUNK
        self.small = self.xtc / xtc.SMALLDATA
        self.distinct = self.xtc / "distinct.xtc2"
        self.datagrams = xtc.read(self.big)
        self.events = xtc.events(self.datagrams)

    def save(self):
        xtc.write_stream(self.xtc, self.datagrams)
        return self

    def verify(self, status=1, **options):
        path = self.folder / "verdict.json"
        done = beamrig(
            "verify", self.xtc, golden=self.golden, json=path, force=True, status=status, **options
        )
        self.result = json.loads(path.read_text())
        self.ledger = ledger = self.result["ledger"]
        assert ledger["sent"] == sum(
            ledger[k] for k in ("written", "vetoed", "lost_to_faults", "unexplained")
        )
        assert self.result["verdict"] == ("fail" if status else "pass")
        passed = ("PASS", "PASS, but fidelity was not measured")
        if not self.result["checked"]["decoded"]:
            passed = ("PASS, but no pixel was compared",)
        assert done.stdout.splitlines()[-1] in (("FAIL",) if status else passed)
        assert all(failure["message"] in done.stdout for failure in self.result["failures"][:1])
        return self.result

    def failure(self, **options):
        return self.verify(**options)["failures"][0]

    def failures(self):
        return [(failure["check"], failure.get("event")) for failure in self.verify()["failures"]]

    def layout(self, panel=0):
        """Configure's description of a panel."""
        declared = xtc.declarations(self.datagrams[0])
        return next(b for b in self.datagrams[0].blocks if declared[b.source] == ("beamrig", panel))


def record(folder, done=None, **options):
    """The two ends alone, since `beamrig run` removes the hash sink's files after a pass.

    `done` has options that only the pipeline gets.
    """
    fibre = f"fibre:test-{uuid.uuid4().hex}"
    of_source = (
        "replay",
        "scene",
        "seed",
        "events",
        "pool",
        "golden_frames",
        "chunk_events",
        "prescale",
        "ranks",
        "hit_fraction",
    )
    shared = {key: value for key, value in options.items() if key not in of_source}
    launcher = [*MPIRUN, "-n", str(options["ranks"])] if "ranks" in options else []
    words = flags(out=folder / "xtc", backend="cpu", **with_codec(shared) | (done or {}))
    with subprocess.Popen([*launcher, DRP_GPU, "--from", fibre, *words]) as pipeline:
        try:
            beamrig("emulate", to=fibre, golden=folder / "golden.h5", timeout=30, **options)
            assert pipeline.wait(timeout=60) == 0
        finally:
            pipeline.terminate()


def place(failure):
    return tuple(failure[key] for key in ("event", "panel", "row", "column"))


def failures_of_disobedient_pipeline(folder, asked, done):
    """`beamrig run`, installed beside a drp-gpu that overrules some options."""
    (folder / "bin").mkdir()
    (folder / "share").symlink_to(PREFIX / "share")
    (folder / "lib").symlink_to(PREFIX / "lib")
    program = shutil.copy(BEAMRIG, folder / "bin")
    pipeline = folder / "bin" / "drp-gpu"
    pipeline.write_text(f'#!/bin/sh\nexec "{DRP_GPU}" "$@" {" ".join(flags(**done))}\n')
    pipeline.chmod(0o755)
    words = flags(out=folder / "run", backend="cpu", no_report=True, **with_codec(asked))
    assert subprocess.run([program, "run", *words], cwd=folder, timeout=60, check=False).returncode == 1
    return [item["message"] for item in json.loads((folder / "run/result.json").read_text())["failures"]]
