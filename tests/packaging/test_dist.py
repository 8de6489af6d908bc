"""The two archives of `make dist`, unpacked far from where they were made."""

import json
import re
import shutil
import subprocess

import h5py
import numpy as np
import pytest
from conftest import unavailable
from rig import ROOT
from slurm_cluster import check_job

BUILD = ROOT / "build"
TOOLS = BUILD / "portable/tools"
# The newest symbols that RHEL 8's own libraries have.
NEWEST = {"GLIBC": (2, 28), "GLIBCXX": (3, 4, 25), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)}
HOSTS_OWN = {"libc", "libdl", "libm", "libmvec", "libpthread", "libresolv", "librt", "libgcc_s", "libstdc++"}


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    archives = [*BUILD.glob("beamrig-*-linux-*.tar.gz"), *BUILD.glob("python-for-beamrig-*.tar.gz")]
    if len(archives) != 2:
        unavailable("dist", "needs the two archives of one `make dist` in build/")
    place = tmp_path_factory.mktemp("mövéd here ").resolve()
    for archive in archives:
        subprocess.run(["tar", "-xf", archive, "-C", place], check=True)
    yield place / "beamrig"
    shutil.rmtree(place)


def on_old_node(moved, folder, *words):
    """Runs a command as another user than root, with no network, and with no file of this host's: it sees
    glibc 2.28, GCC's two run-time libraries, and the archives, which it cannot write to."""
    if not shutil.which("bwrap") or subprocess.call(
        ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"]
    ):
        unavailable("namespaces", "needs bwrap, and leave to make namespaces")
    sandbox = ["bwrap", "--unshare-all", "--uid", "4321", "--gid", "4321", "--die-with-parent", "--clearenv"]
    sandbox += ["--ro-bind", TOOLS / "x86_64-conda-linux-gnu/sysroot/lib64", "/lib64"]
    for library in ("libgcc_s.so.1", "libstdc++.so.6"):
        sandbox += ["--ro-bind", TOOLS / "lib" / library, f"/gcc/{library}"]
    sandbox += ["--setenv", "LD_LIBRARY_PATH", "/gcc", "--setenv", "PATH", "/opt/beamrig/bin"]
    sandbox += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--ro-bind", moved, "/opt/beamrig"]
    sandbox += ["--bind", folder, "/home/user", "--chdir", "/home/user", "--setenv", "HOME", "/home/user"]
    done = subprocess.run([*sandbox, *words], capture_output=True, text=True, check=False, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_an_old_node_runs_the_demo_with_its_page_and_a_smoke_night(moved, tmp_path):
    python = "/opt/beamrig/libexec/beamrig/venv/bin/python"
    facts = "import os; print(os.confstr('CS_GNU_LIBC_VERSION'), os.getuid())"
    assert on_old_node(moved, tmp_path, python, "-c", facts) == "glibc 2.28 4321\n"
    on_old_node(moved, tmp_path, "beamrig", "run", "--events=200", "--hit-fraction=0.3", "--out=demo")
    assert "beamrig: PASS" in (tmp_path / "demo/report.html").read_text()
    night = on_old_node(moved, tmp_path, python, "-m", "pytest", "--pyargs", "beamrig.suite", "-m", "smoke")
    assert re.search(r"^GREEN: .* [1-9]\d* passed, 0 failed", night, re.M)


def test_the_slurm_job_runs(moved, tmp_path):
    check_job(tmp_path, moved / "bin")


def newest_symbols(path):
    table = subprocess.run(["objdump", "-p", path], capture_output=True, text=True, check=False).stdout
    needs = re.findall(
        r" (GLIBC|GLIBCXX|CXXABI|GCC)_([\d.]+)$", table.partition("Version References")[2], re.M
    )
    return {(name, tuple(map(int, number.split(".")))) for name, number in needs}


def too_new(path):
    return {need for need in newest_symbols(path) if need[1] > NEWEST[need[0]]}


def test_nothing_needs_newer_libraries_than_an_old_node_has(moved):
    files = {*moved.glob("bin/*"), *moved.glob("tests/*"), *moved.rglob("*.so*")}
    # These two are built for the MPI and the DPDK of the host that made the tarball.
    files -= {moved / "lib/beamrig-mpi.so", moved / "lib/beamrig-dpdk.so"}
    assert newest_symbols(moved / "bin/beamrig")
    assert {path.name: too_new(path) for path in files if too_new(path)} == {}


def test_only_glibc_and_gccs_libraries_come_from_the_host(moved):
    for program in [*moved.glob("bin/*"), *moved.glob("tests/*"), *moved.glob("lib/hdf5-plugins/*")]:
        lines = subprocess.check_output(["ldd", program], text=True).splitlines()
        from_host = {
            line.split(".so")[0].strip() for line in lines if "=>" in line and str(moved) not in line
        }
        assert "libc" in from_host
        assert from_host <= HOSTS_OWN
    assert not HOSTS_OWN & {library.name.split(".so")[0] for library in moved.rglob("lib/*.so*")}


def test_a_program_builds_against_its_library(moved, tmp_path):
    words = ["docs/examples/reader.c", "-Iinclude", "-Llib", "-lbeamrig", "-Wl,-rpath,lib"]
    subprocess.run(["cc", *words, "-o", tmp_path / "reader"], cwd=moved, check=True)
    done = subprocess.run(
        [tmp_path / "reader", "nowhere"], cwd=moved, capture_output=True, text=True, check=False
    )
    assert "source 'nowhere' is neither" in done.stderr
    assert (moved / "lib" / "pkgconfig" / "beamrig.pc").exists()


@pytest.mark.parametrize("name", ["Bitshuffle", "LZ4", "BZip2", "Blosc", "Zfp", "Zstd", "lzf"])
def test_an_old_node_reads_each_filter(moved, hdf5plugin, name, tmp_path):
    frames = np.arange(2 * 32 * 64, dtype="f4").reshape(2, 32, 64) % 7
    compression = {"compression": name} if name == "lzf" else getattr(hdf5plugin, name)()
    with h5py.File(tmp_path / "plain.h5", "w") as plain, h5py.File(tmp_path / "packed.h5", "w") as packed:
        plain.create_dataset("data", data=frames)
        packed.create_dataset("data", data=frames, chunks=(1, 32, 64), **compression)
        assert packed["data"].id.get_storage_size() < frames.nbytes
    on_old_node(
        moved, tmp_path, "beamrig", "compare", "plain.h5", "packed.h5", "--no-report", "--out=verdict"
    )
    assert json.loads((tmp_path / "verdict/result.json").read_text())["metrics"]["max_error"]["value"] == 0


def test_it_carries_its_notices_and_none_is_the_gpl(moved):
    assert "The beamrig authors" in (moved / "LICENSE").read_text()
    for library in ("hdf5", "jansson", "yaml", "xxhash", "zstd", "random123", "kissfft"):
        assert list(moved.glob(f"licenses/{library}*")), library
    for folder in (moved, moved / "libexec/beamrig/venv"):
        packages = (folder / "licenses/packages.txt").read_text()
        assert "zlib" in packages
        assert not re.findall(r".*\bGPL.*", packages)
