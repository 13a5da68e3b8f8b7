"""The `colmajor` command: arguments and exit codes only.

Each module here adds its commands with `add_commands`, and imports what does the work only once a
command runs, so that start-up stays quick.
"""

import argparse
import codecs
import errno
import os
import signal
import stat
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from colmajor import __version__
from colmajor._text import printable
from colmajor.cli import _course, _files, _formats

__all__ = ["main"]

_TROUBLE = 2  # as in diff, where 1 means "they differ"
# What a shell reports for a program that a signal ended: 128 plus SIGINT, and plus SIGPIPE.
_INTERRUPTED = 130
_PIPE_CLOSED = 141
# On Windows, a pipe or a file gets a code page, which lacks most of the symbols that we draw with.
_ASCII_SUBSTITUTES = str.maketrans("✓✗○→−×⋯…⋮│├└█▏", "+xo>-x~~:|+`#|")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    parser = argparse.ArgumentParser(
        prog="colmajor", description="See how arrays lie in memory and in files."
    )
    parser.add_argument("--version", action="version", version=f"colmajor {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for area in (_files, _formats, _course):
        area.add_commands(commands)
    if hasattr(sys.stdout, "reconfigure"):  # a character that the terminal lacks is not an error
        codecs.register_error("colmajor", _replace_unencodable)
        sys.stdout.reconfigure(errors="colmajor")
    try:
        arguments = parser.parse_args(argv)  # which refuses a URL for a path
        with warnings.catch_warnings(), _kill_as_ctrl_c():
            warnings.showwarning = _show_warning
            code: int = arguments.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except (OSError, ValueError, LookupError, ImportError, MemoryError) as error:
        if _is_closed_pipe(error):
            # Python flushes stdout again as it exits; give that somewhere to go.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return _PIPE_CLOSED
        print(f"colmajor: {printable(_error_message(error))}", file=sys.stderr)
        return _TROUBLE
    return code


@contextmanager
def _kill_as_ctrl_c() -> Iterator[None]:
    """Treat `kill` and a closed terminal as Ctrl-C, so that no draft or notebook is left behind."""
    numbers = []
    if sys.platform != "win32" and threading.current_thread() is threading.main_thread():
        # `nohup` has asked that one be ignored.
        endings = signal.SIGTERM, signal.SIGHUP
        numbers = [number for number in endings if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _replace_unencodable(error: UnicodeError) -> tuple[str | bytes, int]:
    """Return ASCII for characters that stdout cannot encode. This is a codec error handler."""
    if not isinstance(error, UnicodeEncodeError):  # whoever captures the output also reads it
        return codecs.backslashreplace_errors(error)
    text = error.object[error.start : error.end].translate(_ASCII_SUBSTITUTES)
    return text.encode("ascii", "backslashreplace").decode(), error.end


def _is_closed_pipe(error: Exception) -> bool:
    """Return whether an error means that the reader of our output has gone, as `head` does.

    Windows reports that as EINVAL, and not as a broken pipe.
    """
    if sys.platform == "win32" and isinstance(error, OSError) and error.errno == errno.EINVAL:
        return not error.filename and stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
    return isinstance(error, BrokenPipeError)


def _show_warning(message: Warning | str, *where: object, **options: object) -> None:
    """Print a warning as one line, without Python's file name and line number."""
    print(f"colmajor: warning: {printable(str(message))}", file=sys.stderr)


def _error_message(error: Exception) -> str:
    """Return an error as one line for the user."""
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, KeyError) and error.args:  # str() would add quotes
        return str(error.args[0])
    return str(error) or type(error).__name__
