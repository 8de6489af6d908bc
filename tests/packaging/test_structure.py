"""`make lint-structure` on a small tree that keeps every rule, and then with one fault planted in it."""

import subprocess
import sys

import pytest
from rig import ROOT

SOUND = {
    "common/base/text.h": "struct text {\n    int size;\n};\nstruct link;\n",
    "common/io/npy.h": '#include "common/base/text.h"\n#include <stdio.h>\n',
    "common/base/process.c": "int alive = process->shared->alive;\n",
    "common/reduction/codec.h": "enum codec { CODEC_RAW };\n",
    "common/link/fibre.c": "int x = fibre->shared->published + fibre->end->released;\n",
    "common/cli/options.h": '#include "common/io/npy.h"\nstruct options {\n};\n',
    "emulator/source.h": "/* No struct options,\n CODEC_RAW or shared->ring. */\nint y = backend->x;\n",
    "golden/decode/raw.c": "int z = CODEC_RAW;\nstruct text {\n};\n",
    "golden/file/format.h": "int size = BEAMRIG_CODEC_SIZE; // struct text {\n",
    "pipeline/run.h": '#include "common/base/text.h"\n',
    "pipeline/reduce/raw/cuda.cu": '#include "pipeline/run.h"\nint z = CODEC_RAW;\n',
    "harness/main.c": '#include "pipeline/run.h"\n#include "common/cli/options.h"\nstruct options o;\n',
    "tests/unit/check.h": '#include "emulator/source.h"\nstruct options o = {CODEC_RAW};\n',
}

# The file, the line that is added to it, and the start of the complaint after the file's name.
FAULTS = [
    ("common/base/text.h", '#include "common/io/npy.h"', ":5: common/base/ may not use common/io/npy.h"),
    ("common/link/fibre.c", '#include "common/cli/options.h"', ":2: common/link/ may not use common/cli/"),
    ("common/io/npy.h", '#include "emulator/source.h"', ":3: common/io/ may not use emulator/source.h"),
    ("golden/decode/raw.c", '#include "pipeline/run.h"', ":4: golden/ may not use pipeline/run.h"),
    ("golden/decode/raw.c", '#include "../../pipeline/run.h"', ":4: golden/ may not use pipeline/run.h"),
    ("golden/decode/raw.c", "  #  include <pipeline/run.h>", ":4: golden/ may not use pipeline/run.h"),
    ("pipeline/run.h", '#include "golden/file/format.h"', ":2: pipeline/ may not use golden/file/format.h"),
    ("harness/main.c", '#include "tests/unit/check.h"', ":4: harness/ may not use tests/unit/check.h"),
    ("common/loose.c", "", ": is loose"),
    ("common/misc/new.h", "", ": is loose"),
    ("harness/loose.c", "", ": is loose"),
    ("elsewhere/new.c", "", ": is loose"),
    ("pipeline/run.h", "struct text\n{", ":2: the tag text is also defined at common/base/text.h:1"),
    ("pipeline/new.cuh", "union __align__(8) codec {", ":1: the tag codec is also defined"),
    ("emulator/source.h", "void f(const struct options *);", ":4: 'struct options' belongs in"),
    ("pipeline/run.h", 'char *s = "/*"; int raw = CODEC_RAW; /* */', ":2: 'CODEC_RAW' belongs in"),
    ("pipeline/reduce/reducer.c", "int raw = CODEC_RAW;", ":1: 'CODEC_RAW' belongs in"),
    ("pipeline/run.h", "int n = fibre->shared->published;", ":2: 'shared->' belongs in"),
    ("emulator/source.h", "int n = fibre.end->released;", ":4: 'end->' belongs in"),
]


def lint(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "packaging").symlink_to(ROOT / "packaging")
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    words = ["make", "-sf", "packaging/lint.mk", "lint-structure", f"PYTHON={sys.executable}", "MAKEFLAGS="]
    return subprocess.run(words, cwd=folder, text=True, capture_output=True, check=False)


def test_a_sound_tree_passes(tmp_path):
    done = lint(tmp_path, SOUND)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("name", "line", "complaint"), FAULTS)
def test_a_planted_fault_is_named(name, line, complaint, tmp_path):
    done = lint(tmp_path, SOUND | {name: f"{SOUND.get(name, '')}{line}\n"})
    assert done.returncode and name + complaint in done.stderr


def test_a_kernel_may_not_reach_the_options(tmp_path):
    done = lint(tmp_path, SOUND | {"pipeline/run.h": '#include "common/cli/options.h"\n'})
    assert done.returncode
    assert "cuda.cu: a kernel includes the options, through pipeline/run.h > common/cli/" in done.stderr


def test_an_empty_tree_is_no_pass(tmp_path):
    done = lint(tmp_path, {})
    assert done.returncode and "not the whole tree" in done.stderr
