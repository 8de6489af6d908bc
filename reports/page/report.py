"""Draws DIR/report.html, one self-contained page, for the run or the sweep in DIR."""

import shlex
import sys
from pathlib import Path

BAD_INPUT = 2
UNFIT_HOST = 4

try:
    import figures
    import jinja2
    import stored
    import wording
except ImportError as missing:
    print(
        f"report.html needs h5py, Jinja2, matplotlib and numpy: {missing}. "
        "Install them, or set BEAMRIG_PYTHON to a Python that has them.",
        file=sys.stderr,
    )
    sys.exit(UNFIT_HOST)


def fill_page(study: stored.Study) -> str:
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    pages.filters.update(show=wording.show, number=wording.number, counted=wording.counted, shell=shlex.join)
    drawn = figures.of_curves(study.fidelity.get("curves", {}), study.shown)
    drawn["tradeoff"] = figures.tradeoff(study.settings, study.chosen("recommended"))
    drawn["frames"] = figures.frames(study.sample) if study.sample else None
    return pages.get_template("report.html.j2").render(study=study, figures=drawn, wording=wording)


def render(folder: Path) -> str:
    is_sweep = (folder / "sweep.json").exists()
    try:
        return fill_page(stored.read_sweep(folder) if is_sweep else stored.read_run(folder))
    except (jinja2.UndefinedError, AttributeError, LookupError, TypeError, ValueError) as problem:
        path = folder / ("sweep.json" if is_sweep else "result.json")
        raise stored.InputError(f"{path}: not as beamrig writes it: {problem!r}") from problem


def main(folder: Path, page: Path) -> int:
    try:
        page.write_text(render(folder), encoding="utf-8")
    except (stored.InputError, OSError) as problem:
        print(problem, file=sys.stderr)
        return BAD_INPUT if isinstance(problem, stored.InputError) else UNFIT_HOST
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
