"""What the failed runs have in common that the others lack."""

import statistics

from beamrig.night import figures
from beamrig.night.stored import Night, Run

MOST_TRAITS = 3


def could_have_shown(run: Run, cause: str) -> bool:
    if cause == "slower":
        return any(figures.kind_of(figure).better for figure in run.expected)
    return bool(run.expected) if cause == "changed" else True


def suspect(night: Night, cause: str) -> str:
    """Empty where nothing tells the failed runs from the passed ones."""
    runs = [run for run in night.runs.values() if run.traits and could_have_shown(run, cause)]
    failed, passed = [run for run in runs if run.cause == cause], [run for run in runs if not run.cause]
    if not failed:
        return ""
    shared = [trait for trait in failed[0].traits if all(trait in run.traits for run in failed)]
    chosen: list[str] = []
    alike = passed
    while shared and len(chosen) < MOST_TRAITS:
        counts = {trait: sum(trait in run.traits for run in alike) for trait in shared}
        least = min(counts.values())
        tied = [trait for trait in shared if counts[trait] == least]
        # A further trait that is one of several equally good ones would be a guess.
        if least == len(alike) or (chosen and tied[1:]):
            break
        alike = [run for run in alike if tied[0] in run.traits]
        chosen.append(" or ".join(trait for trait in tied if all(trait in run.traits for run in alike)))
    if not chosen:
        return ""
    return (
        f"{', with '.join(chosen)}: {len(failed)} of {len(failed) + len(alike)} such runs failed, "
        f"and none of the other {len(passed) - len(alike)}"
    )


def pixel_pattern(night: Night) -> str:
    """Of each wrong panel's first wrong pixel: one gain range, one factor or one offset."""
    pixels = [pixel for run in night.runs.values() if run.cause == "wrong data" for pixel in run.wrong_pixels]
    if len(pixels) < 3:
        return ""
    ranges = {pixel["range"] for pixel in pixels}
    clues = []
    if len(ranges) == 1 and min(ranges) >= 0:
        clues.append(f"is in gain range {min(ranges)}")
    elif min(ranges) > 0:
        clues.append("is in a switched gain range")
    pairs = [(pixel["expected"], pixel["found"]) for pixel in pixels]
    energies = [(x, y) for x, y in pairs if isinstance(x, float) and isinstance(y, float) and x]
    for errors, wording in (
        ([100 * (y / x - 1) for x, y in energies], "is mostly off by {:+.2g}%, as from a wrong gain"),
        ([y - x for x, y in energies], "is mostly off by {:+.2g} keV, as from a wrong pedestal"),
    ):
        usual = statistics.median(errors) if errors else 0
        if sum(abs(error - usual) < 0.25 * abs(usual) for error in errors) > 0.6 * len(pixels):
            clues.append(wording.format(usual))
            break
    return f"in {len(pixels)} panels the first wrong one {', and '.join(clues)}" if clues else ""
