"""The commands for files of any format, and the types of arguments that commands share.

`add_commands` declares them. Each is run by the function of its name, which returns the exit code.
"""

import argparse
import json
import os
import re
import sys
from functools import partial
from typing import Any, TypeAlias

from colmajor._system import as_path
from colmajor._text import more
from colmajor.errors import FormatError

# What `add_commands` receives. argparse keeps the class private.
Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}  # of 1024, or of 1000


def add_commands(commands: Commands) -> None:
    """Declare inspect, locate, guess, hexdump, diff, diagnose, reorder and convert."""
    command = partial(_add_command, commands)
    inspect = command("inspect", "show what the bytes of a file mean")
    inspect.add_argument("file", help="a file or folder of any known format")
    inspect.add_argument(
        "-d", "--dataset", "--key", metavar="NAME", help="one array, or one value of a database"
    )
    inspect.add_argument(
        "--at", type=byte_count, metavar="OFFSET", help="say what this byte belongs to"
    )
    inspect.set_defaults(run=_inspect)

    locate = command("locate", "find the bytes of one element")
    locate.add_argument("file", help="a file or folder of any known format")
    # With nargs="*", argparse would settle for no index as soon as an option follows the file.
    index = locate.add_argument(
        "index", nargs="+", default=[], type=integers, help="such as 2 3, or 2,3"
    )
    index.required = False  # a scalar has none
    locate.add_argument("-d", "--dataset", metavar="NAME", help="which array, if there are several")
    locate.set_defaults(run=_locate)

    codes = "Exits with 0 if there is a candidate, 1 if there is none, and 2 on trouble."
    guess = command("guess", "work out the dtype and shape of a file that has no header", codes)
    guess.add_argument("file")
    guess.set_defaults(run=_guess)

    sizes = "Numbers may be decimal, hexadecimal (0x80), octal (0200) or have a unit (4K, 2MiB)."
    hexdump = command("hexdump", "print bytes as `hexdump -C` does", sizes)
    hexdump.add_argument(
        "file", nargs="?", default="-", help="a file; - or none for standard input"
    )
    hexdump.add_argument(
        "-s", "--skip", type=byte_count, default=0, metavar="OFFSET", help="begin at this byte"
    )
    hexdump.add_argument("-n", "--length", type=byte_count, help="show only this many bytes")
    hexdump.add_argument(
        "-v", "--no-squeezing", action="store_true", help="show repeated lines in place of a *"
    )
    hexdump.add_argument("-C", "--canonical", action="store_true", help="always on, as in hd")
    hexdump.set_defaults(run=_hexdump)

    codes = "Exits with 0 if the files are the same, 1 if they differ, and 2 on trouble."
    diff = command("diff", "say how two files differ, and whether their arrays are equal", codes)
    _add_two_files(diff, "file_a", "file_b")
    diff.add_argument(
        "--values", action="store_true", help="exit with 0 if the arrays are equal, however stored"
    )
    diff.set_defaults(run=_diff)

    codes = "Exits with 0 if the arrays are equal, 1 if they are not, and 2 on trouble."
    diagnose = command("diagnose", "name the layout mistake that scrambled an array", codes)
    _add_two_files(diagnose, "got", "expected")
    diagnose.set_defaults(run=_diagnose)

    reorder = command("reorder", "rewrite a .npy with its payload in C or Fortran order")
    reorder.add_argument("src", help="a .npy file")
    reorder.add_argument("dst", help="the file to write; with --overwrite it may be src")
    reorder.add_argument(
        "--order",
        type=str.upper,
        choices=("C", "F"),
        default="C",
        help="C for row-major (the default), F for column-major",
    )
    reorder.add_argument("--memory", type=byte_count, metavar="BYTES", help="scratch, such as 16M")
    reorder.add_argument("--overwrite", action="store_true", help="replace dst if it exists")
    reorder.set_defaults(run=_reorder)

    for parser in (inspect, locate, guess, hexdump, diff, diagnose, reorder):
        parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
    _add_stored(diff)
    _add_raw(inspect)
    _add_raw(locate)
    _add_convert(commands)


def _add_convert(commands: Commands) -> None:
    """Declare convert, which writes any format as any other."""
    suffixes = "dst's suffix picks the format: .npy .npz .h5 .nc .zarr .safetensors .idx .raw .lmdb"
    parser = _add_command(commands, "convert", "write arrays in another format or layout", suffixes)
    add = parser.add_argument
    add("src", help="a file or folder of any known format")
    add("dst", help="the file or folder to write")
    add(
        "-d", "--dataset", metavar="NAME", help="only this array or group; or a nameless one's name"
    )
    _add_raw(parser)
    _add_stored(parser)
    add("--axes", type=integers, help="permute the axes, such as 2,0,1")
    add("--order", type=str.upper, choices=("C", "F"), help="the order in the file; C by default")
    add("--dtype", help="cast the numbers, such as to float32 or bfloat16")
    add("--chunks", type=integers, help="for .h5, .nc and .zarr: 256,256, say; -1 is a whole axis")
    add("--compression", metavar="CODEC", help="for .h5, .nc, .zarr and .npz, such as gzip")
    add("--labels", metavar="FILE", help="for .lmdb: one integer for each image")
    add(
        "--leave-out",
        action="append",
        default=[],
        metavar="NAME",
        help="an array, a group or a pattern; or :attributes, :rest or :damage; repeatable",
    )
    add(
        "--allow",
        action="append",
        default=[],
        metavar="FOLDER",
        help="let src draw data from this folder, beside its own; repeatable",
    )
    add("--memory", type=byte_count, metavar="BYTES", help="scratch, such as 16M")
    add("--overwrite", action="store_true", help="replace dst if it exists")
    parser.set_defaults(run=_convert)


