"""Draws one-line faults with universalmutator, and builds the programs that have them.

FOLDER/tree is a copy of the project that stays still, with the clean build in build/. FOLDER/mutants/N has
mutant.json and those of the build's programs that the fault changes. A second call goes on where the first
stopped. With --again the copy is brought up to date, and the mutants that survived are planted anew.
"""

import argparse
import contextlib
import filecmp
import functools
import io
import json
import os
import random
import shutil
import subprocess
from pathlib import Path

from hunt import survives
from universalmutator.mutator import mutants_regexp

PROJECT = Path(__file__).resolve().parents[2]
SCOPE = ("pipeline/", "common/device/", "firmware-models/", "emulator/faults/", "emulator/targets/")
SENDING_SIDE = tuple(f"emulator/{name}.c" for name in ("emulator", "framer", "schedule", "sequence"))
RULES = ["universal.rules", "c_like.rules", "c.rules"]
# A header with more users than this would cost a large part of a build for each mutant.
MOST_OBJECTS = 3


class Tree:
    def __init__(self, folder, cuda, settings):
        self.root, self.cuda = folder / "tree", cuda
        self.settings = [
            f"CUDA={int(cuda)}",
            "WERROR=1",
            "COMMIT=mutants",
            "CFLAGS=-O1 -ftree-vectorize",
            *settings,
        ]

    def make(self, *words):
        command = ["make", "--no-print-directory", *self.settings, "BUILD=build", *words]
        return subprocess.run(command, cwd=self.root, check=True, stdout=subprocess.PIPE, text=True).stdout

    def update(self):
        names = subprocess.check_output(["git", "ls-files"], cwd=PROJECT, text=True).splitlines()
        for path in self.root.rglob("*"):
            name = str(path.relative_to(self.root))
            if path.is_file() and not name.startswith(("build/", "covered/")) and name not in names:
                path.unlink()
        for name in names:
            copy = self.root / name
            if not copy.exists() or not filecmp.cmp(PROJECT / name, copy, shallow=False):
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(PROJECT / name, copy)
        self.make("all", "build/tests/libcufile.so.0")
        if not self.cuda:  # the stand-in then plays the driver too
            shutil.copy(self.root / "build/tests/libcufile.so.0", self.root / "build/tests/libcuda.so.1")
        shutil.rmtree(self.root.parent / "clean", ignore_errors=True)
        shutil.copytree(
            self.root / "build", self.root.parent / "clean", True, shutil.ignore_patterns("obj", "*.a")
        )
        if not self.cuda:
            shutil.rmtree(self.root / "covered", ignore_errors=True)
            shutil.copytree(self.root / "build", self.root / "covered", True)
            self.build_covered()

    def build_covered(self):
        """The same build, but for the files in scope, which count the lines that they execute."""
        objects = {own.replace("build/", "covered/", 1) for users in self.users.values() for own in users}
        for name in objects:
            os.utime(self.root / name, (0, 0))
        counting = f"{' '.join(sorted(objects))}: private CPPFLAGS += --coverage"
        self.make("BUILD=covered", "LDFLAGS=--coverage", "--eval", counting, "all")
        (self.root.parent / "users.json").write_text(json.dumps(self.users))

    @functools.cached_property
    def users(self):
        """Each file in scope, with the objects that are made from it."""
        users = {}
        for rule in sorted((self.root / "build" / "obj").rglob("*.d")):
            target, *sources = (
                rule.read_text().replace("\\\n", " ").partition("\n")[0].replace(":", " ").split()
            )
            for source in {
                source.removeprefix("./") for source in sources if (self.root / sources[0]).exists()
            }:
                users.setdefault(source, []).append(target)
        kinds = (".cu", ".cuh") if self.cuda else (".c", ".h")
        return {
            name: objects
            for name, objects in sorted(users.items())
            if name.startswith(SCOPE + SENDING_SIDE)
            and name.endswith(kinds)
            and len(objects) <= MOST_OBJECTS
            and (self.root / name).exists()
        }

    @functools.cache  # noqa: B019
    def recipe(self, name):
        commands = self.make("--dry-run", "--what-if", name, *self.users[name]).splitlines()
        return " && ".join(command for command in commands if " -c " in command)

    def saved(self, name):
        return self.root / f"{name}.clean"

    def repair(self):
        """Takes out a fault that a killed campaign has left behind."""
        for saved in self.root.rglob("*.clean"):
            saved.replace(saved.with_suffix("")).touch()

    def plant(self, mutant, into):
        """False if it does not compile, or compiles to the same code."""
        source, objects = (
            self.root / mutant["file"],
            [self.root / name for name in self.users[mutant["file"]]],
        )
        recipe = self.recipe(mutant["file"])
        clean = {path: path.read_bytes() for path in (source, *objects)}
        lines = source.read_text().splitlines(keepends=True)
        alike = [index for index, line in enumerate(lines) if line == mutant["old"]]
        if not alike:
            return False
        mutant["line"] = min(alike, key=lambda index: abs(index + 1 - mutant["line"])) + 1
        lines[mutant["line"] - 1] = mutant["new"]
        shutil.copy(source, self.saved(mutant["file"]))
        try:
            source.write_text("".join(lines))
            if subprocess.run(recipe, shell=True, cwd=self.root, capture_output=True, check=False).returncode:
                return False
            if all(path.read_bytes() == clean[path] for path in objects):
                return False
            self.make("all")
            self.keep_changed_programs(into)
        except subprocess.CalledProcessError:  # it does not link
            return False
        finally:
            for path, content in clean.items():
                path.write_bytes(content)
            self.saved(mutant["file"]).unlink()
        (into / "mutant.json").write_text(json.dumps(mutant))
        return True

    def keep_changed_programs(self, into):
        shutil.rmtree(into, ignore_errors=True)
        into.mkdir(parents=True)
        for path in (*self.root.glob("build/bin/*"), *self.root.glob("build/lib/beamrig-*.so")):
            name = path.relative_to(self.root / "build")
            if not filecmp.cmp(path, self.root.parent / "clean" / name, shallow=False):
                (into / name).parent.mkdir(exist_ok=True)
                shutil.copy(path, into / name)


