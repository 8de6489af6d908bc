"""Options as beamrig itself reads them, and what a run's result says of them."""

import json
from pathlib import Path

from beamrig.night.files import InputError
from beamrig.night.stored import Json
from beamrig.testing.host import last_word, run_beamrig

Options = dict[str, str]


def flags(**options: object) -> list[str]:
    """error_bound=3 becomes --error-bound=3, force=True becomes --force, and a list repeats its flag."""
    return [
        "--" + name.replace("_", "-") + ("" if value is True else f"={value}")
        for name, values in options.items()
        for value in (values if isinstance(values, (list, tuple)) else [values])
        if value is not None and value is not False
    ]


def given(words: list[str]) -> Options:
    """What a scenario and flags set, in one spelling."""
    # Only `run` takes this flag, and it alone knows what a description allows.
    pipelines = [word for word in words if word.startswith("--pipeline=")]
    done = run_beamrig("scenario", *(word for word in words if word not in pipelines))
    if done.returncode:
        raise InputError(last_word(done))
    options: Options = json.loads(done.stdout)
    return options | ({"pipeline": pipelines[-1].partition("=")[2]} if pipelines else {})


def locate_pipeline(named: str, here: Path) -> str:
    """A built-in name stays, and a description's path then holds from any folder."""
    return str(here / named) if {".", "/"} & set(named) else named


def portable(options: Options) -> Options:
    """With files by their names alone, so that a baseline outlasts a move or an upgrade."""
    return {key: Path(text).name if "/" in text and key != "card" else text for key, text in options.items()}


def is_paced(options: Options) -> bool:
    return options.get("rate", "lockstep") != "lockstep"


def is_timed(options: Options) -> bool:
    at_full_speed = options.get("sink") in ("hash", "check") and "duration" in options
    return "fault" not in options and (at_full_speed or is_paced(options))


def traits(options: Options, result: Json) -> list[str]:
    """The parts of the product that a run went through, the likelier suspects first."""
    rate, origin = result["rate"], result["provenance"]
    triggered = origin["trigger"] != "none"
    parts = [
        (triggered or (result.get("checked") or {}).get("unit") != "raw word") and "calibration",
        "pipeline" in origin and f"pipeline {origin['pipeline']}",
        f"codec {origin['codec']}",
        f"trigger {origin['trigger']}",
        options.get("common-mode", "off") != "off" and "common mode",
        *sorted({f"fault {fault['kind']}" for fault in result.get("faults") or []}),
        f"link {rate['link']}",
        f"detector {origin['detector']}",
        f"sink {rate['sink']}",
        f"card {rate['card']}",
        rate["ranks"] > 1 and "MPI",
        "backend" in rate and f"backend {rate['backend']}",
    ]
    return [part for part in parts if part]
