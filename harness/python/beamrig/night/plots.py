"""Each figure of a node over its nights: the values, their tolerance, and the steps in them."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field

from beamrig.night import figures
from beamrig.night.history import Entry
from beamrig.night.standing import what_changed
from beamrig.night.stored import Expected

WIDTH, HEIGHT, MARGIN = 560, 64, 7
RECENT_NIGHTS, RECENT_SHARE = 14, 0.25
# A timing has stepped where this many nights running lie on one side of the level of the nights before.
NIGHTS_OF_A_STEP, NIGHTS_OF_A_LEVEL = 3, 15
STEP_IN_SIGMAS = 3


@dataclass
class Stretch:
    """Nights in a row with one value and one tolerance. They count from 0."""

    first: int
    last: int
    value: float
    band: Expected | None


@dataclass
class Step:
    place: int
    night: Entry
    size: str
    changed: list[str]


def steps_of_a_timing(figure: str, values: list[float]) -> Iterator[tuple[int, float, float]]:
    """Yields where each step is, and the levels before and after it. Steps within the tolerance count too."""
    if len(values) < 2 * NIGHTS_OF_A_STEP:
        return
    # Differences between neighbours measure the scatter, and are blind to the steps themselves.
    jitter = statistics.median(abs(b - a) for a, b in zip(values, values[1:]))
    scatter = STEP_IN_SIGMAS * figures.MAD_TO_SIGMA * jitter / 2**0.5
    floor, start = figures.kind_of(figure).floor / 2, 0
    for at in range(NIGHTS_OF_A_STEP, len(values) - NIGHTS_OF_A_STEP + 1):
        if at - start < NIGHTS_OF_A_STEP:
            continue
        level = statistics.median(values[max(start, at - NIGHTS_OF_A_LEVEL) : at])
        after, least = values[at : at + NIGHTS_OF_A_STEP], max(scatter, floor * abs(level))
        if min(after) > level + least or max(after) < level - least:
            start = at
            yield at, level, statistics.median(after)


def steps_of_a_fixed_figure(figure: str, values: list[float]) -> Iterator[tuple[int, float, float]]:
    for at, (before, after) in enumerate(zip(values, values[1:]), 1):
        if before != after and figures.judge(figure, after, figures.expect(figure, [before])) != "same":
            yield at, before, after


@dataclass
class Plot:
    test: str
    run: str
    figure: str
    nights: int
    stretches: list[Stretch] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    low: float = 0
    high: float = 0

    def finish(self, entries: list[Entry]) -> None:
        values = [stretch.value for stretch in self.stretches]
        find = steps_of_a_timing if figures.kind_of(self.figure).better else steps_of_a_fixed_figure
        for at, before, after in find(self.figure, values):
            earlier, place = entries[self.stretches[at - 1].last], self.stretches[at].first
            size = f"{100 * (after - before) / abs(before):+.3g}%" if before else f"to {after:.4g}"
            self.steps.append(
                Step(place, entries[place], size, what_changed(earlier, entries[place], self.test))
            )
        # The scale takes in the tolerance, so that noise within it looks small.
        bands = [band for _, _, band in self._bands()] or [figures.expect(self.figure, values[-1:])]
        reach = values + [band.value + side * band.tolerance for band in bands for side in (-1, 1)]
        self.low, self.high = min(reach), max(reach)

    def fails(self, stretch: Stretch) -> bool:
        band = stretch.band
        return band is not None and figures.judge(self.figure, stretch.value, band) in ("slower", "changed")

    @property
    def moves(self) -> bool:
        """Or may. The others are folded away."""
        return bool(figures.kind_of(self.figure).better or self.steps) or any(map(self.fails, self.stretches))

    @property
    def squeezed(self) -> int:
        """How many of the nights are drawn closer together than the recent ones."""
        return self.nights - RECENT_NIGHTS if self.nights * RECENT_SHARE > RECENT_NIGHTS else 0

    def x(self, place: float) -> float:
        """Among many nights the last ones get more room, since they are what the reader came for."""
        share = (place + 0.5) / self.nights
        if older := self.squeezed:
            recent = (place + 0.5 - older) / RECENT_NIGHTS
            share = (
                1 - RECENT_SHARE * (1 - recent) if recent > 0 else (1 - RECENT_SHARE) * (place + 0.5) / older
            )
        return round(MARGIN + (WIDTH - 2 * MARGIN) * share, 1)

    def y(self, value: float) -> float:
        share = (self.high - value) / (self.high - self.low) if self.high > self.low else 0.5
        return round(MARGIN + (HEIGHT - 2 * MARGIN) * share, 1)

    def _bands(self) -> Iterator[tuple[int, int, Expected]]:
        for band, group in itertools.groupby(self.stretches, lambda stretch: stretch.band):
            alike = list(group)
            if band:
                yield alike[0].first, alike[-1].last, band

    @property
    def band_path(self) -> str:
        return "".join(
            f"M{self.x(first - 0.5)} {self.y(band.value + band.tolerance)}H{self.x(last + 0.5)}"
            f"V{self.y(band.value - band.tolerance)}H{self.x(first - 0.5)}z"
            for first, last, band in self._bands()
        )

    @property
    def line_path(self) -> str:
        ends = ((place, it.value) for it in self.stretches for place in sorted({it.first, it.last}))
        return "M" + " ".join(f"{self.x(place)} {self.y(value)}" for place, value in ends)

    @property
    def failures_path(self) -> str:
        return "".join(
            f"M{self.x(place)} {self.y(stretch.value)}m-3-3l6 6m0-6l-6 6"
            for stretch in filter(self.fails, self.stretches)
            for place in range(stretch.first, stretch.last + 1)
        )


def plots_of(entries: list[Entry], tests: list[str]) -> list[Plot]:
    plots: dict[str, Plot] = {}
    timed: dict[str, list[str]] = {}
    for label in {label for entry in entries for label in entry.timings}:
        run = label.partition("\t")[0]
        timed.setdefault(run if run in tests else run.rpartition("+")[0], []).append(label)

    for test in tests:
        first = 0
        # Nights that repeat a result share one object, so a steady test costs little however many they are.
        for _, group in itertools.groupby((entry.results.get(test) for entry in entries), id):
            result, *repeats = group
            places, first = range(first, first + 1 + len(repeats)), first + 1 + len(repeats)
            if not result:
                continue
            bands = {label: Expected(band[0], band[1]) for label, band in result.bands.items()}
            found = [(label, places[0], places[-1], value) for label, value in result.figures.items()]
            for label in sorted(timed.get(test, [])):
                made = (place for place in places if label in entries[place].timings)
                found += [(label, place, place, entries[place].timings[label]) for place in made]
            for label, begin, end, value in found:
                if label not in plots:
                    run, _tab, figure = label.partition("\t")
                    plots[label] = Plot(test, run, figure, len(entries))
                plots[label].stretches.append(Stretch(begin, end, value, bands.get(label)))
    for plot in plots.values():
        plot.finish(entries)
    return list(plots.values())
