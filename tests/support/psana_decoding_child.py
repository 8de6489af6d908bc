"""Decodes runs inside the real psana: psana_decoding_child.py REQUESTS_JSON OUT.pickle"""

import json
import pickle
import socket
import sys
from pathlib import Path

import beamrig
from psana_child import import_offline


def read(psana, source, name, algorithm="beamrig", settings=None):
    run = next(psana.DataSource(**source, skip_calib_load="all").runs())
    assert name in run.detnames
    assert {"frame", "raw"} <= set(run.detinfo[name, algorithm])
    detector = getattr(run.Detector(name, **settings or {}), algorithm)
    try:
        return [
            (evt.timestamp, detector.event(evt), detector.frame(evt), detector.raw(evt))
            for evt in run.events()
        ]
    except (ValueError, beamrig.DataError) as problem:
        return problem


with socket.socket() as closed:
    closed.bind(("127.0.0.1", 0))
    offline = import_offline(closed.getsockname()[1])
    beamrig.enable_psana()
    found = {key: read(offline, **request) for key, request in json.loads(sys.argv[1]).items()}
    Path(sys.argv[2]).write_bytes(pickle.dumps(found))
