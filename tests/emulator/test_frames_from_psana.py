"""--frames-from psana:, with the real psana. Its database is a mock, and any other host ends the test."""

import http.server
import importlib.util
import json
import socket
import threading

import h5py
import lcls_runs
import numpy as np
import pytest
import xtc
from conftest import unavailable
from golden_data import golden, write_h5
from rig import FIXTURES, beamrig, run

GUARD = """
import os, sys

def guard(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        address = arguments[:2] if event == "socket.getaddrinfo" else arguments[-1]
        if tuple(address) != ("127.0.0.1", int(os.environ.get("MOCK_PORT", 0))):
            print("psana tried the network:", event, arguments, file=sys.stderr, flush=True)
            os._exit(1)

sys.addaudithook(guard)
"""
KERBEROS = """
import os

def KerberosTicket(service):
    if "MOCK_PORT" not in os.environ:
        os._exit(1)
    raise RuntimeError("no Kerberos in tests")
"""
GEOMETRY = "# a comment\n" + "".join(
    f"IP 0 EPIX10KA:V1 {number} {45000 * number} 300 80000 {90 * number} 0 0 0 0 0\n" for number in range(4)
)


@pytest.fixture(autouse=True)
def _offline(tmp_path, monkeypatch):
    if not importlib.util.find_spec("psana"):
        unavailable("psana", "psana is not installed; see packaging/requirements-psana.txt")
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(GUARD)
    (tmp_path / "site" / "krtc.py").write_text(KERBEROS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setenv("LCLS_CALIB_HTTP", "http://127.0.0.1:9")
    monkeypatch.setenv("no_proxy", "*")
    for name in ("SIT_PSDM_OFFSITE", "CALIB_JWT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)  # psana cuts paths at 200 characters


@pytest.fixture
def database(monkeypatch):
    """Serves what the test puts into it, by psana's names."""
    constants = {}

    def document(name, value):
        known = {
            "_id": "5f" * 12,
            "ctype": name,
            "id_data": name,
            "experiment": "beamrig",
            "run": 0,
            "run_end": "end",
        }
        if isinstance(value, str):
            return known | {"data_type": "str"}
        return known | {
            "data_type": "ndarray",
            "data_dtype": value.dtype.name,
            "data_shape": str(value.shape),
        }

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            *_, base, collection = self.path.partition("?")[0].split("/")
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if base == "gridfs":
                value = constants[collection]
                body = value.encode() if isinstance(value, str) else value.tobytes()
            elif base == "cdb_detnames":
                body = json.dumps([{"long": collection, "short": f"{collection}_000001"}]).encode()
            else:
                is_ours = (base, collection) == ("cdb_beamrig", "epix10ka_000001")
                body = json.dumps([document(*item) for item in constants.items() if is_ours]).encode()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("MOCK_PORT", str(server.server_port))
        monkeypatch.setenv("LCLS_CALIB_HTTP", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield constants
        server.shutdown()


def test_frames_constants_mask_and_geometry_come_from_psana(tmp_path, database):
    camera = lcls_runs.epix10ka()
    files = camera.write(tmp_path / "xtc")
    database |= camera.constants | {"geometry": GEOMETRY, "common_mode": np.float64([7, 2, 1e4])}
    (tmp_path / "g.data").write_text(GEOMETRY)
    ours = golden(tmp_path, "epix10ka", geometry="g.data", photon_energy=9, **files)
    place = "psana:exp=beamrig,run=1,dir=xtc,detector=det"
    psanas = golden(tmp_path, "epix10ka", frames_from=place, photon_energy=9)
    for name in ("raw", "calibrated", "constants/mask", "geometry/q", "source/timestamp"):
        assert np.array_equal(ours[name], psanas[name]), name
    report = json.loads(psanas["@replay_report"])
    assert not report["nominal_calibration"]
    assert "common mode [7.0, 2.0, 10000.0]" in report["cautions"][0]


@pytest.mark.parametrize("frames", ["raw", "calib"])
def test_a_run_with_its_own_constants_contacts_nobody(tmp_path, frames):
    camera = lcls_runs.opal(events=6)
    camera.events.insert(2, {})
    options = camera.write(tmp_path / "xtc")
    options["frames_from"] = (
        f"psana:files={options.pop('replay').relative_to(tmp_path)},detector=det,frames={frames}"
    )
    result = run(tmp_path / "out", codec="calib", backend="cpu", **options)
    assert (result["ledger"]["written"], result["replay"]["skipped_events"]) == (6, 1)
    with h5py.File(tmp_path / "out" / "golden.h5") as file:
        adu = camera.events[0][0]["image"] - camera.constants["pedestals"]
        values = file["calibrated" if frames == "raw" else "input"][0, 0]
        np.testing.assert_allclose(values, adu / camera.constants["pixel_gain"], rtol=1e-6)


@pytest.mark.parametrize("command", [["golden"], ["compare", "--codec", "pack"]], ids=lambda words: words[0])
def test_psana_finds_a_misreading_that_pipeline_and_golden_data_would_share(tmp_path, command):
    camera = lcls_runs.jungfrau(events=2)
    camera.events[0][1]["raw"] |= 0x1000  # far from every pedestal, so that no value is 0 by chance
    options = camera.write(tmp_path / "xtc")
    misread = (FIXTURES / "detectors" / "jungfrau.yaml").read_text().replace("code: 3", "code: 2")
    (tmp_path / "misread.yaml").write_text(misread)
    place = f"psana:files=xtc/{xtc.FIRST_CHUNK},detector=det"
    done = beamrig(
        *command,
        frames_from=place,
        detector="misread.yaml",
        constants=options["constants"],
        out="out",
        status=1,
    )
    wrong = camera.events[0][1]["raw"][0] >> 15 == 1
    wrong[3, 5] = False  # which is masked
    assert (
        f"event 0: our calibration differs from psana's det.raw.calib in {wrong.sum()} pixels" in done.stderr
    )


@pytest.mark.parametrize(
    ("name", "detector", "shape"),
    [("epix", "epixquad", (7, 4, 352, 384)), ("jungfrau05M", "jungfrau", (3, 1, 512, 1024))],
)
def test_slacs_real_runs_give_psanas_values(tmp_path, lcls2, name, detector, shape):
    path = lcls2 / f"psana/psana/tests/test_data/detector/test_{name}_calib.xtc2"
    constants = write_h5(tmp_path / "c.h5", **lcls_runs.constants_of(*shape))
    beamrig("golden", replay=path, constants=constants, out="ours.h5")
    beamrig(
        "golden", frames_from=f"psana:files={path},detector={detector}", constants=constants, out="psanas.h5"
    )
    with h5py.File("ours.h5") as ours, h5py.File("psanas.h5") as psanas:
        assert len(ours["calibrated"]) >= 2
        assert np.array_equal(ours["calibrated"], psanas["calibrated"])


def test_a_database_that_does_not_answer_is_named_with_the_way_out(tmp_path, monkeypatch):
    lcls_runs.opal().write(tmp_path / "xtc")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MOCK_PORT", str(closed.getsockname()[1]))
        monkeypatch.setenv("LCLS_CALIB_HTTP", f"http://127.0.0.1:{closed.getsockname()[1]}")
        done = beamrig(
            "golden", frames_from="psana:exp=beamrig,run=1,dir=xtc,detector=det", out="g.h5", status=2
        )
    assert "psana cannot reach its server, and with dir= and --constants needs none" in done.stderr
