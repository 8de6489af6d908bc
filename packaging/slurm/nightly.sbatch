#!/bin/bash
# beamrig's nightly suite as a Slurm job. `beamrig nights submit` starts it on each of several nodes; for one:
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

nights=beamrig-nights node=${HOSTNAME%%.*} on_red= previous=
for word; do
    case $previous in --nights | --node | --on-red) word=$previous=$word ;; esac
    case $word in
    --nights=*) nights=${word#*=} ;;
    --node=*) node=${word#*=} ;;
    --on-red=*) on_red=${word#*=} ;;
    esac
    previous=$word
done
nights=${nights:-beamrig-nights} problem="job $job has not started pytest; see its log"
export BEAMRIG_PREPARED_NIGHT=$(date -u +%FT%H%M%S)-${node//[^[:alnum:]_.-]/-}-job$job
night=$nights/$BEAMRIG_PREPARED_NIGHT junit=beamrig-$job.xml

# pytest calls --on-red's command, and leaves this log. Here it is called for a pytest that died or never ran.
tell() {
    [[ $1 != 0 && $on_red && ! -e $night/on-red.log ]] || return 0
    { cat -- "$night/summary.txt" || echo "RED: $node: $problem"; } |
        BEAMRIG_NODE=$node BEAMRIG_NIGHT=$(realpath -m -- "$night") timeout --kill-after=5 60 sh -c "$on_red" ||
        echo "--on-red's command has failed"
}
trap 'tell $?' EXIT
trap 'exit 143' TERM

# Usage: replace FILE TEXT. No reader sees half of it.
replace() {
    printf '%s\n' "$2" >"$night/draft"
    [[ ! -e $1 ]] || chmod --reference="$1" -- "$night/draft"
    mv -- "$night/draft" "$(realpath -- "$1")"
}

# The night is red on record before anything can fail or hang. pytest takes these files over once it runs.
[[ -z ${BEAMRIG_LOG_IN_NIGHT:-} ]] || { junit=$night/junit.xml && mkdir -p -- "$night"; }
echo "<testsuites><testsuite name='pytest' tests='1' failures='1'><testcase classname='beamrig' name='night'>" \
    "<failure message='$problem'/></testcase></testsuite></testsuites>" >"$junit"
mkdir -p -- "$night"
quoted_node=$(sed 's/["\\]/\\&/g' <<<"$node")
printf '{"format": "beamrig night", "format_version": 2, "verdict": "fail", "node": "%s", "started": "%s",
 "problems": ["%s"], "tests": {}, "runs": {}}\n' "$quoted_node" "$(date -u '+%F %T UTC')" "$problem" >"$night/draft"
mv -- "$night/draft" "$night/night.json"
echo "RED, incomplete: $node: $problem" >"$night/summary.txt"
page=$nights/index.html title='<title>beamrig: nights</title>' place='<!-- alarms -->'
if [[ ! -s $page ]] || grep -qF -- "$title" "$page"; then
    # The other nodes stay in view, below an alarm.
    alarm="<p class=alarm>$BEAMRIG_PREPARED_NIGHT: RED, incomplete: $problem</p>"
    drawn=$(grep -qsF -- "$place" "$page" && cat -- "$page" || echo "<!DOCTYPE html>$title$place")
    replace "$page" "$(sed "s|$place|&$alarm|" <<<"$drawn")"
fi
green="beamrig_night_green{node=\"$quoted_node\"}" state="beamrig_night_state{node=\"$quoted_node\",state="
if grep -qsxF -- "$green 1" "$nights/nights.prom"; then
    metrics=$(<"$nights/nights.prom")
    metrics=${metrics/"$green 1"/"$green 0"}
    metrics=${metrics/"$state\"green\"} 1"/"$state\"green\"} 0"}
    replace "$nights/nights.prom" "${metrics/"$state\"incomplete\"} 0"/"$state\"incomplete\"} 1"}"
fi
if [[ ! -e $nights/latest || $(readlink -- "$nights/latest") == [0-9][0-9][0-9][0-9]-*T* ]]; then
    # Several nodes may do this at once, and only a rename is one step.
    ln -s -- "$BEAMRIG_PREPARED_NIGHT" "$night/latest"
    mv -T -- "$night/latest" "$nights/latest"
fi
[[ -z ${BEAMRIG_LOG_IN_NIGHT:-} ]] || exec &>"$night/job.log"

# Slurm runs a copy of this file, so its own place says nothing.
if ! program=$(command -v "${BEAMRIG_PREFIX:+$BEAMRIG_PREFIX/bin/}beamrig"); then
    echo "There is no ${BEAMRIG_PREFIX:+$BEAMRIG_PREFIX/bin/}beamrig on $HOSTNAME; set BEAMRIG_PREFIX or PATH." >&2
    exit 4
fi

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

# Slurm's warning comes to this shell alone. It ends a wait early, while the suite still has to report.
"$program" nights run -- --junitxml="$junit" "$@" &
suite=$!
trap 'kill -TERM $suite 2>/dev/null || true' TERM
while kill -0 $suite 2>/dev/null; do
    wait $suite || true
done
wait $suite
# A pytest that only lists its tests succeeds, and leaves the night red.
grep -q '^GREEN' -- "$night/summary.txt"
