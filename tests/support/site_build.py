"""Builds programs and plug-ins as a site would, against the installed header and library."""

import os
import shlex
import shutil
import subprocess

from conftest import unavailable
from rig import PREFIX, ROOT

EXAMPLES = ROOT / "docs" / "examples"
LIBRARY = PREFIX / "lib"
NVCC = shutil.which(os.environ.get("NVCC", "nvcc")) or shutil.which("/usr/local/cuda/bin/nvcc")


def package_flags(*which):
    if not shutil.which("pkg-config"):  # as on a bare GPU node
        plain = {"--cflags": [f"-I{PREFIX}/include"], "--libs": [f"-L{LIBRARY}", "-lbeamrig"]}
        return [flag for kind in which for flag in plain[kind]]
    environment = os.environ | {"PKG_CONFIG_PATH": str(LIBRARY / "pkgconfig")}
    return shlex.split(subprocess.check_output(["pkg-config", *which, "beamrig"], env=environment, text=True))


def build(source, out, *words, cuda=False):
    """An `out` that ends in .so is a plug-in."""
    if cuda and not NVCC:
        unavailable("nvcc", "needs nvcc")
    plug_in = out.suffix == ".so"
    if cuda:
        command = [NVCC, "-x", "cu", "-arch=sm_80", "-Werror", "all-warnings", "-Xcompiler", "-fPIC"]
    else:
        command = [
            "cc",
            "-std=c99",
            "-pedantic",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-fPIC",
            "-fvisibility=hidden",
        ]
    command += ["-O1", source, "-o", out, *words, "-lm"]
    if plug_in:
        command += ["-shared", *package_flags("--cflags")]
    else:
        command += [*package_flags("--cflags", "--libs"), "-Xlinker", f"-rpath={LIBRARY}"]
    subprocess.run(command, check=True)
    return out