def draw(tree, seed):
    """Every line that the tool can change is as likely as any other, and so is each change to that line."""
    lines = {}
    for name in tree.users:
        source = (tree.root / name).read_text().splitlines(keepends=True)
        with contextlib.redirect_stdout(io.StringIO()):
            changes = mutants_regexp(source, RULES, ignorePatterns=[], ignoreStringOnly=True)
        for line, new, *_ in changes:
            lines.setdefault((name, line), []).append(
                {"file": name, "line": line, "old": source[line - 1], "new": new}
            )
    chance = random.Random(seed)
    for choices in chance.sample(list(lines.values()), len(lines)):
        yield chance.choice(choices)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("settings", nargs="*", help="for make, as CUDA_ARCHS=90")
    parser.add_argument("--cuda", action="store_true")
    parser.add_argument("--count", type=int, required=True)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--again", action="store_true")
    asked = parser.parse_intermixed_args()
    folder = asked.folder.resolve()
    tree, progress = Tree(folder, asked.cuda, asked.settings), folder / "drawn"
    tree.repair()
    if asked.again or not progress.exists():
        tree.update()
        (folder / "clean.json").unlink(missing_ok=True)
    for result in sorted(folder.glob("mutants/*/result.json")) if asked.again else []:
        mutant = json.loads(result.with_name("mutant.json").read_text())
        if survives(mutant, json.loads(result.read_text())) and not tree.plant(mutant, result.parent):
            print(f"{mutant['file']} has changed, so mutant {result.parent.name} keeps its result")
    drawn = int(progress.read_text()) if progress.exists() else 0
    planted = len(list(folder.glob("mutants/*/mutant.json")))
    for number, mutant in enumerate(draw(tree, asked.seed) if planted < asked.count else []):
        if number >= drawn and planted < asked.count:
            planted += tree.plant(mutant, folder / "mutants" / f"{planted:03}")
            progress.write_text(str(number + 1))
    print(f"{planted} mutants in {folder}")


if __name__ == "__main__":
    main()
