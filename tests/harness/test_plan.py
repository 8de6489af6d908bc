"""A run's options are refused before it starts a process or writes a file."""

import pytest
from golden_data import TINY
from rig import FIXTURES, beamrig


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"route": "host"}, "are for a real card"),
        ({"card": "/dev/datadev_0", "link": "resident"}, "is for the card models"),
        ({"link": "resident", "pool": 4, "buffers": 6}, "must be a multiple of --pool"),
        ({"fault": "packet-loss@1"}, "needs packets"),
        ({"detector": "jungfrau", "link": "udp", "fault": "drop@1"}, "cannot be planted on this link"),
        ({"detector": "jungfrau", "link": "udp", "address": "127.0.0.1:x"}, "is not HOST:PORT"),
        ({"detector": "jungfrau", "link": "dpdk", "eal": "--vdev net_null0"}, "must each name the device"),
        ({"beam_pixel": "middle"}, "beam-pixel"),
        ({"trigger": "cnn", "detector": FIXTURES / "formats/v1/detector.yaml"}, "pixels each way"),
        ({"prometheus": "counters.txt"}, "is not NAME.prom"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_a_refusal_comes_before_any_process(tmp_path, options, cause):
    done = beamrig("run", status=2, **{"detector": TINY, "events": 8, **options}, out=tmp_path / "out")
    assert done.stderr.startswith("beamrig: ")
    assert cause in done.stderr
    assert not (tmp_path / "out").exists()
