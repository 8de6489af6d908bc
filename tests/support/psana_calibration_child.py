"""Runs psana's own calibration code, offline: psana_calibration_child.py FOLDER

Each darks-*.npy, *.data and run-* in the folder gets an answer beside it, NAME.npz.
"""

import os
import socket
import sys
from pathlib import Path

import numpy as np
import xtc
from psana_child import import_offline, supply_constants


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
    from psana.pscalib.geometry.SegGeometryStore import sgs

    class Camera:
        """Two kinds of segment take their shape from the frames."""

        _shape = (6, 4800)

    matrix = sgs.Create(segname="MTRXANY:V1", detector=Camera)
    matrix.init_matrix_parameters(shape=(20, 30), pix_size_rcsd_um=(100, 100, 100, 400))
    axes = GeometryAccess(str(path), detector=Camera).get_pixel_coords(cframe=1)
    if "CSPAD2X2" in path.read_text():  # psana interleaves its two segments, as LCLS-I stored them
        axes = [np.moveaxis(axis.reshape(185, 388, 2), -1, 0) for axis in axes]
    return {name: axis.reshape(-1, *axis.shape[-2:]) for name, axis in zip("xyz", axes, strict=True)}


def calibrated(folder):
    import psana

    # psana would take the class of the last run's detector, which had the same name.
    psana.detector.detector_impl.DetectorImpl._registry.clear()
    # From inside the folder, since psana cuts paths at 200 characters.
    os.chdir(folder)
    run = next(psana.DataSource(files=xtc.FIRST_CHUNK, skip_calib_load="all").runs())
    supply_constants(run, "det", "constants.h5")
    detector = run.Detector("det")
    return [np.array(detector.raw.calib(event)) for event in run.events()]


def answer(folder):
    from psana.pscalib.calib.NDArrIO import save_txt

    for path in folder.glob("darks-*.npy"):
        np.savez(path.with_suffix(".npz"), **darks(np.load(path)))
    for path in folder.glob("*.data"):
        np.savez(path.with_suffix(".npz"), **geometry(path))
    for path in list(folder.glob("run-*")):
        np.savez(path.with_suffix(".npz"), calib=calibrated(path))
    for path in folder.glob("pedestals.npy"):
        save_txt(str(path.with_suffix(".txt")), np.load(path), fmt="%.3f")


if __name__ == "__main__":
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        import_offline(closed.getsockname()[1])
        answer(Path(sys.argv[1]))
