"""The Spack recipe, loaded with stand-ins that record its directives. Spack itself is not run."""

import hashlib
import runpy
import shutil
import subprocess
import sys
import types
from unittest.mock import MagicMock

import pytest
from conftest import unavailable
from rig import ROOT, beamrig

DIRECTIVES = ("license", "version", "variant", "depends_on", "conflicts", "when", "default_args")


@pytest.fixture
def load(monkeypatch):
    """Gives a recipe's class and its versions."""
    package = types.ModuleType("spack.package")
    vars(package).update({name: MagicMock() for name in (*DIRECTIVES, "EnvironmentModifications")})
    bases = types.SimpleNamespace(
        MakefilePackage=type("MakefilePackage", (), {}),
        CudaPackage=type("CudaPackage", (), {"cuda_arch_values": ["70", "90a"]}),
    )
    monkeypatch.setitem(sys.modules, "spack.package", package)
    for name in ("cuda", "makefile"):
        monkeypatch.setitem(sys.modules, f"spack_repo.builtin.build_systems.{name}", bases)

    def load(path):
        recipe = runpy.run_path(str(path))["Beamrig"]
        return recipe, {call.args[0]: call.kwargs for call in package.version.call_args_list}

    return load


def test_in_a_clone_it_builds_the_clones_main(load):
    _, versions = load(ROOT / "packaging/spack/spack_repo/beamrig/packages/beamrig/package.py")
    assert versions == {"main": {"git": ROOT.as_uri(), "branch": "main"}}


def test_in_a_sites_repository_it_builds_the_release_beside_it(load, tmp_path):
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        unavailable("git", "needs git and a clone")
    subprocess.run(["make", "-s", "spack-packages", f"BUILD={tmp_path}"], cwd=ROOT, check=True)
    site = (tmp_path / "spack-packages").rename(tmp_path / "packages")
    recipe, versions = load(site / "beamrig/package.py")
    number = beamrig("--version").stdout.split()[1]
    archive = site / f"beamrig/beamrig-{number}.tar.gz"
    assert versions == {
        number: {"url": archive.as_uri(), "sha256": hashlib.sha256(archive.read_bytes()).hexdigest()}
    }
    assert (site / "kissfft/package.py").exists()

    recipe.spec = types.SimpleNamespace(version=number, satisfies=lambda _: False)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True)[:12]
    assert recipe().build_targets == ["all", "CUDA=0", "MPI=0", "DPDK=0", f"COMMIT={commit}"]