def _add_command(
    commands: Commands, name: str, summary: str, epilog: str | None = None
) -> argparse.ArgumentParser:
    """Declare a command whose summary is also its description, and return its parser."""
    description = f"{summary[0].upper()}{summary[1:]}."
    return commands.add_parser(name, help=summary, description=description, epilog=epilog)


def _add_raw(parser: argparse.ArgumentParser, *, for_two: bool = False) -> None:
    """Add the option --raw to a command that takes one file, or two."""
    which = "of no known format; give it twice for two" if for_two else "that has no header"
    parser.add_argument(
        "--raw",
        action="append" if for_two else "store",
        metavar="DTYPE:SHAPE[:ORDER][@OFFSET]",
        help=f"what is in a file {which}, such as '>f4:360,180:F@16'",
    )


def _add_stored(parser: argparse.ArgumentParser) -> None:
    """Add the option --stored."""
    words = "take the values as they lie in the file: not scaled, masked or in MATLAB's shape"
    parser.add_argument("--stored", action="store_true", help=words)


def _add_two_files(parser: argparse.ArgumentParser, first: str, second: str) -> None:
    """Add the arguments that diff and diagnose share, with these names for the two files."""
    parser.add_argument("file_a", metavar=first)
    parser.add_argument("file_b", metavar=second)
    parser.add_argument(
        "-d",
        "--dataset",
        action="append",
        metavar="NAME",
        help="compare only this array; give it twice if the names differ",
    )
    _add_raw(parser, for_two=True)
    parser.add_argument("--rtol", type=float, default=0, help="tolerance, relative to the second")
    parser.add_argument("--atol", type=float, default=0, help="absolute tolerance")


def byte_count(text: str) -> int:
    """Read a number of bytes as hexdump does.

    >>> [byte_count(text) for text in ("128", "0x80", "0200", "4k", "2MiB", "2MB")]
    [128, 128, 128, 4096, 2097152, 2000000]
    """
    match = re.fullmatch(r"(0x[0-9a-f]+|0[0-7]*|[1-9][0-9]*)(?:([kmgt])(ib|b)?)?", text.lower())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a byte count, such as 128, 0x80 or 4K")
    digits, prefix, suffix = match.groups("")
    if digits.startswith("0x"):
        number = int(digits, 16)
    else:
        number = int(digits, 8 if digits.startswith("0") else 10)
    kilo = 1000 if suffix == "b" else 1024
    count: int = number * kilo ** _POWERS[prefix]
    if count > sys.maxsize:
        raise argparse.ArgumentTypeError(f"{text!r} is more bytes than any file holds")
    return count


def integers(text: str) -> list[int]:
    """Read an index, a shape or a list of axes.

    >>> integers("2,0,1"), integers("(4, -1)")
    ([2, 0, 1], [4, -1])
    """
    try:
        return [int(part) for part in text.strip("[]()").replace(",", " ").split()]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a list of integers, such as 2,3"
        ) from None


def _subject(file: str, raw: str | None) -> object:
    """Return a file as the library takes it: as a path or, given --raw, as a `Raw`."""
    if raw is None:
        return file
    from colmajor.formats._raw import raw_from_option

    return raw_from_option(file, raw)


def _files_and_options(arguments: argparse.Namespace) -> tuple[list[object], dict[str, Any]]:
    """Return the two files and the keyword arguments for `diff` or `diagnose`."""
    from colmajor.formats._registry import has_header

    files = arguments.file_a, arguments.file_b
    names, raws = arguments.dataset or [None], arguments.raw
    if len(names) > 2 or len(raws or ()) > 2:
        raise ValueError("give --dataset and --raw once, or once for each file")
    if raws and len(raws) == 1:  # it is for whichever file has no header
        raws = [None if has_header(as_path(file)) else raws[0] for file in files]
        if not any(raws):
            raise ValueError("both files have a header: to overrule them, give --raw twice")
    dataset = names[0] if len(names) == 1 else tuple(names)
    options = {"dataset": dataset, "rtol": arguments.rtol, "atol": arguments.atol}
    return list(map(_subject, files, raws or (None, None))), options


