#!/usr/bin/env bash
# Usage: system-packages.sh check|announce|install GROUP...
# `check` fails and names the missing system packages. `install`, on Debian or Ubuntu, installs them, and enables no
# service. `announce` only says which it would install.
set -euo pipefail

has_header() {
    ${CC:-cc} ${CPPFLAGS-} -E -include "$1" -x c /dev/null
}

has_filter() {
    compgen -G "/usr/lib/*/hdf5/serial/plugins/$1"
}

has_libfuzzer() {
    clang -fsanitize=fuzzer -x c -o /dev/null - <<<'int LLVMFuzzerTestOneInput(void) { return 0; }'
}

# Group, name on Debian and Ubuntu, name on Fedora and RHEL with EPEL or -, and how to tell that it is there.
packages() {
    cat <<'TABLE'
build   build-essential   gcc-c++           has_header stdio.h
build   pkg-config        pkgconf           command -v pkg-config
build   libhdf5-dev       hdf5-devel        pkg-config --exists hdf5
build   libjansson-dev    jansson-devel     pkg-config --exists jansson
build   libyaml-dev       libyaml-devel     pkg-config --exists yaml-0.1
build   libxxhash-dev     xxhash-devel      pkg-config --exists libxxhash
build   zlib1g-dev        zlib-devel        pkg-config --exists zlib
build   libzstd-dev       libzstd-devel     pkg-config --exists libzstd
build   libkissfft-dev    kiss-fft-devel    pkg-config --exists kissfft-float
build   libpcap-dev       libpcap-devel     pkg-config --exists libpcap
build   librandom123-dev  Random123-devel   has_header Random123/philox.h
python  python3-venv      python3           python3 -m ensurepip --version
filters bitshuffle        -                 has_filter libh5bshuf.so
filters hdf5-filter-plugin -                has_filter libh5lz4.so
filters hdf5-filter-plugin-blosc-serial -   has_filter libH5Zblosc.so
filters hdf5-filter-plugin-zfp-serial -     has_filter libh5zzfp.so
mpi     libopenmpi-dev    openmpi-devel     command -v mpicc
mpi     iproute2          iproute           command -v ip
network libdpdk-dev       dpdk-devel        pkg-config --exists libdpdk
network dpdk-dev          dpdk              command -v dpdk-testpmd
network tshark            wireshark-cli     command -v tshark
network libzmq3-dev       zeromq-devel      pkg-config --exists libzmq
network iproute2          iproute           command -v ip
psana   libkrb5-dev       krb5-devel        has_header gssapi/gssapi.h
psana   python3-dev       python3-devel     command -v python3-config
fuzz    clang             clang             command -v clang
fuzz    libclang-rt-dev   compiler-rt       has_libfuzzer
sandbox bubblewrap        bubblewrap        command -v bwrap
browser chromium          chromium          command -v chromium chromium-browser
slurm   slurm-wlm         slurm-slurmd      command -v sbatch
slurm   munge             munge             command -v munge
man     man-db            man-db            command -v man
lint    git               git               command -v git
lint    clang-format      clang-tools-extra command -v clang-format
lint    clang-tidy        clang-tools-extra command -v clang-tidy
TABLE
}

# The links by which systemd or init starts services at boot.
boot_links() {
    compgen -G "${BEAMRIG_ETC:-/etc}/systemd/system/*.wants/*" || true
    compgen -G "${BEAMRIG_ETC:-/etc}/rc?.d/S*" || true
}

# Debian's packages start and enable their daemons, but the tests start their own. The variables keep systemd and
# init from starting one, and the links that would do so at boot are taken away again.
install_without_services() {
    local before status=0
    before=$(boot_links)
    "${as_root[@]}" SYSTEMD_OFFLINE=1 RUNLEVEL=1 apt-get install -q -y --no-install-recommends "$@" || status=$?
    comm -13 <(sort <<<"$before") <(boot_links | sort) | "${as_root[@]}" xargs -r -d '\n' rm --
    return $status
}

mode=$1
shift
debian=() fedora=()
while read -r group debian_name fedora_name probe; do
    [[ $fedora_name != - || -f /etc/debian_version ]] || continue
    if [[ " $* " == *" $group "* ]] && ! $probe </dev/null &>/dev/null; then
        debian+=("$debian_name")
        [[ $fedora_name == - ]] || fedora+=("$fedora_name")
    fi
done < <(packages)
((${#debian[@]})) || exit 0

if [[ $mode == announce ]]; then
    [[ ! -f /etc/debian_version ]] || echo "apt-get will install, with what they need: ${debian[*]}"
    exit 0
fi
if [[ $mode == install && -f /etc/debian_version ]]; then
    as_root=(env DEBIAN_FRONTEND=noninteractive)
    ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
    echo "Installing ${debian[*]}"
    "${as_root[@]}" apt-get update -q && install_without_services "${debian[@]}" && exec "$0" check "$@"
fi
cat >&2 <<TEXT
Some system packages are missing. Install them as root:
  Debian, Ubuntu:          apt-get install ${debian[*]}
  Fedora, RHEL with EPEL:  dnf install ${fedora[*]}
TEXT
exit 1
