"""The masks, units and factors that a file's convention or its CrystFEL geometry gives."""

import h5py
import numpy as np
import pytest
from golden_data import write_h5
from replays import BAD, COUNTS, KEV, SHAPE, WORDS, crystfel_geometry, refused, replayed, small_detector
from rig import beamrig, run

DETECTOR = "entry/instrument/detector"
CXI = "entry_1/data_1"
ROW, COL = np.indices(SHAPE)


def nxmx(folder, frames=COUNTS, **datasets):
    write_h5(folder / "f.h5", **{"entry/definition": "NXmx", "entry/data/data": frames} | datasets)


def set_attribute(folder, name, **attributes):
    with h5py.File(folder / "f.h5", "a") as file:
        file[name].attrs.update(attributes)


@pytest.mark.parametrize(
    "datasets",
    [
        {f"{DETECTOR}/pixel_mask": np.uint32(BAD * 2 + (ROW == 0) * 2**31)},
        {
            f"{DETECTOR}/pixel_mask": np.int32(BAD & (ROW < 4)),
            f"{DETECTOR}/pixel_mask_2": BAD * (ROW > 3) * 256,
        },
        {f"{DETECTOR}/pixel_mask": np.broadcast_to(BAD, COUNTS.shape)},
        {f"{DETECTOR}/detectorSpecific/pixel_mask": BAD},
    ],
    ids=["tags", "several", "by frame", "Dectris"],
)
@pytest.mark.parametrize("frames", [COUNTS, WORDS], ids=["photons", "words"])
def test_nxmx_masks(tmp_path, datasets, frames):
    nxmx(tmp_path, frames, **datasets)
    result = replayed(tmp_path)
    assert np.array_equal(result.bad, BAD)
    assert f"{BAD.sum()} masked as gaps or bad ({100 * BAD.mean():.3g}%)" in " ".join(
        result.report["summary"]
    )


def test_the_detectors_group_may_have_any_name(tmp_path):
    write_h5(tmp_path / "f.h5", **{"scan/data/data": COUNTS, "scan/instrument/eiger/pixel_mask": BAD})
    set_attribute(tmp_path, "scan/instrument/eiger", NX_class=np.bytes_("NXdetector"))
    assert np.array_equal(replayed(tmp_path).bad, BAD)


@pytest.mark.parametrize("entry", ["entry", "entry/mx"])
def test_nexus_groups_are_found_by_their_class(tmp_path, entry):
    names = {"data/data": COUNTS, "i24/eiger/pixel_mask": BAD, "i24/xrays/incident_wavelength": 1.239842}
    write_h5(tmp_path / "f.h5", **{f"{entry}/{name}": values for name, values in names.items()})
    for group, kind in ("i24", "NXinstrument"), ("i24/eiger", "NXdetector"), ("i24/xrays", "NXbeam"):
        set_attribute(tmp_path, f"{entry}/{group}", NX_class=kind)
    result = replayed(tmp_path)
    assert np.array_equal(result.bad, BAD)
    assert result.gives(10 * COUNTS)


@pytest.mark.parametrize("holder", ["data_2", "instrument_1/detector_2"])
@pytest.mark.parametrize("named", ["data_2", "instrument_1/detector_2"])
def test_a_cxi_mask_may_be_beside_any_link_to_the_frames(tmp_path, holder, named):
    datasets = {
        "instrument_1/detector_1/data": KEV,
        "instrument_1/detector_1/mask": ROW == 0,
        "instrument_1/detector_2/data": KEV,
        "data_2/data": h5py.SoftLink("/entry_1/instrument_1/detector_2/data"),
        f"{holder}/mask": BAD,
    }
    write_h5(tmp_path / "f.h5", **{f"entry_1/{name}": values for name, values in datasets.items()})
    assert np.array_equal(replayed(tmp_path, f"f.h5:entry_1/{named}/data").bad, BAD)


