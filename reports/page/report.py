"""Draws DIR/report.html, one self-contained page, from DIR/result.json and DIR/sample.h5."""

import base64
import io
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BAD_INPUT = 2
UNFIT_HOST = 4

try:
    import h5py
    import jinja2
    import numpy as np
    from matplotlib import colormaps
    from matplotlib.colors import AsinhNorm, Normalize
    from matplotlib.figure import Figure
    from numpy.typing import NDArray
except ImportError as missing:
    print(
        f"report.html needs h5py, Jinja2, matplotlib and numpy: {missing}. "
        "Install them, or set BEAMRIG_PYTHON to a Python that has them.",
        file=sys.stderr,
    )
    sys.exit(UNFIT_HOST)


class InputError(Exception):
    """A file of the run is missing or malformed."""


@dataclass
class Sample:
    """One panel of one event, as the reference has it and as the file gave it back."""

    event: int
    panel: int
    unit: str
    expected: NDArray[np.float64]
    decoded: NDArray[np.float64]

    @property
    def residual(self) -> NDArray[np.float64]:
        """0 where a NaN or an infinity came back as such, and not finite where one was lost or made."""
        same = (self.expected == self.decoded) | (np.isnan(self.expected) & np.isnan(self.decoded))
        with np.errstate(invalid="ignore"):
            return np.where(same, 0.0, self.decoded - self.expected)


def read_result(path: Path) -> dict[str, Any]:
    try:
        result = json.loads(path.read_bytes())
    except (OSError, ValueError) as problem:
        raise InputError(f"{path}: {problem}") from problem
    if not isinstance(result, dict) or result.get("verdict") not in ("pass", "fail"):
        raise InputError(f"{path}: it has no verdict of pass or fail")
    return result


def read_sample(path: Path) -> Sample:
    try:
        with h5py.File(path, "r") as file:
            unit = file.attrs["unit"]
            sample = Sample(
                event=int(file.attrs["event"]),
                panel=int(file.attrs["panel"]),
                unit=unit.decode() if isinstance(unit, bytes) else str(unit),
                expected=np.asarray(file["expected"], np.float64),
                decoded=np.asarray(file["decoded"], np.float64),
            )
    except (OSError, KeyError, TypeError, ValueError) as problem:
        raise InputError(f"{path}: {problem}") from problem
    if sample.expected.ndim != 2 or sample.expected.shape != sample.decoded.shape or not sample.expected.size:
        raise InputError(f"{path}: /expected and /decoded are not images of one shape")
    return sample


def frame_scale(frame: NDArray[np.float64]) -> Normalize:
    """Linear in the background and logarithmic above it, so that both it and the peaks show."""
    finite = frame[np.isfinite(frame)]
    if not finite.size or finite.min() == finite.max():
        return Normalize()
    low, high = np.percentile(finite, [1, 99.99], method="nearest")
    background = float(np.median(np.abs(finite))) or 1.0
    return AsinhNorm(linear_width=4 * background, vmin=low, vmax=max(high, low + background))


def largest_finite(residual: NDArray[np.float64]) -> float:
    return float(np.abs(residual[np.isfinite(residual)]).max(initial=0))


def draw_sample(sample: Sample) -> str:
    """The frame beside its residual, as a PNG in base64."""
    residual = sample.residual
    reach = largest_finite(residual) or 1.0
    pictures = (
        ("Expected", sample.expected, "viridis", frame_scale(sample.expected)),
        ("Decoded minus expected", residual, "RdBu_r", Normalize(-reach, reach)),
    )
    rows, cols = residual.shape
    figure = Figure(figsize=(11, 1.7 + 5 * min(rows / cols, 1)), dpi=130, layout="constrained")
    for place, (title, pixels, colours, scale) in enumerate(pictures, start=1):
        axes = figure.add_subplot(1, len(pictures), place)
        image = axes.imshow(pixels, cmap=colormaps[colours].with_extremes(bad="magenta"), norm=scale)
        axes.set(title=title, xlabel="column", ylabel="row")
        bar = figure.colorbar(image, location="bottom", aspect=35, format="%g")
        # Evenly spaced along the bar, whatever its scale.
        bar.set_ticks([float(f"{tick:.2g}") for tick in scale.inverse(np.arange(1, 8) / 8)])
        bar.minorticks_off()
        bar.set_label(sample.unit, parse_math=False)
    png = io.BytesIO()
    figure.savefig(png, format="png", metadata={"Software": None})
    return base64.b64encode(png.getvalue()).decode()


def describe_sample(sample: Sample) -> dict[str, Any]:
    return {
        "event": sample.event,
        "panel": sample.panel,
        "unit": sample.unit,
        "largest": largest_finite(sample.residual),
        "unmatched": int(np.count_nonzero(~np.isfinite(sample.residual))),
        "png": draw_sample(sample),
    }


def show(value: object) -> str:
    if value is None:
        return "not measured"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.7g}"
    return str(value)


def render(folder: Path) -> str:
    result_path, sample_path = folder / "result.json", folder / "sample.h5"
    result = read_result(result_path)
    sample = describe_sample(read_sample(sample_path)) if sample_path.exists() else None
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    pages.filters["show"] = show
    try:
        return pages.get_template("report.html.j2").render(result=result, sample=sample)
    except (jinja2.UndefinedError, TypeError) as problem:
        raise InputError(f"{result_path}: not a run's result: {problem}") from problem


def main(folder: Path) -> int:
    try:
        (folder / "report.html").write_text(render(folder), encoding="utf-8")
    except (InputError, OSError) as problem:
        print(problem, file=sys.stderr)
        return BAD_INPUT if isinstance(problem, InputError) else UNFIT_HOST
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
