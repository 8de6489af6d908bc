"""The values that went into the frozen files of format version 1."""

import numpy as np
from rig import FIXTURES

V1 = FIXTURES / "formats" / "v1"
BOUND = 0.5
TIMESTAMPS = [0x43B71B8000006D60, 0x43B71B800000DAC0, 0x43B71B8000014820]


def v1_words():
    """Mostly the first range, with some words of every other code."""
    index = np.arange(3 * 5 * 14).reshape(3, 1, 5, 14)
    code = np.where(index % 17 == 0, index // 17 % 4, 0)
    return (code << 14 | 990 + index * index % 401).astype("u2")


def v1_constants():
    shape = (3, 1, 5, 14)
    pedestals = np.broadcast_to(np.float32([1000, 9000, 12000]).reshape(3, 1, 1, 1), shape).copy()
    pedestals[0, 0, 2, 3] = np.nan
    return pedestals, np.broadcast_to(np.float32([32, -2, -0.125]).reshape(3, 1, 1, 1), shape)


def v1_energies():
    pedestals, gains = v1_constants()
    code, adc = np.divmod(v1_words(), 1 << 14)
    plane = np.minimum(code, 2)
    return np.where(code == 2, 0, (adc - np.choose(plane, pedestals)) / np.choose(plane, gains))
