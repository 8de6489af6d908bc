"""A night is red for what is absent, says why, and replaces only its own files."""

import fcntl
import os
import re
import shutil
from pathlib import Path

import pytest
from nights import TINY, Morning, altered_product, edited, junit_failures, night, pytest_command, scenario
from processes import members, started, wait_until
from rig import FIXTURES, beamrig

NOBODY = 65534
SITE = ("site", "--nights=beamrig-nights")
TWO_RUNS = f"""
def test_two(rig):
    for events in (2, 3):
        rig.run(detector={str(TINY)!r}, events=events, backend="cpu")
"""


@pytest.fixture(scope="module")
def first_night(tmp_path_factory):
    place = tmp_path_factory.mktemp("green")
    shutil.copy(TINY, place / "mine.yaml")
    scenario(place / "site" / "a.yaml", detector="../mine.yaml", backend=None)
    scenario(place / "site" / "faulty.yaml", fault="drop@1")
    (place / "site" / "test_two.py").write_text(TWO_RUNS)
    beamrig("baseline", night(place, *SITE).folder, out=place / "baseline.json")
    return place


@pytest.fixture
def place(first_night, tmp_path):
    """A folder with a site's tests, their green night and its baseline."""
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(first_night, tmp_path / "place", symlinks=True, ignore=ignore)


def held(place, *words, status):
    return night(place, "site", "--baseline=baseline.json", *words, status=status)


def assert_all_red(place, said):
    nights = place / "beamrig-nights"
    latest = Morning(nights / "latest", "")
    assert latest.stored["verdict"] == "fail"
    assert latest.screen.startswith("RED") and said in latest.screen
    page = (nights / "index.html").read_text()
    assert said in page and ': GREEN">\n' not in page
    assert not re.search(
        r"^beamrig_night_green.* 1$", "".join(map(Path.read_text, nights.glob("*.prom"))), re.M
    )
    assert said in "".join(junit_failures(place / "junit.xml"))


def test_a_killed_night_is_red_and_leaves_no_process(place):
    scenario(place / "endless.yaml", rate="10Hz", events=100000, pool=2)
    with started(*pytest_command(place, "endless.yaml", "--junitxml=junit.xml")) as process:
        wait_until(lambda: any("emulate" in words for words in members(process.pid).values()))
        process.kill()
        process.wait()
        wait_until(lambda: not members(process.pid))
    assert_all_red(place, "it was killed")
    assert Morning(place / "beamrig-nights/latest", "").stored["problems"][0].endswith("in endless")


@pytest.mark.parametrize(
    ("words", "file", "text", "status", "said"),
    [
        (["--baseline=baseline.json"], "baseline.json", "{", 4, "not a baseline"),
        (["--baseline"], "", "", 4, "--baseline: the value is empty"),
        (["--card=c110"], "", "", 4, "c110"),
        (["--requir", "gpu"], "", "", 4, "unrecognized arguments"),
        (["gone.yaml"], "", "", 4, "not found: gone.yaml"),
        ([], "site/conftest.py", "import no_such_module", 4, "no_such_module"),
        ([], "site/conftest.py", "import os; os._exit(9)", 9, "it was killed"),
        ([], "site/conftest.py", "def pytest_collection_finish(): 1 / 0", 3, "ZeroDivisionError"),
        ([], "site/test_a.py", "def test_a(): pass", 4, "two tests are both called a"),
        ([], "site/test_0.py", "import pytest\ndef test_0(): pytest.exit('enough', 0)", 1, "enough"),
        ([], "site/test_0.py", "import no_such_module", 2, "no_such_module"),
    ],
)
def test_a_night_that_cannot_start_or_go_on_is_red(place, words, file, text, status, said):
    if file:
        (place / file).write_text(text)
    night(place, *SITE, *words, status=status)
    assert_all_red(place, said)


def test_a_broken_installation_is_red(place):
    product = altered_product(place / "product", "")
    (product / "bin" / "beamrig").write_text("#!/bin/sh\necho 'libhdf5.so: no such file' >&2; exit 127\n")
    shutil.rmtree(product / "share" / "beamrig" / "page")
    night(place, *SITE, prefix=product, status=4)
    assert_all_red(place, "libhdf5.so: no such file")


def test_what_the_baseline_has_must_run_until_its_loss_is_accepted(place):
    assert "only      -k a.yaml" in held(place, "-k", "a.yaml", status=0).screen
    (place / "site" / "faulty.yaml").unlink()
    (place / "site" / "test_two.py").write_text(TWO_RUNS.replace("(2, 3)", "(2,)"))
    short = held(place, status=1)
    assert_all_red(place, "it lacks, of its baseline: faulty, two+1; to accept this night")
    said = beamrig("baseline", short.folder, out=place / "baseline.json").stdout
    assert "dropped, as the night lacked them: faulty, two+1" in said
    held(place, status=0)


