"""Tell Keras's files from other HDF5 files, archives, folders and JSON."""

from pathlib import Path

from colmajor import hdf5
from colmajor.errors import FormatError
from colmajor.storage import Archive, Document, File, Format, Source, is_zip

METADATA, CONFIG, WEIGHTS = _MEMBERS = ("metadata.json", "config.json", "model.weights.h5")
SHARD_INDEX = "model.weights.json"


def is_shard_index(source: Source) -> bool:
    start = source.read(0, 4096)
    return b'"weight_map"' in start and b'.h5"' in start and b"\0" not in start


def _recognises(path: Path) -> bool:
    if not path.is_file():
        return (path / WEIGHTS).is_file() or (path / SHARD_INDEX).is_file()
    with File.open(path) as file:
        if is_zip(file):  # one that is cut off is known by the members that are left
            archive = Archive(file)
            names = {member.name.rpartition("/")[2] for member in archive.members}
            return not names.isdisjoint(_MEMBERS if archive.damage else [WEIGHTS])
        if is_shard_index(file):
            return True
    if not hdf5.FORMAT.recognises(path):
        return False
    from colmajor.keras._groups import looks_like_keras

    try:
        with hdf5.open_guarded(path) as root, hdf5.damage_reported(path):
            return looks_like_keras(root.id)
    except FormatError:
        return False  # the description of HDF5 can say more about it


def _open(path: Path) -> Document:
    from colmajor.keras._document import KerasDocument

    return KerasDocument(path)


def _adopt(item: object) -> Document | None:
    """A whole file that h5py holds open is a model just as its path is."""
    document = hdf5.FORMAT.adopt(item)
    if document is None:
        return None
    with document:
        is_model = getattr(item, "name", None) == "/" and _recognises(document.path)
    return _open(document.path) if is_model else None


FORMAT = Format("a Keras file", _recognises, _open, _adopt)
