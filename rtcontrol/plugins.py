"""Finding gaits and drivers through Python entry points, so that users can add their own."""

import functools
import sys
from typing import TYPE_CHECKING, Any

from rtcontrol.errors import InputError, unknown

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints


def plugins(kind: str) -> "EntryPoints":
    """Return the installed plug-ins of one `kind`, which is "gait" or "driver"."""
    found: EntryPoints = _installed(tuple(sys.path)).select(group=f"rtcontrol.{kind}s")
    return found


@functools.cache
def _installed(path: tuple[str, ...]) -> Any:
    """Return the entry points of all installed packages.

    The search reads every package's metadata, so the result is cached until the import `path` changes.
    """
    from importlib.metadata import entry_points  # Imported here, because a policy in simulation needs no plug-in.

    return entry_points()


def load_plugin(kind: str, name: str, where: str) -> Any:
    """Import and return the gait or driver that is registered as `name`. Error messages begin with `where`."""
    found = plugins(kind)
    if name not in found.names:
        raise unknown(where, kind, name, sorted(found.names))
    try:
        return found[name].load()
    except ImportError as error:
        raise InputError(
            f"{where}: the {kind} {name} is installed, but {found[name].module} cannot be imported ({error}). Install "
            "its missing dependency, or uninstall its package."
        ) from None
