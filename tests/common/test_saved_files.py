"""Each way in which people save or type a file, by itself, on each kind of file."""

import re

import numpy as np
import pytest
from golden_data import TINY, TINY_PANEL, golden
from replays import KEV, crystfel_geometry, refused, replayed
from rig import FIXTURES, beamrig

FROZEN = FIXTURES / "formats" / "v1"
NUMBER = r"(?<![\w.-])-?\d[\d.]*(?=[\s,}\]])(?! kHz)"
CHANGES = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n  \n"),
    "comments": lambda text: "# à revoir: [1\n" + text.replace("\n", "  # 2\n"),
    "no last newline": lambda text: text.rstrip(),
    "double quotes": lambda text: re.sub(NUMBER, r'"\g<0>"', text),
    "single quotes": lambda text: re.sub(NUMBER, r"'\g<0>'", text),
}
NAME_CHANGES = {
    "capitals": lambda text: text.upper(),
    "underscores": lambda text: re.sub(r"(?<=[a-z])-(?=[a-z]+:)", "_", text),
}
SPACINGS = {
    "cr": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "no-break spaces": lambda text: text.replace(" ", "\N{NO-BREAK SPACE}"),
}
SCENARIO = "scene: saxs\nrate: 35 kHz\nevents: 20\ncodec: lc\nerror-bound: 1.5\nteb-latency: 2ms\n"
DETECTOR = """name: A
rows: 4
cols: 6
pitch-um: 75
ranges:
  - {gain: -4.5, pedestal: 9000, switch-kev: 20}
tiling: {rows: 4, cols: 6, packing: words, tiles: [{row: 0, col: 0, flip-rows: true}]}
"""
LIMITS = "extends: general\ngates-only: yes\nplanned-events: 50\nlimits:\n  rmse: {max: 0.01}\n  bias: off\n"
KINDS = {
    "scenario": (SCENARIO, ["scenario"], 0),
    "detector": (DETECTOR, ["detector", "show"], 0),
    "limits": (LIMITS, ["verify", FROZEN / "pack", "--golden", FROZEN / "golden.h5", "--limits"], 1),
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mes données, 2").mkdir()
    return tmp_path / "mes données, 2"


def read_as(kind, folder, text, status=None):
    _, words, usual = KINDS[kind]
    path = folder / "réglage 1.yaml"
    path.write_bytes(text.encode())
    done = beamrig(*words, path, status=status or usual)
    return done.stderr if status else done.stdout


@pytest.mark.parametrize("kind", KINDS)
def test_yaml_file_gives_the_same_result(folder, kind):
    clean = KINDS[kind][0]
    expected = read_as(kind, folder, clean)
    assert expected != read_as(kind, folder, re.sub(r"(1\.5|4\.5|0\.01)", r"\g<0>5", clean))
    for name, change in (CHANGES | NAME_CHANGES).items():
        assert change(clean) != clean, name
        assert read_as(kind, folder, change(clean)) == expected, name


@pytest.mark.parametrize("rate", ["35khz", "35 KHZ", "'35 kHz '", "35.0kHz", "35\N{NO-BREAK SPACE}kHz"])
def test_rate_is_the_same_however_it_is_spelt(folder, rate):
    assert '"rate": "35kHz"' in read_as("scenario", folder, f"rate: {rate}")


def test_constants_are_the_same(folder):
    pedestals = 2000.5 + np.arange(3 * 37 * 131, dtype="f4").reshape(3, 1, *TINY_PANEL) % 999
    clean = "".join(" ".join(map(str, row)) + "\n" for row in pedestals.reshape(-1, 131))
    for name, change in (CHANGES | {"cr": SPACINGS["cr"]}).items():
        (folder / "Pedestals à 20 °C.TXT").write_bytes(change(clean).encode())
        data = golden(folder.parent, TINY, scene="dark", events=1, constants=folder)
        assert np.array_equal(data["constants/pedestals"], pedestals), name


@pytest.mark.parametrize("kind", ["CrystFEL", "psana"])
def test_geometry_is_the_same(tmp_path, kind):
    np.save(tmp_path / "f.npy", KEV)
    path = crystfel_geometry(tmp_path, "mask_edge_pixels = 1", "adu_per_eV = 0.002")
    clean = path.read_text() if kind == "CrystFEL" else "IP 0 MTRX:8:12:100:100 0 5.5 7 90000 0 0 0 0 0 0\n"

    def read(content):
        path.write_bytes(content)
        data = replayed(tmp_path, "f.npy", geometry=path, photon_energy=9).data
        return data["geometry/q"].tobytes() + data["calibrated"].tobytes()

    expected = read(clean.encode())
    assert expected != read(clean.replace("0.002", "0.003").replace("5.5", "55").encode())
    for name, change in (CHANGES | SPACINGS).items():
        assert "quotes" in name or read(change(clean).encode()) == expected, name
    assert read(("# à revoir\n" + clean).encode("cp1252")) == expected
    path.write_bytes(clean.encode("utf-16"))
    assert "save it as UTF-8" in refused(tmp_path, "f.npy", geometry=path)


@pytest.mark.parametrize(
    ("kind", "added", "message"),
    [
        ("scenario", "Error_Bond: 1", ":7: unknown key 'Error_Bond'; the nearest is 'error-bound'"),
        ("detector", "bank: {row: 1}", ":8: unknown key 'row'; the nearest is 'rows'"),
        ("detector", "RANGES: []", ":8: key 'RANGES' is repeated (first on line 5)"),
        ("limits", "limits: {}", ":7: key 'limits' is repeated (first on line 4)"),
        ("scenario", 'seed: "1\\05"', ":7: seed: expected a single value"),
        ("limits", "\tratio: 1", "; indent with spaces, not tabs"),
        ("scenario", "seed:\N{NO-BREAK SPACE}1\npanels: 2", "; a no-break space (U+00A0) is no space"),
    ],
)
def test_mistake_is_named(folder, kind, added, message):
    assert message in read_as(kind, folder, KINDS[kind][0] + added, status=2)
