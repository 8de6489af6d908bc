"""Hard inputs for a codec, and a reading of `pack` and `dither` from docs/reference/codecs.md alone."""

import functools
import tempfile
from pathlib import Path

import numpy as np
from rig import beamrig


def filtered(direction, data, **options):
    """The finished `beamrig codec`, and what it wrote or None."""
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in put"), Path(folder, "out")
        source.write_bytes(data)
        done = beamrig("codec", direction, source, target, **options)
        return done, target.read_bytes() if target.exists() else None


def refusal(stream, codec):
    bound = {"error_bound": 3} if codec in ("lc", "sleek") else {}
    done, written = filtered("decode", stream, codec=codec, **bound, status=2)
    assert written is None
    assert f"in put: {codec} stream" in done.stderr
    return done.stderr


def assert_same_bytes(actual, expected):
    np.testing.assert_array_equal(np.frombuffer(actual, np.uint8), np.frombuffer(expected, np.uint8))


def from_bits(words):
    return np.array(words, np.uint32).view(np.float32)


def bin_edges(bound):
    """Edges and centres of every codec's bins, near 0 and where the bins run out, with both neighbours."""
    bins = np.concatenate([np.arange(-3, 3, 0.5) + middle for middle in (0, 1023, 2**15, 2**22, 2**24)])
    bins = np.concatenate([bins, -bins, np.arange(-1100, 1100) + 0.5, np.arange(32000, 32767) + 0.5])
    edges = np.float32(np.concatenate([bins * 2 * bound, bins * 1.96875 * bound]))
    return np.stack([np.nextafter(edges, -np.inf), edges, np.nextafter(edges, np.inf)], axis=1).ravel()


def specials(rng, bound):
    """Both kinds of NaN with payloads, infinities, the largest floats, -0 and denormals, among noise."""
    words = [0x7FC00000, 0xFFC12345, 0x7F800001, 0x7F800000, 0xFF800000, 0x7F7FFFFF, 0xFF7FFFFF, 1 << 31, 1]
    values = np.float32(rng.normal(0, 3 * bound, 9001))
    values[rng.choice(values.size, 20 * len(words), replace=False)] = from_bits(words * 20)
    return values


def every_width(rng, bound):
    """Blocks of 512 values whose bins span 0 to 16 bits."""
    bins = [rng.integers(0, 2**bits, 512) - 2**bits // 2 for bits in range(17)]
    return np.concatenate(bins) * 1.96875 * bound


def deep_tree(rng, bound):
    """Counts that grow like Fibonacci's numbers give the longest Huffman codes."""
    counts = np.ceil(5 * 1.62 ** np.arange(21)).astype(int)
    return rng.permutation(np.repeat(np.arange(21), counts)) * 2 * bound


@functools.cache
def hard_cases(bound):
    """Name to float32 values. `mixed` holds all of the long ones."""
    rng = np.random.default_rng(3)
    bound = float(np.float32(bound))
    long_cases = {
        "widths": every_width(rng, bound),
        "edges": bin_edges(bound),
        "specials": specials(rng, bound),
        "zero": np.zeros(9000),
        "saturated": np.full(9000, 130_000.0),
        "nan": np.full(4500, np.nan),
        "noise": rng.normal(0, 3000 * bound, 20_000),
        "ramp": np.linspace(-40_000 * bound, 80_000 * bound, 200_003),
        "every-bin": rng.permutation(np.repeat(np.arange(-1030, 1031), 5)) * 2 * bound,
        "deep-tree": deep_tree(rng, bound),
    }
    long_cases = {name: np.float32(values) for name, values in long_cases.items()}
    return long_cases | {
        "mixed": np.concatenate(list(long_cases.values())),
        "1-value": np.float32([-7.3 * bound]),
        "31-zeros": np.zeros(31, np.float32),
        "33-values": np.float32(rng.normal(0, 2 * bound, 33)),
        "4097-random-words": from_bits(rng.integers(0, 2**32, 4097)),
    }


def largest_size(codec, count):
    chunks = -(-count // 4096)
    return {
        "calib": 4 * count,
        "pack": 32 + 16530 * chunks,
        "dither": 40 + 16530 * chunks,
        "lc": 8 + 2 * chunks + 4 * count,
        "pfpl": 16 + 2 * chunks + 4 * count,
        "sleek": 8 + 2 * chunks + 4 * count,
        "sz3": 4000 + 5.5 * count,
    }[codec]


def padded(data):
    return data + bytes(-len(data) % 16)


def philox(counter, key):
    """Philox-4x32-7, on four integers or arrays of uint64."""
    a, b, c, d = counter
    for done in range(7):
        low, high = (key + done * 0x9E3779B9) % 2**32, ((key >> 32) + done * 0xBB67AE85) % 2**32
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = second >> 32 ^ b ^ low, second % 2**32, first >> 32 ^ d ^ high, first % 2**32
    return [a, b, c, d]


def dither_of(count, key, panel=0):
    """In steps, for a multiple of 8 values."""
    words = np.stack(philox([np.arange(count // 8, dtype="u8"), panel, 0, 0], key), axis=1)
    return np.float32((words.astype("u4").view("u2").ravel() + 0.5) / 65536 - 0.5)


def pack_block(values, dither, step):
    """Base, codes, bytes and decoded values of 32 groups of 16."""
    with np.errstate(all="ignore"):
        bins = np.rint(values * (np.float32(1) / step) + dither)
        fits = ((bins >= -32768) & (bins <= 32767)).all(axis=1)
        decoded = np.where(fits[:, None], np.float32((np.float64(bins) - dither + 0) * step), values)
    base = int(bins[fits].min()) if fits.any() else 0
    codes, data = [], b""
    for group, group_bins, group_fits in zip(values, bins, fits, strict=True):
        if not group_fits:
            codes.append(15)
            data += group.tobytes()
            continue
        numbers = [int(number) - base for number in group_bins]
        codes.append(min(max(numbers).bit_length(), 14))
        bits = 16 if codes[-1] == 14 else codes[-1]
        data += sum(number << i * bits for i, number in enumerate(numbers)).to_bytes(2 * bits, "little")
    return base, codes, data, decoded


def reference_pack(values, bound, key=None):
    """The stream, and what it decodes to. With a key it is `dither`'s, for panel 0."""
    step = np.float32(bound) * np.float32(1.96875)
    chunks, decoded = [], []
    filled = np.pad(values, (0, -values.size % 4096)).reshape(-1, 8, 32, 16)
    dither = np.zeros_like(filled) if key is None else dither_of(filled.size, key).reshape(filled.shape)
    for chunk in np.stack([filled, dither], axis=2):
        bases, codes, groups, blocks = zip(*(pack_block(*block, step) for block in chunk), strict=True)
        codes = np.uint8(codes).ravel()
        chunks.append(
            padded(np.int16(bases).tobytes() + bytes(codes[::2] | codes[1::2] << 4) + b"".join(groups))
        )
        decoded += blocks
    head = b"BRP1" + np.uint32(values.size).tobytes() + step.tobytes() + bytes(4)
    if key is not None:
        head = b"BRD1" + head[4:] + key.to_bytes(8, "little")
    sizes = np.uint16([len(chunk) for chunk in chunks]).tobytes()
    return padded(head + sizes) + b"".join(chunks), np.ravel(decoded)[: values.size]
