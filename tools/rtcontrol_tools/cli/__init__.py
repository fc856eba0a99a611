"""The command line. Each command has a module, which imports its libraries only when it runs."""

import atexit
import errno
import gc
import io
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from itertools import pairwise, takewhile
from typing import Any

from cyclopts import App, CycloptsError, MissingArgumentError, Parameter

from rtcontrol.errors import InputError, RunError
from rtcontrol.explain import NUMBER

# The command NAME is the function NAME in the module `cli/NAME.py`.
COMMANDS = [
    "init",
    "scan",
    "calibrate",
    "doctor",
    "identify",
    "compile",
    "run",
    "export",
    "exits",
    "inspect",
    "flash",
    "view",
    "report",
    "replay",
    "margins",
    "adapt",
    "train",
    "evaluate",
    "gaits",
]

app = App(
    name="rtcontrol",
    help="Takes a walking policy from a training checkpoint to a real legged robot.",
    version=lambda: import_module("importlib.metadata").version("rtcontrol"),
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    help_format="plaintext",  # Rendering Markdown would make --help take a quarter longer.
)
for _name in COMMANDS:
    app.command(f"{__name__}.{_name}:{_name}", name=_name)  # The module is imported only when it is needed.


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 0 for success, 1 for a fault or a failed check, 2 for bad input."""
    if arguments is None:
        arguments = sys.argv[1:]
        sys.stdout = _pipe_safe(sys.stdout)
        sys.stderr = _pipe_safe(sys.stderr)
        # Collect garbage less often, and not at exit. The libraries' objects live until the end, and searching
        # them for garbage would take a quarter of a short command's time.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        if not any(word.startswith("--video") for word in arguments):
            os.environ["MUJOCO_GL"] = "disable"  # Loading OpenGL takes half of MuJoCo's import time.
    if not set(arguments[:1]) & set(COMMANDS):
        for name in COMMANDS:
            app[name]  # This imports the command's module, whose help text the list of commands needs.
    try:
        _refuse_unusable(arguments)
        return int(app(_command_last(list(arguments)), exit_on_error=False) or 0)
    except CycloptsError as error:  # Cyclopts has printed the error already.
        if isinstance(error, MissingArgumentError) and error.argument and error.argument.is_positional_only():
            for option in app.parse_commands(arguments)[1][-1].assemble_argument_collection():
                if option.parameter.consume_multiple and option.name in arguments:
                    print(f"{option.name} takes every word after it. Put {error.argument.name} first.", file=sys.stderr)
        return 2
    except (InputError, RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1


class _PipeSafeFile(io.FileIO):
    """An output file that discards writes once its reader has gone, as after `| head`, so the command can finish."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):  # A closed terminal gives EIO.
                raise
            return len(data)


def _pipe_safe(stream: Any) -> Any:
    """Return standard output or standard error on a `_PipeSafeFile`. A stream that was replaced is left as it is."""
    if stream is None or stream not in (sys.__stdout__, sys.__stderr__):
        return stream
    buffered = io.BufferedWriter(_PipeSafeFile(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(buffered, stream.encoding, "backslashreplace", line_buffering=True)


def _command_last(arguments: list[str]) -> list[str]:
    """Move `--command` and its numbers to the end, so that the option does not take the robot's name as a value."""
    stop = arguments.index("--") if "--" in arguments else len(arguments)
    start = next((k for k, word in enumerate(arguments[:stop]) if word.partition("=")[0] == "--command"), stop)
    is_number = re.compile(rf"{NUMBER.pattern}|[-+]?(inf|nan)").fullmatch
    numbers = list(takewhile(is_number, arguments[start + 1 : stop]))
    end = min(start + 1 + len(numbers), stop)
    return [*arguments[:start], *arguments[end:stop], *arguments[start:end], *arguments[stop:]]


def _refuse_unusable(arguments: Sequence[str]) -> None:
    """Refuse an argument that is empty or is not valid UTF-8.

    An empty value, as from `--policy "$UNSET"`, would otherwise run the default controller without a warning.
    """
    for before, argument in pairwise(["rtcontrol", *arguments]):
        if re.search("[\ud800-\udfff]", argument):  # Neither MuJoCo nor the log accepts invalid UTF-8.
            raise InputError(f"{argument!a}: this name is not in UTF-8. Rename the file or folder.")
        if not argument:
            raise InputError(f"Found an empty value after {before}. Is a shell variable not set?")
        if re.fullmatch(r"--[\w-]+=", argument):
            raise InputError(f"Found an empty value after {argument[:-1]}. Is a shell variable not set?")
