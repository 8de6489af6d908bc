#!/bin/bash
# beamrig's nightly suite as a Slurm job:
#
#   sbatch [--partition ...] nightly.sbatch [--baseline FILE, or any other option of pytest]
#
# It takes beamrig from BEAMRIG_PREFIX or PATH, and writes into the folder that it is submitted from.
# sbatch's options override these. Two minutes before the limit the suite is told to stop and report.
#SBATCH --job-name=beamrig
#SBATCH --output=beamrig-%j.log
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=8
#SBATCH --gres=gpu:1
#SBATCH --mem=32G
#SBATCH --time=30
#SBATCH --signal=B:TERM@120
set -euo pipefail
job=${SLURM_JOB_ID:?start this with sbatch}

# Slurm runs a copy of this file, so its own place says nothing.
if ! program=$(command -v "${BEAMRIG_PREFIX:+$BEAMRIG_PREFIX/bin/}beamrig"); then
    echo "There is no ${BEAMRIG_PREFIX:+$BEAMRIG_PREFIX/bin/}beamrig on $HOSTNAME; set BEAMRIG_PREFIX or PATH." >&2
    exit 4
fi
BEAMRIG_PREFIX=$(dirname "$(dirname "$(realpath "$program")")")
BEAMRIG_PYTHON=${BEAMRIG_PYTHON:-$(command -v "$BEAMRIG_PREFIX/venv/bin/python" || echo python3)}
export BEAMRIG_PREFIX BEAMRIG_PYTHON PYTHONPATH=$BEAMRIG_PREFIX/share/beamrig/python${PYTHONPATH:+:$PYTHONPATH}

if [[ ${SLURM_JOB_GPUS:-} || ${SLURM_GPUS_ON_NODE:-0} != 0 ]]; then
    backend=cuda
    set -- --require=gpu "$@"
else
    # Where Slurm does not fence devices off, the node's GPUs are other jobs'.
    backend=auto
    export CUDA_VISIBLE_DEVICES=
fi

# Only for the log: an unfit node must still leave a red night.
timeout --kill-after=5 60 "$program" doctor --backend $backend "${TMPDIR:-/tmp}" || echo "doctor: exit status $?"

# With exec, the signal and the exit status are the suite's own.
exec "$BEAMRIG_PYTHON" -m pytest -p no:cacheprovider --junitxml="beamrig-$job.xml" --pyargs beamrig.suite "$@"
