"""The README and docs/: their shell blocks run as written, less the slow report.html, and links hold."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
from collections import namedtuple

import h5py
import numpy as np
import pytest
from comparisons import kev_frames, rounded
from golden_data import write_h5
from network_tools import need
from rig import FIXTURES, PREFIX, ROOT, beamrig, run
from slurm_cluster import cluster

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]}

# By page and by how a command, or a block in another language, begins: why it is not run here.
LEFT_OUT = {
    "README.md": {"make demo": "a step of .ci/run", "make test": "the step of .ci/run that runs this"},
    "card-exec.md": {
        "beamrig card exec --events 10 -- pgpread": "needs SLAC's programs; see test_slac_programs.py",
    },
    "compare.md": {
        "beamrig run --crystfel": "needs CrystFEL; test_crystfel.py has stand-ins",
        "beamrig compare --crystfel": "needs CrystFEL",
    },
    "cufile.md": {"beamrig run --sink cufile": "needs cuFile; test_cufile.py has a stand-in"},
    "development.md": {
        "tar xf": "test_dist.py unpacks the tarball",
        "BEAMRIG_PREFIX=/tmp/beamrig": "needs a GPU",
        "make all fuzz": "make test-all builds the targets",
        ".venv/bin/python tests/fuzz/seeds.py": "test_fuzz.py makes and replays the seeds",
        "tests/fuzz/campaign.sh": "takes hours",
    },
    "doctor.md": {"beamrig doctor /nvme": "needs a GPU and a card; test_doctor.py makes up such a node"},
    "emulating.md": {"make install": "test_install.py installs with make"},
    "export.md": {
        "indexamajig": "needs CrystFEL; see test_cxi.py",
        "beamrig export slac/xtc": "test_slac_files.py builds and exports such files",
        "beamrig verify slac/xtc": "test_slac_files.py builds and verifies such files",
    },
    "frames-from.md": {
        "beamrig run --frames-from psana:": "needs a run of LCLS; test_frames_from_psana.py makes some",
        "# recipe_": "needs other packages; test_frames_from_recipes.py runs them",
    },
    "install.md": {
        "pip ": "test_pip.py installs with pip",
        "tar xf": "test_dist.py unpacks the archives",
        "spack": "needs Spack",
        "make install": "test_install.py installs with make",
    },
    "judging.md": {"make install": "test_install.py installs with make"},
    "network.md": {
        "drp-gpu --detector": "needs a fixed port; test_network.py runs each end alone on a free one",
        "beamrig emulate --detector jungfrau --to udp:": "the other end of that",
        "wait && beamrig verify": "the verdict on that",
    },
    "nightly.md": {
        "tar xf": "test_dist.py unpacks the archives",
        "beamrig nights submit --nodes 'gpu[1-2]' --cron": "Debian has no scrontab; see test_slurm.py",
    },
    "nights.md": {"@pytest.mark": "test_night.py runs a site's own tests"},
    "performance.md": {"python reports/studies/validate_gates.py": "a study, which needs CrystFEL"},
    "pipelines.md": {"beamrig run --pipeline lcls2-drp": "needs SLAC's programs; see test_slac_daq.py"},
    "python.md": {"import beamrig": "test_python.py runs the first, and the calls of the second in psana"},
    "reports.md": {
        "beamrig sweep --scene saxs --out": "takes a minute; test_sweep.py searches a tiny detector",
        "beamrig sweep --codec lc,pack,dither": "takes most of a minute; judging.md has a short one",
    },
    "scaling.md": {
        "beamrig emulate scenario.yaml": "needs two hosts; test_ranks.py has two namespaces",
        "mpirun": "the other end of that",
        "beamrig verify xtc": "the verdict on that",
    },
    "triggers.md": {
        "python reports/studies/train_cnn.py": "takes minutes; test_cnn.py trains briefly",
    },
}

FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
# A command with the lines that the page says it prints, a block that names its file, or any other code.
Step = namedtuple("Step", "text is_command file prints", defaults=[True, None, ()])


def steps_of(page):
    for language, text in FENCE.findall(PAGES[page].read_text()):
        lines = text.replace("\\\n", " ").splitlines()
        if language == "sh":
            yield from (Step(line) for line in lines if line)
        elif language == "console":
            for command, *prints in map(str.splitlines, re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]):
                yield Step(command, prints=prints)
        elif language not in ("", "text"):
            named = re.fullmatch(r"# (\w+\.\w+)(?:, continued)?", lines[0])
            yield Step(text, False, named and named[1])
        else:
            assert not re.search(r"^(\$ |beamrig |drp-gpu |make )", text, re.M), (
                f"{page}: mark {text!r} as sh"
            )


def is_left_out(page, step):
    return step.text.startswith(tuple(LEFT_OUT.get(page, ())))


def prose_of(path):
    return FENCE.sub("", path.read_text())


def calls_in(line):
    """The words of each call of our programs in a line of shell, without those meant for another program."""
    for part in re.split(r" (?:&&?|--|>)(?: |$)", re.sub(r"\s+# .*", "", line)):
        if call := re.search(r"^beamrig .*|\bdrp-gpu .*", part):
            yield shlex.split(call[0])


def output_of(words, folder):
    done = subprocess.run(
        [PREFIX / "bin" / words[0], *words[1:]],
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=20,
        check=False,
    )
    return done.stdout + done.stderr


def check_flags(words, folder):
    """Gives all of the command's flags."""
    text = output_of([*words, "--help"], folder)
    known = re.findall(r"^  (--\S+)", text, re.MULTILINE)
    assert text.startswith("Usage: "), text
    assert {word.split("=")[0] for word in words if re.match(r"--\S+$", word)} <= {"--help", *known}, words
    return known


