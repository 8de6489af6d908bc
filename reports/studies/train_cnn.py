"""Trains the `cnn` trigger on the emulator's truth and writes its weights (docs/reference/triggers.md)."""

import argparse
import itertools
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array = NDArray[Any]

LEVELS_PER_KEV = 0.25
# A square root gives Poisson noise the same size on any background.
CURVE = np.sqrt(64 * np.arange(1024)).astype(np.uint8)
SIDES, CHANNELS = (3, 3, 1), (1, 4, 8, 1)
PATCH = 5
UNIT = 16  # the byte that stands for 1.0, in every map
CEILING = 255 / UNIT

BACKGROUNDS = (0.25, 1, 3)
FAINTEST_SPOT_PHOTONS = 12
FALSE_CELL_SHARE = 1e-6
ROUNDS = 5
BATCH = 256


@dataclass
class Layer:
    side: int
    weights: Array  # (side x side x inputs, outputs)
    biases: Array
    shift: int = 0


class Emulator:
    """Gives every file a seed of its own."""

    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.command = [arguments.bin / "beamrig", "golden", "--detector", arguments.detector, "--force"]
        self.path = folder / "golden.h5"
        self.seeds = itertools.count(arguments.seed)

    def shots(self, **options: float) -> tuple[Array, dict[str, Array]]:
        """The cells as (frames, panels, rows, cols), and the spots."""
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        flags += [f"--seed={next(self.seeds)}", "--golden-frames=all", f"--out={self.path}"]
        subprocess.run([*self.command, *flags], check=True, stdout=subprocess.DEVNULL)
        with h5py.File(self.path) as file:
            cells = np.stack([pool(frame) for frame in file["calibrated"]])
            return cells, {name: column[()] for name, column in file["truth/spots"].items()}


def pool(kev: Array) -> Array:
    rows, cols = kev.shape[1] // 2 * 2, kev.shape[2] // 2 * 2
    levels = np.fmin(np.fmax(kev[:, :rows, :cols] * LEVELS_PER_KEV, 0), 255).astype(np.uint16)
    pairs = levels[:, ::2] + levels[:, 1::2]
    cells: Array = CURVE[pairs[:, :, ::2] + pairs[:, :, 1::2]]
    return cells


def patches_of(cells: Array) -> Array:
    return sliding_window_view(cells, (PATCH, PATCH), axis=(-2, -1))


