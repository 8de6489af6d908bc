"""older_hdf5.py FILE OUT DEPTH writes a stand-in for FILE that HDF5 1.10 reads.

With libver="latest", which psana takes for its small data, newer libraries save three things in forms that
older ones cannot open. The stand-in declares virtual datasets again, copies booleans and
compressed chunks, and links to everything else in FILE. With the DEPTH "deep" it also copies compressed
chunks from the files that FILE refers to, and gives a dataset of an array type the array's axes.
"""

import hashlib
import os
import sys
from pathlib import Path

import h5py
import numpy as np

MOST_COPIED_BYTES = (
    1 << 30
)  # of one dataset, or of all from other files, since the stand-in lies in a temporary folder


def anchored(name: str, master: Path) -> str:
    """The stand-in lies elsewhere, so HDF5 would no longer find a file beside the master."""
    if name == "." or (Path(name).is_absolute() and Path(name).exists()):
        return name
    relative = Path(name).name if Path(name).is_absolute() else name
    for folder in master.parent, master.resolve().parent:
        if (folder / relative.replace("%b", "0")).exists():
            return str(folder / relative)
    return name


def declare_again(dataset: h5py.Dataset, group: h5py.Group, name: str, master: Path, deep: bool) -> None:
    stored, creation = dataset.id.get_create_plist(), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    fill = np.array([dataset.fillvalue], dataset.dtype)
    if dataset.dtype.kind in "iuf":
        creation.set_fill_value(fill)
    creation.set_layout(h5py.h5d.VIRTUAL)
    for index in range(stored.get_virtual_count()):
        to = stored.get_virtual_vspace(index)
        if to.get_select_type() == h5py.h5s.SEL_NONE:
            continue
        taken = stored.get_virtual_srcspace(index)
        # A mapping that takes all of its source does not record that one's shape.
        if taken.get_select_type() == h5py.h5s.SEL_ALL:
            regular = to.get_select_type() == h5py.h5s.SEL_HYPERSLABS and to.is_regular_hyperslab()
            unlimited = regular and h5py.h5s.UNLIMITED in to.get_regular_hyperslab()[2]
            shape = to.get_regular_hyperslab()[3] if unlimited else (to.get_select_npoints(),)
            taken = h5py.h5s.create_simple(shape)
        file = anchored(stored.get_virtual_filename(index), master)
        inner = stored.get_virtual_dsetname(index)
        copy = f"/.restated/{hashlib.sha256(os.fsencode(f'{file}:{inner}')).hexdigest()}"
        if deep and (copy in group or copy_from(file, inner, group, copy)):
            file, inner = ".", copy
        creation.set_virtual(to, os.fsencode(file), inner.encode(), taken)
    space = dataset.id.get_space()
    h5py.h5d.create(
        group.id, name.encode(), h5py.h5t.py_create(dataset.dtype, logical=True), space, dcpl=creation
    )


def filters_of(creation: h5py.h5p.PropDCID) -> list[tuple[int, tuple[int, ...]]]:
    return [creation.get_filter(index)[0:3:2] for index in range(creation.get_nfilters())]


def copy_chunks(dataset: h5py.Dataset, group: h5py.Group, name: str) -> bool:
    """The chunks stay as they are stored, and those that were never written stay so."""
    filters, creation = filters_of(dataset.id.get_create_plist()), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    can_list = hasattr(dataset.id, "chunk_iter")
    if (
        not (filters and can_list and dataset.dtype.kind in "iuf")
        or dataset.id.get_storage_size() > MOST_COPIED_BYTES
    ):
        return False
    creation.set_chunk(dataset.chunks)
    creation.set_fill_value(np.array([dataset.fillvalue], dataset.dtype))
    for number, values in filters:
        creation.set_filter(number, h5py.h5z.FLAG_OPTIONAL, values)
    copy = h5py.h5d.create(
        group.id, None, h5py.h5t.py_create(dataset.dtype), dataset.id.get_space(), dcpl=creation
    )
    # A filter's plug-in may have rewritten its settings, which would then not be those of the chunks.
    if filters_of(copy.get_create_plist()) != filters:
        return False
    corners: list[tuple[int, ...]] = []
    dataset.id.chunk_iter(lambda chunk: corners.append(chunk.chunk_offset))
    for corner in corners:
        skipped, stored = dataset.id.read_direct_chunk(corner)
        copy.write_direct_chunk(corner, stored, skipped)
    group[name] = h5py.Dataset(copy)
    return True


def copy_attributes(source: h5py.HLObject, target: h5py.HLObject) -> None:
    for key, value in source.attrs.items():
        target.attrs[key] = value


def copy_from(path: str, inner: str, group: h5py.Group, name: str) -> bool:
    """What is missing or too large stays where it is, and the reader names it."""
    if not (Path(path).is_absolute() and Path(path).is_file()):
        return False
    with h5py.File(path) as file:
        item = file.get(inner)
        if not (
            isinstance(item, h5py.Dataset)
            and group.file.id.get_filesize() + item.id.get_storage_size() <= MOST_COPIED_BYTES
            and copy_chunks(item, group, name)
        ):
            return False
        copy_attributes(item, group[name])
    return True


def copy_arrays(dataset: h5py.Dataset, group: h5py.Group, name: str) -> bool:
    """Only a dataset that was written whole is copied, since the copy would hide what it lacks."""
    base, axes = dataset.dtype.subdtype or (None, ())
    if len(axes) < 2 or not dataset.shape or dataset.nbytes > MOST_COPIED_BYTES:
        return False
    if dataset.chunks:
        chunks = np.prod(-(-np.array(dataset.shape) // dataset.chunks))
        is_whole = dataset.id.get_num_chunks() == chunks
    else:
        is_whole = dataset.id.get_storage_size() > 0
    if is_whole:
        copy = group.create_dataset(name, dataset.shape + axes, base)
        for row in range(len(dataset)):
            copy[row] = dataset[row : row + 1][0]
    return bool(is_whole)


def mirror(source: h5py.Group, target: h5py.Group, master: Path, seen: dict[object, str], deep: bool) -> None:
    copy_attributes(source, target)
    for name in source:
        link = source.get(name, getlink=True)
        if isinstance(link, h5py.SoftLink):
            target[name] = link
            continue
        if isinstance(link, h5py.ExternalLink):
            file = anchored(link.filename, master)
            if not (deep and copy_from(file, link.path, target, name)):
                target[name] = h5py.ExternalLink(file, link.path)
            continue
        item = source[name]
        if item.id in seen:
            target[name] = h5py.SoftLink(seen[item.id])
            continue
        seen[item.id] = item.name
        if isinstance(item, h5py.Group):
            mirror(item, target.create_group(name), master, seen, deep)
        elif isinstance(item, h5py.Dataset) and item.is_virtual:
            declare_again(item, target, name, master, deep)
            copy_attributes(item, target[name])
        elif isinstance(item, h5py.Dataset) and item.dtype == bool and item.nbytes <= MOST_COPIED_BYTES:
            copy_attributes(item, target.create_dataset(name, data=item[()]))
        elif isinstance(item, h5py.Dataset) and (
            copy_chunks(item, target, name) or (deep and copy_arrays(item, target, name))
        ):
            copy_attributes(item, target[name])
        else:
            target[name] = h5py.ExternalLink(str(master), item.name)


def main(path: str, out: str, depth: str) -> None:
    master = Path(path).absolute()
    with h5py.File(master) as source, h5py.File(out, "w", libver=("earliest", "v110")) as target:
        mirror(source, target, master, {}, depth == "deep")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
        sys.exit(f"{sys.argv[1]}: {error}")
