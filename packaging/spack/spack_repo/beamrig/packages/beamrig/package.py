# ruff: noqa: F403, F405, I001, RUF012
"""docs/guide/install.md says how to use this recipe."""

import hashlib
import tarfile
from pathlib import Path

from spack_repo.builtin.build_systems.cuda import CudaPackage
from spack_repo.builtin.build_systems.makefile import MakefilePackage

from spack.package import *

HERE = Path(__file__).resolve().parent
# `make spack-packages` puts a release's source beside the recipe, so a site's repository needs no clone.
ARCHIVES = {
    path.name.removeprefix("beamrig-").removesuffix(".tar.gz"): path for path in HERE.glob("beamrig-*.tar.gz")
}


class Beamrig(MakefilePackage, CudaPackage):
    """Hardware-in-the-loop test and emulation harness for GPU data reduction of LCLS-II detectors."""

    license("BSD-3-Clause")

    for number, archive in ARCHIVES.items():
        version(number, url=archive.as_uri(), sha256=hashlib.sha256(archive.read_bytes()).hexdigest())
    if HERE.match("packaging/spack/spack_repo/beamrig/packages/beamrig"):
        version("main", git=HERE.parents[5].as_uri(), branch="main")

    variant("mpi", default=False, description="Share the panels among MPI ranks")
    variant("dpdk", default=False, description="Send and receive packets with DPDK")
    variant("filters", default=True, description="Read HDF5 files with bitshuffle, LZ4, Blosc, ZFP and SZ3")
    variant("python", default=True, description="Draw reports and run the nightly suite")

    depends_on("c", type="build")
    depends_on("cxx", type="build", when="+cuda")
    depends_on("pkgconfig", type="build")

    # Without MPI in it, the programs start on a host that has none.
    depends_on("hdf5~mpi")
    depends_on("jansson")
    depends_on("kissfft")
    depends_on("libpcap")
    depends_on("libyaml")
    depends_on("random123")
    depends_on("xxhash@0.8:")
    depends_on("zlib-api")
    depends_on("zstd")

    depends_on("cuda@12:13", when="+cuda")
    # `beamrig run` starts mpirun with Open MPI's settings.
    depends_on("openmpi", type=("build", "link", "run"), when="+mpi")
    depends_on("dpdk@22.11:", when="+dpdk")
    # Spack links its filters to HDF5 itself, so they load without Python.
    depends_on("py-hdf5plugin", type="run", when="+filters")

    with when("+python"), default_args(type="run"):
        depends_on("python@3.9:")
        depends_on("py-h5py@3.7: ~mpi")
        depends_on("py-jinja2@3.1:")
        depends_on("py-matplotlib@3.6:")
        depends_on("py-numpy@1.24:")
        depends_on("py-pytest@7.2:")

    conflicts("%gcc@:10", msg="beamrig needs GCC 11")
    for arch in CudaPackage.cuda_arch_values:
        if int(arch.rstrip("af")) < 80:
            conflicts(f"cuda_arch={arch}", when="+cuda", msg="beamrig needs compute capability 8.0")

    sanity_check_is_file = ["bin/beamrig", "bin/drp-gpu", "lib/libbeamrig.so"]

    @property
    def settings(self) -> list[str]:
        """Each feature is named, or make would take whatever the host has."""
        words = [f"{name.upper()}={int(self.spec.satisfies('+' + name))}" for name in ("cuda", "mpi", "dpdk")]
        if archive := ARCHIVES.get(str(self.spec.version)):
            with tarfile.open(archive) as source:
                words.append("COMMIT=" + source.pax_headers["comment"][:12])
        if self.spec.satisfies("+mpi"):
            words.append("MPI_PACKAGE=ompi-c")
        if self.spec.satisfies("+cuda"):
            words.append(f"NVCC={self.spec['cuda'].prefix.bin.nvcc}")
            archs = [arch for arch in self.spec.variants["cuda_arch"].value if arch != "none"]
            if archs:
                words.append("CUDA_ARCHS=" + " ".join(sorted(archs, key=lambda arch: int(arch.rstrip("af")))))
        return words

    @property
    def build_targets(self) -> list[str]:
        return ["all", *self.settings]

    @property
    def install_targets(self) -> list[str]:
        # With a Python named, make fetches no packages for the report.
        return ["install", f"PREFIX={self.prefix}", "BEAMRIG_PYTHON=python3", *self.settings]

    def check(self) -> None:
        """In place of `make test`, which would install the system's packages."""
        self._run_briefly(Path(self.stage.source_path, "build"))

    def test_run(self) -> None:
        """Send ten frames through the pipeline, and verify them."""
        self._run_briefly(Path(self.prefix))

    def _run_briefly(self, prefix: Path) -> None:
        beamrig = Executable(str(prefix / "bin" / "beamrig"))
        beamrig("run", "--events=10", "--backend=cpu", "--no-report", "--force", "--out=brief-run")

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        if self.spec.satisfies("+filters"):
            packages = Path(self.spec["py-hdf5plugin"].prefix, self.spec["python"].package.platlib)
            env.append_path("HDF5_PLUGIN_PATH", str(packages / "hdf5plugin" / "plugins"))
        if self.spec.satisfies("+python"):
            env.prepend_path("PYTHONPATH", self.prefix.share.beamrig.python)
            env.set("BEAMRIG_PYTHON", self.spec["python"].command.path)
