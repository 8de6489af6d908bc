"""This pytest plug-in runs the tests that hunt.py names, in its order, and counts the lines of each."""

import json
import os
from pathlib import Path

import pytest
from beamrig.testing.session import name_of


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    if "MUTATION_TESTS" in os.environ:
        named = {name_of(item): item for item in items}
        items[:] = [named[name] for name in json.loads(os.environ["MUTATION_TESTS"])]


def pytest_runtest_setup(item):
    if "MUTATION_COUNTS" in os.environ:
        os.environ["GCOV_PREFIX"] = str(Path(os.environ["MUTATION_COUNTS"], name_of(item)))
