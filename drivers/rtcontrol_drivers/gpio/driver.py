"""The `gpio` driver. At each tick, it reads all its lines with one system call, through the gpiod library."""

import contextlib
import errno
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Protocol

import msgspec

from rtcontrol.errors import InputError, RunError, require_distinct, require_extra
from rtcontrol.files import Section, convert
from rtcontrol.loop.device import Device, Wiring
from rtcontrol_drivers.counters import LOST, error_counters
from rtcontrol_drivers.faults import FaultInjector, Faults, require_effective
from rtcontrol_drivers.gpio.emulator import EmulatedLines
from rtcontrol_drivers.locks import busy


class Settings(Section, frozen=True):
    """The device's table in the robot file."""

    chip: str = "/dev/gpiochip0"
    debounce_s: Annotated[float, msgspec.Meta(ge=0, le=0.1)] = 0.0
    # True if each line has an external pull resistor. The internal resistors are then off.
    pull_resistors: bool = False
    faults: Faults = Faults()


class Level(Protocol):
    """The level of one line, like `gpiod.line.Value`."""

    @property
    def value(self) -> int:
        """0 for low, and 1 for high."""


class Lines(Protocol):
    """The part of `gpiod.LineRequest` that the driver uses."""

    def get_values(self) -> Sequence[Level]:
        """Return the level of each line, in the order in which the lines were requested."""

    def release(self) -> None:
        """Give the lines back to the kernel."""


class Gpio(Device):
    """Fills named inputs from GPIO lines. A value is 1 while its line is at the input's `active` level, or else 0."""

    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        self._settings = convert(wiring.settings, Settings, wiring.where)
        inputs = wiring.inputs
        if wiring.joints or wiring.robot.imu.device == wiring.name or not inputs:
            raise InputError(
                f'{wiring.where}: GPIO lines serve only inputs. Put device = "{wiring.name}" in an [inputs.NAME] table.'
            )
        if analog := [name for name, input_spec in inputs.items() if input_spec.per_volt]:
            raise InputError(f"{wiring.robot.source}, inputs.{analog[0]}: a GPIO line is a switch. Remove per_volt.")
        pins = [str(pin) for input_spec in inputs.values() for pin in input_spec.pins]
        require_distinct(f"{wiring.where}, its inputs' pins", pins)
        self._active_low = {
            pin: input_spec.active == "low" for input_spec in inputs.values() for pin in input_spec.pins
        }
        blocks = [input_spec.blocks(name, wiring.signals) for name, input_spec in inputs.items()]
        columns = [int(column) for values, _ in blocks for column in wiring.signals.columns(values)]
        # For each line: its column in the signals, and whether a low level means 1.
        self._columns = list(zip(columns, self._active_low.values(), strict=True))
        self._values = wiring.signals.values[0]
        self._stamps_ns = [stamp_ns for _, stamp_ns in blocks]
        self._now_ns = wiring.clock.now_ns
        self._errors = error_counters(wiring)
        self._read_failed = False
        self._lines: Lines
        if wiring.world:
            self._lines = EmulatedLines(
                wiring, FaultInjector.of(wiring, self._settings.faults), self._settings.debounce_s
            )
        else:
            self._lines = self._open()

    def prepare(self) -> None:
        """Refuse lines that would float. If the last read failed, reopen the chip, in case it is a USB device that has
        been plugged in again.
        """
        require_effective(self._wiring, self._settings.faults, unsupported=["split_one_in"])
        if self._wiring.world:
            return
        if self._read_failed:
            self.close()
            self._lines = self._open()
        if not self._settings.pull_resistors:
            self._require_internal_pulls()

    def collect(self, deadline_ns: int) -> None:
        """Read every line, and store the values. A failed read is counted, and leaves the old time stamps."""
        now_ns = self._now_ns()
        try:
            levels = self._lines.get_values() if self._lines else ()
        except OSError:
            levels = ()
        self._read_failed = not levels
        if self._read_failed:
            self._errors[LOST] += 1
            return
        for level, (column, active_low) in zip(levels, self._columns, strict=True):
            self._values[column] = level.value ^ active_low
        for stamp_ns in self._stamps_ns:
            stamp_ns[0] = now_ns

    def close(self) -> None:
        """Release the lines."""
        if self._lines:  # A gpiod request is false once it has been released.
            with contextlib.suppress(OSError):
                self._lines.release()

    def _require_internal_pulls(self) -> None:
        """Refuse a Jetson's GPIO chip. It accepts a request for a pull-up or a pull-down, and ignores it."""
        import gpiod

        with gpiod.Chip(self._settings.chip) as chip:
            label = chip.get_info().label
        if label.startswith("tegra"):
            raise RunError(
                f"{self._wiring.where}: a Jetson ({label}) cannot turn on a line's pull-up or pull-down, so an open "
                'switch would float. Fit 1 kOhm from each line to 3.3 V (to ground for active = "high"), and set '
                "pull_resistors = true."
            )

    def _open(self) -> Lines:
        require_extra("gpio", "gpiod")
        import gpiod
        from gpiod.line import Bias, Direction

        chip = self._settings.chip
        where = self._wiring.where
        debounce = timedelta(seconds=self._settings.debounce_s)
        # An open switch, or a broken wire, is pulled to the level that means 0.
        lines = {}
        for pin, active_low in self._active_low.items():
            pull = Bias.PULL_UP if active_low else Bias.PULL_DOWN
            bias = Bias.DISABLED if self._settings.pull_resistors else pull
            lines[pin] = gpiod.LineSettings(Direction.INPUT, bias=bias, debounce_period=debounce)
        pins = ", ".join(map(str, lines))
        try:
            return gpiod.request_lines(chip, dict(lines.items()), consumer="rtcontrol")
        except PermissionError:
            fix = "Run `sudo usermod -aG gpio $USER`, and log in again."
        except (OSError, ValueError) as error:
            if getattr(error, "errno", None) == errno.EBUSY:
                raise busy(where, f"one of the lines {pins} of {chip}") from None
            found = ", ".join(map(str, sorted(Path("/dev").glob("gpiochip*")))) or "none"
            fix = f"Correct `chip` or `pins`: `gpioinfo` lists the lines. Chips here: {found}."
        raise RunError(f"{where}: cannot read the lines {pins} of {chip}. {fix}")
