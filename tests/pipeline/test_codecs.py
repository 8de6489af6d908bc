"""Both back ends' encoders and plain decoders, against upstream, docs/reference/codecs.md and the bound."""

import functools

import h5py
import numpy as np
import pytest
from codec_cases import assert_same_bytes, filtered, hard_cases, largest_size, philox, reference_pack, refusal
from conftest import unavailable
from rig import FIXTURES, beamrig, run

LOSSY = ["pack", "dither", "lc", "pfpl", "sleek", "sz3"]
VECTORS = {"tiny": 3, "zeros": 3, "frame": 3, "special": 3, "special01": 0.1, "raw": 3}
# A CUDA process takes a second to start, so that back end gets the long cases as one input, and only once:
# where it writes the CPU's bytes, what the other tests show of those holds for it too.
SHORT_CASES = ["1-value", "31-zeros", "33-values", "4097-random-words"]
BOTH_BACKENDS = [("mixed", 3), ("mixed", 0.1), *((case, 3) for case in SHORT_CASES)]


def encode(values, codec, bound=3, backend="cpu"):
    return filtered("encode", values.tobytes(), codec=codec, error_bound=bound, backend=backend)[1]


def decode(stream, codec, bound=3):
    return np.frombuffer(filtered("decode", stream, codec=codec, error_bound=bound)[1], np.float32)


@functools.cache
def case_stream(case, codec, bound, backend):
    return encode(hard_cases(bound)[case], codec, bound, backend)


def assert_within(bound, values, decoded):
    finite = np.isfinite(values)
    assert decoded.shape == values.shape
    assert_same_bytes(decoded[~finite], values[~finite])
    assert np.abs(np.float64(decoded[finite]) - values[finite]).max(initial=0) <= float(np.float32(bound))


def check_case(case, codec, bound):
    values, stream = hard_cases(bound)[case], case_stream(case, codec, bound, "cpu")
    assert len(stream) <= largest_size(codec, values.size)
    assert_within(bound, values, decode(stream, codec, bound))


def vector(name):
    return (FIXTURES / "lc" / name).read_bytes()


@pytest.fixture
def pysz():
    try:
        import pysz
    except ImportError as problem:
        unavailable("pysz", str(problem))
    return pysz


def upstream_sz3(pysz, values, bound, algorithm=None):
    config = pysz.szConfig()
    config.errorBoundMode, config.absErrorBound = pysz.szErrorBoundMode.ABS, bound
    if algorithm:
        config.cmprAlgo = getattr(pysz.szAlgorithm, algorithm)
    return pysz.sz.compress(values, config)[0].tobytes()


def upstream_values(pysz, stream, count):
    return pysz.sz.decompress(np.frombuffer(stream, np.uint8).copy(), np.float32, (count,))[0]


@pytest.mark.parametrize("codec", ["lc", "pfpl", "sleek"])
@pytest.mark.parametrize("name", VECTORS)
def test_streams_equal_upstreams(backend, codec, name):
    values = np.frombuffer(vector(f"{name}.f32"), np.float32)
    assert_same_bytes(encode(values, codec, VECTORS[name], backend), vector(f"{name}.{codec}"))


@pytest.mark.parametrize("codec", ["lc", "pfpl"])
@pytest.mark.parametrize("name", VECTORS)
def test_upstreams_streams_decode_to_upstreams_values(codec, name):
    expected = "raw.decoded-pfpl.f32" if (name, codec) == ("raw", "pfpl") else f"{name}.decoded.f32"
    assert_same_bytes(decode(vector(f"{name}.{codec}"), codec, VECTORS[name]), vector(expected))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(("name", "step"), [("frame", 4), ("special", 4), ("special01", 0.125)])
def test_upstreams_sleek_streams_decode_to_whole_steps(name, step):
    values = np.frombuffer(vector(f"{name}.f32"), np.float32)
    decoded = decode(vector(f"{name}.sleek"), "sleek", VECTORS[name])
    rounded = np.float32(np.copysign(np.floor(abs(np.float64(values)) / step + 0.5) * step, values) + 0)
    assert_same_bytes(decoded, np.where(abs(values) < 2**23 * step, rounded, values))


