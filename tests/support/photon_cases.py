"""Inputs for `photon`, in photons, and a reading of its streams from docs/reference/photon.md alone."""

import functools
import re
import struct

import numpy as np
from codec_cases import from_bits, philox
from rig import ROOT

KEV = 9.5


def frame(rng, mean, noise, count):
    return rng.poisson(mean, count) + rng.normal(0, noise, count)


def every_kind():
    """One run for each kind, in their order, at 5% extra beam time."""
    rng = np.random.default_rng(5)
    counted = []
    for root, most in [(root, 3) for root in range(6)] + [(root, 14) for root in range(3, 21)]:
        counts = np.zeros(128)
        counts[0] = 4 * (most > 3)
        while counts.sum() < 2 * root**2:
            counts[rng.choice(np.flatnonzero(counts < most))] += 1
        counted.append(counts + rng.normal(0.01, 0.04, 128))
    widths = [0.3, 0.9, 1.45, 4]
    roots = [(30 + rng.normal(0, width, 128)) ** 2 * 0.125 for width in widths]
    fine = [0.5 + rng.normal(0, width, 128) * 0.05**0.5 for width in widths]
    return np.concatenate(counted + roots + fine)


@functools.cache
def hard_frames():
    """Name to float32 keV. `mixed` holds all of the long ones."""
    rng = np.random.default_rng(4)
    levels = np.concatenate([frame(rng, mean, 0.05, 1024) for mean in np.geomspace(1e-3, 1e7, 80)])
    noisy = np.concatenate(
        [frame(rng, mean, noise, 2048) for mean in (0, 1, 5) for noise in (0.2, 0.27, 1, 9)]
    )
    words = [0x7FC00000, 0xFFC12345, 0x7F800001, 0x7F800000, 0xFF800000, 0x7F7FFFFF, 0xFF7FFFFF, 1 << 31, 1]
    halves = np.float32(KEV * np.r_[np.arange(-20, 20) + 0.5, 2047.5, -2047.5, -0.25, 2**22, -(2**23), 2**24])
    strays = np.r_[from_bits(words), halves, np.nextafter(halves, -np.inf), np.nextafter(halves, np.inf)]
    spoilt = np.float32(KEV * np.r_[levels, noisy])
    spoilt[rng.choice(spoilt.size, 8 * strays.size, replace=False)] = np.tile(strays, 8)
    photons = {
        "kinds": every_kind(),
        "levels": levels,
        "noisy": noisy,
        "edge": frame(rng, np.tile(np.r_[np.zeros(70), np.full(70, 300)], 64), 0.05, 8960),
        "offsets": np.repeat(np.linspace(-5, 5, 81), 128) + rng.normal(0, 0.01, 81 * 128),
        "zero": np.zeros(9000),
        "nan": np.full(4500, np.nan),
        "near-the-size-limit": np.where(
            rng.random((16, 4096)) < np.linspace(0.3, 0.45, 16)[:, None], 1e9, 0
        ).ravel(),
    }
    long_cases = {name: np.float32(KEV * values) for name, values in photons.items()} | {"spoilt": spoilt}
    return long_cases | {
        "mixed": np.concatenate(list(long_cases.values())),
        "1-value": np.float32([0.4 * KEV]),
        "125-bright-values": np.float32(KEV * frame(rng, 50, 0.05, 125)),
        "4097-random-words": from_bits(rng.integers(0, 2**32, 4097)),
    }


@functools.cache
def code_lengths():
    source = (ROOT / "common" / "reduction" / "photon_tables.c").read_text()
    tables = re.findall(r'\[(\d+)\] =((?:\s*"\w+")+)', source)
    return {int(kind): [int(digit, 16) + 1 for digit in re.findall(r"\w", text)] for kind, text in tables}


@functools.cache
def codes(kind):
    """Strings of bits to indices."""
    found, filled = {}, 0
    for length, index in sorted(
        zip(code_lengths()[kind if kind < 28 else kind - 4], range(256), strict=True)
    ):
        found[f"{filled:016b}"[:length]] = index
        filled += 1 << 16 - length
    return found


class Bits:
    def __init__(self, chunk):
        self.text, self.at = "".join(f"{word:032b}" for word in np.frombuffer(chunk, "<u4")), 0

    def take(self, count):
        self.at += count
        return int(self.text[self.at - count : self.at], 2)

    def number(self):
        folded = self.take(2 * (self.text.index("1", self.at) - self.at) + 4) - 8
        return -(folded + 1) // 2 if folded % 2 else folded // 2

    def index(self, kind):
        code = next(code for n in range(1, 17) if (code := self.text[self.at : self.at + n]) in codes(kind))
        self.at += len(code)
        return codes(kind)[code]

    def group(self, kind):
        """Integers, and the bytes of any floats."""
        if kind == 0 or (kind == 1 and not self.take(1)):
            return [0] * 16
        if kind < 6:
            return [
                index >> shift & 3 for index in [self.index(kind) for _ in range(4)] for shift in (0, 2, 4, 6)
            ]
        symbols = [index >> shift & 15 for index in [self.index(kind) for _ in range(8)] for shift in (0, 4)]
        return [self.escape() if symbol == 15 else symbol for symbol in symbols]

    def escape(self):
        number = self.number()
        return struct.pack("<I", self.take(32)) if number == 0 else number if number < 0 else 14 + number


