"""The specs that ship with rtcontrol, for public policies whose own files do not say everything."""

import os
from importlib.resources import files
from pathlib import Path

from rtcontrol.errors import unknown
from rtcontrol.files import read_toml

SHIPPED_SPECS = Path(str(files("rtcontrol_policies"))) / "specs"


def find_spec(name_or_path: Path) -> Path:
    """Return the user's spec file, or the shipped spec of this name. Case is ignored, and - matches _."""
    is_bare_name = len(name_or_path.parts) == 1 and not name_or_path.suffix
    if os.path.isfile(name_or_path) or not is_bare_name:
        return name_or_path
    shipped = {path.stem: path for path in sorted(SHIPPED_SPECS.glob("*.toml"))}
    name = name_or_path.name.lower().replace("-", "_")
    if name not in shipped:
        raise unknown("--spec is neither a file nor a shipped spec", "spec", name_or_path.name, shipped)
    return shipped[name]


def specs_with_joints(count: int) -> list[str]:
    """Return the names of the shipped specs that list this many joints."""
    paths = sorted(SHIPPED_SPECS.glob("*.toml"))
    return [path.stem for path in paths if len(read_toml(path).get("joints", ())) == count]
