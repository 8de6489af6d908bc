"""Runs psana's own calibration code, offline: psana_calibration_child.py FOLDER

Each darks-*.npy and *.data in the folder gets an answer beside it, NAME.npz.
"""

import socket
import sys
from pathlib import Path

import numpy as np
from psana_child import import_offline


def darks(frames):
    from psana.detector.UtilsJungfrauCalib import DarkProcJungfrau

    process = DarkProcJungfrau(nrecs=120, plotim=0)
    process.gmindex, process.gmname = 0, "g0"
    for number, frame in enumerate(frames):
        if process.event(frame, number) == 2:
            break
    process.summary()
    return {"pedestals": process.arr_av1, "pixel_rms": process.arr_rms, "pixel_status": process.arr_sta}


def geometry(path):
    from psana.pscalib.geometry.GeometryAccess import GeometryAccess

    return dict(zip("xyz", GeometryAccess(str(path)).get_pixel_coords(cframe=1), strict=True))


def answer(folder):
    from psana.pscalib.calib.NDArrIO import save_txt

    for path in folder.glob("darks-*.npy"):
        np.savez(path.with_suffix(".npz"), **darks(np.load(path)))
    for path in folder.glob("*.data"):
        np.savez(path.with_suffix(".npz"), **geometry(path))
    save_txt(str(folder / "pedestals.txt"), np.load(folder / "pedestals.npy"), fmt="%.3f")


if __name__ == "__main__":
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        import_offline(closed.getsockname()[1])
        answer(Path(sys.argv[1]))
