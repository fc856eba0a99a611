"""Rewording the parsers' error messages for the person who is editing the file."""

import re
import unicodedata
from typing import Any

# msgspec's name for each type, and the words that users see in its place.
TYPE_NAMES = {
    "float": "a number",
    "int": "a whole number",
    "str": "text in quotes",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}
NUMBER = re.compile(r"\s*[-+]?\.?\d[\d.,]*([eE][-+]?\d+)?\s*")  # Matches text that looks like a number.
MAX_QUOTED_CHARACTERS = 100  # A longer line is quoted only around the error.
# Each entry is a pattern for a faulty line, and the advice for that fault. The first pattern that matches is used.
COMMON_MISTAKES = (
    (r"^\s*(```|~~~)", "Remove that line, which is Markdown and not TOML."),
    (r"^(<{7}|={7}|>{7})", "That line marks a merge conflict. Finish the merge."),
    (r"^ *\t.*:", "Indent with spaces, not tabs."),
    (r'=\s*\[?"[^"]*\\', "Write a path with /, or in 'single quotes'."),
    (r"=\s*[-+]?\d+,\d+\s*(#|$)", "Write a decimal point, and no commas between thousands."),
    (r"=.*(?<![\w.])(\.\d|\d+\.(?!\d))", "Write a digit on both sides of the point, as in 0.5."),
    (r"=\s*(True|False|TRUE|FALSE)\b", "Write true and false in lower case."),
    (r"^[\w.\s-]+=\s*(?!true|false|inf|nan)[A-Za-z/]", "Put text in quotes, and replace any formula with its result."),
)


def bad_line(text: str, number: int, column: int) -> str:
    """Quote the line of `text` at which a parser stopped, with advice. The line `number` and `column` count from 1."""
    line = "".join(text.split("\n")[number - 1 : number])
    start = max(0, column - MAX_QUOTED_CHARACTERS // 2) if len(line) > MAX_QUOTED_CHARACTERS else 0
    excerpt = line[start : start + MAX_QUOTED_CHARACTERS]
    return f"Line {number} is {excerpt!r}. {_advice(excerpt, line[max(0, column - 1) : column])}"


def _advice(excerpt: str, character_at_error: str) -> str:
    """Return the likely correction for a faulty line."""
    # Look first for a character outside ASCII, such as a curly quote, because it is the hardest mistake to see.
    without_strings_and_comments = re.sub(r'"[^"]*"|#.*', "", excerpt)
    if unusual := re.search(r"[^\t -~]", character_at_error + without_strings_and_comments):
        name = unicodedata.name(unusual[0], "control character").lower()
        return f"Replace its {name} (U+{ord(unusual[0]):04X})."
    for pattern, advice in COMMON_MISTAKES:
        if re.search(pattern, excerpt):
            return advice
    return "Correct it, or the line before."


def bad_value(problem: str, found: Any = None) -> str:
    """Reword msgspec's message `problem` without Python's type names, and add the value that was `found`.

    A message that msgspec did not write comes from a struct's own check, and is returned unchanged.
    """
    if missing := re.fullmatch(r"Object missing required field (`.*`)", problem):
        return f"{missing[1]} is missing. Add it."
    if wrong_type := re.fullmatch(r"Expected `([^`]*)`(.*?)(, got .*)?", problem):
        names = [TYPE_NAMES.get(name, name) for name in wrong_type[1].split(" | ") if name != "null"]
        message = f"expected {' or '.join(names)}{wrong_type[2]}"
    elif problem in ("Number out of range", "Integer value out of range"):
        message = "the number is too large"
    else:
        return problem

    if found is None:
        return f"{message}."
    if "length" in message and isinstance(found, list | dict):
        return f"{message}; found {len(found):,} entries."
    if "number" in message and isinstance(found, str) and NUMBER.fullmatch(found):
        return f"{message}; found {found!r:.80}. Write a number without quotes."
    return f"{message}; found {found!r:.80}."
