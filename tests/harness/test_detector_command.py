"""`beamrig detector`, the keys for framing and packing, and the tutorial."""

import re

import pytest
from golden_data import TINY
from rig import FIXTURES, beamrig, run

BUILT_INS = sorted(path.stem for path in (FIXTURES / "detectors").glob("*.yaml"))
PACKED = (FIXTURES / "detectors" / "epixuhr-2x2.yaml").read_text()


def test_the_list_has_every_built_in_with_its_frame():
    rows = {line.split()[0]: line.split()[1:] for line in beamrig("detector", "list").stdout.splitlines()[1:]}
    assert sorted(rows) == BUILT_INS
    assert rows["epix10ka"] == ["352", "384", "2", "14", "plain", str(32 + 270336)]
    assert rows["epixuhr-2x2"][-2:] == ["batcher", str(16 + 32 + 4 * 48384 + 5 * 16)]


@pytest.mark.parametrize("name", BUILT_INS)
def test_what_show_prints_is_a_description(tmp_path, name):
    path = tmp_path / "shown.yaml"
    path.write_text(beamrig("detector", "show", name).stdout)
    assert beamrig("detector", "show", path).stdout == path.read_text()
    assert beamrig("detector", "check", path).stdout == beamrig("detector", "check", name).stdout


@pytest.mark.parametrize("original", [TINY, TINY.with_name("tiny-batcher.yaml")], ids=["plain", "batcher"])
def test_a_shown_description_gives_the_same_run(tmp_path, original):
    odd, shown = tmp_path / "odd.yaml", tmp_path / "shown.yaml"
    odd.write_text(re.sub("(?m)^name: .*", "name: 'é: \"x\" # y'", original.read_text()))
    shown.write_text(beamrig("detector", "show", odd).stdout)
    files = []
    for path in (odd, shown):
        result = run(tmp_path / path.stem, detector=path, codec="raw", events=2)
        assert result["provenance"]["detector"] == 'é: "x" # y'
        files.append(next((tmp_path / path.stem / "xtc").glob("*.xtc2")).read_bytes())
    assert files[0] == files[1]


@pytest.mark.parametrize(
    ("old", "new", "key", "cause"),
    [
        ("line-bytes: 16", "line-bytes: 24", "line-bytes", "24 is not 8, 16, 32 or 64"),
        ("first-stream: 2", "first-stream: 1", "first-stream", "1 is outside 2 to 192"),
        ("packing: uhr12", "packing: uhr21", "packing", "the nearest is 'uhr12'"),
        ("  rows: 168\n  cols: 192\n", "  rows: 168\n  cols: 96\n", "tiles", "they cover"),
        ("adc-bits: 11", "adc-bits: 12", "packing", "the word's fields go higher"),
        ("batcher:", "# batcher:", "packing", "needs a batcher"),
        ("48384", "32256", "shape", "holds 129024 bytes, but the packed panel has 193536"),
    ],
)
def test_check_names_the_line_of_a_mistake(tmp_path, old, new, key, cause):
    path = tmp_path / "wrong.yaml"
    path.write_text(PACKED.replace(old, new))
    assert re.search(
        rf"wrong.yaml:\d+: {key}: .*{cause}", beamrig("detector", "check", path, status=2).stderr
    )


def test_packing_needs_the_asics_own_shape(tmp_path):
    path = tmp_path / "wrong.yaml"
    path.write_text(
        TINY.with_name("tiny-batcher.yaml").read_text().replace("  tiles:", "  packing: uhr12\n  tiles:")
    )
    assert "for tiles of 168 x 192, not 13 x 43" in beamrig("detector", "check", path, status=2).stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["show"], "needs a detector"), (["list", "jungfrau"], "takes no name"), (["chek", "x"], "'check'")],
)
def test_wrong_usage_is_explained(words, cause):
    assert cause in beamrig("detector", *words, status=2).stderr
