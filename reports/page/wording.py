"""The page's sentences and numbers."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from pathlib import PurePath

from stored import Json, Setting, Study

MARKS = {
    "pass": "✓",
    "fail": "✗",
    "too_little_data": "?",
    "not_judged": "!",
    "not_applicable": "·",
    "reported": "·",
}

# Fractions that read better in per cent.
SHARES = {
    "extra_beam_time",
    "intensity_bias",
    "signal_error",
    "weak_spot_error",
    "pixel_bias",
    "pixel_signal_loss",
    "detail_loss",
    "pixel_variance_growth",
    "iq_shot_variance",
    "shot_change_loss",
    "droplet_miscount",
    "droplet_total_error",
    "lost_events",
    "lost_crystals",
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

TECHNIQUES = {
    "dark": "dark runs",
    "general": "frames of any technique",
    "sfx": "serial crystallography",
    "saxs": "solution scattering",
    "speckle": "photon correlation",
    "droplets": "droplet counting",
    "imaging": "imaging",
}

NOTABLE_OVERHEAD = 1.05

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


def with_spread(value: float, spread: float) -> str:
    """Both to the second digit of the uncertainty, or the seventh of the value."""
    size = math.floor(math.log10(max(abs(value), spread)))
    last = max(math.floor(math.log10(spread)) - 1, size - 6)
    power = size if size < -4 else 0
    pair = " ± ".join(f"{part / 10**power:,.{max(power - last, 0)}f}" for part in (value, spread))
    return (f"({pair})e{power}" if power else pair).replace("-", MINUS)


def value_text(name: str, metric: Json, with_uncertainty: bool = True) -> str:
    if metric["value"] is None:
        return "no value"
    scale, unit = scale_and_unit(name, metric)
    value, spread = scale * metric["value"], scale * (metric["uncertainty"] or 0)
    if spread and with_uncertainty:
        return with_spread(value, spread) + unit
    # A value that fails by little must not look equal to its limit.
    limits = [scale * metric[side] for side in ("low", "high") if metric[side] is not None]
    digits = 3 if spread else 4
    while (
        metric["verdict"] == "fail"
        and digits < 9
        and number(value, digits) in map(number, limits, [digits] * 2)
    ):
        digits += 1
    return number(value, digits) + unit


def limit_text(name: str, metric: Json) -> str:
    scale, unit = scale_and_unit(name, metric)
    low, high = (metric[side] if metric[side] is None else scale * metric[side] for side in ("low", "high"))
    if high == 0 and not low:
        return f"0{unit}"
    if low is None or high is None:
        return (f"≤ {number(high, 6)}" if low is None else f"≥ {number(low, 6)}") + unit
    if low == -high:
        return f"within ± {number(high, 6)}{unit}"
    return f"{number(low, 6)} to {number(high, 6)}{unit}"


def quoted(metric: Json) -> str:
    return f"“{metric['title']}”"


def remark(name: str, setting: Setting) -> str:
    metric = setting.metrics[name]
    titles = {key: quoted(other) for key, other in setting.metrics.items()}
    reason = re.sub(r"\w+_\w+", lambda word: titles.get(word[0], word[0]), metric.get("reason", ""))
    parts = [f"worst: {metric['where']}" if metric["value"] and "where" in metric else "", reason]
    if needed := metric.get("events_needed"):
        parts.append(f"about {counted(needed, 'event')} are needed")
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


def technique(fidelity: Json) -> str:
    """A user's own limits are named with the default set that they extend."""
    name = fidelity.get("limits") or ""
    if name in TECHNIQUES:
        return TECHNIQUES[name]
    bases = [PurePath(path).stem for path in fidelity.get("limits_files", [])[1:]]
    known = [TECHNIQUES[base] for base in bases if base in TECHNIQUES]
    return f"{known[0]}, as {PurePath(name).name} has it" if known else f"the limits of {PurePath(name).name}"


def cost(setting: Setting) -> str:
    """Weighs the ratio against the beam time."""
    metric = setting.metrics.get("extra_beam_time")
    if not metric or metric["value"] is None:
        return ""
    if metric["value"] <= 0:
        return "It adds no variance, and so costs no beam time."
    share = value_text("extra_beam_time", metric, with_uncertainty=False)
    return f"It costs {share} more beam time where it costs most, in {metric['where']}."


def certificate(setting: Setting) -> str:
    return f"As for longer runs, {setting.certificate}." if setting.certificate else ""


def why_absent(setting: Setting, name: str) -> str:
    """For a figure that goes with this metric."""
    if not setting.metrics:
        return "Not measured."
    if name not in setting.metrics:
        return "Not measured, since no gate needs it."
    return f"Not applicable: {setting.metrics[name].get('reason') or 'the frames give it no value'}."


def obstacle(setting: Setting) -> str:
    """The first thing that keeps it from passing."""
    if setting.failures:
        return str(setting.failures[0].get("message", ""))
    gates = list((setting.failed or setting.gates("not_judged") or setting.gates("too_little_data")).values())
    return "".join(gate["title"] for gate in gates[:1]) + (
        f", and {len(gates) - 1} more" if gates[1:] else ""
    )


def compresses(setting: Setting) -> str:
    return f"a compression ratio of {number(setting.ratio)}" if setting.ratio else "an unknown ratio"


def passes(setting: Setting) -> str:
    return f"passes {'all ' if len(setting.judged) > 1 else ''}{counted(len(setting.judged), 'gate')}"


def fails(setting: Setting) -> str:
    if not setting.failed:
        return "fails its checks"
    name, metric = next(iter(setting.failed.items()))
    return (
        f"fails {len(setting.failed)} of {counted(len(setting.judged), 'gate')}. {quoted(metric)} is "
        f"{value_text(name, metric, with_uncertainty=False)} and must be {limit_text(name, metric)}"
    )


