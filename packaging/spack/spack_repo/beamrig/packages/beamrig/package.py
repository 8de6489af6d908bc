# ruff: noqa: F403, F405, I001, RUF012
"""docs/guide/cluster.md says how to use this recipe, and how far it has been checked."""

from pathlib import Path

from spack_repo.builtin.build_systems.cuda import CudaPackage
from spack_repo.builtin.build_systems.makefile import MakefilePackage

from spack.package import *


class Beamrig(MakefilePackage, CudaPackage):
    """Hardware-in-the-loop test and emulation harness for GPU data reduction of LCLS-II detectors."""

    # The clone that this recipe lies in.
    git = Path(__file__).resolve().parents[6].as_uri()

    license("BSD-3-Clause")

    version("main", branch="main")

    variant("mpi", default=False, description="Share the panels among MPI ranks")
    variant("dpdk", default=False, description="Send and receive packets with DPDK")
    variant("python", default=True, description="Draw reports and run the nightly suite")

    depends_on("c", type="build")
    depends_on("cxx", type="build", when="+cuda")
    depends_on("pkgconfig", type="build")

    # Without MPI in these two, the programs start on a host that has none.
    depends_on("hdf5~mpi")
    depends_on("fftw@3: ~mpi precision=float")
    depends_on("jansson")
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

    with when("+python"), default_args(type="run"):
        depends_on("python@3.10:")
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
        if self.spec.satisfies("+python"):
            env.prepend_path("PYTHONPATH", self.prefix.share.beamrig.python)
            env.set("BEAMRIG_PYTHON", self.spec["python"].command.path)