@pytest.mark.parametrize("codec", LOSSY)
@pytest.mark.parametrize(("case", "bound"), BOTH_BACKENDS)
def test_the_bound_and_the_largest_size_hold(codec, case, bound):
    check_case(case, codec, bound)


@pytest.mark.parametrize("codec", LOSSY)
@pytest.mark.parametrize("bound", [3, 1e-20, 0.7, 1e20])
def test_they_hold_for_each_hard_case_alone(codec, bound):
    for case in hard_cases(bound):
        check_case(case, codec, bound)


@pytest.mark.gpu
@pytest.mark.parametrize("codec", LOSSY)
@pytest.mark.parametrize(("case", "bound"), BOTH_BACKENDS)
def test_cuda_writes_the_cpus_bytes(codec, case, bound):
    assert_same_bytes(case_stream(case, codec, bound, "cuda"), case_stream(case, codec, bound, "cpu"))


def test_calib_keeps_every_bit(backend):
    values, stream = hard_cases(3)["mixed"], case_stream("mixed", "calib", 3, backend)
    assert_same_bytes(stream, values)
    assert_same_bytes(decode(stream, "calib"), values)


@pytest.mark.parametrize("codec", ["raw", "lossless", "calib", *LOSSY])
def test_dead_saturated_and_random_words_pass_with_zero_gains(backend, codec, tmp_path):
    rng = np.random.default_rng(4)
    shape = (512, 1024)
    with h5py.File(tmp_path / "frames.h5", "w") as file:
        flat = [np.full(shape, word) for word in (0, 0xC000, 0xFFFF)]
        for frame in flat:
            frame[0, 0] = 1  # A replay takes a frame of all zeros or all ones for an absent event.
        file["frames"] = np.uint16([*flat, rng.integers(0, 2**16, shape)])
    with h5py.File(tmp_path / "constants.h5", "w") as file:
        file["pedestals"] = np.float32(rng.uniform(1000, 15000, (3, 1, *shape)))
        file["pixel_gain"] = np.float32(rng.choice([0, 41, -1.439, -0.1145], (3, 1, *shape)))
    source = {"replay": tmp_path / "frames.h5", "constants": tmp_path / "constants.h5"}
    result = run(tmp_path / "out", detector="jungfrau", codec=codec, backend=backend, **source)
    assert (result["verdict"], result["ledger"]["written"]) == ("pass", 4)


@pytest.mark.parametrize(("case", "bound"), BOTH_BACKENDS)
def test_pack_is_what_its_specification_says(case, bound):
    stream, values = reference_pack(hard_cases(bound)[case], bound)
    assert_same_bytes(case_stream(case, "pack", bound, "cpu"), stream)
    assert_same_bytes(decode(stream, "pack", bound), values)


@pytest.mark.parametrize(("case", "bound"), BOTH_BACKENDS)
def test_dither_is_what_its_specification_says(case, bound):
    ours = case_stream(case, "dither", bound, "cpu")
    stream, values = reference_pack(hard_cases(bound)[case], bound, key=int.from_bytes(ours[16:24], "little"))
    assert_same_bytes(ours, stream)
    assert_same_bytes(decode(stream, "dither", bound), values)


def test_the_references_generator_gives_random123s_known_answer():
    words = philox([0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344], 0x299F31D0_A4093822)
    assert words == [0x4DFCCABA, 0x190A87F0, 0xC47362BA, 0xB6B5242A]


def test_dither_has_no_bias_where_pack_has_the_most():
    levels, count = np.float32([0, 0.01, 1, 2.9, 3, -4.4, 10, 1000.3]), 100_000
    values = np.repeat(levels, count)
    errors = {
        codec: np.float64(decode(encode(values, codec), codec) - values).reshape(-1, count)
        for codec in ("pack", "dither")
    }
    sigma = 3 * 1.96875 / 12**0.5
    assert np.abs(errors["pack"].mean(axis=1)).max() > 2.8
    assert np.abs(errors["dither"].mean(axis=1)).max() < 4 * sigma / count**0.5
    assert errors["dither"].std(axis=1) == pytest.approx(sigma, rel=0.01)
    flat = errors["dither"].ravel()
    for lag in (1, 2, 8, 16, 576, 4096):
        assert abs(np.corrcoef(flat[lag:], flat[:-lag])[0, 1]) < 4 / flat.size**0.5


