"""The commands for one format each: weights (Keras), convert-mnist (Caffe) and fetch (IDX).

`add_commands` declares them. Each is run by the function of its name, which returns the exit code.
"""

import argparse
import json
from typing import Any

from colmajor._system import as_path
from colmajor._text import counted, printable
from colmajor.cli._files import Commands


def add_commands(commands: Commands) -> None:
    """Declare weights, convert-mnist and fetch."""
    weights = commands.add_parser(
        "weights",
        help="list or export a Keras model's weights, without Keras",
        description="List a Keras model's weights, or export one flat float32 vector a layer.",
    )
    weights.add_argument("file", help="a .h5, .weights.h5, .weights.json or .keras file")
    weights.add_argument(
        "-l",
        "--layer",
        action="append",
        metavar="NAME",
        help="only this layer, or a nested one such as encoder/dense; may be repeated",
    )
    weights.add_argument(
        "-o",
        "--output",
        "--export",
        metavar="DST",
        help="export to NAME.npz, or to raw NAME.bin with its table in NAME.json",
    )
    weights.add_argument(
        "--order",
        type=str.upper,
        choices=("C", "F"),
        help="flatten each weight by rows (C, the default) or by columns (F)",
    )
    weights.add_argument("--overwrite", action="store_true", help="replace an earlier export")
    weights.add_argument("--json", action="store_true", help="print JSON, for scripts")
    weights.set_defaults(run=_weights)

    convert = commands.add_parser(
        "convert-mnist",
        help="write IDX images and labels as a Caffe database",
        description="Write the records of Caffe's convert_mnist_data, byte for byte, except that "
        "a label byte above 127 stays positive. The database appears whole or not at all.",
    )
    convert.add_argument("images", metavar="IMAGES", help="an IDX file: plain, gzip or xz")
    convert.add_argument("labels", metavar="LABELS", help="an IDX file with a label for each image")
    convert.add_argument("db", metavar="DB", help="the folder to make")
    # Caffe's flags come from gflags, which takes one dash as well as two.
    convert.add_argument(
        "--backend", "-backend", choices=("lmdb", "leveldb"), default="lmdb", help="default: lmdb"
    )
    convert.add_argument(
        "--transpose", action="store_true", help="swap rows and columns, as EMNIST needs"
    )
    convert.add_argument(
        "--overwrite", action="store_true", help="replace DB if it is a database already"
    )
    convert.set_defaults(run=_convert_mnist)

    fetch = commands.add_parser(
        "fetch",
        help="download MNIST or Fashion-MNIST",
        description="Download the four IDX files of a data set, verify their checksums, and print "
        "their paths. Files that are already there and sound are kept.",
    )
    fetch.add_argument("name", choices=("mnist", "fashion-mnist"))
    fetch.add_argument(
        "folder", metavar="FOLDER", nargs="?", help="where to put them (default: the set's name)"
    )
    fetch.add_argument(
        "--mirror",
        metavar="URL",
        action="append",
        help="the address of a folder with the files, in place of the built-in ones; repeatable",
    )
    fetch.add_argument(
        "--overwrite", action="store_true", help="replace files whose checksum is wrong"
    )
    fetch.set_defaults(run=_fetch)


def _weights(arguments: argparse.Namespace) -> int:
    """List a Keras model's weights or, given --output, export them."""
    if arguments.output is None and (arguments.order or arguments.overwrite):
        raise ValueError("--order and --overwrite apply to an export; name its file with --output")
    if arguments.output is None:
        table, lines = _list_weights(arguments)
    else:
        table, lines = _export_weights(arguments)
    print(json.dumps(table, indent=2) if arguments.json else "\n".join(lines))
    return 0


def _list_weights(arguments: argparse.Namespace) -> tuple[dict[str, Any], list[str]]:
    """Return the table of a model's weights, as JSON data and as lines of text."""
    from colmajor.keras._weights import list_weights

    table = list_weights(arguments.file, arguments.layer)
    lines = _table_lines(table, "dtype", "count")
    if not table["ordered"]:
        lines.append("The file does not record the order of its layers.")
    return table, lines


def _export_weights(arguments: argparse.Namespace) -> tuple[dict[str, Any], list[str]]:
    """Export a model's weights. Return the table of them, as JSON data and as lines of text."""
    from colmajor.keras._weights import export_weights, files_written

    table = export_weights(
        arguments.file,
        arguments.output,
        layers=arguments.layer,
        order=arguments.order or "C",
        overwrite=arguments.overwrite,
    )
    written = " and ".join(map(str, files_written(as_path(arguments.output))))
    verdict = printable(f"Wrote {written}: float32, in {table['order']} order.")
    if any("key" in layer for layer in table["layers"]):
        legend = "Offsets count numbers from the start of the array with that key."
        return table, [*_table_lines(table, "key", "offset", "count"), legend, verdict]
    legend = "Offsets count numbers of 4 bytes from the start of the file."
    return table, [*_table_lines(table, "offset", "count"), legend, verdict]


def _table_lines(table: dict[str, Any], *fields: str) -> list[str]:
    """Return a line for every weight. Each names its layer, so that grep finds all of them."""
    from colmajor.views._draw.plain import aligned

    columns = ("layer", "weight", "shape", *fields)
    rows = []
    for layer in table["layers"]:
        for weight in layer["weights"]:
            # In the JSON an offset counts from the layer's start, and here from the array's.
            offset = layer.get("offset", 0) + weight.get("offset", 0)
            facts = weight | {"key": layer.get("key"), "offset": offset}
            shape = tuple(weight["shape"])
            rows.append((layer["name"], weight["name"], shape, *map(facts.get, fields)))
    cells = [[printable(str(cell)) for cell in row] for row in (columns, *rows)]
    numeric = {n for n, name in enumerate(columns) if name in ("offset", "count")}
    total = f"{counted(table['count'], 'number')} in {counted(len(table['layers']), 'layer')}."
    return [*aligned(cells, right=numeric), total]


def _convert_mnist(arguments: argparse.Namespace) -> int:
    """Write IDX images and labels as a Caffe database, and print the count of records."""
    from colmajor.caffe._convert import convert_mnist

    count = convert_mnist(
        arguments.images,
        arguments.labels,
        arguments.db,
        backend=arguments.backend,
        transpose=arguments.transpose,
        overwrite=arguments.overwrite,
    )
    print(f"{printable(arguments.db)}: {counted(count, 'record')}")
    return 0


def _fetch(arguments: argparse.Namespace) -> int:
    """Download a data set, and print each file's path as it arrives."""
    from colmajor.idx._fetch import fetch

    folder = arguments.folder or arguments.name
    for path in fetch(
        arguments.name, folder, mirrors=arguments.mirror, overwrite=arguments.overwrite
    ):
        print(printable(str(path)), flush=True)
    return 0
