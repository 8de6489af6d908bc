#!/usr/bin/env bash
# Usage: oldest-toolchain.sh FOLDER. Called by `make oldest-toolchain`.
# Builds with GCC 11 against glibc 2.28, and makes verified runs on that glibc. micromamba fetches both, with
# the libraries, into FOLDER/tools.
set -euo pipefail
mkdir -p "$1"
build=$1 tools=$(realpath "$1")/tools
glibc=$tools/x86_64-conda-linux-gnu/sysroot/lib64

if [[ ! -e $tools/include/Random123 ]]; then
    rm -rf "$tools"
    micromamba create -q -y -p "$tools" -c conda-forge gcc_linux-64=11 sysroot_linux-64=2.28 \
        hdf5 jansson yaml xxhash zlib zstd fftw libpcap
    # conda-forge lacks these headers, and this compiler does not look among the system's.
    ln -s /usr/include/Random123 "$tools/include"
fi

# With the old loader and a search path that the libraries inherit, nothing of the host's glibc is loaded.
PKG_CONFIG_PATH='' PKG_CONFIG_LIBDIR=$tools/lib/pkgconfig make --no-print-directory BUILD="$build" CUDA=0 WERROR=1 \
    CC="$tools/bin/x86_64-conda-linux-gnu-gcc" CPPFLAGS="-isystem $tools/include" CFLAGS=-O3 \
    LDFLAGS="-Wl,--dynamic-linker=$glibc/ld-2.28.so,--disable-new-dtags,-rpath,$glibc:$tools/lib" all unit-tests

loaded=$(LD_TRACE_LOADED_OBJECTS=1 "$build/bin/drp-gpu")
if [[ $loaded != *"$glibc/libc.so.6"* ]]; then
    echo "drp-gpu does not load the old glibc, but: $loaded" >&2
    exit 1
fi

run() {
    rm -rf "$build/run"
    "$build/bin/beamrig" run --events 10 --no-report --out "$build/run" "$@"
}
run --codec sz3 --trigger peaks --hit-fraction 0.5 --prescale 5
run --codec lossless --detector jungfrau --fault drop@5
