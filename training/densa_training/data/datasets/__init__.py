"""Recognise a data set from its folder, and read its labelled images."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from densa.errors import DensaError
from densa.files import files_under
from densa.ris import read_density_table
from densa.tables import SUFFIXES, MissingColumns, Row
from densa_training.data.datasets import cbis, ddsm, inbreast, site
from densa_training.data.datasets.samples import Found


def read_datasets(paths: Iterable[Path], split: cbis.Split) -> list[Found]:
    """Each path is a data set's folder, or a site's table. A RIS export labels the folders that
    have no labels of their own; if there are none, it labels the folder that it is in."""
    found: list[Found] = []
    exports: list[Path] = []
    unlabelled: dict[Path, MissingColumns] = {}
    for path in dict.fromkeys(path.resolve() for path in paths):
        if not path.exists():
            raise DensaError(f"{path} does not exist")
        if path.is_file() and _is_export(path):
            exports.append(path)
            continue
        try:
            found += _read_dataset(path, split)
        except MissingColumns as error:
            unlabelled[path] = error
    for path, complaint in unlabelled.items():
        if not (exports and path.is_dir()):
            raise complaint
    if unlabelled:
        rows = [row for table in exports for row in read_density_table(table)]
        return found + _studies(list(unlabelled), rows)
    return found + [item for table in exports for item in _site_data(table.parent, [table])]


def _is_export(table: Path) -> bool:
    with suppress(MissingColumns):
        site.read_manifest(table, "")
        return False
    with suppress(MissingColumns):
        return bool(read_density_table(table))
    return False


def _read_dataset(path: Path, split: cbis.Split) -> list[Found]:
    files = files_under([path])
    public = [reader for reader in (cbis, inbreast, ddsm) if reader.recognises(files)]
    tables = [f for f in files if f.suffix.lower() in SUFFIXES and path in (f, f.parent)]
    try:
        return _site_data(path if path.is_dir() else path.parent, tables)
    except MissingColumns:
        if not public:
            raise
    if len(public) > 1:
        raise DensaError(f"{path} holds several data sets; give each its --data")
    return list(cbis.read(files, split) if public[0] is cbis else public[0].read(files))


def _studies(folders: Sequence[Path], rows: Sequence[Row]) -> list[Found]:
    files = [path for path in files_under(folders) if path.suffix.lower() not in SUFFIXES]
    return list(site.read_studies(rows, files, folders[0].name))


def _site_data(folder: Path, tables: Sequence[Path]) -> list[Found]:
    found: list[Found] = []
    studies: list[Row] = []
    complaints = []
    for table in tables:
        if table.name.startswith("~$") or table.stem.lower() == inbreast.SOURCE:
            continue
        try:
            found += site.read_manifest(table, folder.name)
        except MissingColumns as as_manifest:
            try:
                studies += read_density_table(table)
            except MissingColumns as as_export:
                complaints.append(f" As a manifest, {as_manifest}. As a RIS export, {as_export}.")
    if studies:
        found += _studies([folder], studies)
    if not found:
        raise MissingColumns(
            f"{folder} is not CBIS-DDSM, DDSM or INbreast, and has no table with labels."
            + "".join(complaints[:3])
        )
    return found
