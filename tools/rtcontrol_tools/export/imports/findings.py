"""What the importers have learned from training's files, and what they must still ask the user."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

Keys = dict[str, Any]  # A spec's keys and their values. A dot joins a table and its key, as in "action.scale".
MISSING = "MISSING"  # The start of a placeholder for a joint or term whose name is not known.
METADATA_OF = "the metadata of "  # Followed by an ONNX file's name, this labels the origin of a key.
HELD_POSITION = "held_position"  # The internal key for each joint's target when no action drives the joint.


class Lacking(Exception):
    """Raised when a file cannot give a value. The arguments are the key that the spec must give, and advice."""


@dataclass(frozen=True)
class Unknown:
    """A placeholder for one joint's value in an imported table, when the files give no reliable value for it."""

    advice: str
    needs_user: bool = False  # If true, only the spec can settle the value. Otherwise another file can too.


@dataclass
class Training:
    """Facts about the training run that are not keys of a spec."""

    groups: list[str] = field(default_factory=list)  # The environment's observation groups that the actor takes.
    iterations: int | None = None  # How many learning iterations the network has had.
    steps_per_iteration: int | None = None  # Environment steps in each of those iterations.
    observation_clip: float | None = None  # The trainer clips every input of the network to plus or minus this.
    output_gain: float = 1.0  # The trainer multiplies the network's output by this to get the action.
    graph_is_complete: bool = False  # The exported graph takes raw observations, and needs no outside normaliser.


@dataclass
class Findings:
    """The result of an import. The export stops while `missing` or `unread` has an entry."""

    given: Keys  # The keys of the user's spec.
    values: Keys = field(default_factory=dict)  # The imported keys.
    origin: dict[str, str] = field(default_factory=dict)  # The file that each imported key came from.
    missing: dict[str, str] = field(default_factory=dict)  # Keys that the spec must give, each with advice.
    unread: dict[str, str] = field(default_factory=dict)  # Settings that export cannot apply, each with the reason.
    waiting: list[str] = field(default_factory=list)  # Keys that a file will give once the missing keys are known.
    notes: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # The imported files, relative to the network's folder.
    skipped: list[str] = field(default_factory=list)  # For each nearby file that was not imported, the reason.
    training: Training = field(default_factory=Training)
    is_policy_file: bool = False  # The values are the contract of a policy file, and not settings of a training run.

    def get(self, key: str) -> Any:
        """Return the spec's value for `key`, or else the imported value, or else None."""
        return self.given.get(key, self.values.get(key))

    def ask(self, key: str, advice: str) -> None:
        """Stop the export with `advice`, unless the spec gives `key`."""
        if key not in self.given:
            self.missing.setdefault(key, advice)

    def note(self, text: str) -> None:
        """Add a remark for the user, once."""
        if text not in self.notes:
            self.notes.append(text)

    def is_dismissed(self, setting: str) -> bool:
        """Return whether the spec's `dismiss` names `setting`, exactly or by a pattern with `*`."""
        return any(setting == entry or fnmatchcase(setting, entry) for entry in self.given.get("dismiss", []))

    def stop_at(self, setting: str, reason: str, replaced_by: str | None = None) -> None:
        """Stop the export at a setting of an imported file.

        The export continues if the spec lists the setting under `dismiss`, or gives the key `replaced_by`.
        """
        if self.is_dismissed(setting) or replaced_by in self.given:
            return
        if replaced_by:
            shown = "[[observation]]" if replaced_by == "observation" else f"`{replaced_by}`"
            reason += f" Write {shown} in the spec."
        self.unread.setdefault(setting, reason)
