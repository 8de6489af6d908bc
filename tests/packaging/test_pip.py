"""`pip install`, from a wheel and from a git URL. Both pack the build under test, and compile nothing."""

import importlib.util
import os
import shlex
import shutil
import signal
import site
import subprocess
import sys
import venv

import pytest
from conftest import unavailable
from rig import PREFIX, ROOT
from slurm_cluster import check_job

OFFLINE = ["--quiet", "--no-index", "--no-build-isolation", "--no-deps", "--disable-pip-version-check"]
NOT_SOURCE = shutil.ignore_patterns(".*", "build", "dist", "__pycache__", "tests", "beamrig-nights")


def pip(python, *words):
    make = shlex.join(["make", "--old-file=all", f"BUILD={PREFIX}"])
    words = [python, "-m", "pip", *words, *OFFLINE]
    return subprocess.run(words, env=os.environ | {"MAKE": make}, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    if not (shutil.which("git") and importlib.util.find_spec("hatchling")):
        unavailable("pip", "needs git and hatchling")
    folder = shutil.copytree(ROOT, tmp_path_factory.mktemp("source") / "beamrig", ignore=NOT_SOURCE)
    script = "git init -q; git add .; git -c user.name=test -c user.email=test@invalid commit -qm copy"
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, repository, tmp_path_factory):
    """The bin/ of an environment that borrows the other packages from ours."""
    place = tmp_path_factory.mktemp("énv ")
    venv.create(place, symlinks=True)
    (packages,) = place.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    source = f"git+file://{repository}"
    if request.param == "wheel":
        done = pip(sys.executable, "wheel", repository, "--wheel-dir", place)
        assert done.returncode == 0, done.stderr
        (source,) = place.glob("beamrig-*-py3-none-linux_*.whl")
    done = pip(place / "bin/python", "install", "--ignore-installed", "--no-compile", source)
    assert done.returncode == 0, done.stderr
    yield place / "bin"
    shutil.rmtree(place)


def shell(installed, folder, script):
    env = {"PATH": f"{installed}:/usr/bin:/bin", "HOME": os.environ.get("HOME", folder)}
    return subprocess.check_output(["bash", "-ec", script], cwd=folder, env=env, text=True, timeout=300)


def test_it_runs_the_demo_draws_its_report_and_decodes_it(installed, tmp_path):
    script = """beamrig run --events 2 --backend cpu --out demo >&2
                python -c 'import beamrig; print(*(frame.shape for frame in beamrig.Run("demo/xtc")))'"""
    assert shell(installed, tmp_path, script) == "(1, 336, 576) (1, 336, 576)\n"
    assert "beamrig: PASS" in (tmp_path / "demo/report.html").read_text()


@pytest.mark.parametrize("installed", ["git"], indirect=True)
def test_the_slurm_job_runs(installed, tmp_path):
    check_job(tmp_path, installed)


def test_the_rest_is_there_too(installed, tmp_path):
    script = """drp-gpu --version
                cat "$(dirname "$(command -v beamrig)")"/../lib/*/site-packages/beamrig-*/{METADATA,entry*}
                ln -s "$(python -c 'from beamrig.programs import prefix; print(prefix())')" rig
                cc rig/share/doc/beamrig/docs/examples/reader.c -Irig/include -Lrig/lib -lbeamrig
                beamrig card exec --loopback -- grep SigIgn /proc/self/status"""
    printed = shell(installed, tmp_path, script)
    assert all(word in printed for word in ("back ends: cpu", "Requires-Dist: pytest>=", "pytest11"))
    assert not int(printed.split()[-1], 16) >> (signal.SIGPIPE - 1) & 1
    assert (tmp_path / "rig/../py.typed").exists()
    for name in ("man/man1/beamrig.1", "bash-completion/completions/beamrig"):
        assert (installed.parent / "share" / name).read_text() == (PREFIX / "share" / name).read_text()


def test_an_editable_install_is_refused(repository):
    done = pip(sys.executable, "install", "--dry-run", "--editable", repository)
    assert "There is no editable install" in done.stderr
