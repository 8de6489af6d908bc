"""Records good runs for the verifier's tests to spoil."""

import json
import shlex
import subprocess
import uuid

import xtc
from rig import DRP_GPU, beamrig, flags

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
        assert (
            done.stdout.splitlines()[-1] == ("FAIL" if status else "PASS") == self.result["verdict"].upper()
        )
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


def record(folder, **options):
    """The two ends alone, since `beamrig run` removes the hash sink's files after a pass."""
    fibre = f"fibre:test-{uuid.uuid4().hex}"
    of_source = (
        "replay",
        "scene",
        "seed",
        "events",
        "pool",
        "chunk_events",
        "prescale",
        "ranks",
        "hit_fraction",
    )
    shared = {key: value for key, value in options.items() if key not in of_source}
    launcher = [*MPIRUN, "-n", str(options["ranks"])] if "ranks" in options else []
    words = flags(out=folder / "xtc", backend="cpu", **shared)
    with subprocess.Popen([*launcher, DRP_GPU, "--from", fibre, *words]) as pipeline:
        try:
            beamrig("emulate", to=fibre, golden=folder / "golden.h5", timeout=30, **options)
            assert pipeline.wait(timeout=60) == 0
        finally:
            pipeline.terminate()


def place(failure):
    return tuple(failure[key] for key in ("event", "panel", "row", "column"))
