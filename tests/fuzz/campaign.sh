#!/usr/bin/env bash
# Usage: campaign.sh PROGRAM SEEDS OUT SECONDS [TARGET...]
# Fuzzes the targets (default: all), as many at once as there are cores. OUT gets each one's log, its findings
# and its minimised corpus, from which a later campaign goes on. Exits 1 after any finding.
set -euo pipefail
export program=$1 seeds=$2 out=$3 seconds=$4
shift 4
(($#)) || set -- $(ls "$seeds")

fuzz() {
    local corpus=$out/corpus/$1 status=0 longest=20000
    [[ $1 != xtc2 ]] || longest=65536
    [[ ! $1 =~ ^(raw|packets|npy|text|yaml)$ ]] || longest=5000
    local limits=(-timeout=20 -malloc_limit_mb=1024 -max_len=$longest -close_fd_mask=1
        -artifact_prefix="$out/findings/$1/")
    export BEAMRIG_FUZZ=$1
    mkdir -p "$corpus" "$corpus.least" "$out/findings/$1"
    "$program" "${limits[@]}" -max_total_time="$seconds" -use_value_profile=1 "$corpus" "$seeds/$1" \
        2>"$out/$1.log" || status=1
    "$program" "${limits[@]}" -merge=1 "$corpus.least" "$corpus" 2>/dev/null &&
        rm -r "$corpus" && mv "$corpus.least" "$corpus"
    echo "$1: $(grep -aE -m 2 'DONE|SUMMARY|broken' "$out/$1.log")"
    return $status
}
export -f fuzz
printf '%s\n' "$@" | xargs -P "$(nproc)" -n 1 bash -c 'fuzz "$0"' || exit 1