def is_end(place, cols):
    return (cols >= 16) & np.isin(place % cols, (0, cols - 1))


def hinted_offsets(k, present, hints, remainder, bonus, first, head):
    """Of one run, or None where they would change a count."""
    _, _, panel, key, _, cols = head
    above, sevenths = np.array([hint for hint, _ in hints]), [one for _, more in hints for one in more]
    ends, own = is_end(first + np.arange(128), cols).reshape(8, 16), np.zeros((8, 16))
    own[ends] = np.array(sevenths) / 7
    k, present = k.reshape(8, 16), present.reshape(8, 16)
    members = present & ~ends
    sizes, lit = members.sum(1), (k > 0) & members
    mixed = (key + (key >> 32) + (panel << 22) + first // 16) % 2**32 + np.arange(8, dtype="u8")
    mixed = mixed * 0x9E3779B1 % 2**32
    r = (mixed ^ mixed >> 15) * 0x85EBCA77 % 2**32 >> 24
    levels = np.clip(k, -15, 15).sum(1)
    reach = (6 + np.clip(levels, 0, 10)) / 8
    sums = np.where(sizes, remainder / 8 + reach * (2 * above - 1 - (r - 127.5) / 128) - own.sum(1), 0)
    if not sizes.any():
        return None
    weights = reach**2 * (sizes > 0)
    sums += (remainder - sums.sum() - own.sum()) * weights / weights.sum()
    near = np.convolve(k.ravel() > 0, np.ones(5), "same").reshape(8, 16) > 0
    parts = members * np.where(near | (levels < 3)[:, None], 1, 1 / 8)
    more = (sums - remainder / 128 * sizes) / np.maximum(parts.sum(1), 1 / 8)
    bonuses = bonus * (lit - (lit.sum(1) / np.maximum(sizes, 1))[:, None])
    offsets = np.where(ends, own, remainder / 128 + more[:, None] * parts + bonuses)
    return offsets.ravel() if (abs(offsets[present]) <= 127 / 256).all() else None


def read_chunk(chunk, first, head):
    count, kev, panel, key, extra, cols = head
    bits = Bits(chunk)
    splits = (bits.take(16) + 2**15) % 2**16 - 2**15
    kinds, heads, items, hints = [], [], [], {}
    for run in range(32):
        kinds.append(bits.take(5))
        heads.append(bits.number())
        for _ in range(8):
            if 3 <= kinds[-1] < 24 and heads[-1]:
                ends = is_end(first + len(items) + np.arange(16), cols).sum()
                hints.setdefault(run, []).append((bits.take(1), [bits.take(3) - 3 for _ in range(ends)]))
            items += bits.group(kinds[-1])
    kind, h = np.array(kinds)[:, None], np.array(heads)[:, None]
    floats = np.array([isinstance(item, bytes) for item in items])
    k = np.array([0 if isinstance(item, bytes) else item for item in items]).reshape(32, 128)
    present = (~floats & (np.arange(first, first + 4096) < count)).reshape(32, 128)
    members = np.maximum(present.sum(1)[:, None], 1)
    lit = (k > 0) & (kind < 24)
    remainder = np.where(kind < 3, h / 2, h - (h > 0))
    share = np.clip(remainder / members, -127 / 256, 127 / 256)
    bonus = np.clip(2 * splits / lit.sum(), -0.25, 0.25) if lit.any() else 0
    fitting_bonus = bonus * (abs(bonus) + abs(share) <= 127 / 256)
    counted = k + share + fitting_bonus * (lit - lit.sum(1)[:, None] / members)
    for run, own in hints.items():
        offsets = hinted_offsets(k[run], present[run], own, remainder[run, 0], bonus, first + 128 * run, head)
        counted[run] = counted[run] if offsets is None else k[run] + offsets
    groups = np.arange(first // 16, first // 16 + 256, dtype="u8")
    random = np.stack(philox([groups, panel, 0, 0], key), axis=1).astype("u4").view("u1").reshape(32, 128)
    t = k - 7 + h / 4 - (random - 127.5) / 256
    photons = np.select(
        [kind < 24, kind < 28], [counted, 2.5 * extra * (t**2 - 1 / 12) - 0.25], t * extra**0.5
    )
    values = np.float32(photons * kev).ravel()
    values[floats] = np.frombuffer(b"".join(item for item in items if isinstance(item, bytes)), "f4")
    return values, kinds


def read_stream(stream):
    """The values, and each run's kind, which is None in a chunk of floats."""
    magic, *head = struct.unpack_from("<4sIfIQfI", stream)
    assert magic == b"BRC1"
    sizes = np.frombuffer(stream, "<u2", -(-head[0] // 4096), 32).tolist()
    at, values, kinds = 32 + 4 * -(-len(sizes) // 2), [], []
    for number, size in enumerate(sizes):
        chunk = stream[at : (at := at + size)]
        own = (
            (np.frombuffer(chunk, "f4"), [None] * 32)
            if size == 16384
            else read_chunk(chunk, 4096 * number, head)
        )
        values.append(own[0])
        kinds += own[1]
    assert at == len(stream)
    return np.concatenate(values)[: head[0]], kinds
