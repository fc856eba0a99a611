"""Turns a log's events into timed notes for the report, and chooses those that are plotted or become findings."""

from typing import Any, NamedTuple

import msgspec

from rtcontrol.events import Code, Event, Kind, event
from rtcontrol.log.header import Header
from rtcontrol_tools.report.checks.finding import Finding, Severity

MAX_FINDINGS = 5  # At most this many faults and refusals, in total, are listed as findings.
# A stop or a refusal with one of these causes is part of normal operation, so it is only a note.
ROUTINE_CAUSES = (Code.OPERATOR_STOP, Code.CALLED_OFF, Code.POSE_UNKNOWN, Code.CONTROLLER_ACTIVE)


class MarkStyle(NamedTuple):
    """How the report treats one kind of event."""

    label: str  # Written over the event's mark on the plots.
    # If True, and only one of two logs has the event, the comparison of those logs ends at the event.
    changes_the_walk: bool = False


# The events that the plots mark. To mark another kind of event, add its code here.
MARKS = {
    Code.TUNED: MarkStyle("tuning", changes_the_walk=True),
    Code.PUSH: MarkStyle("push", changes_the_walk=True),
    Code.SWITCHED: MarkStyle("switch", changes_the_walk=True),
    Code.CLIP_STARTED: MarkStyle("clip", changes_the_walk=True),
    Code.FAULT: MarkStyle("fault"),
    Code.GAP: MarkStyle("gap"),
    Code.LOG_THINNED: MarkStyle("idle"),
}


class Note(msgspec.Struct, frozen=True):
    """An event, with its time and its wording."""

    at_s: float
    text: str
    kind: Kind
    code: Code
    values: dict[str, Any]
    cause: Event | None

    @classmethod
    def of(cls, at_s: float, happened: Event, text: str) -> "Note":
        """The note for an event that happened at `at_s`. `text` is how the run worded it."""
        return cls(at_s, text, happened.kind, happened.code, happened.values, happened.cause)

    @property
    def changes_the_walk(self) -> bool:
        """Whether this event makes the rest of the run unlike a run without it."""
        return self.code in MARKS and MARKS[self.code].changes_the_walk


def with_planned_pushes(notes: list[Note], header: Header, running_s: float) -> list[Note]:
    """Add the pushes of a format 1 log, which has no events for them. The run's `--push` options give their times."""
    if header.format > 1:
        return notes
    pushes = []
    for at_s, x_m_s, y_m_s in header.settings.pushes:
        if at_s < running_s:
            push = event(Code.PUSH, x_m_s=x_m_s, y_m_s=y_m_s)
            pushes.append(Note.of(at_s, push, str(push)))
    return sorted(notes + pushes, key=lambda note: note.at_s)


def findings_from(notes: list[Note]) -> list[Finding]:
    """The faults and refusals, in the loop's own words. One that repeats is reported once."""
    findings: list[Finding] = []
    reported = []
    for note in notes:
        if note.kind in (Kind.FAULT, Kind.REFUSAL) and note.cause not in reported and len(findings) < MAX_FINDINGS:
            reported.append(note.cause)
            reason = note.cause.code if note.cause else None
            severity: Severity = "note" if reason in ROUTINE_CAUSES else "problem"
            cause = "fault" if note.kind == Kind.FAULT else "refused"
            if reason == Code.SLOW_BUS:
                cause = "bus_latency"
            findings.append(Finding(cause, severity, note.text, at_s=note.at_s))
    return findings
