"""Detectors other than Jungfrau, in its datagrams."""

import h5py
import packets
import pytest
from rig import ROOT, beamrig, run

TINY = ROOT / "tests" / "data" / "tiny.yaml"
QUICK = {"scene": "ramp", "backend": "cpu", "threads": 1}


@pytest.mark.parametrize(
    ("options", "each"),
    [
        ({"detector": TINY, "panels": 3, "events": 200, "steps": 2}, 2),
        ({"detector": "epixuhr-2x2", "panels": 2, "events": 3, "codec": "raw"}, 32),
    ],
    ids=["tiny", "batcher"],
)
def test_a_run_over_sockets(tmp_path, options, each):
    result = run(tmp_path, link="udp", **QUICK | options)
    assert result["packets"]["placed"] == options["events"] * options["panels"] * each
    assert result["checked"]["decoded"] == options["events"]


def test_frames_of_one_packet_stay_in_step(tmp_path):
    camera = tmp_path / "camera.yaml"
    camera.write_text("name: c\nrows: 5\ncols: 7\nranges:\n  - {gain: 40, pedestal: 2500, noise: 12}\n")
    result = run(tmp_path / "run", link="udp", detector=camera, panels=4, events=500, pool=9, **QUICK)
    assert (result["packets"]["placed"], result["packets"]["late"]) == (2000, 0)


def test_a_lost_packet_of_one_panel(tmp_path):
    result = run(tmp_path, link="udp", detector=TINY, panels=2, events=9, fault="packet-loss@2:1", **QUICK)
    assert (result["packets"]["lost"], result["checked"]["decoded"]) == (1, 8)


def test_a_capture_has_the_image_and_replays(tmp_path):
    camera, capture = tmp_path / "camera.yaml", tmp_path / "frames.pcap"
    camera.write_text("name: c\nrows: 75\ncols: 131\nranges:\n  - {gain: 40, pedestal: 2500, noise: 12}\n")
    options = {"detector": camera, "panels": 2, "events": 2}
    beamrig("emulate", to=f"pcap:{capture}", golden=tmp_path / "sent.h5", fault="packet-loss@1:1", **options)
    sent = {}
    for record in packets.read_pcap(capture):
        frame, _, number, _, _, module, *_, kind, _ = packets.HEADER.unpack_from(record, 42)
        assert (kind, int.from_bytes(record[82:86], "little")) == (0, 75 * 131)
        sent.setdefault((frame - 1, module), {})[number] = record[90:]
    assert {key: len(parts) for key, parts in sent.items()} == {(0, 0): 3, (0, 1): 3, (1, 0): 3, (1, 1): 2}
    with h5py.File(tmp_path / "sent.h5") as file:
        words = file["raw"][:]
    for (frame, panel), parts in sent.items():
        whole = words[frame, panel].tobytes().ljust(3 * 8192, b"\0")
        assert all(part == whole[8192 * number :][:8192] for number, part in parts.items())

    beamrig("golden", detector=camera, replay=capture, events=1, out=tmp_path / "again.h5")
    with h5py.File(tmp_path / "again.h5") as file:
        assert (file["raw"][:] == words[:1]).all()
    refused = beamrig("golden", detector=TINY, replay=capture, out=tmp_path / "other.h5", status=2)
    assert "its panel has another size" in refused.stderr
