"""Reading users' files into validated structs, and writing files so that a crash loses nothing.

Throughout, `where` names the file or option for error messages, and `key_path` locates a value inside the file, as in
`.joints.knee.kp`.
"""

import contextlib
import io
import math
import os
import re
import tomllib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import msgspec.inspect as kinds

from rtcontrol.errors import InputError, unknown
from rtcontrol.explain import NUMBER, bad_line, bad_value

MAX_TEXT_BYTES = 1 << 20  # The largest text file that is read by default. Real ones have a few thousand bytes.
MAX_DEPTH = 32  # The most levels to which tables and lists may be nested.
# tomllib's time and memory grow with the square of the number of parts in a dotted key (a.b.c).
# These patterns find a key with too many parts before tomllib sees it.
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\."""
_LONG_KEY = rf"(?m)(?:^|[\[{{,])(?:{_KEY_PART}){{{MAX_DEPTH}}}"

Positive = Annotated[float, msgspec.Meta(gt=0)]
NotNegative = Annotated[float, msgspec.Meta(ge=0)]
Vector = tuple[float, float, float]
T = TypeVar("T")


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The base class for a table in a user's file. To reject its values, raise ValueError in `__post_init__`."""


def read_bytes(path: Path, max_bytes: int) -> bytes:
    """Return a file's content. Raise InputError if it cannot be read, or is larger than `max_bytes`."""
    try:
        size = path.stat().st_size
        if size > max_bytes:
            raise InputError(f"{path}: {size:,} bytes, over the limit of {max_bytes:,}. Is it the right file?")
        if not path.is_file():
            raise InputError(f"{path}: expected a file, found a folder or a device.")
        return path.read_bytes()
    except OSError as error:
        # TOML reads the \r in a Windows path such as "models\rex.xml" as a control character.
        from_windows = "\\" in str(path) or not str(path).isprintable()
        advice = "Check the path."
        if from_windows:
            advice = f"Check the path, {str(path)!r}, and separate its folders with /."
        raise InputError(f"{path}: cannot be read ({error.strerror}). {advice}") from None


