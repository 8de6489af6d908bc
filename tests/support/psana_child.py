"""Reads a run with the real psana into an .npz file: psana_child.py REQUEST_JSON OUT.npz

A process of its own, because psana aborts on some faults and must be kept from contacting SLAC.
"""

import importlib
import json
import os
import socket
import sys
import types

import h5py
import numpy as np


def refuse_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        # An exception would not do: psana swallows some.
        print(f"psana tried the network: {event} {arguments}", file=sys.stderr, flush=True)
        os._exit(1)


def no_ticket(_service):
    raise RuntimeError("no Kerberos in tests")


def import_offline(closed_port):
    os.environ.pop("SIT_PSDM_OFFSITE", None)
    os.environ.update(PS_PARALLEL="none", LCLS_CALIB_HTTP=f"http://127.0.0.1:{closed_port}")
    sys.addaudithook(refuse_network)
    sys.modules["krtc"] = types.SimpleNamespace(KerberosTicket=no_ticket)

    import psana
    from psana.psexp.ds_base import DataSourceBase

    # With exp=, psana asks SLAC's logbook for the run's files, and has no switch for that.
    assert hasattr(DataSourceBase, "_get_file_info_from_db")
    DataSourceBase._get_file_info_from_db = lambda *_: {}
    return psana


def supply_constants(run, name, path):
    with h5py.File(path) as file:
        origin = {"experiment": run.expt, "run": run.runnum}
        run.dsparms.calibconst[name] = {key: (file[key][:], origin) for key in file}


def read(psana, source, name, codec, constants=None, calib_options=None, pixel_mode=None, enable=False):
    if enable:
        importlib.import_module("beamrig").enable_psana()
    run = next(psana.DataSource(**source, skip_calib_load="all").runs())
    if constants:
        supply_constants(run, name, constants)
    detector = run.Detector(name) if codec == "raw" else None
    if pixel_mode is not None:
        # An ePix keeps it in a configuration that beamrig does not write.
        config = types.SimpleNamespace(
            cbitsConfig=np.full((352, 384), pixel_mode, "u1"), asicPixelConfig=None, trbit=None
        )
        detector.raw._seg_configs = lambda: {
            panel: types.SimpleNamespace(config=config) for panel in getattr(run.configs[0], name)
        }
    found = {"experiment": run.expt, "run": run.runnum, "timestamps": []}
    for index, event in enumerate(run.events()):
        found["timestamps"].append(event.timestamp)
        found.setdefault("keepraw", []).append(bool(event.keepraw()))
        if detector:
            found.setdefault("raw", []).append(np.array(detector.raw.raw(event)))
        if constants:
            found.setdefault("calib", []).append(np.array(detector.raw.calib(event, **calib_options or {})))
        for panel, segment in event._det_segments[name, codec].items():
            found[f"stream {index} {panel}"] = np.array(getattr(segment, codec))
    for panel, segment in getattr(run.configs[0], name).items():
        layout = segment.beamrig
        found[f"layout {panel}"] = json.dumps([layout.codec, layout.rows, layout.cols, layout.error_bound])
    return found


if __name__ == "__main__":
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        np.savez(sys.argv[2], **read(import_offline(closed.getsockname()[1]), **json.loads(sys.argv[1])))
