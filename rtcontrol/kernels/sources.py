"""Finding out whether the source code of a kernel has changed."""

import functools
import hashlib
import re
import sys
from pathlib import Path

# The patterns begin with a newline and not with ^, which makes the search several times faster.
_IMPORT = re.compile(r"\nimport ([\w.]+)")
_FROM_IMPORT = re.compile(r"\nfrom (\.*)([\w.]*) import (\([^)]*|.*)")


@functools.cache
def fingerprint(module: str) -> str | None:
    """Return a hash of a module's source, and of its direct and indirect imports from its package and rtcontrol.

    A kernel's machine code includes the kernels that it calls, so it is out of date when any of their files changes.
    The result is None for a module that has no source file, such as code that was typed at a prompt.
    """
    if not _read_module(module)[0]:
        return None
    packages = (module.partition(".")[0], "rtcontrol")
    digests: dict[str, bytes] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name not in digests and name.startswith(packages):
            digests[name], imported = _read_module(name)
            waiting += imported
    return hashlib.sha256(b"".join(name.encode() + digests[name] for name in sorted(digests))).hexdigest()[:16]


@functools.cache
def _read_module(name: str) -> tuple[bytes, list[str]]:
    """Return the hash of a loaded module's source, and the names of the modules that it imports at its top level."""
    module = sys.modules.get(name)
    path = getattr(module, "__file__", None) or ""
    if not path.endswith(".py"):
        return b"", []
    source = Path(path).read_bytes()
    text = "\n" + source.decode("utf-8-sig")
    imported = _IMPORT.findall(text)
    for dots, parent, names in _FROM_IMPORT.findall(text):
        if dots:  # A relative import: each dot after the first goes up one package.
            package = vars(module)["__package__"].rsplit(".", len(dots) - 1)[0]
            parent = f"{package}.{parent}".rstrip(".")
        imported.append(parent)
        # In `from package import name`, the name may be a module too.
        members = [f"{parent}.{member}" for member in re.findall(r"\w+", names)]
        imported += [member for member in members if member in sys.modules]
    return hashlib.sha256(source).digest(), imported