def test_files_that_differ_get_different_dither():
    one, other = (decode(encode(np.float32([first] + [0] * 9999), "dither"), "dither") for first in (0, 1))
    assert abs(np.corrcoef(one, other)[0, 1]) < 0.04


def test_pack_reaches_its_ratio_on_real_frames(real_frames):
    for frame in real_frames:
        assert 2 * frame.size / len(encode(frame, "pack")) >= 3.3


@pytest.mark.parametrize("bound", [3, 0.1])
def test_upstream_decodes_our_sz3_as_we_do(pysz, bound):
    for case, values in hard_cases(bound).items():
        stream = case_stream(case, "sz3", bound, "cpu")
        # Ours goes first, as upstream's reader checks no length.
        ours = decode(stream, "sz3")
        theirs = upstream_values(pysz, stream, values.size)
        assert_within(bound, values, theirs)
        assert_same_bytes(ours, theirs)


@pytest.mark.parametrize("bound", [3, 1, 0.3])
def test_sz3_is_no_larger_than_upstreams_default_on_real_frames(pysz, real_frames, bound):
    for frame in real_frames:
        assert len(encode(frame, "sz3", bound)) <= len(upstream_sz3(pysz, frame, bound))


@pytest.mark.parametrize("spread", [0, 10, 300])
def test_upstreams_sz3_without_prediction_is_read(pysz, spread):
    values = np.float32(np.random.default_rng(5).normal(50, spread, (300, 1000)))
    values[7, : spread // 2] = np.nan
    stream = upstream_sz3(pysz, values, 3, "NOPRED")
    assert_same_bytes(decode(stream, "sz3"), upstream_values(pysz, stream, values.size))


def test_upstreams_sz3_of_the_older_version_is_read():
    stream = (FIXTURES / "formats" / "sz3-v3.4.0" / "special-3.3.2.sz3").read_bytes()
    assert stream[4:8] == bytes([0, 2, 3, 3])
    assert_within(3, np.frombuffer(vector("special.f32"), np.float32), decode(stream, "sz3"))


def sz3_listing(count, bits):
    """Our stream of 31 zeros, with the same length but another list of codes."""
    stream = bytearray(case_stream("31-zeros", "sz3", 3, "cpu"))
    assert stream[57:69] == bytes([2, 0, 0, 0, 0, 0, 0, 0, 0x60, 0x04, 0x00, 0x80])
    stream[57], stream[65:69] = count, int(bits.replace(" ", "").ljust(32, "0"), 2).to_bytes(4, "big")
    return stream


@pytest.mark.parametrize(
    ("count", "bits", "cause"),
    [
        (0, "", "lists 0 codes for 31 values"),
        (34, "", "lists 34 codes for 31 values"),
        (2, "1", "symbol 0 has a code of 0 bits"),
        (2, "011 00000000000 100000000001 1", "symbol 2049, outside 0 to 2048"),
        (3, "011 1 1 1 1", "more codes of 1 bits than there are"),
        (2, "011 0000000000 10000000000 011", "value 0 has a code that it does not list"),
    ],
)
def test_a_wrong_list_of_sz3_codes_is_named(count, bits, cause):
    assert cause in refusal(sz3_listing(count, bits), "sz3")


def test_upstreams_predictors_are_refused_by_name(pysz):
    ramp = np.arange(100_000, dtype=np.float32)
    assert "algorithm 2 (INTERP)" in refusal(upstream_sz3(pysz, ramp, 3, "INTERP"), "sz3")


@pytest.mark.parametrize(
    ("codec", "at", "byte", "cause"),
    [
        ("pack", 0, 0, "does not begin with BRP1"),
        ("pack", 7, 1, "cut short: the size table"),
        ("pack", 11, 0xFF, "the step at byte 8"),
        ("pack", 12, 1, "byte 12 is not 0"),
        ("pack", 31, 1, "padding at byte 18"),
        ("pack", 60, 0xEE, "chunk 0 at byte 32: its size"),
        ("dither", 2, ord("P"), "does not begin with BRD1"),
        ("dither", 11, 0xFF, "the step at byte 8"),
        ("dither", 31, 1, "padding at byte 26"),
        ("lc", 0, 0x85, "no whole number of float32"),
        ("lc", -2, 0, "does not end with its length"),
        ("lc", -3, 0xFF, "chunk 0 at byte 10"),
        ("pfpl", 11, 0xC0, "error bound is -3"),
        ("sleek", 10, 33, "run 0 has codes of 33 bits"),
        ("sleek", 11, 1, "and its runs need"),
        ("sleek", -2, 0, "does not end with its length"),
        ("sz3", 0, 0, "magic number"),
        ("sz3", 6, 1, "data version 3.1.0"),
        ("sz3", 23, 1, "too large for 33 values"),
        ("sz3", 24, 0, "zstd"),
        ("sz3", 36, 1, "quantiser 1"),
        ("sz3", -29, 34, "its shape has 33 values"),
        ("sz3", -20, 1, "error bound mode 1"),
        ("sz3", -11, 0xA8, "OpenMP"),
        ("sz3", -10, 1, "data type 1"),
    ],
)
def test_damage_is_named(codec, at, byte, cause):
    stream = bytearray(case_stream("33-values", codec, 3, "cpu"))
    stream[at] = byte
    assert cause in refusal(stream, codec)


@pytest.mark.parametrize("codec", LOSSY)
def test_cut_and_overlong_streams_are_refused(codec):
    stream = case_stream("specials", codec, 3, "cpu")
    for size in (0, 7, 9, 17, 40, len(stream) // 2, len(stream) - 20, len(stream) - 1):
        assert "cut short" in refusal(stream[:size], codec)
    assert "1 bytes follow" in refusal(stream + b"\0", codec)


@pytest.mark.parametrize("codec", LOSSY)
def test_random_damage_never_crashes_a_decoder(codec):
    """No stream has a checksum, so damage to the values alone still decodes."""
    rng = np.random.default_rng(6)
    statuses = set()
    for _ in range(60):
        stream = bytearray(case_stream("33-values", codec, 3, "cpu"))
        stream[rng.integers(len(stream))] ^= int(rng.integers(1, 256))
        statuses.add(filtered("decode", stream, codec=codec, error_bound=3, status=None)[0].returncode)
    assert statuses == {0, 2}


@pytest.mark.parametrize(
    ("data", "codec", "cause"),
    [
        (b"", "pack", "has 0 bytes"),
        (bytes(6), "pack", "has 6 bytes"),
        (bytes(8), "raw", "codec raw holds detector words"),
        (bytes(8), "lossless", "codec lossless holds detector words"),
    ],
)
def test_what_is_not_float32_is_refused(data, codec, cause):
    done, written = filtered("encode", data, codec=codec, backend="cpu", status=2)
    assert cause in done.stderr
    assert written is None


def test_sleek_codes_that_the_bound_makes_no_float_are_refused():
    done, _ = filtered("decode", vector("special.sleek"), codec="sleek", error_bound=1e20, status=2)
    assert "is no float32 at this error bound" in done.stderr


@pytest.mark.parametrize("codec", LOSSY)
def test_decoding_never_guesses_the_bound(codec):
    stream = encode(np.arange(100, dtype="f4"), codec, bound=0.5)
    done, written = filtered("decode", stream, codec=codec, status=2 if codec in ("lc", "sleek") else 0)
    if done.returncode:
        assert "give --error-bound" in done.stderr
    else:
        assert np.abs(np.frombuffer(written, "f4") - np.arange(100)).max() <= 0.5


def test_the_output_is_replaced_unless_it_is_the_input(tmp_path):
    source, target, alias = tmp_path / "in", tmp_path / "out", tmp_path / "alias"
    source.write_bytes(vector("tiny.lc"))
    alias.symlink_to(source)
    beamrig("codec", "decode", source, target, codec="lc", error_bound=3)
    assert target.read_bytes() == vector("tiny.decoded.f32")
    assert "is an input" in beamrig("codec", "decode", source, alias, codec="lc", status=2).stderr
    assert source.read_bytes() == vector("tiny.lc")
