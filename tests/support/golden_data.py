"""Makes golden files and their inputs."""

import contextlib
import resource
from pathlib import Path

import h5py
import numpy as np
from rig import beamrig

TINY = Path(__file__).resolve().parents[1] / "data" / "tiny.yaml"
TINY_PANEL = (37, 131)


def golden(folder, detector=TINY, **options):
    """Runs `beamrig golden`; returns its datasets by path, and its attributes as 'path@name'."""
    path = folder / "golden.h5"
    beamrig("golden", detector=detector, out=path, force=True, **options)
    with h5py.File(path) as file:
        content = {f"@{key}": value for key, value in file.attrs.items()}

        def take(name, node):
            content.update({f"{name}@{key}": value for key, value in node.attrs.items()})
            if isinstance(node, h5py.Dataset):
                content[name] = node[()]

        file.visititems(take)
    return content


def refusal(folder, detector=TINY, **options):
    """The message with which `beamrig golden` refuses its input, having written nothing."""
    out = folder / "refused.h5"
    message = beamrig("golden", detector=detector, out=out, status=2, **options).stderr
    assert not out.exists()
    assert len(message.splitlines()) == 1, message
    return message


def write_h5(path, **datasets):
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            file[name] = values
    return path


def random_words(*shape):
    return np.random.default_rng(7).integers(0, 1 << 16, shape, dtype=np.uint16)


@contextlib.contextmanager
def limited(kind, most):
    """Lowers a resource limit for the commands that start meanwhile."""
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (most, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def as_saved_on_windows(text):
    """With a byte-order mark, CRLF, blank lines and comments."""
    lines = ["# à relire", "", *(f"  {line}\t \r\n" for line in text.splitlines()), "# end"]
    return "\r\n".join(lines).encode("utf-8-sig")


def calibrate(adc, plane, pedestals, pixel_gain, pixel_offset=None, mask=None):
    """psana's steps on whole float32 arrays. A plane of -1 is an invalid range code."""
    with np.errstate(all="ignore"):
        if pixel_offset is not None:
            pedestals = pedestals + pixel_offset
        factors = np.where(pixel_gain == 0, np.float32(0), np.float32(1) / pixel_gain)
        if mask is not None:
            factors = factors * mask.astype("f4")
        kev = (adc.astype("f4") - np.choose(plane, pedestals, mode="clip")) * np.choose(
            plane, factors, mode="clip"
        )
    assert kev.dtype == np.float32
    return np.where(plane < 0, 0, np.where(np.isnan(kev), 0x7FC00000, kev.view("u4")))
