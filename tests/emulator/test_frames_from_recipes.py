"""The manual's recipes for --frames-from read files that their own libraries' formats define."""

import importlib
import importlib.util
import json
import re

import h5py
import numpy as np
import pytest
from conftest import unavailable
from golden_data import TINY_PANEL, golden
from rig import ROOT

PHOTONS = np.random.default_rng(1).poisson(3, (4, *TINY_PANEL)).astype("i4")
BAD = np.zeros(TINY_PANEL, "u4")
BAD[5] = 1


def write_fabio(folder):
    (folder / "images").mkdir()
    for number, frame in enumerate(PHOTONS):
        image = importlib.import_module("fabio.cbfimage").CbfImage(np.where(BAD, np.int32(-1), frame))
        image.write(str(folder / "images" / f"{number:03}.cbf"))
    return 9.5


def write_nxmx(folder):
    classes = {"entry": "NXentry", "entry/data": "NXdata", "entry/instrument": "NXinstrument"}
    classes |= {"entry/instrument/beam": "NXbeam", "entry/instrument/detector": "NXdetector"}
    with h5py.File(folder / "master.nxs", "w") as file:
        for name, kind in classes.items():
            file.create_group(name).attrs["NX_class"] = kind
        file["entry/definition"], file["entry/data/data"] = "NXmx", PHOTONS
        file["entry/instrument/detector/pixel_mask"] = BAD | 1 << 31
        file["entry/instrument/beam/incident_wavelength"] = 0.1239842
        file["entry/instrument/beam/incident_wavelength"].attrs["units"] = "nm"
    return 10


def write_extra_data(folder):
    from extra_data.tests.mockdata import write_file
    from extra_data.tests.mockdata.jungfrau import JUNGFRAUModule

    class Small(JUNGFRAUModule):
        instrument_keys = (("adc", "f4", (2, *TINY_PANEL)), ("mask", "u4", (2, *TINY_PANEL)))

    path, name = folder / "proc/r0042/CORR-R0042-JNGFR01-S00000.h5", "SPB_IRDA_JF4M/DET/JNGFR01"
    path.parent.mkdir(parents=True)
    write_file(str(path), [Small(name)], ntrains=2, chunksize=1, format_version="1.0")
    with h5py.File(path, "a") as file:
        file[f"INSTRUMENT/{name}:daqOutput/data/adc"][:] = 7 * PHOTONS.reshape(2, 2, *TINY_PANEL)
        file[f"INSTRUMENT/{name}:daqOutput/data/mask"][:] = np.broadcast_to(BAD, (2, 2, *TINY_PANEL))
    return 7


@pytest.mark.parametrize("write", [write_fabio, write_nxmx, write_extra_data])
def test_a_recipe_gives_the_files_values_and_mask(tmp_path, monkeypatch, write):
    library = write.__name__.removeprefix("write_")
    if not importlib.util.find_spec(library):
        unavailable("peers", f"{library} is not installed; see packaging/requirements-test.txt")
    page = (ROOT / "docs/reference/frames-from.md").read_text()
    (tmp_path / "recipe.py").write_text(re.search(rf"# recipe_{library}.py\n(.*?)```", page, re.DOTALL)[1])
    kev = write(tmp_path)
    monkeypatch.chdir(tmp_path)
    data = golden(tmp_path, frames_from="recipe.py:frames")
    np.testing.assert_allclose(data["input"][:, 0], kev * PHOTONS * (BAD == 0), rtol=1e-6)
    assert json.loads(data["@replay_report"])["masked_pixels"] == BAD.sum()
