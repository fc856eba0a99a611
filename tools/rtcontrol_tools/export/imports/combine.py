"""Asking every imported file for each part of the spec, and combining their answers."""

import re
from typing import Any

from rtcontrol.errors import InputError
from rtcontrol_tools.export.imports.conflicts import agree, observation_difference, show
from rtcontrol_tools.export.imports.findings import HELD_POSITION, MISSING, Findings, Keys, Lacking, Unknown
from rtcontrol_tools.export.imports.reader import Reader
from rtcontrol_tools.export.imports.terms import unknown_functions

# A part is a group of settings that one method of `Reader` returns. This maps each method's name, in calling order, to
# the spec key that overrides the part.
PARTS = {
    "network": "network",
    "rate_hz": "rate_hz",
    "motors": "motors",
    "joint_order": "joint_order",
    "joints": "joints",
    "default": "default",
    "held_position": HELD_POSITION,
    "kp": "kp",
    "kd": "kd",
    "armature": "armature",
    "action": "action.scale",
    "clip": "clip.file",
    "observation": "observation",
    "command": "command.range",
}
# These parts are not reported as missing, unless a reader needs one of them to compute another part.
OPTIONAL_PARTS = ("motors", "joint_order", "held_position", "armature", "clip")
# What Python raises when a reader meets a file with the wrong structure or types.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, StopIteration, re.error)


def combine(readers: list[Reader], found: Findings) -> None:
    """Fill `found` from `readers`. Where files agree apart from rounding, the earlier reader's value is kept."""
    for part in PARTS:
        _combine_part(readers, part, found)


def _combine_part(readers: list[Reader], part: str, found: Findings) -> None:
    key = PARTS[part]
    answers: list[tuple[Reader, Keys]] = []
    lacking: dict[str, str] = {}
    malformed = []
    for reader in readers:
        try:
            keys = getattr(reader, part)()
        except Lacking as lack:
            lacking.setdefault(*lack.args)
        except InputError:
            # A term that is refused does not matter if the spec has an observation of its own.
            if part != "observation" or key not in found.given:
                raise
        except MALFORMED as error:
            problem = f"no {error}" if isinstance(error, KeyError) else str(error) or "nothing there"
            malformed.append(f"{reader.name} is not as its training framework writes it, for the {part}: {problem}.")
            lacking.setdefault(key, f"{malformed[-1]} Correct it, or list the other files in `imports`.")
        else:
            if keys:
                _add(reader, keys, answers, part, found)
                answers.append((reader, keys))

    if part in OPTIONAL_PARTS:
        return
    if part == "network" and malformed:
        raise InputError(lacking[key])
    if not answers:
        _ask_for(lacking, part, found)
        return
    for text in malformed:
        found.note(f"{text} That part was taken from {answers[0][0].name} alone.")
    if part == "observation" and (functions := unknown_functions(found.values["observation"])):
        advice = f"has a term that is not known, {', '.join(functions)}. Write [[observation]] in the spec."
        if any("height" in function for function in functions):
            advice += " For a height scan, give its grid: see docs/guides/height-scans.md."
        found.ask("observation", f"{found.origin['observation']} {advice}")


def _ask_for(lacking: dict[str, str], part: str, found: Findings) -> None:
    """Record what the spec must give, because no file could give this part."""
    key = PARTS[part]
    for needed, advice in lacking.items():
        # Even if the spec gives action.scale, the other action keys must be imported, so ask for what they need.
        if key not in found.given or (part == "action" and needed != key):
            found.missing.setdefault(needed, advice)
            if needed != key and key not in found.waiting:
                found.waiting.append(key)


def _add(reader: Reader, keys: Keys, earlier: list[tuple[Reader, Keys]], part: str, found: Findings) -> None:
    """Store one file's answer if it is the first, and compare it with the answers of the earlier files."""
    if not earlier or part in ("network", "clip"):
        for key, value in keys.items():
            found.values.setdefault(key, dict(value) if isinstance(value, dict) else value)
            found.origin.setdefault(key, reader.name)
    if part in ("held_position", "clip"):
        return
    for other, other_keys in earlier:
        assumed = reader.assumed | other.assumed
        # In [action], a key that is absent from one file is a difference too: it means no clipping or no offset.
        compared = [*other_keys, *keys] if part == "action" else [key for key in keys if key in other_keys]
        for key in dict.fromkeys(compared):
            if key not in assumed:
                _compare(key, (other.name, other_keys.get(key)), (reader.name, keys.get(key)), assumed, found)
    if part in ("kp", "kd"):
        _fill_unknown_gains(part, keys[part], reader.name, found)


def _compare(
    key: str, first: tuple[str, Any], second: tuple[str, Any], assumed: frozenset[str], found: Findings
) -> None:
    """Make the user choose, if two files differ on `key`. `first` and `second` are a file's name and its value."""
    first_name, first_value = first
    second_name, second_value = second
    if MISSING in str(first_value) + str(second_value) and "motors" in found.missing:
        return

    def advice(first_text: str, second_text: str) -> str:
        return f"{first_name} gives {first_text}, but {second_name} gives {second_text}. Say which is right."

    if key == "observation":
        if difference := observation_difference(first_value, second_value, assumed):
            found.ask(key, f"{advice(*difference)} Write [[observation]], or list the right files in `imports`.")
    elif isinstance(first_value, dict) and isinstance(second_value, dict) and key in found.values:
        for joint in first_value.keys() & second_value.keys() & found.values[key].keys():
            pair = (first_value[joint], second_value[joint])
            if not any(isinstance(value, Unknown) for value in pair) and not agree(*pair):
                found.values[key][joint] = Unknown(advice(*map(show, pair)), needs_user=True)
    elif not agree(first_value, second_value):
        found.ask(key, advice(show(first_value), show(second_value)))


def _fill_unknown_gains(key: str, gains: dict[str, Any], name: str, found: Findings) -> None:
    """Take from the file `name` the gains that the earlier files could not give."""
    table = found.values[key]
    for joint, gain in gains.items():
        present = table.get(joint)
        if isinstance(present, Unknown) and not present.needs_user and not isinstance(gain, Unknown):
            table[joint] = gain
            found.origin[key] = name