def _inspect(arguments: argparse.Namespace) -> int:
    """Print the description of a file, and then raise FormatError if it is damaged."""
    from colmajor.formats._registry import describe
    from colmajor.views._inspect import description_json, description_text

    if arguments.at is not None:
        return _element_at(arguments)
    description = describe(_subject(arguments.file, arguments.raw), dataset=arguments.dataset)
    if arguments.json:
        print(_as_json(description_json(description)))
    else:
        print(description_text(description, colour=_wants_colour()))
    if description.problems:
        sys.stdout.flush()  # so that the verdict comes last where both streams go to one place
        first, *rest = description.problems
        others = f"; and {more(len(rest), 'problem')}" if rest else ""
        raise FormatError(arguments.file, first + others)
    return 0


def _element_at(arguments: argparse.Namespace) -> int:
    """Print what the byte at --at belongs to."""
    from colmajor._operations.locate import element_at
    from colmajor.views._inspect import value_json

    place = element_at(_subject(arguments.file, arguments.raw), arguments.at)
    if arguments.json:
        print(_as_json(vars(place) | {"value": value_json(place.value)}))
    else:
        print(place)
    return 0


def _locate(arguments: argparse.Namespace) -> int:
    """Print where the bytes of one element lie."""
    from colmajor._operations.locate import locate
    from colmajor.views._inspect import value_json

    index = tuple(position for group in arguments.index for position in group)
    location = locate(_subject(arguments.file, arguments.raw), index, dataset=arguments.dataset)
    if arguments.json:
        data = None if location.data is None else location.data.hex()
        print(_as_json(vars(location) | {"value": value_json(location.value), "data": data}))
    else:
        print(location)
    return 0


def _guess(arguments: argparse.Namespace) -> int:
    """Print the candidates for a file with no header."""
    from colmajor.views._guess import guess, guesses_json

    guesses = guess(arguments.file)
    print(_as_json(guesses_json(guesses)) if arguments.json else guesses)
    return 0 if guesses else 1


def _hexdump(arguments: argparse.Namespace) -> int:
    """Print a file, or standard input, in hexadecimal."""
    from colmajor.views._draw.hexlines import hex_lines

    squeeze = not (arguments.no_squeezing or arguments.json)
    with sys.stdin.buffer if arguments.file == "-" else as_path(arguments.file).open("rb") as file:
        dump = hex_lines(file, offset=arguments.skip, length=arguments.length, squeeze=squeeze)
        if not arguments.json:
            sys.stdout.writelines(f"{line}\n" for line in dump)
            return 0
        # Written line by line, since the file may be larger than memory.
        sys.stdout.write(f'{{"offset": {arguments.skip}, "hex": "')
        sys.stdout.writelines("".join(line.partition("|")[0].split()[1:]) for line in dump)
        print('"}')
    return 0


def _diff(arguments: argparse.Namespace) -> int:
    """Print how two files differ."""
    from colmajor._operations.diff.files import diff
    from colmajor._operations.diff.result import difference_json

    (a, b), options = _files_and_options(arguments)
    difference = diff(a, b, stored=arguments.stored, **options)
    print(_as_json(difference_json(difference)) if arguments.json else difference)
    return 0 if difference.identical or (arguments.values and difference.values_equal) else 1


def _diagnose(arguments: argparse.Namespace) -> int:
    """Print the layout mistake that turned the second array into the first."""
    from colmajor._operations.diagnose.diagnose import diagnose

    (got, expected), options = _files_and_options(arguments)
    diagnosis = diagnose(got, expected, **options)
    facts = {key: value for key, value in vars(diagnosis).items() if not key.startswith("_")}
    print(_as_json(facts | {"text": str(diagnosis)}) if arguments.json else diagnosis)
    return 0 if diagnosis.equal else 1


def _reorder(arguments: argparse.Namespace) -> int:
    """Rewrite a .npy file in C or Fortran order."""
    from colmajor.npy._document import reorder
    from colmajor.npy._header import read_header

    options = {"memory": arguments.memory, "overwrite": arguments.overwrite}
    reorder(arguments.src, arguments.dst, arguments.order, **options)
    if arguments.json:
        header = read_header(arguments.dst)
        print(_as_json({"file": arguments.dst, **vars(header), "dtype": str(header.dtype)}))
    return 0


def _convert(arguments: argparse.Namespace) -> int:
    """Write the arrays of a file in another format or layout."""
    from colmajor._memory.dtypes import as_dtype
    from colmajor._operations.convert import convert

    try:
        dtype = None if arguments.dtype is None else as_dtype(arguments.dtype)
    except (TypeError, SyntaxError):
        raise ValueError(f"{arguments.dtype!r} is not a dtype, such as float32 or '>i2'") from None
    names = ("dataset", "axes", "order", "chunks", "compression", "labels", "memory", "overwrite")
    options = {name: getattr(arguments, name) for name in (*names, "stored", "leave_out", "allow")}
    convert(_subject(arguments.src, arguments.raw), arguments.dst, dtype=dtype, **options)
    return 0


def _as_json(value: object) -> str:
    """Return a value as strict JSON."""
    # JSON has no infinity, so a first pass spells that as text.
    return json.dumps(json.loads(json.dumps(value), parse_constant=str), indent=2)


def _wants_colour() -> bool:
    """Return whether the output goes to a terminal whose user has not turned colour off."""
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return sys.stdout.isatty() and not plain