@pytest.mark.parametrize(
    ("name", "values"), [("data_offset", 7), ("data_offset", [1, 2]), ("pulse_id", [1, 2])]
)
def test_a_users_own_names_are_no_facilitys(tmp_path, name, values):
    write_h5(tmp_path / "f.h5", **{"data/scan/data": KEV, f"data/scan/{name}": values})
    assert replayed(tmp_path).gives(KEV)


@pytest.mark.parametrize("declared", [{"axes": ["offset", ".", "."]}, {"offset_indices": 0}])
def test_a_motor_named_offset_is_not_added(tmp_path, declared):
    nxmx(tmp_path, KEV, **{"entry/data/offset": np.arange(6.0)})
    set_attribute(tmp_path, "entry/data", NX_class="NXdata")
    assert "/entry/data/offset: may be a motor's position" in refused(tmp_path)
    set_attribute(tmp_path, "entry/data", **declared)
    assert replayed(tmp_path).gives(KEV)


def test_one_offset_is_added_unless_its_unit_is_another(tmp_path):
    write_h5(tmp_path / "f.h5", **{"entry/data/data": KEV, "entry/data/offset": 2.0})
    set_attribute(tmp_path, "entry/data", NX_class="NXdata")
    result = replayed(tmp_path, units="keV")
    assert result.gives(KEV + 2)
    assert "/entry/data/offset is added" in result.cautions
    set_attribute(tmp_path, "entry/data/offset", units="mm")
    assert "may be a motor's position" in refused(tmp_path)


@pytest.mark.parametrize("name", ["scale_factor", "add_offset"])
def test_packed_values_are_refused(tmp_path, name):
    write_h5(tmp_path / "f.h5", data=KEV)
    set_attribute(tmp_path, "data", scale_factor=[1.0], add_offset=0)
    assert replayed(tmp_path).gives(KEV)
    set_attribute(tmp_path, "data", **{name: 0.5})
    message = refused(tmp_path)
    assert f"attribute '{name}'" in message
    assert "--frames-from" in message


@pytest.mark.parametrize("holder", [CXI, "entry_1/instrument_1/detector_1"])
def test_cheetahs_shared_mask(tmp_path, holder):
    write_h5(tmp_path / "f.h5", **{f"{CXI}/data": KEV, f"{holder}/mask_shared": np.uint16(BAD * 128)})
    assert np.array_equal(replayed(tmp_path).bad, BAD)


def test_a_mask_that_may_be_another_detectors_is_named(tmp_path):
    write_h5(tmp_path / "f.h5", **{f"{CXI}/data": KEV, "entry_1/instrument_1/detector_2/mask_shared": BAD})
    assert "detector_2/mask_shared is not used" in replayed(tmp_path).cautions


@pytest.mark.parametrize("name", ["f.h5", "f.npy", "f.cxi", "f.py:frames"])
def test_a_pixel_is_masked_only_if_no_replayed_frame_has_a_reading(tmp_path, name):
    frames, never = KEV.copy(), (ROW == 5) & (COL == 5)
    frames[:5, 2, :3] = frames[:, never] = np.nan
    np.save(tmp_path / "f.npy", frames)
    write_h5(tmp_path / "f.h5", data=frames)
    write_h5(tmp_path / "f.cxi", **{f"{CXI}/data": KEV, f"{CXI}/mask": np.isnan(frames)})
    (tmp_path / "f.py").write_text(f"import numpy\ndef frames(): return numpy.load('{tmp_path}/f.npy')")
    options = {"frames_from" if ".py" in name else "replay": tmp_path / name}
    options["detector"] = small_detector(tmp_path)
    for events, bad in (5, np.isnan(frames[0])), (6, never), (9, never):
        out = tmp_path / f"out{events}"
        run(out, codec="calib", backend="cpu", events=events, **options)
        with h5py.File(out / "golden.h5") as file:
            assert np.array_equal(file["constants/mask"][0] == 0, bad)
            assert events == 5 or np.array_equal(file["input"][5, 0, 2], KEV[5, 2])


