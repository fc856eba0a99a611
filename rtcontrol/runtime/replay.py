"""Replay: running a log through the loop again, to verify each command or to see what another policy would do."""

import functools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
import numpy as np

from rtcontrol.controller import Choice
from rtcontrol.errors import InputError
from rtcontrol.events import Code
from rtcontrol.log.channels import channels
from rtcontrol.log.header import Header, numeric_platform
from rtcontrol.log.reader import Log
from rtcontrol.log.writer import Recorder, check_log_path
from rtcontrol.policy.command_range import with_command_range
from rtcontrol.policy.file import load_policy
from rtcontrol.runtime.earlier_release import known_change
from rtcontrol.runtime.loading import header_of, logged_choices
from rtcontrol.runtime.rerun import Rerun
from rtcontrol.settings import Settings
from rtcontrol.state import Drive, Mode, Table

# The difference that is allowed if the log was recorded with another processor or library version. It serves as both
# the absolute tolerance, in SI units, and the relative tolerance.
TOLERANCE = 1e-3


class Difference(msgspec.Struct, frozen=True):
    """One value that the replay did not reproduce."""

    tick: int
    seconds: float
    channel: str
    recorded: float
    replayed: float


class Change(msgspec.Struct, frozen=True):
    """How far one joint's replayed position command is from the recorded one, over the time spent running."""

    rms_rad: float
    worst_rad: float


class Explained(msgspec.Struct):
    """A stretch of an earlier release's log in which the commands differ, because of a known change to rtcontrol."""

    cause: str
    tick: int  # The first tick that differs. The stretch lasts until the robot is off, or the log ends.
    seconds: float
    ticks: int = 0
    worst_rad: float = 0.0  # The largest difference of a position command.


class Replayed(msgspec.Struct):
    """The result of a replay."""

    ticks: int = 0
    seconds: float = 0.0
    tolerance: float = 0.0  # 0 means that the replay had to match bit for bit.
    exact: bool = True
    first_difference: Difference | None = None  # The first difference that exceeds the tolerance.
    gap: str | None = None  # Why the replay ended before the log did, if it did.
    cut_short: bool = False
    changes: dict[str, Change] = {}  # By joint. Only when another policy was replayed.
    log: str | None = None  # Where the replay was saved.
    earlier_release: str | None = None  # The release that wrote the log, if the log has an earlier format.
    estimates_from_log: bool = False  # Whether the controller was given the log's estimates, in place of new ones.
    explained: list[Explained] = []


