"""Writes a draft spec, with every imported setting and a marked line for each setting that is still missing."""

import json
import re
import textwrap
from typing import Any

from rtcontrol_tools.export.imports.findings import MISSING, Findings, Keys

WIDTH = 118  # The longest comment, in characters, without its "# ".
TABLES = ("", "network", "action", "command", "clock", "clip")  # In the order of the draft. "" is the top level.
# What the draft shows, as a comment, for a key that is missing.
EXAMPLES = {
    "rate_hz": "50",
    **dict.fromkeys(("joints", "joint_order", "network.inputs"), '["...", "..."]'),
    "motors": '["...", "..."]  # Or a Unitree robot, such as "unitree-g1".',
    **dict.fromkeys(("default", "kp", "kd", "action.scale"), '{ "NAME or pattern" = 0.0 }  # Or a list, or a number.'),
    "clip.rate_hz": "30",
    "clip.duration_s": "10.0",
    "clip.joints": '["...", "..."]',
    "clip.anchor_joints": '{ NAME = "z" }',
    "held": "{ NAME = { position = 0.0 } }",
    "network.action_range": "[-1.0, 1.0]",
}
EXAMPLE_OBSERVATION = """\
# [[observation]]
# terms = [
#     { source = "gyro", scale = 0.25 },
#     { source = "gravity" },
#     { source = "command" },
#     { source = "joint_position" },
#     { source = "joint_velocity", scale = 0.05 },
#     { source = "last_action" },
# ]"""


def draft(description: str, keys: Keys, found: Findings, missing: dict[str, str]) -> str:
    """Return TOML that `export` accepts once each line marked MISSING has been filled in.

    Imported values are shown only as comments. A value in a spec overrides the run's files, so a copy of it would
    silently outlast a change in training when the spec is used for the next run.
    """
    lines = _comment(
        f"A draft spec for {description}. Fill in what is marked {MISSING}, and export again with --spec. The other "
        "comments show what was imported. Uncomment such a value only to change it: it then overrides the run's files. "
        "docs/reference/export-spec.md describes every key."
    )
    for note in found.notes:
        lines += _comment(note)
    if found.waiting:
        lines += _comment(f"Once the rest is given, these will be imported: {', '.join(found.waiting)}.")
    if found.unread:
        lines.append("")
        for setting, reason in found.unread.items():
            lines += _comment(f"{MISSING}: {setting}: {reason}")
        lines += ["# Dismiss only the settings that make no difference on the robot."]
        lines += [f"# dismiss = {_toml(list(found.unread))}"]

    shown = _shown_values(keys, found)
    for table in TABLES:
        if section := _section(table, shown, found, missing):
            lines += ["", f"[{table}]", *section] if table else ["", *section]
    return "\n".join([*lines, *_observation(shown.get("observation"), missing), ""])


def _shown_values(keys: Keys, found: Findings) -> Keys:
    """Return the keys that can be written down: those with no unknown value and no placeholder for a joint's name."""
    shown: Keys = {}
    for key, value in keys.items():
        if key != "held" and isinstance(value, dict) and MISSING in str(value):
            value = list(value.values())  # Without the names, a table by joint becomes a list in the policy's order.
        if not re.search(rf"{MISSING} \d|Unknown\(advice=", str(value)):
            shown[key] = value
    return shown


def _section(table: str, shown: Keys, found: Findings, missing: dict[str, str]) -> list[str]:
    """Return the lines of one table, with its missing keys first."""
    lines = []
    for key in dict.fromkeys([*missing, *shown]):
        parent, _, name = key.rpartition(".")
        if parent != table or key == "observation":
            continue
        if key in missing:
            lines += _comment(f"{MISSING}: {missing[key]}")
            lines.append(f"# {name} = {EXAMPLES.get(key, _toml('...'))}")
            continue
        line = f"# {name} = {_toml(shown[key])}"
        if key in found.origin:
            line += f"  # From {' '.join(found.origin[key].splitlines())}."
        lines.append(line)
    return lines


def _observation(groups: list[Keys] | None, missing: dict[str, str]) -> list[str]:
    """Return the lines of [[observation]]."""
    heading = ["", *_comment(f"{MISSING}: {missing['observation']}")] if "observation" in missing else []
    if groups is None:
        return [*heading, EXAMPLE_OBSERVATION] if heading else []
    lines = []
    for group in groups:
        lines += ["", "[[observation]]"]
        lines += [f"{key} = {_toml(value)}" for key, value in group.items() if key != "terms"]
        lines += ["terms = [", *(f"    {_toml(term)}," for term in group["terms"]), "]"]
    return [*heading, *(f"# {line}" if line else line for line in lines)]


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(text, WIDTH, break_long_words=False)]


def _toml(value: Any) -> str:
    """Return `value` as TOML on one line."""
    if isinstance(value, dict):
        pairs = (f"{_key(key)} = {_toml(item)}" for key, item in value.items() if item is not None)
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


def _key(key: object) -> str:
    return str(key) if re.fullmatch(r"[A-Za-z0-9_-]+", str(key)) else _toml(str(key))