def test_a_skipped_or_deselected_test_is_absent_too(place):
    (place / "site" / "test_two.py").write_text("import pytest\ndef test_two(): pytest.skip('later')")
    morning = held(place, "--deselect=site/faulty.yaml", status=1)
    assert "of its baseline: faulty, two (skipped: by the test), two+1" in morning.screen


@pytest.mark.parametrize("version", [1, 2])
def test_the_cpu_is_no_stand_in_for_the_baselines_gpu(place, version):
    def on_a_gpu(stored):
        (node,) = stored["nodes"].values()
        stored["format_version"], node["host"]["gpu"], node["runs"]["a"]["backend"] = version, "H100", "cuda"
        if version == 1:
            del node["tests"], node["runs"]["faulty"]
            for run in node["runs"].values():
                del run["backend"], run["inputs"]

    edited(place / "baseline.json", place / "baseline.json", on_a_gpu)
    morning = held(place, status=1)
    assert morning.causes == {"a": "no gpu", "faulty": "", "two": ""}
    assert "no run used a GPU, and its baseline had H100" in morning.screen
    assert "to accept" not in morning.screen


def test_a_changed_input_is_named(place):
    (before,) = place.glob("beamrig-nights/2*")
    (place / "mine.yaml").write_text(TINY.read_text().replace("noise: 12", "noise: 40"))
    morning = held(place, status=1)
    assert morning.causes["a"] == "changed"
    assert "changed since the baseline: detector mine.yaml (of a)" in morning.screen
    assert "a: detector mine.yaml has changed" in beamrig("diff", before, morning.folder, status=1).stdout
    assert "since the last green night: detector mine.yaml" in night(place, "site/a.yaml").screen


def test_a_crash_is_no_unfit_host_and_a_refusal_keeps_its_reason(tmp_path):
    product = altered_product(tmp_path / "product", "kill -SEGV $$")
    scenario(tmp_path / "site" / "crashes.yaml")
    scenario(tmp_path / "site" / "refused.yaml", replay=tmp_path / ("x" * 200) / ("y" * 100) / "run.h5")
    morning = night(tmp_path, *SITE, prefix=product, status=1)
    assert morning.causes == {"crashes": "crash", "refused": "bad input"}
    assert "drp-gpu was killed by SIGSEGV" in morning.screen
    assert "run.h5: No such file" in morning.screen
    assert "killed by SIGSEGV" in morning.paste_again("crashes").stdout


def test_diff_gives_the_failure_that_decided(tmp_path):
    def failing(stored):
        kinds = [("slow", "dead time"), ("data", "a wrong pixel")]
        stored.update(verdict="fail", failures=[{"class": kind, "message": text} for kind, text in kinds])

    beamrig("run", detector=TINY, events=2, out=tmp_path / "a", no_report=True)
    edited(tmp_path / "a/result.json", tmp_path / "b/result.json", failing)
    shutil.copy(tmp_path / "a/scenario.yaml", tmp_path / "b")
    assert "(none) -> a wrong pixel" in beamrig("diff", tmp_path / "a", tmp_path / "b", status=1).stdout


@pytest.mark.parametrize(
    "name", [*(f"beamrig-nights/{name}" for name in ("index.html", "latest", "nights.prom")), "junit.xml"]
)
def test_a_users_own_file_is_never_replaced(place, name):
    (place / name).unlink()
    shutil.copy(FIXTURES / "formats/night-v1/baseline.json", place / name)
    before = (place / name).read_bytes()
    assert f"{name} is not a" in night(place, "site/a.yaml", status=4).output
    assert (place / name).read_bytes() == before
    assert name == "junit.xml" or junit_failures(place / "junit.xml")


@pytest.mark.parametrize("owner", ["another user", "open to others"])
def test_a_lock_that_another_user_can_hold_blocks_no_night(tmp_path, owner):
    if owner == "another user" and os.geteuid():
        pytest.skip("only root can give a folder away")
    descriptors = []
    for name in ("node.lock", "queue.lock", "node.lock.first"):
        folder = tmp_path / f"beamrig-{name}"
        folder.mkdir()
        folder.chmod(0o700 if owner == "another user" else 0o755)
        if owner == "another user":
            os.chown(folder, NOBODY, NOBODY)
        descriptors.append(os.open(folder, os.O_RDONLY))
        fcntl.flock(descriptors[-1], fcntl.LOCK_EX)
    os.mkfifo(tmp_path / "beamrig-queue.lock.pipe")
    (tmp_path / "beamrig-queue.lock.link").symlink_to(folder)
    with started(*pytest_command(tmp_path, scenario(tmp_path / "a.yaml"))) as process:
        assert process.wait(120) == 0
    for descriptor in descriptors:
        os.close(descriptor)