def spot_patches(cells: Array, spots: dict[str, Array]) -> Array:
    """The patches whose middle cell holds the centre of a spot."""
    patches = patches_of(cells)
    row, col = (((spots[axis] + 0.5) // 2).astype(int) - PATCH // 2 for axis in ("row", "col"))
    inside = (row >= 0) & (row < patches.shape[2]) & (col >= 0) & (col < patches.shape[3])
    chosen = inside & (spots["photons"] >= FAINTEST_SPOT_PHOTONS)
    found: Array = patches[spots["frame"][chosen], spots["panel"][chosen], row[chosen], col[chosen]]
    return found


def windows(maps: Array, side: int) -> Array:
    """From (maps, rows, cols, channels), each output's inputs in the order of the weights."""
    rows, cols = maps.shape[1] + 1 - side, maps.shape[2] + 1 - side
    shifted = [maps[:, y : y + rows, x : x + cols] for y in range(side) for x in range(side)]
    return np.concatenate(shifted, axis=3)


def weigh(layer: Layer, inputs: Array) -> Array:
    sums: Array = inputs.reshape(-1, inputs.shape[3]) @ layer.weights + layer.biases
    return sums.reshape(*inputs.shape[:3], -1)


def forward(layers: list[Layer], cells: Array) -> Iterator[tuple[Array, Array]]:
    """Each layer's inputs and sums. The last sums are the log odds of a spot."""
    maps = cells[..., None].astype(np.float32) / UNIT
    for layer in layers:
        inputs = windows(maps, layer.side)
        sums = weigh(layer, inputs)
        yield inputs, sums
        maps = sums.clip(0, CEILING)


def gradients(layers: list[Layer], patches: Array, labels: Array) -> list[Array]:
    """Of the logistic loss. On a patch the later layers have one place each, so going back is a reshape."""
    passes = list(forward(layers, patches))
    slope = ((1 + np.tanh(passes[-1][1].ravel() / 2)) / 2 - labels)[:, None] / len(labels)
    found: list[Array] = []
    for index in reversed(range(len(layers))):
        found = [passes[index][0].reshape(len(slope), -1).T @ slope, slope.sum(axis=0), *found]
        if index:
            below = passes[index - 1][1].reshape(-1, CHANNELS[index])
            slope = (slope @ layers[index].weights.T).reshape(below.shape) * ((below > 0) & (below < CEILING))
    return found


def first_guess(random: np.random.Generator) -> list[Layer]:
    layers = []
    for side, inputs, outputs in zip(SIDES, CHANNELS, CHANNELS[1:], strict=False):
        weights = random.normal(0, 1 / (side * inputs**0.5), (side * side * inputs, outputs))
        weights -= weights.mean(axis=0)  # so that no channel starts dead on a level background
        layers.append(Layer(side, weights.astype(np.float32), np.ones(outputs, np.float32)))
    return layers


def fit(layers: list[Layer], spots: Array, blanks: Array, steps: int, random: np.random.Generator) -> None:
    """Adam, on batches that are a quarter spots, each flipped and transposed at random."""
    values = [array for layer in layers for array in (layer.weights, layer.biases)]
    means, squares = [np.zeros_like(value) for value in values], [np.zeros_like(value) for value in values]
    labels = (np.arange(BATCH) < BATCH // 4).astype(np.float32)
    for step in range(steps):
        drawn = [random.choice(spots, BATCH // 4), random.choice(blanks, BATCH - BATCH // 4)]
        patches = np.rot90(np.concatenate(drawn), step % 4, axes=(1, 2))[:, :: 1 if step % 8 < 4 else -1]
        rate = 0.01 * min(step / 200, 1) * (1 - step / steps)
        for value, mean, square, slope in zip(
            values, means, squares, gradients(layers, patches, labels), strict=True
        ):
            mean[...] += 0.1 * (slope - mean)
            square[...] += 0.01 * (slope**2 - square)
            value[...] -= rate * (mean / (np.sqrt(square) + 1e-8) + 0.002 * value)


def hardest(layers: list[Layer], panels: Array, share: float) -> tuple[Array, Array]:
    """That share of the blank patches which look most like spots, and their log odds."""
    odds = np.concatenate([list(forward(layers, panel[None]))[-1][1][..., 0] for panel in panels])
    count = max(1, round(share * odds.size))
    places = np.unravel_index(np.argpartition(odds, -count, axis=None)[-count:], odds.shape)
    return patches_of(panels)[places], odds[places]


def to_integers(layer: Layer) -> Layer:
    """With the largest shift at which the weights fit a byte. The bias turns the shift into rounding."""
    shift = int(np.log2(127 / np.abs(layer.weights).max()))
    biases = (layer.biases * UNIT + 0.5) * 2**shift
    return Layer(layer.side, np.rint(layer.weights * 2**shift), np.rint(biases), shift)


def score(layers: list[Layer], panel: Array) -> int:
    """As the product computes it: these whole numbers are exact in float32."""
    maps = panel[None, ..., None].astype(np.float32)
    for layer in layers:
        maps = np.floor(weigh(layer, windows(maps, layer.side)) / 2**layer.shift).clip(0, 255)
    return int(maps.sum(dtype=np.float64))


def file_bytes(layers: list[Layer], threshold: int) -> bytes:
    head = struct.pack(
        "<8sIIf3I", b"BEAMRCNN", 1, threshold, LEVELS_PER_KEV, *(layer.shift for layer in layers)
    )
    biases = [layer.biases.astype("<i4").tobytes() for layer in layers]
    weights = [layer.weights.T.astype(np.int8).tobytes() for layer in layers]
    return b"".join([head, *biases, *weights, CURVE.tobytes()])


def train(emulator: Emulator, scale: float, random: np.random.Generator) -> list[Layer]:
    def shots(hit_fraction: int, events: int) -> Iterator[tuple[Array, dict[str, Array]]]:
        for background in BACKGROUNDS:
            count = max(2, round(scale * events))
            yield emulator.shots(panels=8, events=count, hit_fraction=hit_fraction, background=background)

    spots = np.concatenate([spot_patches(*hits) for hits in shots(1, 100)])
    panels = np.concatenate([frame for cells, _ in shots(0, 30) for frame in cells])
    patches = patches_of(panels)
    blanks = patches[tuple(random.integers(0, length, 100_000) for length in patches.shape[:3])]

    layers = first_guess(random)
    for number in range(1, ROUNDS + 1):
        fit(layers, spots, blanks, max(400, round(scale * 10_000)), random)
        hard, odds = hardest(layers, panels, 1000 * FALSE_CELL_SHARE)
        blanks = np.concatenate([blanks, hard])
        margin = np.quantile(odds, 0.999)
        found = np.mean(list(forward(layers, spots))[-1][1] > margin)
        print(f"round {number}: {found:.1%} of {len(spots)} spots stand above the blanks", flush=True)
    layers[-1].biases -= margin
    return [to_integers(layer) for layer in layers]


def choose_threshold(emulator: Emulator, layers: list[Layer], panels: int, scale: float) -> int:
    """Well above the scores of fresh blanks of the whole detector, and at least one sure cell."""
    cells, _ = emulator.shots(panels=panels, events=max(2, round(scale * 20)), hit_fraction=0)
    scores = [sum(score(layers, panel) for panel in frame) for frame in cells]
    print("blanks score", *sorted(scores))
    return max(2 * max(scores), 4 * UNIT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bin", type=Path, help="the folder that holds beamrig")
    parser.add_argument("--out", type=Path, required=True, help="the weights file")
    parser.add_argument("--force", action="store_true", help="replace it")
    parser.add_argument("--detector", default="epixuhr")
    parser.add_argument("--panels", type=int, default=87, help="of the detector that the threshold is for")
    parser.add_argument("--seed", type=int, default=9000, help="the first of the seven that the scenes take")
    parser.add_argument("--scale", type=float, default=1, help="of the number of frames and steps")
    arguments = parser.parse_args()
    if arguments.out.exists() and not arguments.force:
        parser.error(f"{arguments.out} exists; --force replaces it")

    with tempfile.TemporaryDirectory() as folder:
        emulator = Emulator(arguments, Path(folder))
        layers = train(emulator, arguments.scale, np.random.default_rng(arguments.seed))
        threshold = choose_threshold(emulator, layers, arguments.panels, arguments.scale)
    arguments.out.write_bytes(file_bytes(layers, threshold))
    print(f"{arguments.out}: threshold {threshold}")


if __name__ == "__main__":
    main()
