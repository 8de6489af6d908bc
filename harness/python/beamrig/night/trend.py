"""index.html: one self-contained page with every node's last nights."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import jinja2

from beamrig.night import figures, summary
from beamrig.night.files import InputError, write_whole
from beamrig.night.stored import NIGHT_FILE, SUMMARY_FILE, Expected, Night, read_night
from beamrig.programs import shared

NIGHTS_SHOWN = 60
WIDTH, HEIGHT, MARGIN = 360, 44, 5
GROUPS = ("Rate", "Latency", "Ratio", "Fidelity")


@dataclass
class Point:
    place: int
    started: str
    value: float
    expected: Expected | None
    out: bool


@dataclass
class Series:
    run: str
    figure: str
    nights: int
    points: list[Point]

    @property
    def moves(self) -> bool:
        """Or may: only these get a picture."""
        steady = figures.expect(self.figure, [self.points[-1].value])
        return bool(figures.kind_of(self.figure).better) or any(
            point.out or figures.judge(self.figure, point.value, steady) != "same" for point in self.points
        )

    @property
    def step(self) -> float:
        return WIDTH / self.nights

    def x(self, point: Point) -> float:
        return round((point.place + 0.5) * self.step, 1)

    def y(self, value: float) -> float:
        """The scale takes in the tolerance, so that noise within it looks small."""
        bands = [point.expected or figures.expect(self.figure, [point.value]) for point in self.points]
        reach = [band.value + side * band.tolerance for band in bands for side in (-1, 1)]
        reach += [point.value for point in self.points]
        return round(MARGIN + (HEIGHT - 2 * MARGIN) * (max(reach) - value) / (max(reach) - min(reach)), 1)


def series_of(nights: list[Night]) -> dict[str, list[Series]]:
    found: dict[tuple[str, str], Series] = {}
    for place, night in enumerate(nights):
        for name, run in night.runs.items():
            for figure, samples in run.figures.items():
                value, expected = figures.best(figure, samples), run.expected.get(figure)
                out = bool(expected and figures.judge(figure, value, expected) in ("slower", "changed"))
                series = found.setdefault((name, figure), Series(name, figure, len(nights), []))
                series.points.append(Point(place, night.started, value, expected, out))
    return {
        group: [series for series in found.values() if figures.kind_of(series.figure).group == group]
        for group in GROUPS
    }


def draw(folder: Path) -> str:
    nodes: dict[str, dict[str, Night]] = {}
    unreadable = []
    for path in sorted(folder.glob(f"*/{NIGHT_FILE}")):
        if path.parent.is_symlink():
            continue
        try:
            night = read_night(path.parent)
        except InputError as problem:
            unreadable.append(str(problem))
            continue
        own = nodes.setdefault(night.node, {})
        own[path.parent.name] = night
        if len(own) > NIGHTS_SHOWN:
            del own[next(iter(own))]
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader([Path(__file__).parent, shared("page")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return pages.get_template("trend.html.j2").render(
        nodes=nodes,
        unreadable=unreadable,
        series_of=series_of,
        summary=summary,
        figures=figures,
        size=(WIDTH, HEIGHT),
    )


def write_page(folder: Path, page: Path) -> None:
    """Draws again if another night began or ended meanwhile, whose newer page this may have replaced."""
    drawn = None
    while drawn != (now := {path: path.stat().st_ino for path in folder.glob(f"*/{SUMMARY_FILE}")}):
        write_whole(page, draw(folder))
        drawn = now
