#!/usr/bin/env bash
# Usage: dist.sh BUILD OUT
# Makes OUT/dist/beamrig and its tarball from a build. The libraries' notices come from dpkg.
set -euo pipefail
shopt -s nullglob
source=$(dirname "$0")/..
build=$1 out=$2
tree=$out/dist/beamrig

"$source/packaging/system-packages.sh" check dist filters
if ! command -v dpkg-query >/dev/null; then
    echo "The tarball is made on Debian or Ubuntu, whose packages carry the libraries' licence notices." >&2
    exit 1
fi

add_notice() {
    cp "/usr/share/doc/$1/copyright" "$tree/licenses/$1.txt"
}

# dpkg is slow to start, so it is asked once.
owners=$(dpkg-query --search '*.so*')

# With its folder, since a 32-bit package can have a file of the same name.
package_of() {
    local file
    file=$(realpath "$1")
    awk -F : -v end="/$(basename "${file%/*}")/${file##*/}" \
        'substr($0, length($0) - length(end) + 1) == end { print $1; exit }' <<<"$owners"
}

# glibc must match the host's loader, so it stays behind.
add_library() {
    local package
    package=$(package_of "$1")
    [[ $package != libc6 ]] || return 0
    install -m 644 "$1" "$tree/lib"
    patchelf --force-rpath --set-rpath '$ORIGIN' "$tree/lib/$(basename "$1")"
    add_notice "$package"
}

add_program() {
    install -D --strip "$1" "$tree/$2/$(basename "$1")"
    patchelf --force-rpath --set-rpath '$ORIGIN/../lib' "$tree/$2/$(basename "$1")"
}

rm -rf "$tree"
mkdir -p "$tree"/{lib,licenses}
for folder in bin tests; do
    for program in "$build/$folder"/*; do
        add_program "$program" "$folder"
    done
done
filters=(/usr/lib/*/hdf5/serial/plugins/lib{h5bshuf,h5LZF,h5lz4,h5bz2,H5Zblosc,h5zzfp}.so)
for filter in "${filters[@]}"; do
    install -D -m 644 -t "$tree/lib/hdf5-plugins" "$filter"
    patchelf --force-rpath --set-rpath '$ORIGIN/..' "$tree/lib/hdf5-plugins/$(basename "$filter")"
    add_notice "$(package_of "$filter")"
done
ldd "$build"/{bin,tests}/* "${filters[@]}" | awk '$2 == "=>" { print $3 }' | sort -u | while read -r library; do
    add_library "$library"
done
# A plug-in loads the host's own MPI, which has to match the host's mpirun, or its own DPDK.
for plug_in in "$build"/lib/*.so; do
    [[ -L $plug_in ]] || install --strip "$plug_in" "$tree/lib"
done
for library in "$build"/lib/libbeamrig.so.*; do
    add_program "$library" lib
    ln -s "$(basename "$library")" "$tree/lib/libbeamrig.so"
done
cp -r "$build/lib/pkgconfig" "$tree/lib"
cp -r "$build/include" "$tree"
cp -r "$build/share" "$source"/{docs,CHANGELOG.md,LICENSE,packaging/NOTICE} "$tree"
add_notice librandom123-dev
cp -rL /usr/share/common-licenses "$tree/licenses"

version=$("$tree/bin/beamrig" --version | cut -d ' ' -f 2)
tarball=$out/beamrig-$version-linux-$(uname -m).tar.gz
tar --create --gzip --owner=0 --group=0 --file "$tarball" --directory "$out/dist" beamrig
echo "$tarball"