def test_a_file_that_its_swmr_writer_left_open(tmp_path):
    with h5py.File(tmp_path / "open.h5", "w", libver=("v110", "v110")) as file:
        file.create_dataset("data", data=KEV, maxshape=(None, *SHAPE), chunks=(1, *SHAPE))
        file.swmr_mode = True
        file.flush()
        (tmp_path / "f.h5").write_bytes((tmp_path / "open.h5").read_bytes())
    assert replayed(tmp_path).gives(KEV)


@pytest.mark.parametrize("shape", [(12, 8), (9, 12), (5, 8, 12), (96,)])
@pytest.mark.parametrize(
    ("frames", "mask"),
    [
        ("entry/data/data", f"{DETECTOR}/pixel_mask"),
        (f"{CXI}/data", f"{CXI}/mask"),
        ("d/full_area", "UserDataCfg/d/mask"),
    ],
    ids=["NXmx", "CXI", "small data"],
)
def test_a_mask_that_does_not_fit_is_refused(tmp_path, frames, mask, shape):
    write_h5(tmp_path / "f.h5", **{frames: KEV, mask: np.zeros(shape)})
    assert f"/{mask}: has shape" in refused(tmp_path)


@pytest.mark.parametrize(
    ("mask", "values"), [("d/mask", BAD), *(("UserDataCfg/d/mask", np.ones((2, n, n))) for n in (20, 6))]
)
def test_a_mask_that_cannot_be_used_is_named(tmp_path, mask, values):
    write_h5(tmp_path / "f.h5", **{"d/ROI_0_area": KEV, mask: values})
    assert f"The mask /{mask} is not used" in replayed(tmp_path).cautions


def test_readings_outside_the_valid_range_are_markers(tmp_path):
    frames = np.where(BAD, np.where(ROW < 4, 101, -5), COUNTS)
    frames[:, ~BAD & (ROW == 0)] = 100
    nxmx(tmp_path, frames, **{f"{DETECTOR}/saturation_value": 100, f"{DETECTOR}/underload_value": 0})
    assert np.array_equal(replayed(tmp_path).bad, BAD)
    nxmx(tmp_path, np.where(BAD, 65535, COUNTS), **{f"{DETECTOR}/bit_depth_image": 16})
    assert np.array_equal(replayed(tmp_path).bad, BAD)


def test_a_wider_virtual_dataset_keeps_its_sources_markers(tmp_path):
    write_h5(tmp_path / "part.h5", data=np.uint16(np.where(BAD, 65535, COUNTS)))
    layout = h5py.VirtualLayout(COUNTS.shape, "i8")
    layout[:] = h5py.VirtualSource("part.h5", "data", COUNTS.shape)
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
    assert np.array_equal(replayed(tmp_path).bad, BAD)


@pytest.mark.parametrize(
    "scale", [0.5, 0.5 + COL / 8, np.arange(1, 7)[:, None] / 4], ids=["all", "pixel", "frame"]
)
def test_nxmx_factors_give_photons(tmp_path, scale):
    nxmx(tmp_path, WORDS, **{"entry/data/data_scaling_factor": scale / 10, "entry/data/data_offset": -1000})
    result = replayed(tmp_path, photon_energy=10)
    assert result.gives(10 * COUNTS * (scale[:, None] if np.shape(scale) == (6, 1) else scale))
    assert (result.report["type"], result.report["units"], result.cautions) == ("uint16", "photons", "")


@pytest.mark.parametrize(
    ("name", "value", "unit"),
    [
        ("instrument/beam/incident_wavelength", 0.1239842, "nm"),
        ("instrument/beam/incident_wavelength", [np.nan, 1.239842], "Å"),
        ("sample/beam/incident_wavelength", 1.239842e-10, np.bytes_("m")),
        ("instrument/beam/incident_energy", 1e4, "eV"),
    ],
)
def test_the_photon_energy_in_its_unit(tmp_path, name, value, unit):
    nxmx(tmp_path, **{f"entry/{name}": value})
    set_attribute(tmp_path, f"entry/{name}", units=unit)
    assert replayed(tmp_path).report["photon_kev"] == pytest.approx(10)
    set_attribute(tmp_path, f"entry/{name}", units="furlong")
    assert "whose unit is unknown" in replayed(tmp_path).cautions


