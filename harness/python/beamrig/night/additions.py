"""Tells the files that beamrig puts in a night's folder from those that a user has added."""

import re
from pathlib import Path

from beamrig.night.files import InputError
from beamrig.night.stored import FOLDER_TIME, file_name_of, read_night

# These patterns are of paths within the folder. The first follows harness/run/folder.c.
OF_A_RUN = r"""( scenario\.yaml | result\.json | report\.html | sample\.h5
    | logs/( (emulator|drp-gpu)\.(log|json(\.\d+)?) | constants\.h5 | (golden|pipeline)\.yaml )
    | logs/under-test/.*
    | (xtc|hash)/(smalldata/)?( \w+-r\d+-s\d+-c\d+(\.smd)? | distinct(-[^/]*)? )\.xtc2 )"""
OF_A_NIGHT = rf"""( night\.(json|html) | summary\.txt | (on-red|job)\.log | junit\.xml | draft
    | logs/(?P<test>[^/]+)\.log
    | runs/[^/]+/( {OF_A_RUN} | frames\.h5 | difference\.png )
    | (rerun/[^/]+|runs/[^/]+/rerun)/( {OF_A_RUN} | golden\.h5 ) )"""
# A test that is repeated has a folder of nights of its own.
OWN = rf"""(again/{FOLDER_TIME}-[^/]+/)*
    ( {OF_A_NIGHT}
    | again/( index\.html | nights\.prom | junit\.xml | fleet/[^/]+\.(html|history|standing) ) )"""
# Drafts, and what NFS and file managers leave.
LITTER = r"(.*/)?( \.beamrig-\w+ | (\.[^/]*)?\.beamrig/.* | \.nfs\w+ | \.DS_Store | \.directory )"
EXPENDABLE = re.compile(f"{OWN} | {LITTER}", re.VERBOSE)


def has_additions(folder: Path) -> bool:
    """Links and empty folders hold nothing."""
    try:
        logged = {None, *map(file_name_of, read_night(folder).tests)}
    except InputError:
        logged = {None}
    files = (path for path in folder.rglob("*") if not path.is_symlink() and not path.is_dir())
    matches = (EXPENDABLE.fullmatch(str(path.relative_to(folder))) for path in files)
    return any(not match or match["test"] not in logged for match in matches)
