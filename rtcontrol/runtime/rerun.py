"""A loop whose measurements and operator's input come from a log. `runtime.replay` checks the loop's output."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from rtcontrol.controller import Choice
from rtcontrol.errors import RunError
from rtcontrol.events import CHECKPOINT, Ack, Event, Notice, Sample
from rtcontrol.log.header import Header
from rtcontrol.loop.tick import MISSED, Loop
from rtcontrol.loop.timer import SteppedClock
from rtcontrol.pipeline import Pipeline, build_pipeline
from rtcontrol.safety.alarms import FREEZE_POSTPONED, Alarm
from rtcontrol.signals import COLUMN_BYTES, Logging, Role, Signals
from rtcontrol.state import TICK, Drive, Mode, Request, Table

CHOSEN = (TICK.names or ()).index("chosen")
COMMAND_UNTIL = (TICK.names or ()).index("command_until_ns")
# The fields of a tick that are inputs to the loop, and those that only describe the run's real timing.
TICK_INPUTS = ["index", "now_ns", "missed", "request", "chosen", "command_until_ns", "read_failures", "send_failures"]
TICK_TIMING = ("late_ns", "compute_ns", "deadline_ns")
RECORDED_FAILURE = RunError("a device failed, as the log says.")


def pipeline_like(header: Header, choices: Sequence[Choice]) -> Pipeline:
    """Build a pipeline that has the measured signals and the operator's signals of a logged run, and no devices."""

    def declare_as_logged(signals: Signals) -> None:
        for signal in header.signals_declared:
            if signal.role != Role.COMPUTED and signal.name not in (*signals.declared, "asked") and signal.width:
                in_record = signal.logging == Logging.EVERY_TICK
                signals.declare(signal, header.record[signal.name].base if in_record else float)

    room = sum(signal.width for signal in header.signals_declared) + header.record.itemsize // COLUMN_BYTES
    return build_pipeline(header.robot, choices, declare_as_logged, room=room)