def test_every_pixel_holds_the_detectors_whole_range(tmp_path):
    frames = np.full((2, *SHAPE), (16383 - 1000) / 10)
    write_h5(tmp_path / "f.h5", data=frames)
    assert replayed(tmp_path).gives(frames)


def test_values_in_ev(tmp_path):
    write_h5(tmp_path / "f.h5", data=1000 * KEV)
    set_attribute(tmp_path, "data", units="eV")
    write_h5(tmp_path / "master.h5", data=h5py.ExternalLink("f.h5", "data"))
    assert replayed(tmp_path, "master.h5").gives(KEV)


def test_channels_are_no_panels(tmp_path):
    masks = {f"{DETECTOR}/low_channel/pixel_mask": BAD, f"{DETECTOR}/high_channel/pixel_mask": ROW == 2}
    nxmx(tmp_path, np.stack([2 * COUNTS, COUNTS], 1), **{"entry/data/channel": ["low", "high"]} | masks)
    first, named = (replayed(tmp_path, place, photon_energy=1) for place in ("f.h5", "f.h5:high"))
    assert first.gives(2 * COUNTS)
    assert named.gives(COUNTS)
    assert np.array_equal([first.bad, named.bad], [BAD, ROW == 2])
    assert "FILE:CHANNEL: low, high" in first.cautions


def test_unknown_layouts_are_refused_with_the_way_out(tmp_path):
    nxmx(tmp_path, COUNTS.reshape(2, 3, *SHAPE))
    set_attribute(tmp_path, "entry/data", axes=["y", "x", ".", "."])
    assert "second axis is 'x', and no panels; read it with --frames-from" in refused(tmp_path)
    write_h5(tmp_path / "f.h5", **{"jf/adc": WORDS, "jf/gain": np.uint8(COUNTS % 2)})
    assert "in /jf/gain, and beamrig does not know this layout; read it with --frames-from" in refused(
        tmp_path
    )
    (tmp_path / "f.cbf").write_text("###CBF")
    assert "--frames-from" in refused(tmp_path, "f.cbf")


@pytest.mark.parametrize("meta", ["meta/", ""])
def test_swissfels_processed_frames(tmp_path, meta):
    datasets = {
        "data": np.int32(COUNTS),
        "is_good_frame": np.uint64([[1], [0], [1], [1], [1], [0]]),
        "pulse_id": np.uint64(np.arange(6)[:, None] + 2**60),
        f"{meta}conversion_factor": 2.5,
        f"{meta}pixel_mask": ~BAD,
    }
    write_h5(tmp_path / "f.h5", **{f"data/JF06T32V02/{name}": values for name, values in datasets.items()})
    result = replayed(tmp_path)
    assert result.gives(KEV[[0, 2, 3, 4]])
    assert np.array_equal(result.bad, BAD)
    assert result.data["source/timestamp"].tolist() == [2**60 + event for event in (0, 2, 3, 4)]
    assert result.cautions == "Events left out, being marked as bad or damaged: 2."
    assert replayed(tmp_path, units="photons", photon_energy=2.5).gives(KEV[[0, 2, 3, 4]])


