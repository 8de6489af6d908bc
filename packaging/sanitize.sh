#!/usr/bin/env bash
# Usage: sanitize.sh address|thread BUILD PYTHON PLANTED_BUG... Called by `make sanitize`.
set -euo pipefail
kind=$1 build=$(realpath "$2") python=$3
shift 3

reports=$build/reports
common="log_path='$reports/report':log_exe_name=1"
# GCC's UBSan writes to standard error alone, so it aborts and ASan files that.
# `card exec` preloads its library ahead of ASan's.
export ASAN_OPTIONS=$common:handle_abort=1:verify_asan_link_order=0:detect_stack_use_after_return=1
export UBSAN_OPTIONS=$common:abort_on_error=1
export TSAN_OPTIONS=$common:atexit_sleep_ms=0
export BEAMRIG_PREFIX=$build

# Older sanitizers cannot start under the address randomisation of newer kernels.
launcher=()
if setarch -R true 2>/dev/null; then
    launcher=(setarch -R)
fi

for bug in "$@"; do
    rm -rf "$reports" && mkdir "$reports"
    "${launcher[@]}" "$build/tests/planted_bugs" "$bug" 2>/dev/null || true
    if ! grep -qrs "${bug//-/.}" "$reports"; then
        echo "The planted bug '$bug' left no report in $reports." >&2
        exit 1
    fi
done

rm -rf "$reports" && mkdir "$reports"
mapfile -t tests < <(sed -En "s/^($kind|both) +//p" tests/sanitized.txt)
status=0
"${launcher[@]}" "$python" -m pytest -q -m "not gpu" -p no:cacheprovider --basetemp "$build/tmp" "${tests[@]}" || status=$?
if grep -r "" "$reports" -h >&2; then
    echo "Sanitizer reports are in $reports." >&2
    exit 1
fi
exit $status