def wavers(setting: Setting) -> str:
    if unjudged := list(setting.gates("not_judged").values()):
        return f"fails no gate, but {quoted(unjudged[0])} was not judged, since {unjudged[0]['reason']}"
    undecided = len(setting.gates("too_little_data"))
    if not undecided:
        return "has no gate that applies"
    needed = f"; about {counted(setting.events_needed, 'event')} are needed" if setting.events_needed else ""
    return f"fails no gate, but the frames are too few to decide {undecided} of {len(setting.judged)}{needed}"


def run_headline(study: Study) -> Headline:
    setting, result = study.shown, study.result
    if not study.finished:
        return Headline("fail", "FAIL", "The run did not finish, and its files were not checked.", [])
    if setting.failures or (result["verdict"] == "fail" and setting.verdict == "pass"):
        sentence = f"The {study.kind} with {setting.name} failed its checks, so no setting is recommended."
        return Headline("fail", "FAIL", sentence, [])
    if study.kind == "run" and result["verdict"] == "pass" and not result["checked"]["decoded"]:
        sentence = "Every event was vetoed, so only decisions were checked, and no setting is recommended."
        return Headline("pass", "PASS, but no pixel was compared", sentence, [])
    if not study.fidelity:
        sentence = (
            f"With {setting.name}, at {compresses(setting)}, every event is accounted for. "
            "Fidelity was not measured, so no setting is recommended."
        )
        lossy = setting.error_bound or result.get("max_error")
        return Headline("pass", "PASS, but fidelity was not measured" if lossy else "PASS", sentence, [])
    if setting.verdict == "pass":
        sentence = (
            f"We recommend {setting.name} for these data: it {passes(setting)} at {compresses(setting)}."
        )
        return Headline("pass", "PASS", sentence, [])
    failed = setting.verdict == "fail"
    finding = fails(setting) if failed else wavers(setting)
    sentence = f"We cannot recommend {setting.name}: at {compresses(setting)}, it {finding}."
    unjudged = setting.verdict == "not_judged"
    if result["verdict"] == "fail":
        doubt = "FAIL: not judged" if unjudged else "FAIL for too little data"
        return Headline(setting.verdict, "FAIL" if failed else doubt, sentence, [])
    caution = (
        "The run passes because its file is correct. Without --limits, the gates do not decide its verdict."
    )
    title = "PASS, but fidelity " + (
        "is outside its limits" if failed else "was not judged" if unjudged else "is undecided"
    )
    return Headline("too_little_data", title, sentence, [caution])


def sweep_headline(study: Study, sweep: Json) -> Headline:
    best, undecided = study.chosen("recommended"), study.chosen("undecided")
    tried = counted(len(study.settings), "setting")
    broken = [setting.name for setting in study.settings if setting.failures]
    cautions = [f"Wrong data or dead time with {', '.join(broken)}."] if broken else []
    if not sweep["complete"]:
        planned = f" of {sweep['planned_settings']}" if sweep["planned_settings"] else ""
        cautions.append(f"The sweep ended after {tried}{planned}.")
    if best:
        if undecided:
            cautions.append(
                f"More events may allow {undecided.name}, at {compresses(undecided)}: it {wavers(undecided)}."
            )
        sentence = (
            f"We recommend {best.name}: it {passes(best)} at {compresses(best)}, "
            f"the highest that passes among {tried}."
        )
        verdict = "pass"
    elif undecided:
        sentence = f"No setting can be recommended yet: {undecided.name}, at {compresses(undecided)}, "
        sentence += f"{wavers(undecided)}."
        verdict = "too_little_data"
    elif study.shown.verdict == "not_judged":
        sentence = f"No setting can be recommended: {study.shown.name} {wavers(study.shown)}."
        verdict = "not_judged"
    else:
        sentence = f"No setting is recommended: of {tried}, even {study.shown.name} {fails(study.shown)}."
        verdict = "fail"
    if broken:
        return Headline("fail", f"FAIL: faults in {counted(len(broken), 'setting')}", sentence, cautions)
    if not sweep["complete"]:
        return Headline("too_little_data", "INCOMPLETE", sentence, cautions)
    return Headline(verdict, verdict.replace("_", " ").upper(), sentence, cautions)


def headline(study: Study) -> Headline:
    line = sweep_headline(study, study.sweep) if study.sweep else run_headline(study)
    for verdict, opening in (
        ("not_judged", "Not judged"),
        ("not_applicable", "Not applicable, and so not checked"),
    ):
        if gates := study.shown.gates(verdict):
            line.cautions.append(f"{opening}: {', '.join(map(quoted, gates.values()))}.")
    if stage := (study.result.get("checked") or {}).get("stage"):
        line.cautions.append(f"The file was checked against the reference of the stage {stage}.")
    if (study.result.get("event_ratio") or 0) > NOTABLE_OVERHEAD * (study.shown.ratio or math.inf):
        longer = number(study.result["event_ratio"])
        line.cautions.append(f"The ratio counts the file's headers. A long run would approach {longer}.")
    if study.fidelity.get("frames_left_out"):
        measured = counted(study.fidelity["frames"], "frame")
        line.cautions.append(f"Fidelity was measured on the first {measured} only.")
    if sample := study.fidelity.get("sample_frames"):
        line.cautions.append(
            f"Every gate saw all frames. Metrics without a GPU kernel, such as SSIM, saw the first {sample}."
        )
    if replay := study.result.get("replay") or study.result.get("comparison"):
        line.cautions += replay.get("cautions", [])
    elif study.provenance.get("synthetic") is False and study.provenance.get("constants") == "nominal":
        line.cautions.append("The calibration is nominal, so values in keV may be far from the true ones.")
    return line