def raw_swissfel(folder, daq_rec, gains, pedestals):
    """The second and third of three modules, whose pixels are in G0 but for one in G1."""
    (folder / "d.yaml").write_text(
        "name: d\nrows: 8\ncols: 12\nword: {adc-bits: 14, range-shift: 14, range-bits: 2}\nranges:\n"
        "  - {code: 0, gain: 40, pedestal: 900, switch-kev: 9}\n"
        "  - {code: 1, gain: -2, pedestal: 9000, switch-kev: 99}\n  - {code: 3, gain: -1, pedestal: 9000}\n"
    )
    words = np.full((3, 16, 12), 4000, "u2")
    words[:, 0, 0] |= 1 << 14
    flags = {
        "daq_rec": np.uint64(daq_rec)[:, None],
        "is_good_frame": [0, 1, 1],
        "meta/module_map": [-1, 0, 1],
    }
    write_h5(
        folder / "f.h5", **{f"data/JF/{name}": values for name, values in (flags | {"data": words}).items()}
    )
    (folder / "c").mkdir(exist_ok=True)
    module = np.repeat([7.0, 1, 2], 8)[:, None] * np.ones(12)
    write_h5(folder / "c/gains.h5", gains=np.multiply.outer(gains, module))
    write_h5(folder / "c/dark.h5", gains=np.multiply.outer(pedestals, module**0), pixel_mask=0 * module)
    return {"detector": folder / "d.yaml", "constants": folder / "c"}


@pytest.mark.parametrize(
    ("daq_rec", "gains", "pedestals", "expected"),
    [
        ([1, 2, 2], [40, -2, -1, 100, -4, -3], [3000, 5000, 6000], [500, 25]),
        ([0, 1, 3], [40, -2, -1, 100, -4, -3], [3000, 5000, 6000], [250, 10]),
        ([0, 1, 1], [40, -2, -1, 100], [3000, 5000, 6000, 2000], [20, 20]),
        ([0, 1, 1], [100, -4, -3], [3000, 5000, 6000], [250, 10]),
    ],
    ids=["usual", "six planes", "four planes", "chosen already"],
)
def test_swissfels_gain_mode_and_modules_choose_the_constants(tmp_path, daq_rec, gains, pedestals, expected):
    options = raw_swissfel(tmp_path, daq_rec, gains, pedestals)
    run(tmp_path / "out", replay=tmp_path / "f.h5", codec="calib", backend="cpu", **options)
    with h5py.File(tmp_path / "out/golden.h5") as file:
        assert file["calibrated"][0, 0, 0, :2] == pytest.approx(expected)
        assert file["calibrated"][1, 1, 5, 5] == pytest.approx(expected[1] / 2)


def test_high_gain_needs_its_constants_and_must_last(tmp_path):
    assert "no gains for high-gain mode" in refused(
        tmp_path, **raw_swissfel(tmp_path, [1] * 3, [40, -2, -1], [1] * 3)
    )
    assert "event 2 enters high-gain" in refused(
        tmp_path, **raw_swissfel(tmp_path, [0, 0, 1], [40, -2, -1], [1] * 3)
    )


@pytest.mark.parametrize("planes", [3, 4, 6])
def test_psis_gain_maps_go_on_after_g2(tmp_path, planes):
    options = raw_swissfel(tmp_path, [0] * 3, [1], [1]) | {"constants": tmp_path / "gainMaps_M001.bin"}
    gains = np.repeat([40, -2, -1, 100, -4, -3], 96)
    np.float64(gains[: 96 * planes]).tofile(options["constants"])
    np.save(tmp_path / "f.npy", WORDS)
    assert replayed(tmp_path, "f.npy", **options).data["constants/pixel_gain"][:, 0, 0, 0].tolist() == [
        40,
        -2,
        -1,
    ]
    np.float32(gains).tofile(options["constants"])
    assert "gains in float64" in refused(tmp_path, "f.npy", **options)


