"""For the ePixUHR 3x2. Of its whole configuration, `drp` itself reads only which ASICs are on."""

from __future__ import annotations

import json

from .xpmdet_config import LINK_ADDRESS

ALL_ASICS = 0b111111
Root = dict[str, str]


def epixuhr3x2_init(name: str, device: str, lane_mask: int, xpm: str, time_base: str, verbosity: int) -> Root:
    return {"serial": "beamrig-" + device.rpartition("_")[2]}


def epixuhr3x2_connectionInfo(root: Root, alloc: str) -> dict[str, int | str]:
    return {"paddr": LINK_ADDRESS, "serno": root["serial"], "short_sn_id": root["serial"]}


def epixuhr3x2_config(root: Root, connect: str, alias: str, name: str, segment: int, group: int) -> list[str]:
    """The first text describes the readout board, and the second the panel."""

    def text(detector: str, kind: str) -> str:
        return json.dumps(
            {
                "detName:RO": f"{detector}_{segment}",
                "detType:RO": kind,
                "detId:RO": root["serial"],
                "doc:RO": "",
                "alg:RO": {"alg:RO": "config", "doc:RO": "", "version:RO": [0, 1, 0]},
                "user": {"asic_enable": ALL_ASICS},
                ":types:": {"user": {"asic_enable": "UINT32"}},
            }
        )

    return [text(f"{name}hw", "epixuhr3x2hw"), text(name, "epixuhr3x2")]


def epixuhr3x2_enable(root: Root) -> None:
    pass


def epixuhr3x2_disable(root: Root) -> None:
    pass
