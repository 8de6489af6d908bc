#!/usr/bin/env bash
# Usage: install.sh BUILD PREFIX
# Copies a build and the manual into PREFIX.
set -euo pipefail
umask 022
source=$(dirname "$0")/..
build=$1 prefix=$2

if [[ $prefix != /* ]]; then
    echo "PREFIX, with DESTDIR before it, must be an absolute path, and is '$prefix'." >&2
    exit 2
fi

# Usage: install_tree FROM TO. Modes are set anew, whatever the umask of the build was.
install_tree() {
    local name
    while IFS= read -r -d '' name; do
        install -D -m 644 "$1/$name" "$2/$name"
    done < <(find "$1" -name __pycache__ -prune -o -type f -printf '%P\0')
}

install -D -t "$prefix/bin" "$build"/bin/*
for library in "$build"/lib/*.so*; do
    [[ -L $library ]] || install -D -t "$prefix/lib" "$library"
done
ln -sfn "$(readlink "$build/lib/libbeamrig.so")" "$prefix/lib/libbeamrig.so"
for folder in lib/pkgconfig include share; do
    install_tree "$build/$folder" "$prefix/$folder"
done
install_tree "$source/docs" "$prefix/share/doc/beamrig/docs"
install -m 644 -t "$prefix/share/doc/beamrig" "$source"/{README.md,CHANGELOG.md,LICENSE,packaging/NOTICE}
echo "Installed into $prefix"
