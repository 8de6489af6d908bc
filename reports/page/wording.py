"""The page's sentences and numbers."""

import math
from dataclasses import dataclass

from stored import Json, Setting, Study

MARKS = {"pass": "✓", "fail": "✗", "too_little_data": "?", "not_applicable": "·", "reported": "·"}

# Fractions that read better in per cent.
SHARES = {
    "mean_intensity_error",
    "miscount_rate",
    "miscount_growth",
    "photon_total_error",
    "photon_histogram_error",
    "peak_recall",
    "peak_precision",
    "weak_peak_recall",
    "weak_peak_precision",
    "peak_intensity_error",
    "rsplit",
    "rsplit_rise",
    "lost_hits",
    "false_keeps",
    "kept_share",
    "g2_rate_error",
}

MINUS = "\N{MINUS SIGN}"
UNITS = {"sigma": "\N{GREEK SMALL LETTER SIGMA}", "pixel": "px"}


@dataclass
class Headline:
    verdict: str  # which mark and colour it takes
    title: str
    sentence: str
    cautions: list[str]


def show(value: object) -> str:
    if value is None:
        return "not measured"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.7g}"
    return str(value)


def number(value: float | None, digits: int = 3) -> str:
    if value is None:
        return "not measured"
    text = f"{value:,.0f}" if 10**digits - 1 <= abs(value) < 1e15 else f"{value + 0:.{digits}g}"
    return text.replace("-", MINUS)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def scale_and_unit(name: str, metric: Json) -> tuple[float, str]:
    if name in SHARES:
        return 100, " %"
    unit = UNITS.get(metric["unit"], metric["unit"])
    return 1, f" {unit}" if unit else ""


def value_text(name: str, metric: Json, with_uncertainty: bool = True) -> str:
    """To the digits that its uncertainty bears, and never so few that it looks equal to its limit."""
    if metric["value"] is None:
        return "no value"
    scale, unit = scale_and_unit(name, metric)
    value, spread = scale * metric["value"], scale * (metric["uncertainty"] or 0)
    digits = 4
    if value and spread:
        digits = min(max(math.floor(math.log10(abs(value))) - math.floor(math.log10(spread)) + 2, 1), 6)
    limits = [scale * metric[side] for side in ("low", "high") if metric[side] is not None]
    while digits < 9 and any(value != at and number(value, digits) == number(at, digits) for at in limits):
        digits += 1
    if spread and with_uncertainty:
        return f"{number(value, digits)} ± {number(spread, 2)}{unit}"
    return number(value, min(digits, 3) if spread else digits) + unit


def limit_text(name: str, metric: Json) -> str:
    scale, unit = scale_and_unit(name, metric)
    low, high = (metric[side] if metric[side] is None else scale * metric[side] for side in ("low", "high"))
    if low is None or high is None:
        return (f"≤ {number(high, 6)}" if low is None else f"≥ {number(low, 6)}") + unit
    if low == -high:
        return f"{'within ± ' if high else ''}{number(high, 6)}{unit}"
    return f"{number(low, 6)} to {number(high, 6)}{unit}"


def remark(name: str, metric: Json) -> str:
    parts = [metric.get("where") if metric["value"] else None, metric.get("reason")]
    low, high = metric["interval"]
    if not metric["uncertainty"] and None not in (low, high) and low != high:
        scale, unit = scale_and_unit(name, metric)
        parts.append(f"could be {number(scale * low)} to {number(scale * high)}{unit}")
    return "; ".join(filter(None, parts))


def left_out(setting: Setting) -> dict[str, list[str]]:
    """The titles of the gates that do not apply, by the reason."""
    reasons: dict[str, list[str]] = {}
    for metric in setting.gates("not_applicable").values():
        reasons.setdefault(metric["reason"], []).append(metric["title"])
    return reasons


def why_absent(setting: Setting, name: str) -> str:
    """For a figure that goes with this metric."""
    if not setting.metrics:
        return "Not measured."
    return f"Not applicable: {setting.metrics.get(name, {}).get('reason') or 'the frames give it no value'}."


def compresses(setting: Setting) -> str:
    return f"a compression ratio of {number(setting.ratio)}"