def check_options(words, folder):
    """The parser reads values in the order of --help, so an empty last one stops it after the rest."""
    program = ["--", "true"] if words[1:3] == ["card", "exec"] else []
    if unused := [flag for flag in check_flags(words, folder) if flag not in words]:
        refusal = output_of([*words, f"{unused[-1]}=", *program], folder)
        assert f"{unused[-1]}: the value is empty" in refusal, words


def a_jungfrau_run(folder, name):
    """Leaves a run of raw words under `name`, and its constants in the folder calib."""
    beamrig(
        "run", "--no-report", detector="jungfrau", scene="dark", codec="raw", events=3, out=folder / "daq"
    )
    (folder / name).parent.mkdir(exist_ok=True)
    next((folder / "daq/xtc").glob("*.xtc2")).rename(folder / name)
    (folder / "calib").mkdir()
    with h5py.File(folder / "daq/golden.h5") as file:
        for array in ("pedestals", "pixel_gain"):
            np.save(folder / "calib" / array, file["constants"][array])


def files_for_replay(folder):
    a_jungfrau_run(folder, "xtc/mfx101-r0042-s000-c000.xtc2")
    beamrig("run", "--no-report", events=2, out=folder / "sfx")
    beamrig("export", folder / "sfx/xtc", out=folder / "hits.cxi")
    photons = np.random.default_rng(1).poisson(1, (2, 100, 100)).astype(np.uint32)
    write_h5(folder / "eiger_data_000001.h5", data=photons)
    link = h5py.ExternalLink("eiger_data_000001.h5", "/data")
    write_h5(folder / "eiger_master.h5", **{"entry/data/data_000001": link})


def files_for_constants(folder):
    a_jungfrau_run(folder, "run42.xtc2")
    shutil.copy(folder / "run42.xtc2", folder / "dark41.xtc2")
    np.load(folder / "calib/pixel_gain.npy").astype("<f8").tofile(folder / "gainMaps_M123.bin")


def files_for_compare(folder):
    write_h5(folder / "original.h5", data=kev_frames())
    write_h5(folder / "reduced.h5", data=rounded(kev_frames(), 0.25))
    run(folder / "run42", codec="calib", prescale=1, events=2)
    (folder / "run42/golden.h5").rename(folder / "calib.h5")


USERS_FILES = {
    "compare.md": files_for_compare,
    "triggers.md": lambda folder: shutil.copy(FIXTURES / "weights/sfx.cnn", folder / "mine.cnn"),
    "constants.md": files_for_constants,
    "replay.md": files_for_replay,
    "scaling.md": lambda folder: (folder / "scenario.yaml").write_text("panels: 4\n"),
}


def script_of(steps):
    for step in steps:
        if not step.is_command:
            yield f"cat >>{step.file} <<'END_OF_BLOCK'\n{step.text}END_OF_BLOCK"
            continue
        line = re.sub(r"\bbeamrig (run|sweep|compare) ", r"beamrig \1 --no-report ", step.text)
        status = re.search(r"# exits (\d)", step.text)
        yield f"printed=$({line}\n)" if step.prints else line
        yield f"test $? = {status[1] if status else 0} || exit 1"
        yield from (f'grep -Fx {shlex.quote(wanted)} <<<"$printed" || exit 1' for wanted in step.prints)
    yield 'test -z "$!" || wait $!'


