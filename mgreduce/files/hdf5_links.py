"""The other files that hold an HDF5 array's values: by a link, virtually, or as raw bytes."""

import glob
import os
from collections.abc import Iterator

import h5py

from mgreduce.files.source import Source, version_of


def linked_sources(source: Source, array: h5py.Dataset) -> tuple[Source, ...]:
    """Their present versions. A LookupError names a part that is lost.

    HDF5 itself would read the fill value, often 0, in place of a virtual array's lost parts.
    """
    found = dict.fromkeys(_files_of(array, source.is_plain, set()))
    versions = {path: version_of(path) for path in found if path != source.path}
    for version in versions.values():
        version.settle()
    return tuple(Source(path, path, version.stamp) for path, version in versions.items())


def _files_of(array: h5py.Dataset, is_local: bool, seen: set[tuple[str, str]]) -> Iterator[str]:
    here = os.path.realpath(array.file.filename)
    if (here, array.name) in seen:
        return
    seen.add((here, array.name))
    if is_local:
        yield here
    for name, _, _ in array.external or ():
        yield _existing(name, [os.path.join(_prefix("HDF5_EXTFILE_PREFIX", here), name)])
    if not array.is_virtual:
        return
    layout = array.id.get_create_plist()
    parts = range(layout.get_virtual_count())
    names = [(layout.get_virtual_filename(n), layout.get_virtual_dsetname(n)) for n in parts]
    for name, path in dict.fromkeys(names):
        if name == ".":
            yield from _files_within(array.file, path, is_local, seen)
        elif not is_local:
            raise LookupError(f"{name}, which is found only from a local, uncompressed file")
        else:
            for found in _virtual_files(name, here):
                with h5py.File(found, "r") as file:
                    yield found
                    yield from _files_within(file, path, is_local, seen)


def _files_within(
    file: h5py.File, path: str, is_local: bool, seen: set[tuple[str, str]]
) -> Iterator[str]:
    if isinstance(array := file.get(path), h5py.Dataset):
        yield from _files_of(array, is_local, seen)
    elif "%b" not in path:
        raise LookupError(f"{path!r} in {os.path.basename(file.filename)}, which is not there")


def _virtual_files(name: str, here: str) -> list[str]:
    """Where HDF5 looks, in its order. `%b` stands for the numbers of a series of any length."""
    relative = (os.path.basename(name) if os.path.isabs(name) else name).replace("%%", "%")
    folders = [*filter(None, [_prefix("HDF5_VDS_PREFIX", here)]), os.path.dirname(here), ""]
    places = [name] * os.path.isabs(name) + [os.path.join(f, relative) for f in folders]
    if "%b" not in name:
        return [_existing(name, places)]
    series = (glob.glob(glob.escape(place).replace("%b", "[0-9]*")) for place in places)
    return sorted(map(os.path.realpath, next(filter(None, series), [])))


def _prefix(variable: str, here: str) -> str:
    return os.environ.get(variable, "").replace("${ORIGIN}", os.path.dirname(here))


def _existing(name: str, places: list[str]) -> str:
    for place in filter(os.path.exists, places):
        return os.path.realpath(place)
    raise LookupError(f"{name}, which is not there")
