"""`make install`, staged as a packager does it and then moved into place."""

import os
import shutil
import site
import stat
import subprocess
import sys
import venv

import pytest
from rig import PREFIX, ROOT
from slurm_cluster import check_job


def make_install(*settings):
    """Of the build under test, which other settings of make would rebuild."""
    words = ["make", "-s", "-C", ROOT, "--old-file=all", "install", f"BUILD={PREFIX}", *settings]
    return subprocess.run(words, capture_output=True, text=True, check=False, umask=0o077)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    place = tmp_path_factory.mktemp("it's hére ").resolve()
    for _ in ("first", "again"):
        done = make_install(f"DESTDIR={place}/stage", f"PREFIX={place}/rig")
        assert done.returncode == 0, done.stderr
    assert not (place / "rig").exists()
    return (place / "stage" / place.relative_to("/") / "rig").rename(place / "rig")


def test_it_runs_the_demo_and_draws_its_report(installed, tmp_path):
    env = {"PATH": f"{installed}/bin:{os.environ['PATH']}", "BEAMRIG_PYTHON": sys.executable}
    words = ["beamrig", "run", "--events", "3", "--out", "demo"]
    subprocess.run(words, cwd=tmp_path, env=env, check=True, timeout=120)
    assert "beamrig: PASS" in (tmp_path / "demo" / "report.html").read_text()


@pytest.mark.parametrize("python", ["its own", "named, as by Spack"])
def test_the_slurm_job_runs(installed, tmp_path, python):
    """In place of what pip or Spack would fetch, a bare Python borrows our packages."""
    prefix = shutil.copytree(installed, tmp_path / "rig", symlinks=True)
    own = prefix / "libexec/beamrig/venv" if python == "its own" else tmp_path / "python"
    venv.create(own, symlinks=True)
    if python == "its own":
        (next(own.glob("lib/*/site-packages")) / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
        check_job(tmp_path, prefix / "bin")
    else:
        packages = ":".join([f"{prefix}/share/beamrig/python", *site.getsitepackages()])
        check_job(tmp_path, prefix / "bin", BEAMRIG_PYTHON=own / "bin/python", PYTHONPATH=packages)


def test_it_is_whole_readable_and_apart_from_the_checkout(installed):
    for pattern in ("bin/*", "lib/*.so*", "lib/pkgconfig/*", "include/*", "share/beamrig/*/*"):
        names = {path.relative_to(PREFIX) for path in PREFIX.glob(pattern) if path.name != "__pycache__"}
        assert names
        assert names <= {path.relative_to(installed) for path in installed.glob(pattern)}
    assert (installed / "share/doc/beamrig/docs/reference/commands.md").exists()
    for path in installed.rglob("*"):
        assert path.resolve().is_relative_to(installed)
        assert path.stat().st_mode & stat.S_IROTH, path


def test_the_python_package_finds_the_installed_programs(installed, tmp_path):
    words = [sys.executable, "-B", "-c", "from beamrig.programs import program; print(program())"]
    env = {"PYTHONPATH": f"{installed}/share/beamrig/python"}
    found = subprocess.check_output(words, cwd=tmp_path, env=env, text=True)
    assert found == f"{installed}/bin/beamrig\n"


def test_a_program_builds_against_its_library(installed, tmp_path):
    (tmp_path / "rig").symlink_to(installed)
    script = """flags=$(pkg-config --cflags --libs beamrig)
                cc rig/share/doc/beamrig/docs/examples/reader.c -o reader $flags && ./reader nowhere"""
    env = os.environ | {"PKG_CONFIG_PATH": "rig/lib/pkgconfig", "LD_LIBRARY_PATH": "rig/lib"}
    done = subprocess.run(["sh", "-c", script], cwd=tmp_path, env=env, capture_output=True, check=False)
    assert b"source 'nowhere' is neither" in done.stderr


@pytest.mark.parametrize("prefix", ["", "~/rig"])
def test_a_prefix_that_is_not_absolute_is_refused(prefix):
    done = make_install(f"PREFIX={prefix}")
    assert done.returncode
    assert "must be an absolute path" in done.stderr
