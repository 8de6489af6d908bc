"""A few runs in which every two of detector, codec, trigger, link and fault meet, where they can."""

from collections.abc import Iterator
from itertools import combinations, product
from typing import NamedTuple

from beamrig.programs import built_in_codecs

# Later detectors and codecs add cases of their own and change no other, so that baselines stay valid.
FIRST_DETECTORS = ("epixuhr", "epixuhr-emu", "epixuhr-2x2", "epixuhr-batcher", "jungfrau", "epix10ka")
DETECTORS = (*FIRST_DETECTORS, "epixuhr-image", "jungfrau-batcher")
CODECS = built_in_codecs()
CODECS_COVERED_TOGETHER = 9
TRIGGERS = ("none", "peaks", "cnn")
LINKS = ("pcie", "resident", "udp", "dpdk")
PACKET_LINKS = ("udp", "dpdk")
CARD_FAULTS = (
    "drop",
    "duplicate",
    "reorder",
    "truncate",
    "oversize",
    "header-error",
    "counter-jump",
    "dma-error",
    "stall",
    "teb-timeout",
)
FAULTS = (*CARD_FAULTS, "packet-loss")
# Two faults share a run, which halves the runs. Each has clean events around it.
FAULT_EVENTS = (3, 8)
EVENTS = 12


class Case(NamedTuple):
    detector: str
    codec: str
    trigger: str
    link: str
    faults: tuple[str, ...]

    @property
    def name(self) -> str:
        return "+".join((*self[:4], *self.faults))

    @property
    def pairs(self) -> frozenset[tuple[str, str]]:
        return frozenset((*combinations(self[:4], 2), *product(self[:4], self.faults)))

    @property
    def options(self) -> dict[str, object]:
        faults = [f"{kind}@{event}" for kind, event in zip(self.faults, FAULT_EVENTS)]
        return self._asdict() | {"faults": None, "fault": faults, "events": EVENTS, "hit_fraction": 0.5}


def possible(detectors: tuple[str, ...], codecs: tuple[str, ...], links: tuple[str, ...]) -> Iterator[Case]:
    for detector, codec, trigger, link in product(detectors, codecs, TRIGGERS, links):
        if link not in PACKET_LINKS:
            yield from (Case(detector, codec, trigger, link, two) for two in combinations(CARD_FAULTS, 2))
        elif detector == "jungfrau":
            yield Case(detector, codec, trigger, link, ("packet-loss",))


def cover(candidates: Iterator[Case], met: set[tuple[str, str]]) -> Iterator[Case]:
    """Takes the case with the most new pairs until none has any. The same lists give the same cases."""
    pairs = {case: case.pairs for case in candidates}
    gains = {case: len(own - met) for case, own in pairs.items()}
    for most in range(max(gains.values()), 0, -1):
        # Gains only fall, so a case that had too few last time need not be counted again.
        for case in [case for case, gain in gains.items() if gain >= most]:
            gains[case] = len(pairs[case] - met)
            if gains[case] == most:
                met |= pairs[case]
                yield case


def cases() -> list[Case]:
    """DPDK comes last and apart, so that a node without it loses no other pair."""
    met: set[tuple[str, str]] = set()
    first, later = CODECS[:CODECS_COVERED_TOGETHER], CODECS[CODECS_COVERED_TOGETHER:]
    rounds = [(FIRST_DETECTORS, first), (DETECTORS, first), *((DETECTORS, (codec,)) for codec in later)]
    link_sets = [tuple(link for link in LINKS if link != "dpdk"), ("dpdk",)]
    return [
        case for lists, links in product(rounds, link_sets) for case in cover(possible(*lists, links), met)
    ]
