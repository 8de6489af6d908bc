"""Runs nights as their operator does: pytest in a process of its own, with only PYTHONPATH set."""

import html
import json
import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from rig import DRP_GPU, PREFIX, ROOT

SUITE = ("--pyargs", "beamrig.suite")
TINY = ROOT / "tests" / "data" / "tiny.yaml"


@dataclass
class Morning:
    folder: Path
    output: str

    @property
    def screen(self):
        return (self.folder / "summary.txt").read_text()

    @property
    def stored(self):
        return json.loads((self.folder / "night.json").read_text())

    @property
    def causes(self):
        return {name: test["cause"] for name, test in self.stored["tests"].items()}

    def again(self, test):
        return shlex.split(self.stored["tests"][test]["again"])

    def paste_again(self, test):
        """Into another shell, in another folder, with nothing of the night's environment."""
        env = {"PATH": os.defpath, "CUDA_VISIBLE_DEVICES": ""}
        line = self.stored["tests"][test]["again"]
        return subprocess.run(line, shell=True, cwd="/", env=env, capture_output=True, text=True, check=False)


def edited(path, to, change):
    stored = json.loads(path.read_text())
    change(stored)
    to.parent.mkdir(exist_ok=True)
    to.write_text(json.dumps(stored))
    return to


def scenario(path, **keys):
    keys = {"detector": TINY, "backend": "cpu", "events": 4, **keys}
    lines = [f"{key.replace('_', '-')}: {value}\n" for key, value in keys.items() if value is not None]
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(lines))
    return path


def pytest_command(place, *words, prefix=PREFIX):
    """The words of `env`, which also hides any GPU and keeps other plug-ins and real nights out."""
    return [
        *("env", "-u", "BEAMRIG_PREFIX", "-C", place, "CUDA_VISIBLE_DEVICES=", f"BEAMRIG_LOCKS={place}"),
        *(f"PYTHONPATH={prefix}/share/beamrig/python", f"TMPDIR={place}"),
        *(
            os.environ["BEAMRIG_PYTHON"],
            "-m",
            "pytest",
            "-q",
            "-c",
            os.devnull,
            "--rootdir",
            place,
            "-p",
            "no:cacheprovider",
        ),
        *words,
    ]


def night(place, *words, status=0, prefix=PREFIX):
    command = pytest_command(place, *words, "--junitxml=junit.xml", prefix=prefix)
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600, check=False
    )
    assert done.returncode == status, done.stdout
    morning = Morning((place / "beamrig-nights" / "latest").resolve(), done.stdout)
    if status in (0, 1):
        check_record(place, morning, status)
    return morning


def junit_failures(path):
    junit = ElementTree.parse(path)
    return [entry.text for entry in junit.findall(".//failure") + junit.findall(".//error")]


def check_record(place, morning, status):
    """The log's last screen, the stored night, the JUnit file and the page all agree with the exit status."""
    colour = "RED" if status else "GREEN"
    assert morning.screen.startswith(colour)
    assert morning.output.rpartition("page      ")[0].endswith(morning.screen)
    assert len(morning.screen.splitlines()) <= 24
    assert morning.stored["verdict"] == ("fail" if status else "pass")
    assert bool(junit_failures(place / "junit.xml")) == bool(status)
    page = html.unescape((morning.folder / "night.html").read_text())
    assert f"<h1>{morning.stored['node']}: {colour}" in page
    grid = html.unescape((morning.folder.parent / "index.html").read_text())
    assert f'{morning.folder.name}/night.html" title="{morning.stored["started"]}"' in grid
    assert not status or f'title="{morning.stored["node"]}: GREEN"' not in grid
    assert not list(place.glob("beamrig-test-*"))


def altered_product(prefix, script):
    """An installation whose drp-gpu is a script, in which `real` is the true one and $1 the scenario."""
    (prefix / "bin").mkdir(parents=True)
    shutil.copy(PREFIX / "bin" / "beamrig", prefix / "bin")
    shutil.copytree(PREFIX / "share", prefix / "share")
    (prefix / "lib").symlink_to(PREFIX / "lib")
    wrapper = prefix / "bin" / "drp-gpu"
    wrapper.write_text(f'#!/bin/sh\nreal() {{ {shlex.quote(str(DRP_GPU))} "$@"; }}\n{script}\n')
    wrapper.chmod(0o755)
    return prefix