def test_a_cxi_mask_in_doubt_needs_the_geometry(tmp_path):
    write_h5(tmp_path / "f.h5", **{f"{CXI}/data": KEV, f"{CXI}/mask": BAD * 4 + (ROW == 1) * 0x1000})
    assert np.array_equal(replayed(tmp_path).bad, BAD)
    write_h5(tmp_path / "f.h5", **{f"{CXI}/data": KEV, f"{CXI}/mask": np.uint16(~BAD)})
    assert "mask_good and mask_bad" in refused(tmp_path)
    geometry = crystfel_geometry(tmp_path, f"mask = /{CXI}/mask", "mask_good = 0x01", "mask_bad = 0x00")
    assert np.array_equal(replayed(tmp_path, geometry=geometry).bad, BAD)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (["mask2_file = m.h5", "mask2_data = /m", "mask2_badbits = 0x6", "mask2_goodbits = 8"], [], ROW < 3),
        (["mask0_data = /own", "mask0_badbits = 1"], ["b/mask0_badbits = 0"], BAD & (ROW < 4)),
        ([], ["b/no_index = 1", "a/no_index = false"], ROW > 3),
        (["mask_edge_pixels = 1"], [], (ROW % 4 % 3 == 0) | (COL % 11 == 0)),
        (
            [],
            [f"bad1/{key}" for key in ("min_fs = 2", "max_fs = 3", "min_ss = 5", "max_ss = 5", "panel = b")],
            (ROW == 5) & (COL // 2 == 1),
        ),
        (
            [],
            [f"badstop/{key}" for key in ("min_x = -2", "max_x = 2", "min_y = -1", "max_y = 0.5")],
            ((ROW == 2) & (COL == 11)) | ((ROW == 6) & (COL < 2)),
        ),
        (
            ["flag_lessthan = 1", "flag_morethan = 93", "flag_equal = 40"],
            [],
            np.isin(12 * ROW + COL, [0, 40, 94, 95]),
        ),
    ],
    ids=["file", "by panel", "no_index", "edges", "in the image", "in the beam", "flags"],
)
def test_a_geometry_masks_as_crystfel_does(tmp_path, before, after, expected):
    write_h5(tmp_path / "f.h5", data=np.float32([12 * ROW + COL] * 2), own=BAD)
    write_h5(tmp_path / "m.h5", m=np.choose(ROW, [10, 12, 0, 8, 9, 24, 8, 8]))
    result = replayed(tmp_path, geometry=crystfel_geometry(tmp_path, *before, after=after))
    assert np.array_equal(result.bad, expected)


@pytest.mark.parametrize(
    ("before", "after", "factor"),
    [
        (["adu_per_eV = 0.004"], [], 0.25),
        (["adu_per_photon = 18"], [], 0.5),
        (["adu_per_photon = 9"], ["b/adu_per_photon = 3"], np.where(ROW < 4, 1, 3)),
    ],
)
def test_a_geometry_names_the_frames_and_their_unit(tmp_path, before, after, factor):
    write_h5(tmp_path / "f.h5", adu=np.uint16(COUNTS), other=KEV)
    geometry = crystfel_geometry(tmp_path, "data = /adu", *before, after=after)
    result = replayed(tmp_path, geometry=geometry)
    assert result.gives(COUNTS * factor)
    assert not result.cautions
    assert replayed(tmp_path, "f.h5:other", geometry=geometry).gives(KEV)


def test_the_users_unit_goes_before_the_geometrys(tmp_path):
    np.save(tmp_path / "f.npy", KEV)
    result = replayed(
        tmp_path, "f.npy", units="keV", geometry=crystfel_geometry(tmp_path, "adu_per_photon = 1")
    )
    assert result.gives(KEV)
    assert "adu_per_photon is not used" in result.cautions


