"""The tarball, unpacked far from where it was made."""

import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import unavailable
from rig import PREFIX, ROOT

GLIBC = {"libc", "libdl", "libm", "libmvec", "libpthread", "libresolv", "librt"}


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    place = tmp_path_factory.mktemp("mövéd here ").resolve()
    if (PREFIX / "licenses").is_dir():
        return Path(shutil.copytree(PREFIX, place / "beamrig"))
    if not (shutil.which("patchelf") and shutil.which("dpkg-query")):
        unavailable("dist", "making the tarball needs patchelf and dpkg")
    made = tmp_path_factory.mktemp("made")
    subprocess.run([ROOT / "packaging" / "dist.sh", PREFIX, made], check=True)
    (tarball,) = made.glob("beamrig-*-linux-*.tar.gz")
    subprocess.run(["tar", "-xf", tarball, "-C", place], check=True)
    shutil.rmtree(made)
    return place / "beamrig"


def test_only_glibc_comes_from_the_host(moved):
    for program in [moved / "bin" / "beamrig", moved / "bin" / "drp-gpu", *moved.glob("tests/*")]:
        lines = subprocess.check_output(["ldd", program], text=True).splitlines()
        from_host = {
            line.split(".so")[0].strip() for line in lines if "=>" in line and str(moved) not in line
        }
        assert "libc" in from_host
        assert from_host <= GLIBC
    assert not GLIBC & {library.name.split(".so")[0] for library in moved.glob("lib/*.so*")}


def test_it_runs_when_moved(moved, tmp_path):
    command = [moved / "bin" / "beamrig", "run", "--events", "3", "--backend", "cpu", "--out", "out"]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=120)
    assert "beamrig: PASS" in (tmp_path / "out" / "report.html").read_text()


def test_a_program_builds_against_its_library(moved, tmp_path):
    words = ["docs/examples/reader.c", "-Iinclude", "-Llib", "-lbeamrig", "-Wl,-rpath,lib"]
    subprocess.run(["cc", *words, "-o", tmp_path / "reader"], cwd=moved, check=True)
    done = subprocess.run(
        [tmp_path / "reader", "nowhere"], cwd=moved, capture_output=True, text=True, check=False
    )
    assert "source 'nowhere' is neither" in done.stderr
    assert (moved / "lib" / "pkgconfig" / "beamrig.pc").exists()


def test_it_finds_its_own_filters(moved, samples, tmp_path):
    frames = samples / "frames" / "eiger4m_bitshuffle.h5"
    command = [moved / "bin" / "beamrig", "golden", "--replay", frames, "--panels", "1", "--out", "golden.h5"]
    done = subprocess.run(
        command, cwd=tmp_path, env={"LD_DEBUG": "files"}, check=True, capture_output=True, text=True
    )
    started = [line for line in done.stderr.splitlines() if "calling init" in line]
    for library in ("libh5bshuf", "liblz4"):
        assert [str(moved) in line for line in started if library in line][-1]


def test_it_carries_the_licence_notices(moved):
    assert "The beamrig authors" in (moved / "LICENSE").read_text()
    for library in ("hdf5", "jansson", "yaml", "xxhash", "zstd", "random123"):
        assert list(moved.glob(f"licenses/*{library}*.txt")), library
