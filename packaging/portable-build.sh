#!/usr/bin/env bash
# Usage: portable-build.sh FOLDER CUDA. Called by `make dist`.
# Builds into FOLDER with GCC 11 against glibc 2.28, and with CUDA 12 where CUDA is 1. micromamba fetches these, the
# libraries, the HDF5 filters and a Python into FOLDER/tools.
set -euo pipefail
mkdir -p "$1"
build=$1 cuda=$2 tools=$(realpath "$1")/tools

# A newer libcurl, which HDF5 loads, would bring 35 MB of ICU. Snappy 1.2.2 still runs on RHEL 8's libstdc++.
packages=(gcc_linux-64=11 gxx_linux-64=11 sysroot_linux-64=2.28 patchelf python=3.13 'hdf5=1.14=nompi*' 'libcurl<8.19'
    hdf5plugin bitshuffle snappy=1.2.2 jansson yaml xxhash zlib zstd libpcap)
((!cuda)) || packages+=(cuda-nvcc-tools=12.9 cuda-nvcc-impl=12.9 cuda-cudart-static=12.9)

# Usage: describe LIBRARY HEADERS. For a library that comes without a file for pkg-config.
describe() {
    printf '%s\n' "Name: $1" "Description: $1" 'Version: 0' "Cflags: -I$2" "Libs: -l$1" >"$tools/lib/pkgconfig/$1.pc"
}

if [[ $(cat "$tools/packages.txt" 2>/dev/null) != "${packages[*]}" ]]; then
    if ! command -v micromamba >/dev/null; then
        echo "The tarball is built with conda-forge's compilers and libraries. Put micromamba on PATH to fetch them." >&2
        exit 1
    fi
    rm -rf "$tools"
    micromamba create -q -y -p "$tools" -c conda-forge "${packages[@]}"
    # These two come from the system, since conda-forge has neither. This compiler does not look there.
    ln -s /usr/include/Random123 "$(pkg-config --variable=includedir kissfft-float)/kissfft" "$tools/include"
    cp -P "$(pkg-config --variable=libdir kissfft-float)"/libkissfft-float.so* "$tools/lib"
    describe kissfft-float "$tools/include/kissfft"
    describe hdf5 "$tools/include"
    echo "${packages[*]}" >"$tools/packages.txt"
fi

compilers=$tools/bin/x86_64-conda-linux-gnu
PKG_CONFIG_PATH='' PKG_CONFIG_LIBDIR=$tools/lib/pkgconfig NVCC_CCBIN=$compilers-g++ \
    NVCC_APPEND_FLAGS="-isystem $tools/include" make --no-print-directory \
    BUILD="$build" CC="$compilers-gcc" CUDA="$cuda" NVCC="$tools/bin/nvcc" MPI=0 DPDK=0 CFLAGS=-O3 \
    CPPFLAGS="-isystem $tools/include" LDFLAGS="-Wl,--disable-new-dtags,-rpath,$tools/lib" all unit-tests