@contextlib.contextmanager
def a_small_cluster(folder):
    """Yields the words that enter it. Its jobs get one core and no GPU, and run one test of the suite."""
    (home := folder / "slurm").mkdir()
    (home / "sbatch").write_text(f'#!/bin/sh\nexec {shutil.which("sbatch")} "$@" -c1 --gres=none\n')
    (home / "sbatch").chmod(0o755)
    with cluster(home, nodes=2) as slurm:
        settings = [f"SLURM_CONF={home}/slurm.conf", f"BEAMRIG_LOCKS={folder}", "CUDA_VISIBLE_DEVICES="]
        settings += [f"PATH={home}:{PREFIX}/bin:{os.environ['PATH']}"]
        yield [*slurm.enter, "env", *settings, "PYTEST_ADDOPTS=-k 'smoke[raw] or beamline'"]


def run_script(steps, folder, enter=()):
    env = os.environ | {"PATH": f"{PREFIX / 'bin'}:{os.environ['PATH']}"}
    words = [*enter, "bash", "-xc", "\n".join(script_of(steps))]
    with (folder / "shell.log").open("w+") as log:
        shell = subprocess.Popen(words, cwd=folder, env=env, stdout=log, stderr=log, start_new_session=True)
        try:
            status = shell.wait(300)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGTERM)
    assert status == 0, (folder / "shell.log").read_text()


@pytest.mark.parametrize("page", [page for page in PAGES if list(steps_of(page))])
def test_the_commands_work_as_written(page, tmp_path, request):
    steps = [step for step in steps_of(page) if not is_left_out(page, step)]
    commands = [step.text for step in steps if step.is_command]
    if any("--ranks" in command for command in commands):
        request.getfixturevalue("_mpi")
    if any("dpdk" in command for command in commands):
        need("dpdk")
    (tmp_path / "build").symlink_to(PREFIX)
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    if page in USERS_FILES:
        USERS_FILES[page](tmp_path)
    for step in steps:
        if not step.is_command:
            assert step.file, f"neither saved under a name nor in LEFT_OUT:\n{step.text}"
            assert any(step.file in other.text for other in steps if other != step), (
                f"{step.file} is not used"
            )
    needs_slurm = any("nights submit" in command for command in commands)
    with a_small_cluster(tmp_path) if needs_slurm else contextlib.nullcontext(()) as enter:
        run_script(steps, tmp_path, enter)


@pytest.mark.parametrize("page", LEFT_OUT)
def test_what_is_left_out_is_on_its_page_and_has_valid_options(page, tmp_path):
    steps = [step for step in steps_of(page) if is_left_out(page, step)]
    for start, reason in LEFT_OUT[page].items():
        assert any(step.text.startswith(start) for step in steps), start
        assert all(any((ROOT / "tests").rglob(name)) for name in re.findall(r"test_\w+\.py", reason))
    (tmp_path / "scenario.yaml").write_text("panels: 4\n")
    for step in steps:
        for words in calls_in(step.text) if step.is_command else ():
            check_options(words, tmp_path)


@pytest.mark.parametrize("page", PAGES)
def test_commands_in_the_text_take_their_options(page, tmp_path):
    for span in re.findall(r"`((?:beamrig [a-z]|drp-gpu )[^`]*)`", prose_of(PAGES[page])):
        check_flags(next(calls_in(" ".join(span.split()))), tmp_path)


def anchors_of(path):
    titles = re.findall(r"^#+ (.*)", prose_of(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https://)([^)]*)\)", prose_of(PAGES[page])):
        name, _, anchor = link.partition("#")
        target = PAGES[page].parent / (name or page)
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


def test_the_readme_leads_to_every_page():
    assert set(re.findall(r"\(docs/\w+/([\w-]+\.md)", PAGES["README.md"].read_text())) == set(PAGES) - {
        "README.md"
    }


def test_a_wrong_command_is_noticed(tmp_path):
    for commands in (["beamrig detector lst", "true"], ["true  # exits 1"], ["false &"]):
        with pytest.raises(AssertionError):
            run_script(map(Step, commands), tmp_path)
    run_script([Step("echo PASS", prints=["PASS"])], tmp_path)
    with pytest.raises(AssertionError):
        run_script([Step("echo PASS, but", prints=["PASS"])], tmp_path)
    for wrong in ("--event 3", "--codec zip", "--sink"):
        with pytest.raises(AssertionError):
            check_options(f"beamrig run --out x {wrong}".split(), tmp_path)
