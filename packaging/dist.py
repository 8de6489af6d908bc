"""Usage: dist.py BUILD OUT [PLUG_IN...]. Called by `make dist`, with the Python in BUILD/tools.

Packs a build of portable-build.sh as OUT/dist/beamrig and its tarball, and that Python as a second archive.
"""

import json
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1]
TOOLS = Path(sys.prefix)
PACKAGES = Path(sysconfig.get_path("purelib"))

# glibc must match the host's loader. GCC's run-time libraries are on every host, and are under the GPL.
LEFT_TO_THE_HOST = re.compile(r"(ld-linux.*|lib(c|dl|m|mvec|pthread|resolv|rt|util|gcc_s|stdc\+\+))\.so")
FILTERS = [
    *(f"hdf5plugin/plugins/libh5{name}.so" for name in ("bshuf", "lz4", "bzip2", "blosc", "zfp", "zstd")),
    "bitshuffle/plugin/libh5LZF.*so",
]
# What neither a night nor a page imports. readline is under the GPL.
UNUSED_PYTHON = (
    *("site-packages", "__pycache__", "config-*", "ensurepip", "idlelib", "test", "tkinter", "turtledemo"),
    *("readline.*", "_tkinter.*", "_curses*", "_dbm.*", "_gdbm.*", "_sqlite3.*", "_test*"),
)
SYSTEM_NOTICES = {"kissfft": "libkissfft-dev", "random123": "librandom123-dev"}


def output_of(*words: object) -> str:
    return subprocess.run([str(word) for word in words], check=True, stdout=subprocess.PIPE, text=True).stdout


class Tree:
    """A folder that runs wherever it is put: its programs find their libraries in its lib/."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.taken: set[Path] = set()
        shutil.rmtree(root, ignore_errors=True)
        (root / "lib").mkdir(parents=True)

    def add(self, original: Path, name: str) -> None:
        """Copies a program or library as `name`, with every library that it loads."""
        self._copy(original, self.root / name)
        for library, path in re.findall(r"(\S+) => (/.*) \(", output_of("ldd", original)):
            if not LEFT_TO_THE_HOST.match(library) and not (self.root / "lib" / library).exists():
                self._copy(Path(path), self.root / "lib" / library)

    def _copy(self, original: Path, copy: Path) -> None:
        self.taken.add(original.resolve())
        copy.parent.mkdir(parents=True, exist_ok=True)
        output_of("strip", "--strip-unneeded", "-o", copy, original)
        upwards = "../" * len(copy.parent.relative_to(self.root).parts)
        output_of(TOOLS / "bin/patchelf", "--force-rpath", "--set-rpath", f"$ORIGIN/{upwards}lib", copy)

    def add_notices(self) -> None:
        """Lists the conda-forge packages that files were taken from, and copies their licences."""
        lines = []
        for record in sorted((TOOLS / "conda-meta").glob("*.json")):
            package = json.loads(record.read_text())
            if self.taken.isdisjoint(TOOLS / name for name in package["files"]):
                continue
            texts = Path(package["extracted_package_dir"], "info/licenses")
            if texts.is_dir():
                shutil.copytree(texts, self.root / "licenses" / package["name"])
            lines.append(f"{package['name']} {package['version']}: {package['license']}\n")
        (self.root / "licenses/packages.txt").write_text("".join(lines))


def pack_programs(tree: Tree, build: Path, plug_ins: Iterable[Path]) -> None:
    for path in [*build.glob("bin/*"), *build.glob("tests/*"), *build.glob("lib/*.so*")]:
        name = str(path.relative_to(build))
        if path.is_symlink():
            (tree.root / name).symlink_to(path.readlink())
        else:
            tree.add(path, name)
    for pattern in FILTERS:
        (path,) = PACKAGES.glob(pattern)
        tree.add(path, f"lib/hdf5-plugins/{path.name.split('.')[0]}.so")
    # These load the host's own MPI, which has to match the host's mpirun, or its own DPDK.
    for path in plug_ins:
        output_of("strip", "-o", tree.root / "lib" / path.name, path)

    no_caches = shutil.ignore_patterns("__pycache__")
    for name in ("lib/pkgconfig", "include", "share"):
        shutil.copytree(build / name, tree.root / name, ignore=no_caches)
    shutil.copytree(SOURCE / "docs", tree.root / "docs")
    for name in ("README.md", "CHANGELOG.md", "LICENSE", "packaging/NOTICE"):
        shutil.copy(SOURCE / name, tree.root)
    tree.add_notices()
    for name, package in SYSTEM_NOTICES.items():
        shutil.copy(f"/usr/share/doc/{package}/copyright", tree.root / "licenses" / f"{name}.txt")


def pack_python(tree: Tree, share: Path) -> None:
    standard = Path(sysconfig.get_path("stdlib"))
    copy = tree.root / standard.relative_to(TOOLS)
    shutil.copytree(standard, copy, ignore=shutil.ignore_patterns(*UNUSED_PYTHON))
    tree.add(Path(sys.executable), "bin/python")
    for module in sorted(copy.glob("lib-dynload/*.so")):
        name = module.relative_to(tree.root)
        tree.add(TOOLS / name, str(name))
    tree.add_notices()

    wheels = [
        f"--platform=manylinux{glibc}_{platform.machine()}" for glibc in ("_2_28", "_2_27", "_2_24", "2014")
    ]
    output_of(
        *(sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--root-user-action=ignore"),
        *("--only-binary=:all:", *wheels, "--target", copy / "site-packages"),
        *("--requirement", SOURCE / "packaging/requirements-page.txt"),
    )
    for unused in [copy / "site-packages/bin", *copy.glob("site-packages/**/tests")]:
        shutil.rmtree(unused, ignore_errors=True)
    upwards = "../" * len((copy / "site-packages").relative_to(share.parent).parts)
    (copy / "site-packages/beamrig.pth").write_text(f"{upwards}share/beamrig/python\n")
    # A user who may not write there would otherwise compile these at every start.
    output_of(
        sys.executable,
        "-m",
        "compileall",
        "-q",
        "-j0",
        "--invalidation-mode=unchecked-hash",
        "-s",
        tree.root,
        copy,
    )


def archive(name: Path, folder: Path, member: Path) -> None:
    output_of(
        "tar",
        "--create",
        "--gzip",
        "--owner=0",
        "--group=0",
        "--mode=u=rwX,go=rX",
        "--file",
        name,
        "--directory",
        folder,
        member.relative_to(folder),
    )
    print(name)


def main(build: Path, out: Path, *plug_ins: Path) -> None:
    programs = Tree(out / "dist/beamrig")
    pack_programs(programs, build, plug_ins)
    version = output_of(programs.root / "bin/beamrig", "--version").split()[1]
    ending = f"{version}-linux-{platform.machine()}.tar.gz"
    archive(out / f"beamrig-{ending}", out / "dist", programs.root)

    # Its name must not match beamrig-*.tar.gz, by which scripts take the tarball.
    python = Tree(programs.root / "libexec/beamrig/venv")
    pack_python(python, programs.root / "share")
    archive(out / f"python-for-beamrig-{ending}", out / "dist", python.root)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
