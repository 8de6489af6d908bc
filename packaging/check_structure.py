"""Usage: check_structure.py FILE...

Holds C and CUDA files, named from the root of the tree, to the rules of docs/develop/architecture.md."""

from __future__ import annotations

import posixpath
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

COMMON = [
    f"common/{name}" for name in ("base", "io", "detector", "xtc2", "reduction", "device", "link", "cli")
]
# Each folder may include its own headers, and those of the folders beside it here.
MAY_USE = {folder: COMMON[:place] for place, folder in enumerate(COMMON)} | {
    "emulator": COMMON,
    "firmware-models": COMMON,
    "pipeline": [*COMMON, "firmware-models"],
    "golden": COMMON,
    "reports": [*COMMON, "golden"],
    "harness": [*COMMON, "emulator", "firmware-models", "pipeline", "golden", "reports"],
}
NOT_THE_PRODUCT = ("tests/", "docs/")
OPTIONS_HEADER = "common/cli/options.h"


@dataclass(frozen=True)
class Confined:
    """A name that the product may use only in the files that match one of `homes`."""

    pattern: str
    homes: tuple[str, ...]
    remedy: str


CONFINED = [
    Confined(
        r"\bstruct\s+options\b",
        ("common/cli/*", "harness/commands/*", "harness/main.c", "pipeline/main.c"),
        "take the part's own settings from the plan",
    ),
    Confined(
        r"\bCODEC_[A-Z0-9_]+",
        ("common/reduction/codec.[ch]", "pipeline/reduce/*/*", "golden/decode/*"),
        "ask the codec's row of facts",
    ),
    Confined(
        r"(?<!process->)\b(shared|end)\s*->", ("common/link/*",), "call the functions of common/link/fibre.h"
    ),
]

Sources = dict[str, str]


def without_comments(text: str) -> str:
    """Line numbers stay as they are."""
    token = r"""/\*.*?\*/|//[^\n]*|("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')"""
    return re.sub(token, lambda match: match[1] or " " + "\n" * match[0].count("\n"), text, flags=re.DOTALL)


def find(pattern: str, name: str, sources: Sources) -> Iterator[tuple[str, re.Match[str]]]:
    """Yields each match in a file with its place, as FILE:LINE."""
    for match in re.finditer(pattern, sources[name], re.MULTILINE):
        line = sources[name].count("\n", 0, match.start()) + 1
        yield f"{name}:{line}", match


def includes_of(name: str, sources: Sources) -> Iterator[tuple[str, str]]:
    """Yields the place and the path of each of the project's own files, however the include spells it."""
    for place, match in find(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">]+)', name, sources):
        paths = [posixpath.normpath(posixpath.join(start, match[1])) for start in (Path(name).parent, "")]
        if path := next((path for path in paths if path in sources), None):
            yield place, path


def folder_of(name: str) -> str | None:
    return next((folder for folder in MAY_USE if name.startswith(f"{folder}/")), None)


def product_files(sources: Sources) -> list[str]:
    return [name for name in sources if not name.startswith(NOT_THE_PRODUCT)]


def check_folders(sources: Sources) -> Iterator[str]:
    for name in product_files(sources):
        folder = folder_of(name)
        if folder is None or (posixpath.dirname(name) == "harness" and name != "harness/main.c"):
            yield f"{name}: is loose, or in a folder that has no place in the order of use"
            continue
        for place, header in includes_of(name, sources):
            if folder_of(header) not in (folder, *MAY_USE[folder]):
                yield f"{place}: {folder}/ may not use {header}"


def check_tags(sources: Sources) -> Iterator[str]:
    """Two headers that define one tag cannot be included together."""
    first: dict[str, str] = {}
    definition = r"\b(?:struct|union|enum)\s+(?:\w+\s*\([^{};]*\)\s*)?(\w+)\s*\{"
    for name in [name for name in sources if name.endswith((".h", ".cuh"))]:
        for place, match in find(definition, name, sources):
            if not first.setdefault(match[1], place).startswith(f"{name}:"):
                yield f"{place}: the tag {match[1]} is also defined at {first[match[1]]}"


def check_confined_names(sources: Sources) -> Iterator[str]:
    for rule in CONFINED:
        for name in product_files(sources):
            if not any(fnmatch(name, home) for home in rule.homes):
                for place, match in find(rule.pattern, name, sources):
                    yield f"{place}: '{match[0]}' belongs in {', '.join(rule.homes)}; {rule.remedy}"


def check_kernels(sources: Sources) -> Iterator[str]:
    """A kernel that sees the options is compiled again for every new one."""
    included = {name: [header for _, header in includes_of(name, sources)] for name in sources}
    for kernel in [name for name in product_files(sources) if name.endswith(".cu")]:
        chains, seen = [[kernel]], {kernel}
        while chains:
            chain = chains.pop(0)
            if folder_of(chain[-1]) == "common/cli":
                yield f"{kernel}: a kernel includes the options, through {' > '.join(chain[1:])}"
            chains += [[*chain, header] for header in included[chain[-1]] if header not in seen]
            seen.update(included[chain[-1]])


def main(names: list[str]) -> int:
    sources = {name: without_comments(Path(name).read_text()) for name in sorted(names)}
    checks = (check_folders, check_tags, check_confined_names, check_kernels)
    faults = [fault for check in checks for fault in check(sources)]
    if OPTIONS_HEADER not in sources:
        faults.append(f"{OPTIONS_HEADER}: is not among the files, so these are not the whole tree")
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