def test_a_geometry_may_leave_the_beam_to_the_file(tmp_path):
    write_h5(tmp_path / "f.h5", data=KEV, ev=[np.nan, 9000.0], mm=[60.0], shift=[2.0])
    named = ["photon_energy = /ev", "clen = /mm", "coffset = 0.04", "detector_shift_x = /shift mm"]
    typed = ["photon_energy = 9 keV", "clen = 100 mm", "detector_shift_x = 0.002"]
    first, second = (
        replayed(tmp_path, geometry=crystfel_geometry(tmp_path, beam=beam)).data["geometry/q"]
        for beam in (named, typed)
    )
    angle = np.arctan(np.hypot(2.05, 0.15) / 100)
    assert first[0, 4, 0] == pytest.approx(4 * np.pi * np.sin(angle / 2) * 9 / 12.39842, rel=1e-5)
    assert first == pytest.approx(second)


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        (["mask = /gone", "mask_bad = 1"], [], "no dataset /gone"),
        (["mask = /short", "mask_bad = 1"], [], "/short: has shape (3, 12), which does not fit"),
        (["mask_file = gone.h5", "mask = /m"], [], "gone.h5: No such file"),
        ([], ["mask = /short"], "comes after the panels"),
        (["mask_god = 1"], [], "unknown key 'mask_god'"),
        ([], ["bad0/min_x = 1"], "bad0 lacks one of its four bounds"),
        (["dim0 = 0", "dim1 = %", "dim2 = ss", "dim3 = fs"], [], "another axis than the first; read it with"),
        (["data = /data"], ["b/data = /short"], "several datasets; read it with"),
    ],
)
def test_rules_that_cannot_be_followed_are_refused(tmp_path, before, after, message):
    write_h5(tmp_path / "f.h5", data=KEV, short=BAD[:3])
    assert message in refused(tmp_path, geometry=crystfel_geometry(tmp_path, *before, after=after))


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    frames = KEV.copy()
    frames[1] = np.nan
    times = np.uint64([9, 8, 7, 3, 4, 5]) + np.uint64(2**62)
    write_h5(folder / "f.h5", **{"d/full_area": frames, "UserDataCfg/d/mask": ~BAD, "timestamp": times})
    options = {"detector": small_detector(folder), "codec": "calib", "backend": "cpu", "fault": "truncate@2"}
    run(folder / "out", replay=folder / "f.h5", events=7, **options)
    return folder, times


@pytest.mark.parametrize(("name", "entry"), [("e.h5", "entry"), ("e.cxi", "entry_1")])
def test_mask_unit_and_timestamps_go_through_an_export_and_back(exported, name, entry):
    folder, times = exported
    events = [0, 2, 4, 5, 0, 2]
    beamrig("export", folder / "out/xtc", out=folder / name)
    with h5py.File(folder / name) as file:
        assert file[entry]["source/event"][:].tolist() == events
        assert np.array_equal(file[entry]["source/timestamp"], times[events])
    again = replayed(folder, name)
    assert np.array_equal(again.bad, BAD)
    assert again.gives(KEV[events])
    assert np.array_equal(again.data["source/timestamp"], times[events])
    assert not again.cautions


def test_the_first_releases_cxi_has_1_for_good(tmp_path):
    datasets = {
        "data_1/data": KEV,
        "data_1/mask": np.uint8(~BAD),
        "data_1/timestamp": np.arange(6),
        "result_1/peakSNR": 0,
    }
    write_h5(tmp_path / "f.h5", **{f"entry_1/{name}": values for name, values in datasets.items()})
    assert np.array_equal(replayed(tmp_path).bad, BAD)


@pytest.mark.parametrize("way", ["own name", "origin", "link", "linked group"])
def test_sources_are_found_where_hdf5_finds_them(tmp_path, monkeypatch, way):
    (tmp_path / "parts").mkdir()
    write_h5(tmp_path / "parts/part.h5", **{"g/base": WORDS})
    layout = h5py.VirtualLayout(WORDS.shape, "u2")
    layout[:] = h5py.VirtualSource("./f.h5" if way == "own name" else "part.h5", "g/base", WORDS.shape)
    with h5py.File(tmp_path / ("parts/f.h5" if way == "link" else "f.h5"), "w") as file:
        if way == "linked group":
            file["entry"] = h5py.ExternalLink("parts/part.h5", "g")
        else:
            file.create_virtual_dataset("v/frames", layout)
        if way == "own name":
            file["g/base"] = WORDS
    if way == "link":
        (tmp_path / "f.h5").symlink_to("parts/f.h5")
    if way == "origin":
        monkeypatch.setenv("HDF5_VDS_PREFIX", "${ORIGIN}/parts")
    assert np.array_equal(replayed(tmp_path, "f.h5" if way == "linked group" else "f.h5:v").words, WORDS)
