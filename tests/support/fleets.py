"""Folders of made-up nights, since a year of real ones would take a year."""

import json
import random
import re
import time

from rig import beamrig

DAY = 86400
HOST = {"beamrig": "0.2.0 (aaaa)", "driver": "550.54", "cores": "8"}
# As many tests as the suite has, in groups like its own.
GROUPS = {
    "smoke": 14,
    "self_test": 4,
    "known_bytes": 12,
    "nightly": 17,
    "card": 6,
    "served_card": 5,
    "pairs": 40,
}
WHOLE_SUITE = [f"{name}[case{number}]" for name, count in GROUPS.items() for number in range(count)]
WHOLE_SUITE += ["counters", "fed_card", *(f"rate[case{number}]" for number in range(10))]


def store(
    nights, node, days_ago, tests="abc", failed=(), skipped=(), rate=1000, ratio=4, inputs=None, **more
):
    """A night that began an hour and that many days ago. Tests called rate[...] are timed."""
    began = time.gmtime(time.time() - 3600 - days_ago * DAY)
    folder = nights / (time.strftime("%Y-%m-%dT%H%M%S-", began) + re.sub(r"[^\w.-]", "-", node))
    outcomes, runs = {}, {}
    for test in tests:
        outcomes[test] = {"verdict": "skip", "cause": "no card", "message": "give one"}
        if test in skipped:
            continue
        figures, held = {"ratio": [ratio], "rmse": [0.5]}, {"ratio": (4, 0.004), "rmse": (0.5, 0.0005)}
        if test.startswith("rate"):
            figures["rate"], held["rate"] = [rate], (1000, 80)
        expected = {name: {"value": value, "tolerance": width} for name, (value, width) in held.items()}
        runs[test] = {
            "options": {"events": "4"},
            "figures": figures,
            "expected": expected,
            "inputs": inputs or {},
        }
        outcomes[test] = {"verdict": "pass"}
        if test in failed:
            cause = runs[test]["cause"] = "slower" if test.startswith("rate") else "wrong data"
            outcomes[test] = {"verdict": "fail", "cause": cause, "message": "it went wrong"}
    night = {"format": "beamrig night", "format_version": 2, "node": node, "complete": True, "host": HOST}
    night |= {"started": time.strftime("%Y-%m-%d %H:%M:%S UTC", began), "selection": "beamrig.suite"}
    night["verdict"] = "fail" if failed or more.get("complete") is False else "pass"
    folder.mkdir(parents=True)
    (folder / "night.json").write_text(json.dumps(night | {"tests": outcomes, "runs": runs} | more))
    (folder / "summary.txt").write_text(night["verdict"])
    return folder


def started(folder):
    return json.loads((folder / "night.json").read_text())["started"]


def listed(nights, *words, status):
    """What `nights list` says of each node."""
    text = beamrig("nights", "list", *words, nights=nights, status=status).stdout
    return dict(re.findall(r"^(\S+) +([A-Z]+\b.*(?:\n .*)*)", text, re.MULTILINE))


def twenty_nodes(nights, whole):
    """gpu1 has 400 nights, with a step of -6% 200 nights ago and one of -20% 3 nights ago. The others have as
    many if `whole`, and only then is each night of the whole suite. Gives gpu1's first red night."""
    noise, first_red = random.Random(1), None
    for number in range(1, 21):
        for back in reversed(range(400 if whole or number == 1 else 2)):
            tests = WHOLE_SUITE if whole or back < {1: 4, 7: 2}.get(number, 1) else ["rate[case0]"]
            night = {"tests": tests, "skipped": WHOLE_SUITE[47:53], "rate": noise.gauss(1000, 6)}
            if number == 1 and back < 200:
                night |= {"rate": noise.gauss(940, 6), "host": HOST | {"beamrig": "0.2.0 (bbbb)"}}
            if number == 1 and back < 3:
                night |= {"rate": noise.gauss(752, 6), "failed": WHOLE_SUITE[-10:]}
                night["host"] |= {"driver": "560.28"}
            if number == 7 and back < 1:
                night |= {"failed": ["smoke[case3]", "pairs[case9]"], "inputs": {"plug-in site.so": "2"}}
            night.setdefault("inputs", {"plug-in site.so": "1"})
            folder = store(nights, f"gpu{number}", back + (60 if number == 12 else 0), **night)
            first_red = folder if (number, back) == (1, 2) else first_red
    store(nights, "gpu4", -0.01, ["counters"], selection="-k counters", inputs={"plug-in site.so": "1"})
    store(
        nights, "gpu16", -0.01, WHOLE_SUITE[:30], complete=False, problems=["it has not ended: it was killed"]
    )
    return first_red