def passes(setting: Setting) -> str:
    return f"passes {'all ' if len(setting.judged) > 1 else ''}{counted(len(setting.judged), 'gate')}"


def fails(setting: Setting) -> str:
    failed = setting.gates("fail")
    name = next((name for name in ("mean_intensity_error", *failed) if name in failed), None)
    if not name:
        return "fails"
    metric = failed[name]
    return (
        f"fails {len(failed)} of {counted(len(setting.judged), 'gate')} ({metric['title']}: "
        f"{value_text(name, metric, with_uncertainty=False)}, limit {limit_text(name, metric)})"
    )


def wavers(setting: Setting) -> str:
    undecided = len(setting.gates("too_little_data"))
    if not undecided:
        return "has no gate that applies"
    return f"fails no gate, but the frames are too few to decide {undecided} of {len(setting.judged)}"


def run_headline(study: Study) -> Headline:
    setting, result = study.shown, study.result
    if not result["ledger"]:
        return Headline("fail", "FAIL", "The run did not finish, and its files were not checked.", [])
    if setting.failures or (result["verdict"] == "fail" and setting.verdict == "pass"):
        sentence = f"The run with {setting.name} failed its checks, so no setting is recommended."
        return Headline("fail", "FAIL", sentence, [])
    if not study.fidelity:
        sentence = (
            f"With {setting.name}, at {compresses(setting)}, every event is accounted for. "
            "Fidelity was not measured, so no setting is recommended."
        )
        return Headline("pass", "PASS", sentence, [])
    if setting.verdict == "pass":
        sentence = f"For these frames {setting.name} is safe: it {passes(setting)} at {compresses(setting)}."
        return Headline("pass", "PASS", sentence, [])
    failed = setting.verdict == "fail"
    finding = fails(setting) if failed else wavers(setting)
    sentence = f"We cannot recommend {setting.name}: at {compresses(setting)}, it {finding}."
    if result["verdict"] == "fail":
        return Headline(setting.verdict, "FAIL" if failed else "FAIL for too little data", sentence, [])
    caution = "The run passes because its file is correct. Without --limits, the gates do not decide its verdict."
    title = "PASS, but fidelity " + ("is outside its limits" if failed else "is undecided")
    return Headline("too_little_data", title, sentence, [caution])


def sweep_headline(study: Study, sweep: Json) -> Headline:
    best, undecided = study.chosen("recommended"), study.chosen("undecided")
    tried = counted(len(study.settings), "setting")
    broken = [setting.name for setting in study.settings if setting.failures]
    cautions = [f"Wrong data or dead time with {', '.join(broken)}."] if broken else []
    if not sweep["complete"]:
        cautions.append(f"The sweep is incomplete: it ended after {tried} of {sweep['planned_settings']}.")
    if best:
        if undecided:
            cautions.append(f"More events may allow {undecided.name}, at {compresses(undecided)}: it {wavers(undecided)}.")
        sentence = (
            f"We recommend {best.name}: with {compresses(best)}, "
            f"it is the best of {tried} that {passes(best)}."
        )
        if broken or not sweep["complete"]:
            return Headline("too_little_data", "PASS, with reservations", sentence, cautions)
        return Headline("pass", "PASS", sentence, cautions)
    if undecided:
        sentence = (
            f"No setting can be recommended yet: {undecided.name}, at {compresses(undecided)}, "
            f"{wavers(undecided)}."
        )
        return Headline("too_little_data", "TOO LITTLE DATA", sentence, cautions)
    sentence = f"No setting is recommended: of {tried}, even {study.shown.name} {fails(study.shown)}."
    return Headline("fail", "FAIL", sentence, cautions)


def headline(study: Study) -> Headline:
    line = sweep_headline(study, study.sweep) if study.sweep else run_headline(study)
    if skipped := len(study.shown.gates("not_applicable")):
        line.cautions.append(f"Not applicable here, and so not checked: {counted(skipped, 'gate')}.")
    if study.fidelity.get("frames_left_out"):
        measured = counted(study.fidelity["frames"], "frame")
        line.cautions.append(f"Fidelity was measured on the first {measured} only.")
    if study.provenance.get("synthetic") is False and study.provenance.get("constants") == "nominal":
        line.cautions.append("The calibration is nominal, so values in keV may be far from the true ones.")
    return line
