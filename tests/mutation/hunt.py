"""Runs the nightly suite on each mutant that plant.py left in FOLDER, up to its first red test.

It exits with 1 if a mutant changes the files and stays green, or survives and has no line in harmless.txt.
A second call goes on where the first stopped. CUDA's mutants need only FOLDER/clean and FOLDER/mutants, so a
node without a compiler can hunt those.
"""

import argparse
import collections
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent


def night(prefix, words, **variables):
    with tempfile.TemporaryDirectory() as scratch:
        environment = (
            os.environ
            | variables
            | {
                "PYTHONPATH": f"{prefix}/share/beamrig/python:{HERE}",
                "BEAMRIG_PREFIX": str(prefix),
                "BEAMRIG_LOCKS": scratch,
                "TMPDIR": scratch,
                # The tests' stand-in for cuFile lets its scenario run on any host.
                "LD_LIBRARY_PATH": f"{prefix}/tests:{prefix}/lib:{os.environ.get('LD_LIBRARY_PATH', '')}",
            }
        )
        # Timed runs would turn red on a busy host, with or without a fault.
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-p",
            "selection",
            "--pyargs",
            "beamrig.suite",
            "-m",
            "not rate",
        ]
        done = subprocess.run(
            [*command, "-q", *words],
            cwd=scratch,
            env=environment,
            capture_output=True,
            text=True,
            check=False,
        )
        records = list(Path(scratch).glob("beamrig-nights/2*/night.json"))
        if not records:
            sys.exit(done.stdout + done.stderr)
        return json.loads(records[0].read_text())


def hashes(record, test):
    return [
        run["files"]
        for name, run in record["runs"].items()
        if name == test or name.rpartition("+")[0] == test
    ]


class Hunt:
    def __init__(self, asked):
        self.folder, self.asked = asked.folder.resolve(), asked
        self.counts = self.folder / "counts"
        self.has_counts = (self.folder / "users.json").exists()
        self.words = [] if self.has_counts else ["--require=gpu"]
        stored = self.folder / "clean.json"
        if not stored.exists():
            shutil.rmtree(self.counts, ignore_errors=True)
            prefix = self.folder / ("tree/covered" if self.has_counts else "clean")
            record = night(prefix, [*self.words, "-k", asked.only], MUTATION_COUNTS=str(self.counts))
            if red := {name: test for name, test in record["tests"].items() if test["verdict"] == "fail"}:
                sys.exit(f"the night is red without any mutant: {red}")
            stored.write_text(json.dumps(record))
        self.clean = json.loads(stored.read_text())
        self.seconds = {
            name: test["seconds"] for name, test in self.clean["tests"].items() if test["verdict"] == "pass"
        }

    def executed(self, source, test):
        """For each line of `source` that has code, whether the test executes it."""
        lines = collections.defaultdict(bool)
        for name in json.loads((self.folder / "users.json").read_text())[source]:
            notes = (self.folder / "tree" / name.replace("build/", "covered/", 1)).with_suffix(".gcno")
            copy = self.counts / test / notes.relative_to("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(notes, copy)
            report = subprocess.run(
                ["gcov", "--json-format", "--stdout", copy], capture_output=True, check=True
            )
            for file in json.loads(report.stdout)["files"]:
                for line in file["lines"] if file["file"].removeprefix("./") == source else []:
                    lines[line["line_number"]] |= line["count"] > 0
        return lines

    def tests_for(self, mutant):
        """Those that reach the line: the smoke set, then those that take another way through its file than
        any cheaper one, and then the rest."""
        order = sorted(
            self.seconds, key=lambda name: (not name.startswith(("smoke", "self_test")), self.seconds[name])
        )
        if not self.has_counts:
            return order
        source = (self.folder / "tree" / mutant["file"]).read_text().splitlines()
        ways, repeats = {}, []
        for test in order:
            lines, line = self.executed(mutant["file"], test), mutant["line"]
            while line not in lines and line > 1 and not source[line - 2].endswith((";", "{", "}", "*/")):
                line -= 1
            if lines[line] if line in lines else any(lines.values()) or not lines:
                way = frozenset(number for number in lines if lines[number])
                if ways.setdefault(way, test) != test:
                    repeats.append(test)
        return [*ways.values(), *repeats]

    def judge(self, place):
        mutant = json.loads((place / "mutant.json").read_text())
        reaching, tests, spent = self.tests_for(mutant), [], 0
        for test in reaching:
            if spent < self.asked.budget:
                tests.append(test)
                spent += self.seconds[test]
        result = {"red": "", "reaching": len(reaching), "tried": len(tests), "changed": []}
        if tests:
            with tempfile.TemporaryDirectory(dir=self.folder) as prefix:
                shutil.copytree(self.folder / "clean", prefix, True, dirs_exist_ok=True)
                shutil.copytree(place, prefix, dirs_exist_ok=True)
                limit = max(self.asked.time_limit, 4 * max(self.seconds[test] for test in tests))
                record = night(
                    prefix, [*self.words, "-x", f"--time-limit={limit}"], MUTATION_TESTS=json.dumps(tests)
                )
            for name, test in record["tests"].items():
                if test["verdict"] == "fail":
                    result["red"] = f"{name}: {test['cause']}: {test['message']}"
                elif hashes(record, name) != hashes(self.clean, name):
                    result["changed"].append(name)
        (place / "result.json").write_text(json.dumps(result))
        print(f"{place.name} {mutant['file']}:{mutant['line']}: {result['red'][:150] or 'green'}", flush=True)


def name_of(mutant):
    return f"{mutant['file']}: {' '.join(mutant['new'].split())}"


def survives(mutant, result):
    lines = (HERE / "harmless.txt").read_text().splitlines()
    harmless = {line for line, reason in itertools.pairwise(lines) if reason.startswith("    ")}
    return not result["red"] and (result["changed"] or name_of(mutant) not in harmless)


def score(folder):
    tally = collections.Counter()
    for path in sorted(folder.glob("mutants/*/result.json")):
        result, mutant = json.loads(path.read_text()), json.loads(path.with_name("mutant.json").read_text())
        if result["red"]:
            kind = "red in the smoke set" if result["red"].startswith(("smoke", "self_test")) else "red later"
        elif survives(mutant, result):
            kind = "SURVIVED"
            print(
                name_of(mutant),
                f"mutant {path.parent.name}, line {mutant['line']}, was {mutant['old'].strip()}",
                result,
                sep="\n    ",
            )
        else:
            kind = "harmless, with the same files" if result["tried"] else "harmless, and reached by no test"
        tally[kind] += 1
    print(f"{tally.total()} mutants: " + "; ".join(f"{count} {kind}" for kind, count in tally.most_common()))
    return int("SURVIVED" in tally or not tally)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--only", default="", help="pytest's -k, to leave tests out")
    parser.add_argument("--budget", type=float, default=float("inf"), help="seconds of tests for one mutant")
    parser.add_argument("--time-limit", type=float, default=20, help="seconds for one test, at least")
    asked = parser.parse_args()
    hunt = Hunt(asked)
    places = [path.parent for path in sorted(hunt.folder.glob("mutants/*/mutant.json"))]
    with ThreadPoolExecutor(asked.jobs) as pool:
        list(pool.map(hunt.judge, [place for place in places if not (place / "result.json").exists()]))
    return score(hunt.folder)


if __name__ == "__main__":
    sys.exit(main())