def replay(
    path: str | Path,
    policy: str | Path | None = None,
    save: str | Path | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> Replayed:
    """Recompute the commands in a log, and stop at the first tick that differs from the recording.

    With another `policy`, compare its commands with the recorded ones over the whole log.

    The readings stay the recorded ones, so the robot does not react to the other policy. `save` is a path at which to
    write the replay as a new log.
    """
    check_log_path(None if save is None else str(save), "--save")
    log = Log(path)
    header = log.header
    rerun = Rerun(header, _choices(header, path, policy))
    log.on_sample = rerun.expect
    if not policy:
        _require_same_signals(header, rerun, path)
    recorder = None if save is None else _recorder(header, rerun, save)

    result = Replayed(tolerance=0.0 if header.arithmetic == numeric_platform() else TOLERANCE)
    result.earlier_release = header.release if header.format == 1 else None
    result.estimates_from_log = rerun.estimates_from_log
    known_changes = _KnownChanges(header, rerun, result) if result.earlier_release and not policy else None
    changes = _Changes(len(header.robot.joints))
    first_ns = None
    for records in _replayable(log, rerun, result):
        replayed = rerun.play(records)
        times_ns = records["tick"]["now_ns"]
        first_ns = int(times_ns[0]) if first_ns is None else first_ns
        if recorder:
            _save(recorder, replayed, rerun)
        rerun.notices.clear()
        if policy or result.explained or not _same_bits(records, replayed):
            if known_changes:
                difference = known_changes.first_unexplained(records, replayed, first_ns)
            else:
                difference = _first_difference(header, records, replayed, first_ns, result.tolerance, bool(policy))
            result.exact &= not difference and _same_bits(records, replayed)
            result.first_difference = result.first_difference or difference
        if policy:
            changes.add(records, replayed)
        elif result.first_difference:
            result.ticks = result.first_difference.tick
            result.seconds = result.first_difference.seconds
            break
        result.ticks += len(records)
        result.seconds = (int(times_ns[-1]) - first_ns + header.robot.period_ns) / 1e9
        progress(log.share_read)
    if policy:
        result.changes = dict(zip(header.robot.joints, changes.by_joint(), strict=True))
    result.cut_short = log.cut_short
    result.log = recorder.close()[0] if recorder else None
    return result


class _Changes:
    """Sums up how the replayed position commands differ from the recorded ones."""

    def __init__(self, joints: int) -> None:
        self._squares = np.zeros(joints)
        self._worst = np.zeros(joints)
        self._ticks = 0

    def add(self, recorded: Table, replayed: Table) -> None:
        running = recorded["tick"]["mode"] == Mode.RUNNING
        change = abs(replayed["joint_command"]["position"] - recorded["joint_command"]["position"])[running]
        self._squares += (change**2).sum(axis=0)
        self._worst = np.maximum(self._worst, change.max(axis=0, initial=0))
        self._ticks += len(change)

    def by_joint(self) -> list[Change]:
        rms = np.sqrt(self._squares / max(self._ticks, 1))
        return list(map(Change, rms.tolist(), self._worst.tolist()))


class _KnownChanges:
    """Compares an earlier release's log with its replay, and lists in `result` the differences with a known cause."""

    def __init__(self, header: Header, rerun: Rerun, result: Replayed) -> None:
        self._header = header
        self._rerun = rerun
        self._result = result
        self._stretch: Explained | None = None  # The stretch of differing ticks that is still open, if any.

    def first_unexplained(self, recorded: Table, replayed: Table, first_ns: int) -> Difference | None:
        """Take the next records, and return the first difference in them that no known change accounts for."""
        result = self._result
        while len(recorded):
            if self._stretch:
                done = self._extend_stretch(self._stretch, recorded, replayed)
            else:
                # After a stretch, the controller's own signals keep their differing values until it runs again.
                commands_only = bool(result.explained)
                difference = _first_difference(
                    self._header, recorded, replayed, first_ns, result.tolerance, commands_only
                )
                if difference is None:
                    return None
                done = difference.tick - int(recorded["tick"]["index"][0])
                cause = known_change(self._rerun.loop.controllers, recorded[done], replayed[done])
                if cause is None:
                    return difference
                self._stretch = Explained(cause, difference.tick, difference.seconds)
                result.explained.append(self._stretch)
            recorded = recorded[done:]
            replayed = replayed[done:]
        return None

    def _extend_stretch(self, stretch: Explained, recorded: Table, replayed: Table) -> int:
        """Add records to the stretch, up to the first in which the logged robot is off. Returns how many it took."""
        off = np.flatnonzero(recorded["tick"]["mode"] == Mode.OFF)
        count = int(off[0]) + 1 if len(off) else len(recorded)
        change = abs(replayed["joint_command"]["position"] - recorded["joint_command"]["position"])[:count]
        stretch.worst_rad = float(change.max(initial=stretch.worst_rad, where=np.isfinite(change)))
        stretch.ticks += count
        if len(off):
            self._stretch = None
        return count


def _choices(header: Header, path: str | Path, policy: str | Path | None) -> list[Choice]:
    if not policy:
        return logged_choices(header, f"a policy in {path}")
    other = load_policy(policy)
    return [Choice(other.name, with_command_range(header.robot, other.contract), other)]


def _require_same_signals(header: Header, rerun: Rerun, path: str | Path) -> None:
    """Refuse a log that has a signal which the loop no longer computes, or computes with another width."""
    for name in header.record.names or ():
        if name not in (rerun.dtype.names or ()) or rerun.dtype[name].shape != header.record[name].shape:
            raise InputError(
                f"{path}: the log's signals differ from those of this release's controller, among them {name}. It was "
                f"recorded by rtcontrol {header.release}: replay it with that release, and with the same gait."
            )


def _recorder(header: Header, rerun: Rerun, path: str | Path) -> Recorder:
    """Open a log for the replay's output. `fast=True` makes the recorder wait for the disk, so no record is lost."""
    settings = Settings(header.settings.robot, log=str(path), fast=True, read_only=True)
    new = header_of(settings, rerun.loop.pipeline, header.hanging)
    new = msgspec.structs.replace(new, format=header.format)  # The format decides which estimates a replay uses.
    return Recorder(new, functools.partial(print, file=sys.stderr))


def _save(recorder: Recorder, records: Table, rerun: Rerun) -> None:
    notices = rerun.notices
    for record in records:
        while notices and notices[0][0] <= record["tick"]["index"]:
            recorder.add(notices.pop(0)[1])
        recorder.add(record.tobytes())


def _replayable(log: Log, rerun: Rerun, result: Replayed) -> Iterator[Table]:
    """Yield the records in runs of consecutive ticks.

    While the robot is idle, a log keeps only some ticks, and those gaps are skipped. Any other gap means that records
    were lost: it sets `result.gap` and ends the replay.
    """
    expected = 0
    for batch in log.batches():
        breaks = np.flatnonzero(np.diff(batch["tick"]["index"]) != 1) + 1
        for records in np.split(batch, breaks):
            while len(records) and records["tick"]["index"][0] != expected:
                tick = records["tick"][0]
                idle = rerun.loop.modes.drive == Drive.OFF and any(each.code == Code.LOG_THINNED for each in log.events)
                if idle and rerun.resume_at(int(tick["index"])):
                    break
                if not idle or tick["drive"] != Drive.OFF or tick["request"]:
                    result.gap = (
                        f"{tick['index'] - expected} records are missing from tick {expected} on, because the disk or "
                        "the recording process fell behind. The controller's state after them is unknown."
                    )
                    return
                records = records[1:]
            if len(records):
                yield records
                expected = int(records["tick"]["index"][-1]) + 1


def _same_bits(recorded: Table, replayed: Table) -> bool:
    """Return whether the replay has reproduced every field that the two layouts share."""
    if recorded.dtype == replayed.dtype and recorded.dtype.names:
        return recorded.tobytes() == replayed.tobytes()
    if recorded.dtype.names and replayed.dtype.names:
        return all(
            _same_bits(recorded[name], replayed[name]) for name in recorded.dtype.names if name in replayed.dtype.names
        )
    return recorded.tobytes() == replayed.tobytes()


def _first_difference(
    header: Header, recorded: Table, replayed: Table, first_ns: int, tolerance: float, commands_only: bool
) -> Difference | None:
    """Find the earliest tick that differs and, within it, the value that the loop computes first."""
    joints = list(header.robot.joints)
    replayed_channels = channels(replayed, joints)
    recorded_channels = channels(recorded, joints)
    found = None
    for name in sorted(recorded_channels, key=_order_in_tick):
        if name not in replayed_channels or (commands_only and not name.startswith("joint_command.")):
            continue
        old = recorded_channels[name]
        new = replayed_channels[name]
        same = (old == new) | (np.isnan(old) & np.isnan(new))
        if tolerance and old.dtype.kind == "f":
            same |= np.isclose(old, new, tolerance, tolerance)
        k = int(same.argmin())
        tick = recorded["tick"][k]
        if not same[k] and (found is None or tick["index"] < found.tick):
            seconds = int(tick["now_ns"] - first_ns) / 1e9
            found = Difference(int(tick["index"]), seconds, name, float(old[k]), float(new[k]))
    return found


def _order_in_tick(channel: str) -> int:
    """Rank a channel by when it is computed: the estimates, the controller's signals, its targets, the commands."""
    block = channel.partition(".")[0]
    if block == "joint":
        return 2 if channel.endswith(".target") else 0
    return {"tick": 0, "body": 0, "joint_command": 3}.get(block, 1)
