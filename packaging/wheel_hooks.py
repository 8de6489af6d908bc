"""Hatchling's hooks. The wheel is the Python package, with all of `make install` in its folder `prefix`."""

import os
import shlex
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface


class Requirements(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        metadata["dependencies"] = Path(self.root, "packaging/requirements-page.txt").read_text().split()


class Programs(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise SystemExit("There is no editable install; run make, and see docs/guide/install.md.")
        self.stage = tempfile.TemporaryDirectory()
        prefix = Path(self.stage.name, "prefix")
        make = [*shlex.split(os.environ.get("MAKE", "make")), f"--jobs={len(os.sched_getaffinity(0))}"]
        words = [*make, "install", f"DESTDIR={self.stage.name}", "PREFIX=/prefix"]
        if subprocess.run(words, cwd=self.root, check=False).returncode:
            raise SystemExit("make failed; its message is above.")

        link = prefix / "lib/libbeamrig.so"
        library = link.readlink()
        link.unlink()
        subprocess.run(["strip", "-g", *prefix.glob("bin/*"), *prefix.glob("lib/*.so*")], check=True)
        # A wheel holds no links, and the linker takes this for one.
        link.write_text(f"INPUT({library})\n")

        build_data["force_include"][str(prefix)] = "beamrig/prefix"
        for name in ("share/man", "share/bash-completion"):
            build_data["shared_data"][str(prefix / name)] = name
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.stage.cleanup()
