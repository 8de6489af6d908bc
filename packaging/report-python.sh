#!/usr/bin/env bash
# Usage: report-python.sh PREFIX
# Gives an installation a Python of its own, unless it has one that can draw report.html and run a night.
set -uo pipefail
umask 022
venv=$1/libexec/beamrig/venv

for python in "$venv/bin/python" python3; do
    "$python" -s -c 'import h5py, jinja2, matplotlib, numpy, pytest' 2>/dev/null && exit 0
done
echo "python3 lacks the packages that report.html and nights need, so they go into $venv"
if ! { python3 -m venv --clear "$venv" &&
    "$venv/bin/python" -m pip install --quiet --requirement "$(dirname "$0")/requirements-page.txt"; }; then
    rm -rf "$venv"
    echo "That failed. Runs work, but report.html and nights need h5py, Jinja2, matplotlib, numpy and pytest" \
        "in python3, or in the Python that BEAMRIG_PYTHON names." >&2
fi
