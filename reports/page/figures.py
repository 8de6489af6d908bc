"""The page's figures, as data URLs. Series differ in line or marker as well as in colour."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable
from itertools import cycle
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import AsinhNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from stored import Array, Json, Sample, Setting
from wording import MINUS, number

INK, BLUE, ORANGE, BAND = "#1c2430", "#0b62a4", "#c8500a", "#e3e8ec"
WIDTH = 9.6  # inches, for all, so that their lettering has one size on the page
Q_LABEL = "q (Å⁻¹)"

ORIGINAL: dict[str, Any] = {
    "color": INK,
    "marker": "o",
    "ms": 5,
    "mfc": "none",
    "mew": 0.8,
    "label": "original",
}
DECODED: dict[str, Any] = {"color": ORANGE, "marker": "x", "ms": 4, "ls": "--", "label": "decoded"}
CHANGE: dict[str, Any] = {"color": BLUE, "marker": "o", "ms": 3, "ls": "none", "elinewidth": 0.8}
VERDICTS: dict[str, dict[str, Any]] = {
    "pass": {"marker": "o", "ms": 7},
    "too_little_data": {"marker": "s", "ms": 6, "mfc": "white"},
    "not_judged": {"marker": "D", "ms": 5, "mfc": "white"},
    "fail": {"marker": "x", "ms": 6, "mew": 1.6},
}
CODEC_COLOURS = (BLUE, ORANGE, "#00795c", "#8d4a9e", INK, "#9a7400", "#b0306a")
CODEC_LINES = ("-", "--", ":", "-.", (0, (8, 2)), (0, (5, 1, 1, 1, 1, 1)), (0, (1, 4)), (0, (4, 5)))

# The metric, its scale and its label; and what to take where the frames give it no value.
FIDELITY_AXES = (
    [("mean_intensity_error", 100, "error in mean intensity (%)"), ("bias", 1, "mean error (keV)")],
    [
        ("extra_beam_time", 100, "extra beam time (%)"),
        ("noise_relative_error", 1, "RMS error / pixel noise"),
        ("rmse", 1, "RMS error (keV)"),
    ],
)

Plot = Callable[[Axes, Json, Setting], None]

mpl.rcParams.update(
    {
        "font.size": 9,
        "axes.titlesize": 9.5,
        "axes.titlelocation": "left",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.formatter.useoffset": False,
        "axes.formatter.limits": (-5, 7),
        "figure.constrained_layout.wspace": 0.05,
        "lines.linewidth": 1.1,
        "legend.frameon": False,
        "legend.fontsize": 8.5,
        "svg.hashsalt": "beamrig",  # the same page from the same files
        "text.parse_math": False,  # users' names stay text
    }
)


def column(curve: Json, name: str) -> Array:
    """With NaN for null."""
    return np.array(curve[name], dtype=np.float64)


def has_values(curve: Json | None, name: str) -> bool:
    return bool(curve and np.isfinite(column(curve, name)).any())


def panels(count: int, height: float = 2.9) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(WIDTH, height), layout="constrained")
    return figure, [figure.add_subplot(1, count, place + 1) for place in range(count)]


def data_url(figure: Figure, kind: str = "svg") -> str:
    file = io.BytesIO()
    figure.savefig(
        file, format=kind, dpi=130, metadata={"Date": None} if kind == "svg" else {"Software": None}
    )
    media = "svg+xml" if kind == "svg" else kind
    return f"data:image/{media};base64,{base64.b64encode(file.getvalue()).decode()}"


def logarithmic(axes: Axes, which: str, values: Array) -> None:
    """Where the values allow it and span enough."""
    values = values[np.isfinite(values)]
    if not values.size or values.min() <= 0 or values.max() < 5 * values.min():
        return
    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    axis.set_major_locator(
        LogLocator(subs=(1, 2, 5) if values.max() < 300 * values.min() else (1,), numticks=9)
    )
    axis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
    axis.set_minor_formatter(NullFormatter())


def both_sides(axes: Axes, x: Array, original: Array, decoded: Array, **style: Any) -> None:
    axes.plot(x, original, **ORIGINAL | style)
    axes.plot(x, decoded, **DECODED | style)


def allowed(axes: Axes, metric: Json | None, scale: float = 1) -> None:
    """Shades the range that a gate allows."""
    if not metric or metric["limit"] is None:
        return
    edges = [scale * metric[side] for side in ("low", "high") if metric[side] is not None]
    for edge in edges:
        axes.axhline(edge, color=INK, lw=0.6, ls=(0, (2, 2)), zorder=1)
    axes.axhspan(edges[0], edges[1] if len(edges) > 1 else 0, color=BAND, lw=0, zorder=0, label="allowed")


def plot_settings(axes: Axes, settings: list[Setting], name: str, scale: float, best: Setting | None) -> None:
    codecs = dict.fromkeys(setting.codec for setting in settings)
    for codec, colour, line in zip(codecs, cycle(CODEC_COLOURS), cycle(CODEC_LINES)):
        own = [one for one in settings if one.codec == codec and one.metrics[name]["value"] is not None]
        own.sort(key=lambda one: one.error_bound or one.extra_beam_time or 0)
        points = [(one.ratio or 0, scale * one.metrics[name]["value"]) for one in own]
        axes.plot([x for x, _ in points], [y for _, y in points], color=colour, ls=line, label=codec)
        for one, point in zip(own, points):
            axes.plot([point[0]] * 2, scale * column(one.metrics[name], "interval"), color=colour, lw=0.8)
            axes.plot(*point, color=colour, zorder=3, **VERDICTS[one.verdict])
            if one == best:
                axes.plot(*point, marker="o", ms=14, mfc="none", color=INK)
    allowed(axes, settings[0].metrics[name], scale)
    axes.set_xlabel("compression ratio (raw bytes / file bytes)")
    logarithmic(axes, "x", np.array([one.ratio for one in settings], dtype=np.float64))
    axes.margins(0.12)
    axes.use_sticky_edges = False
    if len(settings) == 1:
        axes.set_xlim(0, 1.5 * (settings[0].ratio or 1))


def label_bounds(axes: Axes, settings: list[Setting], name: str, scale: float) -> None:
    """Where no other label is, and passing settings first. Call it when the scales are final."""
    axes.autoscale_view()
    placed: list[Array] = []
    for one in sorted(settings, key=lambda one: (one.verdict != "pass", -(one.ratio or 0))):
        if one.metrics[name]["value"] is None:
            continue
        point = (one.ratio or 0, scale * one.metrics[name]["value"])
        place = (axes.transScale + axes.transLimits).transform(point)
        if all(np.abs(place - other).max() > 0.07 for other in placed):
            label = f"{one.error_bound:g}" if one.error_bound else one.unbounded
            axes.annotate(label, point, (-5, 7), textcoords="offset points", ha="right", fontsize=7.5)
            placed.append(place)


def widen_near_zero(axes: Axes, metric: Json) -> None:
    """Linear within the limit and logarithmic beyond, where some values are far outside. In per cent."""
    limit = 100 * abs(metric["limit"] or 0)
    if limit and max(map(abs, axes.get_ylim())) > 15 * limit:
        axes.set_yscale("symlog", linthresh=limit, linscale=0.7)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))


def tradeoff(settings: list[Setting], best: Setting | None) -> str | None:
    settings = [one for one in settings if one.ratio and one.metrics]
    known = {name for one in settings for name, metric in one.metrics.items() if metric["value"] is not None}
    bias, noise = (
        next((choice for choice in choices if choice[0] in known), None) for choices in FIDELITY_AXES
    )
    if not bias or not noise:
        return None
    figure, pair = panels(2, 3.5 if len(settings) > 1 else 2.4)
    for axes, title, (name, scale, label) in zip(pair, ("Bias", "Added noise"), (bias, noise)):
        plot_settings(axes, settings, name, scale, best)
        axes.set(title=title, ylabel=label.replace("keV", settings[0].unit))
        if name in ("mean_intensity_error", "extra_beam_time"):
            widen_near_zero(axes, settings[0].metrics[name])
        label_bounds(axes, settings, name, scale)
    keys = {label: key for axes in pair for key, label in zip(*axes.get_legend_handles_labels())}
    for verdict, style in VERDICTS.items():
        if verdict != "not_judged" or any(one.verdict == verdict for one in settings):
            keys[verdict.replace("_", " ")] = Line2D([], [], color=INK, ls="none", **style)
    if best:
        keys["recommended"] = Line2D([], [], color=INK, ls="none", marker="o", ms=12, mfc="none")
    pair[1].legend(keys.values(), keys.keys(), loc="upper left", bbox_to_anchor=(1.02, 1), handlelength=2.8)
    return data_url(figure)


def frame_scale(frame: Array) -> Normalize:
    """Linear in the background and logarithmic above it, so that both it and the peaks show."""
    finite = frame[np.isfinite(frame)]
    if not finite.size or finite.min() == finite.max():
        return Normalize()
    low, high = np.percentile(finite, [1, 99.99], method="nearest")
    background = float(np.median(np.abs(finite))) or 1.0
    return AsinhNorm(linear_width=4 * background, vmin=low, vmax=max(high, low + background))


def frames(sample: Sample) -> str:
    """Both colour scales rise in lightness, so they survive a grey printer."""
    reach = sample.largest or 1.0
    pictures = (
        (
            "Original" if sample.by_rms else "Expected",
            sample.expected,
            "viridis",
            frame_scale(sample.expected),
        ),
        ("Residual", sample.residual, "gray", Normalize(-reach, reach)),
    )
    rows, cols = sample.expected.shape
    figure, pair = panels(2, 1.35 + 4.1 * min(rows / cols, 0.8))
    for axes, (title, pixels, colours, scale) in zip(pair, pictures):
        image = axes.imshow(pixels, cmap=mpl.colormaps[colours].with_extremes(bad="magenta"), norm=scale)
        axes.set(title=title, xlabel="column (pixel)", ylabel="row (pixel)")
        bar = figure.colorbar(image, location="bottom", aspect=45, format="%g", label=sample.unit)
        if isinstance(scale, AsinhNorm):
            bar.set_ticks([float(f"{tick:.2g}") for tick in scale.inverse(np.arange(1, 8) / 8)])
            bar.minorticks_off()
    return data_url(figure, "png")


def by_class(series: str, name: str, title: str) -> Plot:
    def plot(axes: Axes, curve: Json, setting: Setting) -> None:
        level = column(curve, "intensity")
        spread = 300 * column(curve, "uncertainty") if series == "bias" else None
        allowed(axes, setting.metrics[name], 100)
        axes.errorbar(level, 100 * column(curve, series), spread, **CHANGE)
        axes.set(title=title, xlabel=f"intensity ({setting.unit} / pixel)", ylabel="%")
        logarithmic(axes, "x", level)
        axes.use_sticky_edges = False
        axes.margins(0.1)

    return plot


def error_histogram(axes: Axes, curve: Json, setting: Setting) -> None:
    counts, edges = column(curve, "counts"), column(curve, "edges")
    shares = 100 * counts / max(counts.sum() + curve["outside"], 1)
    axes.stairs(shares, edges, fill=True, color="#a9c8e0", ec=BLUE, lw=0.8, label="measured")
    axes.axhline(100 / len(counts), color=INK, ls="--", lw=0.8, label="uniform")
    title = f"Errors ({curve['outside']:,} pixels beyond the bound)"
    axes.set(title=title, xlabel=f"decoded {MINUS} original ({setting.unit})", ylabel="pixels per bin (%)")
    axes.set_ylim(0, 1.3 * max(shares.max(), 100 / len(counts)))
    axes.legend(ncols=2, loc="upper right")


def photon_histogram(axes: Axes, curve: Json, _: Setting) -> None:
    photons, original, decoded = (column(curve, name) for name in ("photons", "original", "decoded"))
    axes.bar(photons - 0.2, 100 * original, 0.38, color="#59636f", label="original")
    axes.bar(photons + 0.2, 100 * decoded, 0.38, fc="white", ec=ORANGE, hatch="////", lw=0.8, label="decoded")
    axes.set_xticks(photons, [*(f"{count:g}" for count in photons[:-1]), f"≥ {photons[-1]:g}"])
    axes.set(title="Photon counts", xlabel="photons in a pixel", ylabel="pixels (%)")
    shares = np.concatenate([original, decoded])
    logarithmic(axes, "y", shares[shares > 0])
    axes.margins(y=0.2)
    axes.legend(ncols=2, loc="upper right")


def intensity(axes: Axes, curve: Json, setting: Setting) -> None:
    original, decoded = column(curve, "original"), column(curve, "decoded")
    both_sides(axes, column(curve, "q"), original, decoded, markevery=3)
    axes.set(title="I(q)", xlabel=Q_LABEL, ylabel=f"mean intensity ({setting.unit} / pixel)")
    logarithmic(axes, "y", np.concatenate([original, decoded]))
    axes.legend()


def intensity_change(axes: Axes, curve: Json, setting: Setting) -> None:
    q, original = column(curve, "q"), column(curve, "original")
    relative = bool((original[np.isfinite(original)] > 0).all())
    scale = 100 / original if relative else np.ones_like(original)
    limit = setting.metrics["iq_error"]["limit"]
    if limit is not None:
        reach = limit * scale * column(curve, "tolerance")
        axes.fill_between(q, -reach, reach, fc=BAND, ec=INK, lw=0.6, ls=":", label="allowed")
    spread = 3 * scale * column(curve, "uncertainty")
    axes.errorbar(q, scale * column(curve, "difference"), spread, label="measured", **CHANGE)
    unit = "% of I(q)" if relative else f"{setting.unit} / pixel"
    axes.set(title="Its difference", xlabel=Q_LABEL, ylabel=f"decoded {MINUS} original ({unit})")
    axes.margins(y=0.25)
    axes.legend(ncols=2, loc="upper right")


def survival(axes: Axes, curve: Json, _: Setting) -> None:
    averaged, rms = column(curve, "frames"), column(curve, "rms")
    averaged, rms = averaged[np.isfinite(rms)], rms[np.isfinite(rms)]
    axes.plot(averaged, rms, label="measured", color=BLUE, marker="o", ms=4, ls="none")
    axes.plot(averaged, rms[0] / np.sqrt(averaged), color=INK, ls=":", label="without bias")
    if curve["a"] is not None and curve["b"] is not None:
        axes.plot(averaged, np.sqrt(curve["a"] ** 2 / averaged + curve["b"] ** 2), color=BLUE, label="fit")
    axes.set(title="What survives averaging", xlabel="frames averaged")
    axes.set_ylabel("RMS change of I(q)\n(standard errors of one frame)")
    logarithmic(axes, "x", averaged)
    logarithmic(axes, "y", np.append(rms, rms[0] / np.sqrt(averaged)))
    axes.legend()


def pump_difference(axes: Axes, curve: Json, _: Setting) -> None:
    q, original, spread = (column(curve, name) for name in ("q", "original", "standard_error"))
    axes.fill_between(
        q, 100 * (original - spread), 100 * (original + spread), fc=BAND, label="standard error"
    )
    both_sides(axes, q, 100 * original, 100 * column(curve, "decoded"), markevery=3)
    axes.set(title="Pump-probe difference", xlabel=Q_LABEL, ylabel=f"pumped / unpumped {MINUS} 1 (%)")
    axes.margins(y=0.25)
    axes.legend(ncols=3, loc="upper right", columnspacing=1)


def peak_error(axes: Axes, curve: Json, setting: Setting) -> None:
    strength = column(curve, "intensity")
    allowed(axes, setting.metrics["peak_intensity_error"], 100)
    axes.errorbar(
        strength, 100 * column(curve, "error"), 300 * column(curve, "uncertainty"), label="measured", **CHANGE
    )
    axes.set(title=f"{np.nansum(column(curve, 'peaks')):,.0f} peaks, by decile of intensity")
    axes.set(xlabel=f"mean integrated intensity ({setting.unit})", ylabel="error in intensity (%)")
    logarithmic(axes, "x", strength)
    axes.use_sticky_edges = False
    axes.margins(y=0.3)
    axes.legend(ncols=2, loc="upper right")


def by_shell(name: str, title: str, label: str, scale: float = 1) -> Plot:
    def plot(axes: Axes, curve: Json, _: Setting) -> None:
        original, decoded = (scale * column(curve, f"{name}_{side}") for side in ("original", "decoded"))
        both_sides(axes, column(curve, "resolution"), original, decoded)
        axes.set(title=title, xlabel="1/d (Å⁻¹)", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.legend()

    return plot


def contrast(axes: Axes, curve: Json, _: Setting) -> None:
    both_sides(axes, *(column(curve, name) for name in ("q", "original", "decoded")))
    axes.set(title="Speckle contrast", xlabel=Q_LABEL, ylabel="contrast β")
    axes.legend()


def g2(axes: Axes, curve: Json, _: Setting) -> None:
    original, decoded = (
        np.ma.masked_invalid(column(curve, side)).mean(axis=0) for side in ("original", "decoded")
    )
    both_sides(axes, column(curve, "lag"), original, decoded)
    axes.set(title="Time correlation, mean of the bands of q", xlabel="lag (events)", ylabel="g₂")
    axes.legend()


def ring_correlation(axes: Axes, curve: Json, setting: Setting) -> None:
    axes.plot(
        column(curve, "frequency"),
        column(curve, "correlation"),
        color=BLUE,
        marker="o",
        ms=3,
        label="measured",
    )
    if (least := setting.metrics["frc"]["low"]) is not None:
        axes.axhline(least, color=INK, lw=0.8, ls="--", label="lowest allowed")
    axes.set(
        title="Fourier ring correlation, decoded with original",
        xlabel="spatial frequency (1 / pixel)",
        ylabel="correlation",
    )
    axes.legend()


def autocorrelation(axes: Axes, curve: Json, setting: Setting) -> None:
    allowed(axes, setting.metrics["autocorrelation_rows"])
    for name, label, marker, colour in (
        ("rows", "along rows", "o", BLUE),
        ("columns", "along columns", "s", ORANGE),
        ("time", "in time", "^", INK),
    ):
        axes.plot(
            column(curve, "lag"),
            column(curve, name),
            marker=marker,
            ms=4,
            mfc="none",
            color=colour,
            label=label,
        )
    axes.set(title="Autocorrelation of the errors", xlabel="lag (pixels or events)", ylabel="correlation")
    axes.use_sticky_edges = False
    axes.margins(y=0.4)
    axes.legend(ncols=2, loc="upper right")


def lost_hits(label: str) -> Plot:
    def plot(axes: Axes, curve: Json, _: Setting) -> None:
        places = np.arange(len(curve["from"]))
        axes.bar(places, column(curve, "hits"), color="#a9c8e0", label="all")
        axes.bar(places, column(curve, "lost"), fc="white", ec=ORANGE, hatch="////", label="vetoed")
        axes.set_xticks(places, [f"≥ {number(edge)}" for edge in curve["from"]])
        axes.set(xlabel=label, ylabel="hits (events)")
        axes.legend()

    return plot


# Each figure's plots: the curve, the array in it that must hold a value, and how to draw it.
FIGURES: dict[str, list[tuple[str, str, Plot]]] = {
    "classes": [
        ("classes", "extra_beam_time", by_class("extra_beam_time", "extra_beam_time", "Extra beam time")),
        ("classes", "bias", by_class("bias", "intensity_bias", "Bias of the intensity")),
        ("classes", "signal_error", by_class("signal_error", "signal_error", "Error in a small signal")),
    ],
    "histograms": [
        ("error_histogram", "counts", error_histogram),
        ("photon_histogram", "original", photon_histogram),
    ],
    "iq": [("iq", "original", intensity), ("iq", "difference", intensity_change)],
    "averages": [("survival", "rms", survival), ("difference", "original", pump_difference)],
    "peaks": [("peak_intensity", "error", peak_error)],
    "shells": [
        ("shells", "rsplit_original", by_shell("rsplit", "Rsplit", "Rsplit (%)", 100)),
        ("shells", "cc_half_original", by_shell("cc_half", "CC½", "correlation of the half sets")),
        ("shells", "i_over_sigma_original", by_shell("i_over_sigma", "Signal to noise", "mean I / sigma")),
    ],
    "speckle": [("contrast", "original", contrast), ("g2", "original", g2)],
    "texture": [("frc", "correlation", ring_correlation), ("autocorrelation", "rows", autocorrelation)],
    "veto": [
        ("veto_by_spots", "hits", lost_hits("spots in the shot")),
        ("veto_by_pulse", "hits", lost_hits("pulse energy / mean")),
    ],
}


def of_curves(curves: Json, setting: Setting) -> dict[str, str | None]:
    """None for a figure that has nothing to show."""
    drawn: dict[str, str | None] = dict.fromkeys(FIGURES)
    for name, plots in FIGURES.items():
        ready = [
            (curves[curve], plot) for curve, needed, plot in plots if has_values(curves.get(curve), needed)
        ]
        if not ready:
            continue
        figure, places = panels(len(ready), 2.7)
        for axes, (curve, plot) in zip(places, ready):
            plot(axes, curve, setting)
        drawn[name] = data_url(figure)
    return drawn
