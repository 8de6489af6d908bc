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

# The night is red on record before anything can fail or hang. pytest takes these files over once it runs.
nights=beamrig-nights node=${HOSTNAME%%.*} previous=
for word; do
    case $previous=$word in
    --nights=*) nights=$word ;;
    --node=*) node=$word ;;
    *=--nights=*) nights=${word#*=} ;;
    *=--node=*) node=${word#*=} ;;
    esac
    previous=${word//=/:}
done
nights=${nights:-beamrig-nights} problem="job $job has not started pytest; see its log"
page=$nights/index.html title='<title>beamrig: nights</title>'
export BEAMRIG_PREPARED_NIGHT=$(date -u +%FT%H%M%S)-${node//[^[:alnum:]_.-]/-}-job$job
night=$nights/$BEAMRIG_PREPARED_NIGHT
echo "<testsuites><testsuite name='pytest' tests='1' failures='1'><testcase classname='beamrig' name='night'>" \
    "<failure message='$problem'/></testcase></testsuite></testsuites>" >"beamrig-$job.xml"
mkdir -p -- "$night"
printf '{"format": "beamrig night", "format_version": 2, "verdict": "fail", "node": "%s", "started": "%s",
 "problems": ["%s"], "tests": {}, "runs": {}}\n' "$(sed 's/["\\]/\\&/g' <<<"$node")" "$(date -u '+%F %T UTC')" "$problem" \
    >"$night/night.json"
echo "RED, incomplete: $problem" >"$night/summary.txt"
if [[ ! -s $page ]] || grep -qF -- "$title" "$page"; then
    echo "<!DOCTYPE html>$title<pre>$BEAMRIG_PREPARED_NIGHT: RED, incomplete: $problem</pre>" >"$night/page"
    mv -- "$night/page" "$(realpath -- "$page")"
fi
if [[ ! -e $nights/latest || $(readlink -- "$nights/latest") == [0-9][0-9][0-9][0-9]-*T* ]]; then
    ln -sfn -- "$BEAMRIG_PREPARED_NIGHT" "$nights/latest"
fi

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