class Rerun:
    """Feeds records to a loop that has no devices. It runs the log's own controllers, or others."""

    def __init__(self, header: Header, choices: Sequence[Choice]) -> None:
        self._header = header
        self._clock = SteppedClock()
        self._samples: dict[int, list[Sample]] = defaultdict(list)  # By the index of their tick.
        self.notices: list[tuple[int, Event | Sample]] = []  # What the loop has posted, each with its tick's index.
        pipeline = pipeline_like(header, choices)
        self.loop = Loop(pipeline, {}, self._clock, post=self._keep, simulated=True, hanging=header.hanging)
        self.dtype = pipeline.signals.record_dtype()

        in_both = [name for name in self.dtype.names or () if name in (header.record.names or ())]
        declared = pipeline.signals.declared
        self._fed = [name for name in in_both if name in declared and declared[name].role != Role.COMPUTED]
        self._fed.remove("asked")  # Its width depends on the controllers, so `play` copies it separately.
        # Release 0.1.0 estimated the attitude and the velocity in another way, so its logged estimates are used.
        self.estimates_from_log = header.format == 1 and not header.robot.true_state
        estimates = ["body", "foot_weight"] if self.estimates_from_log else []
        self._estimates = [name for name in estimates if name in in_both]
        self._row = memoryview(b"")  # The record that is being replayed.
        self._read_failures_due = 0  # How many reads failed in the tick that is being replayed.
        self.loop.read_devices = self._fail_as_logged  # type: ignore[method-assign]
        self._freeze_postponed = False  # Whether the tick that is being replayed stalled as a safe stop began.
        self.loop.has_stalled = lambda: self._freeze_postponed  # type: ignore[method-assign]
        self._was_on = False  # Whether the last record's mode was any other than OFF.
        if self._estimates:
            self._overrule_estimator()

    def expect(self, sample: Sample) -> None:
        """Take a sample from the log, before the record of its tick is played."""
        self._samples[sample.tick].append(sample)

    def resume_at(self, index: int) -> bool:
        """After omitted idle ticks: resume at this tick from its checkpoint. Returns False if there is no valid one."""
        checkpoints = [sample for sample in self._samples.get(index, ()) if sample.name == CHECKPOINT]
        if not (checkpoints and self.loop.samples.restore(checkpoints[-1])):
            return False
        self.loop.signals.tick["index"] = index - 1
        return True

    def play(self, records: Table) -> Table:
        """Run the next ticks of the log, and return the records that this loop computes for them."""
        replayed = np.zeros(len(records), self.dtype)
        for name in (*self._fed, *self._estimates):
            replayed[name] = records[name]
        width = min(replayed["asked"].shape[1], records["asked"].shape[1])
        replayed["asked"][:, :width] = records["asked"][:, :width]

        loop = self.loop
        tick = loop.header
        spans = self._byte_spans([*self._fed, "asked"])
        live = loop.signals.record()
        rows = replayed.view(np.uint8).data
        size = self.dtype.itemsize
        counts = loop.signals.tick[0]
        failures = (int(counts["read_failures"]), int(counts["send_failures"]))
        # Release 0.1.0 cleared faults and parked sooner. Forcing OFF where the log is off keeps the replay in step.
        forced_off = ((records["tick"]["mode"] == Mode.OFF) & (self._header.format == 1)).tolist()
        troubles = records["tick"]["troubles"].tolist()
        for k, inputs in enumerate(records["tick"][TICK_INPUTS].tolist()):
            index, self._clock.time_ns, missed, request, chosen, until_ns, read_failures, send_failures = inputs
            if missed != tick[MISSED]:  # Apply the missed ticks first: they came before this record.
                self._miss(missed - tick[MISSED])
            row = self._row = rows[k * size : (k + 1) * size]
            for span in spans:
                live[span] = row[span]
            for sample in self._samples.pop(index, ()):
                if sample.name != CHECKPOINT:
                    loop.samples.restore(sample)
            if until_ns != tick[COMMAND_UNTIL]:
                tick[COMMAND_UNTIL] = until_ns
                loop.modes.command_changed()
            tick[CHOSEN] = chosen if chosen < len(loop.controllers) else 0
            # The log records every request that a tick handled, so drop any that the loop has queued again itself.
            loop.mailbox.pending.clear()
            if request:
                loop.ask(Request(request))
            self._read_failures_due = read_failures - failures[0]
            self._freeze_postponed = bool(troubles[k] & FREEZE_POSTPONED)
            loop.tick()
            if troubles[k] & Alarm.LATE.bit and loop.modes.drive == Drive.ON:
                loop.withhold_command()
            if forced_off[k] and loop.modes.mode != Mode.OFF and self._was_on:
                loop.modes.force_off()
                loop.guard.halt(loop.modes.drive)
            self._was_on = not forced_off[k]
            for _ in range(send_failures - failures[1]):
                loop.fail_sending(RECORDED_FAILURE)
            failures = (read_failures, send_failures)
            row[:] = live
        for name in TICK_TIMING:
            replayed["tick"][name] = records["tick"][name]
        return replayed

    def _fail_as_logged(self, deadline_ns: int) -> None:
        """Take the place of reading the devices, so that a failure comes after the tick has taken its request."""
        while self._read_failures_due > 0:
            self._read_failures_due -= 1
            self.loop.fail(RECORDED_FAILURE)

    def _miss(self, ticks: int) -> None:
        if self._header.format == 1:  # In release 0.1.0, a missed tick did not advance the controller's clock.
            self.loop.header[MISSED] += ticks
        else:
            self.loop.skip(ticks)

    def _overrule_estimator(self) -> None:
        """After each estimate, put the log's own estimates in its place."""
        estimate = self.loop.estimate
        live = self.loop.signals.record()
        spans = self._byte_spans(self._estimates)

        def estimate_and_overrule() -> None:
            estimate()
            for span in spans:
                live[span] = self._row[span]

        self.loop.estimate = estimate_and_overrule

    def _keep(self, notice: Notice) -> None:
        if not isinstance(notice, Ack):
            index = notice.tick if isinstance(notice, Sample) else int(self.loop.signals.tick["index"][0])
            self.notices.append((index, notice))

    def _byte_spans(self, names: list[str]) -> list[slice]:
        """Return where these signals lie in a record's bytes. Signals that lie side by side share one span."""
        fields: Any = self.dtype.fields
        spans: list[slice] = []
        for name in names:
            dtype, start = fields[name]
            end = start + dtype.itemsize
            if spans and spans[-1].stop == start:
                start = spans.pop().start
            spans.append(slice(start, end))
        return spans
