"""The figures of a run that a baseline holds, and how far each may move."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from beamrig.night.stored import WIDEST_RATE_TOLERANCE, Expected, Json

SPREADS = 4
MAD_TO_SIGMA = 1.4826
# Sums of many floats may differ in their last digits with the number of threads.
ROUNDING = 1e-9


@dataclass(frozen=True)
class Kind:
    group: str
    unit: str
    floor: float  # the least tolerance, as a share of the value
    better: int  # 1: higher, -1: lower, 0: the seed fixes it, so that any change counts


KINDS = {
    "rate": Kind("Rate", " GB/s", 0.08, 1),
    "latency_p50": Kind("Latency", " ms", 0.5, -1),
    "latency_p99": Kind("Latency", " ms", 2, -1),
    "ratio": Kind("Ratio", "", 0.001, 0),
}
FIDELITY = Kind("Fidelity", "", 0.001, 0)


def kind_of(figure: str) -> Kind:
    return KINDS.get(figure, FIDELITY)


def of_result(result: Json, timed: bool) -> dict[str, float]:
    rate = result["rate"]
    found = {"ratio": result["ratio"]}
    if timed and rate["time"] == "real":
        found |= {name: rate.get(f"{name}_ms") for name in ("latency_p50", "latency_p99")}
    elif timed:
        found["rate"] = rate.get("steady_gb_s")
    for name, metric in result.get("metrics", {}).items():
        if name not in KINDS and (metric["limit"] is not None or name == "rmse"):
            found[name] = metric["value"]
    return {name: value for name, value in found.items() if value is not None}


def best(figure: str, samples: list[float]) -> float:
    """A busy host only ever makes a run slower, so the best measurement says most about the product."""
    return max(samples, key=lambda value: kind_of(figure).better * value)


def expect(figure: str, samples: list[float]) -> Expected:
    """From the median and its absolute deviation, which one disturbed measurement does not widen."""
    value = statistics.median(samples)
    spread = MAD_TO_SIGMA * statistics.median(abs(sample - value) for sample in samples)
    tolerance = max(SPREADS * spread, kind_of(figure).floor * abs(value), ROUNDING)
    if figure == "rate":
        tolerance = min(tolerance, WIDEST_RATE_TOLERANCE * value)
    return Expected(value, tolerance, spread, len(samples))


def is_noisy(figure: str, expected: Expected) -> bool:
    """Then the tolerance is narrower than the scatter asks for, and a sound build may fail it."""
    return figure == "rate" and SPREADS * expected.spread > WIDEST_RATE_TOLERANCE * expected.value


def judge(figure: str, value: float, expected: Expected) -> str:
    """One of same, better, slower and changed."""
    if abs(value - expected.value) <= expected.tolerance:
        return "same"
    if not kind_of(figure).better:
        return "changed"
    return "better" if kind_of(figure).better * (value - expected.value) > 0 else "slower"


def show(figure: str, value: float) -> str:
    return (f"{value:.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}") + kind_of(figure).unit


def show_tolerance(figure: str, expected: Expected) -> str:
    if not expected.value:
        return show(figure, expected.tolerance)
    return f"{100 * expected.tolerance / abs(expected.value):.3g}%"


def change(figure: str, value: float, expected: Expected) -> str:
    share = f"{100 * (value - expected.value) / abs(expected.value):+.3g}%, " if expected.value else ""
    return (
        f"{figure} {show(figure, expected.value)} -> {show(figure, value)} "
        f"({share}tolerance {show_tolerance(figure, expected)})"
    )


def compare(held: dict[str, Expected], measured: dict[str, list[float]]) -> Iterator[tuple[str, str, str]]:
    """Yields the name, the verdict and the wording of each figure that is not the same."""
    for figure, expected in held.items():
        if figure not in measured:
            yield figure, "changed", f"{figure} is no longer measured"
            continue
        value = best(figure, measured[figure])
        if (verdict := judge(figure, value, expected)) != "same":
            yield figure, verdict, change(figure, value, expected)
