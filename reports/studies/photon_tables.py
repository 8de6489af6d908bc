"""Prints the code lengths that common/reduction/photon_tables.c froze, from their models.

Streams depend on the frozen lengths, so other models need a new version of the format.
"""

import math
import textwrap

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

ESCAPE = 15
STRAY_SHARE = 3e-4  # of escapes, besides the model's own


def counts(mean: float) -> Floats:
    """Poisson, with a twentieth of a negative binomial of shape 2 for uneven light."""
    poisson = [math.exp(-mean) * mean**count / math.factorial(count) for count in range(ESCAPE)]
    uneven = [(count + 1) * 4 * mean**count / (2 + mean) ** (count + 2) for count in range(ESCAPE)]
    return np.array([0.95 * even + 0.05 * other for even, other in zip(poisson, uneven, strict=True)])


def steps(sigma: float) -> Floats:
    """Normal round the symbol 7, with a hundredth that is 2.5 times as wide."""
    distance = (np.arange(-100, 115) - 7) / sigma
    density: Floats = np.exp(-(distance**2) / 2) + 0.004 * np.exp(-((distance / 2.5) ** 2) / 2)
    shares: Floats = density[100 : 100 + ESCAPE] / density.sum()
    return shares


def code_lengths(shares: Floats, symbols: int, longest: int) -> str:
    """The best code for so many independent symbols, by package-merge, as hex digits of length - 1."""
    joint = shares
    for _ in range(symbols - 1):
        joint = np.outer(joint, shares).ravel()
    leaves: list[tuple[float, list[int]]] = [(share, [index]) for index, share in enumerate(joint)]
    packages: list[tuple[float, list[int]]] = []
    for _ in range(longest):
        merged = sorted(leaves + packages)
        packages = [(a[0] + b[0], a[1] + b[1]) for a, b in zip(merged[::2], merged[1::2], strict=False)]
    chosen = [index for _, indices in merged[: 2 * joint.size - 2] for index in indices]
    return "".join(f"{length - 1:x}" for length in np.bincount(chosen))


def main() -> None:
    pairs = [counts(root**2 / 64) for root in range(3, 21)] + [steps(sigma) for sigma in (0.64, 0.96, 1.4, 3)]
    tables = [code_lengths(counts(root**2 / 64)[:4], 4, 15) for root in range(1, 6)]
    tables += [code_lengths(np.append(shares, 1 - shares.sum() + STRAY_SHARE), 2, 16) for shares in pairs]
    for kind, table in enumerate(tables, 1):
        print(f"    [{kind}] =", *(f'"{line}"' for line in textwrap.wrap(table, 96)), end=",\n")


if __name__ == "__main__":
    main()
