"""--help, --version, the man pages and bash completion."""

import os
import re
import shlex
import shutil
import subprocess

import pytest
from conftest import unavailable
from golden_data import TINY
from rig import BEAMRIG, PREFIX, beamrig


def output(program, *words):
    return subprocess.check_output([PREFIX / "bin" / program, *words], text=True)


def flags_of(text):
    return re.findall(r"^  (--\S+)", text, re.MULTILINE)


@pytest.fixture(scope="module")
def helps():
    """Of every command, by the words that call it."""
    found = {"drp-gpu": output("drp-gpu", "--help")}
    for name in re.findall(r"^  (\w+) ", output("beamrig", "--help"), re.MULTILINE):
        parts = re.findall(rf"^Usage: beamrig ({name} \w+) .*\n  \w", output("beamrig", name, "--help"), re.M)
        found |= {f"beamrig {part}": output("beamrig", *part.split(), "--help") for part in parts or [name]}
    assert {"beamrig run", "beamrig card exec", "beamrig baseline"} < set(found)
    return found


def test_every_help_has_an_example_with_flags_that_the_command_takes(helps):
    assert "\nExample: beamrig run " in output("beamrig", "--help")
    for command, text in helps.items():
        assert text.startswith(f"Usage: {command} ")
        example = text.splitlines()[-1]
        assert example.startswith(f"Example: {command}")
        used = {word for word in shlex.split(example.split(" -- ")[0]) if word.startswith("--")}
        assert used <= set(flags_of(text)), command


def test_a_command_explains_a_shared_option_in_its_own_sense(helps):
    assert re.search(r"--from fibre:NAME +an emulator", helps["beamrig card exec"])
    assert re.search(r"--from SOURCE +fibre:NAME, udp", helps["drp-gpu"])
    assert "(default: photon where" in helps["beamrig run"]
    assert "(default: photon where" not in helps["beamrig verify"]
    assert "(default 3)" in helps["beamrig run"]
    assert "(default 3)" not in helps["beamrig verify"]


def test_a_command_offers_only_what_it_uses_but_accepts_the_rest(helps, tmp_path):
    assert {"--codec", "--batch", "--plug-in"}.isdisjoint(flags_of(helps["beamrig emulate"]))
    assert "--eal" in flags_of(helps["beamrig emulate"])
    assert "--eal" not in flags_of(helps["beamrig golden"])
    assert re.search(r"\nFrames:\n  --scene ", helps["beamrig golden"])
    beamrig("golden", detector=TINY, events=1, codec="lc", eal="-m 64", batch=2, out=tmp_path / "g.h5")


def test_version_lists_the_back_ends_that_are_there():
    def back_ends(program):
        return output(program, "--version").split("back ends:")[1].split()

    plug_ins = [name for name in ("mpi", "dpdk") if (PREFIX / "lib" / f"beamrig-{name}.so").exists()]
    cuda = b"cudaLaunchKernel" in BEAMRIG.read_bytes()
    assert back_ends("beamrig") == back_ends("drp-gpu") == ["cpu", *["cuda"] * cuda, *plug_ins, "cufile"]


def test_man_shows_every_command_option_and_example(helps):
    if not shutil.which("man"):
        unavailable("man", "man is not installed")
    env = os.environ | {"MANPATH": str(PREFIX / "share/man"), "MANWIDTH": "400", "LC_ALL": "C.UTF-8"}
    pages = {}
    for program in ("beamrig", "drp-gpu"):
        done = subprocess.run(
            ["man", "--warnings", program], env=env, capture_output=True, text=True, check=True
        )
        assert not done.stderr
        pages[program] = " ".join(done.stdout.split())
    for command, text in helps.items():
        page = pages[command.split()[0]]
        assert text.splitlines()[-1] in page
        for line in re.findall(r"^  --.*(?:\n {28}.*)?", text.replace(",...", ""), re.MULTILINE):
            assert " ".join(line.split()) in page.replace(",...", "")


def complete(line):
    """What bash offers for a tab at the end of the line."""
    words = re.split(r" |(?==)|(?<==)(?=.)", line)
    script = """source "$0/$1"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
                read -ra registered < <(complete -p "$1"); "${registered[-2]}"; echo "${COMPREPLY[@]}" """
    folder = PREFIX / "share/bash-completion/completions"
    done = subprocess.run(["bash", "-c", script, folder, *words], capture_output=True, text=True, check=True)
    assert not done.stderr
    return done.stdout.split()


def test_completion_offers_each_commands_own_options(helps):
    for command, text in helps.items():
        assert complete(f"{command} --") == ["--help", *flags_of(text)]


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("beamrig ve", "verify"),
        ("beamrig --v", "--version"),
        ("beamrig card ", "exec regs"),
        ("beamrig detector ", "list show check"),
        ("beamrig run --codec p", "pack pfpl photon"),
        ("beamrig run --sink=", "file hash cufile check"),
        ("beamrig run --sink=h", "hash"),
        ("beamrig sweep --codec lc,d", "lc,dither"),
        ("beamrig run --force --detector j", "jungfrau jungfrau-batcher"),
        ("drp-gpu --trigger c", "cnn"),
        ("beamrig run --out ", ""),
        ("beamrig xtc dump ", ""),
        ("beamrig card exec -- pgpread --", ""),
        ("beamrig $(false) '", ""),
    ],
)
def test_completion(line, offered):
    assert complete(line) == offered.split()