def starts_with(path: Path, opening: bytes) -> bool:
    """Return whether `path` is a readable file whose first bytes are `opening`."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(opening)) == opening
    except OSError:
        return False


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Return the text of a UTF-8 file, with every style of line ending converted to a newline."""
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path, max_bytes)), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise InputError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from None


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file. A syntax error becomes an InputError that quotes the line and suggests a correction."""
    text = read_text(path)
    if re.search(_LONG_KEY, text):
        raise too_deep(path)
    try:
        data = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        if position := re.search(r"at line (\d+), column (\d+)", str(error)):
            line, column = map(int, position.groups())
        else:  # The error is at the end of the file.
            line = text.rstrip().count("\n") + 1
            column = 1
        raise InputError(f"{path}: not valid TOML: {error}. {bad_line(text, line, column)}") from None
    except ValueError:
        raise InputError(f"{path}: a number has thousands of digits. Is it the right file?") from None
    except RecursionError:
        raise too_deep(path) from None
    if _is_too_deep(data):
        raise too_deep(path)
    return data


def _is_too_deep(data: Any, depth: int = 0) -> bool:
    """Return whether tables and lists are nested in `data` to more than MAX_DEPTH levels."""
    if not isinstance(data, dict | list):
        return False
    items = data.values() if isinstance(data, dict) else data
    return depth >= MAX_DEPTH or any(_is_too_deep(item, depth + 1) for item in items)


def too_deep(path: Path) -> InputError:
    """Return the error for a file whose tables and lists are nested too deeply."""
    return InputError(f"{path}: nested over the limit of {MAX_DEPTH} levels. Is it the right file?")


def check_format(data: dict[str, Any], newest: int, where: str) -> None:
    """Raise InputError if the `format` number in `data` is above `newest`.

    Call this before `convert`, which would report a later release's new keys as unknown and not mention the version.
    """
    found = data.get("format", newest)
    if isinstance(found, int) and found > newest:
        raise InputError(f"{where}: format {found}, but this release reads up to {newest}. Upgrade rtcontrol.")


def convert(data: Any, kind: type[T], where: str) -> T:
    """Validate parsed `data` and return it as the type `kind`. Keys and fixed choices may be in any letter case."""
    try:
        return msgspec.convert(_normalize(data, kinds.type_info(kind), where, ""), kind)
    except msgspec.ValidationError as error:
        problem, _, key_path = str(error).partition(" - at `$")
        raise InputError(
            f"{_location(where, key_path.rstrip('`'))}: {bad_value(problem, None if key_path else data)}"
        ) from None


def known_keys(table: dict[str, Any], valid: Sequence[str], where: str) -> dict[str, Any]:
    """Return `table` with each key in the letter case that it has in `valid`. Unknown keys are an error."""
    keys = [_match_name(str(typed), valid, where, "key") for typed in table]
    if repeated := [key for key, count in Counter(keys).items() if count > 1]:
        raise InputError(f"{where}: {repeated[0]} is given twice. Keep one.")
    return dict(zip(keys, table.values(), strict=True))


def _location(where: str, key_path: str) -> str:
    return f"{where}, {key_path.lstrip('.')}" if key_path else where


def _normalize(data: Any, kind: kinds.Type, where: str, key_path: str) -> Any:
    """Prepare `data` for msgspec, recursively, and make the checks that msgspec does not make.

    This corrects letter case, accepts 1e6 as a whole number, rejects NaN and infinity, suggests names for misspelt
    ones, and puts the keys of tables into error messages.
    """
    if isinstance(data, float) and not math.isfinite(data):
        raise InputError(f"{_location(where, key_path)}: found {data}, expected a finite number.")
    if isinstance(data, float) and data.is_integer() and _accepts(kind, int) and not _accepts(kind, float):
        data = int(data)
    for option in kind.types if isinstance(kind, kinds.UnionType) else (kind,):
        match option, data:
            case kinds.StructType(), dict():
                return _convert_section(data, option, where, key_path)
            case kinds.DictType() | kinds.AnyType(), dict():
                item = getattr(option, "value_type", option)
                return {k: _normalize(v, item, where, f"{key_path}.{k}") for k, v in data.items()}
            case kinds.TupleType(), list() if len(data) == len(option.item_types):
                return [_normalize(v, option.item_types[i], where, f"{key_path}[{i}]") for i, v in enumerate(data)]
            case kinds.ListType() | kinds.VarTupleType() | kinds.AnyType(), list():
                item = getattr(option, "item_type", option)
                return [_normalize(v, item, where, f"{key_path}[{i}]") for i, v in enumerate(data)]
            case kinds.LiteralType(), int() if option is kind and data not in option.values:
                choices = " or ".join(map(repr, option.values))
                raise InputError(f"{_location(where, key_path)}: expected {choices}; found {data!r:.80}.")
            case kinds.LiteralType(), str():
                if (
                    NUMBER.fullmatch(data)
                    and data not in option.values
                    and (_accepts(kind, int) or _accepts(kind, float))
                ):
                    raise InputError(
                        f"{_location(where, key_path)}: found the text {data!r}. Write a number without quotes."
                    )
                return _match_name(data, [str(value) for value in option.values], _location(where, key_path), "value")
    return data


def _accepts(kind: kinds.Type, number: type[int | float]) -> bool:
    """Return whether the type `kind` allows a value of the type `number`."""
    if isinstance(kind, kinds.UnionType):
        return any(_accepts(option, number) for option in kind.types)
    if isinstance(kind, kinds.LiteralType):
        return any(type(value) is number for value in kind.values)
    return isinstance(kind, kinds.IntType if number is int else kinds.FloatType)


def _convert_section(data: dict[str, Any], kind: kinds.StructType, where: str, key_path: str) -> Any:
    """Convert one table to its struct. An error names the key and shows the value that was found."""
    types = {field.encode_name: field.type for field in kind.fields}
    given = known_keys(data, list(types), _location(where, key_path))
    normalized = {key: _normalize(value, types[key], where, f"{key_path}.{key}") for key, value in given.items()}
    try:
        return msgspec.convert(normalized, kind.cls)
    except msgspec.ValidationError as error:
        problem, _, inner = str(error).partition(" - at `$")
        key = inner.rstrip("`")
        found = normalized.get(key[1:].partition("[")[0])
        for index in re.findall(r"\[(\d+)]", key):
            found = found[int(index)] if isinstance(found, list) else found
        raise InputError(f"{_location(where, key_path + key)}: {bad_value(problem, found)}") from None


def _match_name(typed: str, valid: Sequence[str], where: str, kind: str) -> str:
    """Return the name in `valid` that equals `typed` apart from letter case, or raise InputError."""
    for name in valid:
        if name.lower() == typed.lower():
            return name
    raise unknown(where, kind, typed, valid)


def refuse_to_overwrite(path: Path, advice: str = "Choose another name, or remove it.") -> None:
    """Raise InputError if `path` exists or could not be written. Call this before the work that fills the file."""
    if os.path.lexists(path):  # Path.exists would raise an error inside a folder that we may not enter.
        raise InputError(f"{path} exists already. {advice}")
    require_writable(path)


def require_writable(path: Path) -> None:
    """Raise InputError if `write_bytes` could not write `path`. Missing folders are fine: it creates them."""
    folder = next(filter(os.path.lexists, path.parents), path.parent)
    if not _is_writable_folder(folder):
        raise InputError(
            f"{path}: cannot be written, since {folder} is read-only or is not a folder. Choose another place."
        )


def _is_writable_folder(folder: Path) -> bool:
    return os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)


def require_folder_of(path: Path, where: str) -> None:
    """Raise InputError unless the folder that would hold `path` exists and is writable."""
    if not _is_writable_folder(path.parent):
        raise InputError(f"{where}: the folder {path.parent} is missing or not writable. Choose another.")


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file atomically, creating its folders. A crash leaves either the old file or the whole new one."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise InputError(f"{path}: cannot be written ({error.strerror}). Choose another place.") from None


def user_folder(variable: str, default: str) -> Path:
    """Return rtcontrol's folder inside the XDG base folder that the environment `variable` names, or `default`."""
    return Path(os.environ.get(variable) or os.path.expanduser(default)) / "rtcontrol"
