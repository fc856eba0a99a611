"""The command `rtcontrol replay`."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rtcontrol.runtime.replay import Replayed


def replay(log: Path, /, *, policy: str | None = None, save: Path | None = None, json: bool = False) -> int:
    """Run a log through the controller again, and check that it gives the same commands.

    Parameters
    ----------
    log
        An MCAP file that `run` wrote.
    policy
        Show what this policy would have commanded: a shipped policy's name or a policy file.
    save
        Write the replay as a new log, which `report` can compare with the original.
    json
        Print the result as one JSON object.
    """
    import msgspec

    from rtcontrol.runtime.replay import replay as replay_log
    from rtcontrol_tools.progress import progress_bar
    from rtcontrol_tools.text import plain

    with progress_bar("Replaying") as progress:
        result = replay_log(log, policy, save, progress)
    print(msgspec.json.encode(result).decode() if json else "\n".join(map(plain, _summary(result))))
    return int(bool(result.gap or not result.ticks or (result.first_difference and not policy)))


def _summary(result: "Replayed") -> list[str]:
    span = f"{result.ticks} ticks ({result.seconds:.1f} s)"
    first = result.first_difference
    if not (result.ticks or first):
        lines = ["The log has no tick to replay."]
    elif result.exact:
        lines = [f"Replayed {span}: every command is the same, bit for bit."]
    elif first is None and result.explained:
        lines = [f"Replayed {span}. The commands differ only where rtcontrol itself has changed:"]
    elif first is None:
        within = f" to within {result.tolerance:g}; the log is from another processor or library version"
        lines = [f"Replayed {span}: every command is the same{within if result.tolerance else ''}."]
    else:
        lines = [
            f"Tick {first.tick}, at {first.seconds:.3f} s, is the first that differs: {first.channel} was "
            f"{first.recorded!r}, and is now {first.replayed!r}."
        ]
    for stretch in result.explained:
        lines.append(
            f"  From tick {stretch.tick}, at {stretch.seconds:.3f} s, {stretch.ticks} ticks are not confirmed, because "
            f"{stretch.cause}. Position commands differ by up to {stretch.worst_rad:.3g} rad."
        )
    if first and result.changes:
        width = max(map(len, result.changes))
        lines.append(f"Over {span} of the same readings, the position commands differ by (rad):")
        lines.append(f"  {'':{width}}     rms   worst")
        lines += [f"  {name:{width}} {c.rms_rad:7.4f} {c.worst_rad:7.4f}" for name, c in result.changes.items()]
    if result.estimates_from_log:
        lines.append(
            f"rtcontrol {result.earlier_release} wrote this log. Its estimator has since changed, so the log's own "
            "estimates of attitude and velocity were fed to the controller."
        )
    if result.gap:
        lines.append(f"Stopped at a gap: {result.gap}")
    elif result.cut_short:
        lines.append("The log is cut short or damaged. It was replayed up to its last whole record.")
    return lines + [f"Log: {result.log}"] * bool(result.log)
