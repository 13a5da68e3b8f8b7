"""Read the weights of any Keras file."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colmajor._paths import StrPath, as_path
from colmajor._text import byte_size
from colmajor.errors import FormatError
from colmajor.keras import _current, _legacy
from colmajor.keras._catalogue import Catalogue, Weight
from colmajor.keras._safety import check_expansion, damage_reported
from colmajor.keras._source import Source, open_source
from colmajor.keras._tree import is_current


def read_weights(
    path: StrPath, layers: str | Iterable[str] | None = None
) -> dict[str, dict[str, NDArray[Any]]]:
    """Read a Keras model's weights as plain arrays, without Keras.

    Parameters
    ----------
    path : str or os.PathLike
        A `.h5`, `.weights.h5` or `.keras` file, which is recognised by its content.
    layers : str or iterable of str, optional
        Read only these layers. A nested layer goes by its path, such as ``"encoder/dense"``.

    Returns
    -------
    dict of str to dict of str to numpy.ndarray
        ``{layer: {weight: array}}`` for the layers that have weights, in the model's order, with
        no optimizer state. Weight names are relative to the layer: ``kernel``, ``gamma``,
        ``forward_lstm/lstm_cell/kernel``. Weights of the model itself come last, under
        ``top_level_model_weights``. Arrays have the stored dtype, except that bfloat16, which
        NumPy lacks, is widened exactly to float32.

    Raises
    ------
    KeyError
        If there is no such layer. The message lists the close names.
    FormatError
        If the file is not Keras's, is damaged or cut off, or refers to other files.

    Notes
    -----
    Keras 3 stores weights by number. They are named from the layer's class and options, and keep
    their numbers (``"0"``, ``"1"``) wherever the file leaves a doubt, as it does for a class of
    the user's own. A bare `.weights.h5` does not record the order of the layers, so they come
    sorted by their groups; an older one has no layer names either, so the groups' names stand in.

    Examples
    --------
    HDF5 lists `bias` before `kernel`, but Keras recorded the true order:

    >>> import h5py
    >>> import colmajor as cm
    >>> with h5py.File("model.h5", "w") as file:
    ...     file["out/out/kernel:0"], file["out/out/bias:0"] = [[1.0, 2.0]], [0.5, 0.5]
    ...     file.attrs["layer_names"] = ["out"]
    ...     file["out"].attrs["weight_names"] = ["out/kernel:0", "out/bias:0"]
    >>> cm.keras.read_weights("model.h5")
    {'out': {'kernel': array([[1., 2.]]), 'bias': array([0.5, 0.5])}}
    """
    with open_catalogue(as_path(path), verify=layers is None) as catalogue:
        return {
            layer.name: {weight.name: load(catalogue.path, weight) for weight in layer.weights}
            for layer in catalogue.select(layers)
        }


@contextmanager
def open_catalogue(path: Path, *, verify: bool = False) -> Iterator[Catalogue]:
    """List a sound file's weights, which can be loaded until the block ends."""
    with open_source(path, verify=verify) as source:
        catalogue = Catalogue(path)
        fill(catalogue, source)
        if catalogue.problems:
            raise catalogue.problems[0]
        yield catalogue


def fill(catalogue: Catalogue, source: Source) -> None:
    """List what a file holds. Damage to one layer goes in `problems`; anything worse is raised."""
    path = catalogue.path
    with damage_reported(path):
        if (group := _legacy.layers_group(path, source.root)) is not None:
            _legacy.fill(catalogue, source.root, group)
        elif source.archive or is_current(path, source.root):
            _current.fill(catalogue, source)
        else:
            expected = "an attribute layer_names, or groups called vars"
            raise FormatError(path, "an HDF5 file, but not Keras's", expected=expected)
        weights = [weight for layer in catalogue.layers for weight in layer.weights]
        datasets = {weight.location: weight.dataset for weight in weights}
        stored = sum(dataset.id.get_storage_size() for dataset in datasets.values())
    if stored > source.size:
        sizes = byte_size(stored), byte_size(source.size)
        raise FormatError(path, "the weights declare more than the file holds", None, *sizes)
    needed = sum(weight.decoded_bytes for weight in weights)
    if needed > 2 * source.size:  # compressed, or shared many times over
        check_expansion(path, "the weights", needed, source.size_on_disk)


def load(path: Path, weight: Weight) -> NDArray[Any]:
    with damage_reported(path):
        array: NDArray[Any] = weight.dataset[...]
    if weight.is_bfloat16:  # the upper half of a float32
        wide = array.view("<u2").astype(np.uint32)
        wide <<= 16
        return wide.view(np.float32)
    return array
