"""Finds out which robot is on a network, only by listening, and checks it against the robot file."""

import itertools
import statistics
from typing import NamedTuple

import numpy as np

from rtcontrol.errors import RunError
from rtcontrol.loop.device import Clock, Wiring
from rtcontrol_drivers.unitree.framing import Frame, unpack
from rtcontrol_drivers.unitree.messages import STATE_DTYPES
from rtcontrol_drivers.unitree.settings import MODELS, MS_NS, ModelName, UnitreeSettings
from rtcontrol_drivers.unitree.topics import FAMILIES, STATES, Family, Network

LISTEN_NS = 3_000_000_000  # How long a robot may take to be discovered and to send its states.
STATES_WANTED = 10


class Survey(NamedTuple):
    """What a robot's states say about it."""

    family: Family
    mode_machine: int  # Identifies the robot's variant. It is 0 for "go" messages, which have no such field.
    reports_linkages: bool  # Whether it gives the angles of its ankles' motors, in place of pitch and roll.
    slots: list[int]  # The slots that have a motor.
    interval_ms: int  # The shortest time between two states.
    usual_interval_ms: int  # The median time between two states. Jitter can make it longer than `interval_ms`.
    tick_ms: int  # The robot's clock in the last state.

    def likely_model(self) -> ModelName | None:
        """Return the model that has exactly these slots and may report this `mode_machine`, if there is one."""
        for name, model in MODELS.items():
            mode_fits = not model.mode_machines or self.mode_machine in model.mode_machines
            if self.family in model.families and mode_fits and tuple(self.slots) == model.slots:
                return name
        return None


class StateListener:
    """The subscriptions to the states of both families."""

    def __init__(self, network: Network, clock: Clock) -> None:
        self._clock = clock
        self.readers = {family: network.reader(STATES[family]) for family in FAMILIES}
        self._waiting = network.wait_set(*self.readers.values())
        self.problem = ""  # Why the last survey found no robot.

    def survey(self) -> Survey | None:
        """Listen to a few states, and describe their sender. Returns None, and sets `problem`, if too few are valid."""
        frames = {family: Frame(STATE_DTYPES[family]) for family in FAMILIES}
        takers = {family: self.readers[family].taker(frame.wire) for family, frame in frames.items()}
        ticks_ms: dict[Family, list[int]] = {family: [] for family in FAMILIES}
        self.problem = (
            "no robot's states arrive. Check the robot's power and cable, and that this model supports Unitree's SDK."
        )
        unpack(*frames["go"].arguments)  # The first call compiles `unpack`, so make it before the timeout starts.
        deadline_ns = self._clock.now_ns() + LISTEN_NS
        while (left_ns := deadline_ns - self._clock.now_ns()) > 0:
            self._waiting.wait(left_ns)
            for family, frame in frames.items():
                if self._is_new(takers[family](), frame, ticks_ms[family]) and len(ticks_ms[family]) == STATES_WANTED:
                    return _describe(family, frame, ticks_ms[family])
        return None

    def _is_new(self, size: int, frame: Frame, ticks_ms: list[int]) -> bool:
        """Check a message of this size, and append its time to `ticks_ms` if it is a valid new state."""
        if not size:
            return False
        if size != len(frame.wire):
            self.problem = f"its states have {size} bytes, not {len(frame.wire)}. This firmware is not supported."
        elif not unpack(*frame.arguments):
            self.problem = "its states have a wrong CRC. A simulator must fill in `crc`, as a robot does."
        elif (tick_ms := int(frame.struct["tick_ms"][0])) in ticks_ms:
            self.problem = "its states repeat, with a `tick` that stands still. Restart the robot."
        else:
            ticks_ms.append(tick_ms)
            return True
        return False


def _describe(family: Family, frame: Frame, ticks_ms: list[int]) -> Survey:
    is_hg = family == "hg"
    intervals_ms = [abs(later - earlier) for earlier, later in itertools.pairwise(ticks_ms)]
    has_motor = (frame.motors["temperature_c"] != 0) | (frame.motors["position"] != 0)  # An empty slot is all zeros.
    return Survey(
        family=family,
        mode_machine=int(frame.struct["mode_machine"][0]) if is_hg else 0,
        reports_linkages=is_hg and bool(frame.struct["mode_pr"][0]),
        slots=np.flatnonzero(has_motor).tolist(),
        interval_ms=min(intervals_ms),
        usual_interval_ms=statistics.median_low(intervals_ms),
        tick_ms=ticks_ms[-1],
    )


def require_match(found: Survey, settings: UnitreeSettings, wiring: Wiring) -> None:
    """Raise RunError unless the robot is the one that the robot file describes, and the loop can keep in step."""
    if mismatch := _mismatch(found, settings, wiring):
        likely = found.likely_model()
        hint = f' The robot looks like model = "{likely}".' if likely and likely != settings.model else ""
        raise RunError(f"{wiring.where}: {mismatch}{hint}")
    if wiring.robot.period_ns % (found.interval_ms * MS_NS):
        raise RunError(
            f"{wiring.where}: the robot sends a state every {found.interval_ms} ms, and the loop's period must be a "
            f"multiple of that. Set rate_hz = {1000 / found.interval_ms:g}."
        )


def _mismatch(found: Survey, settings: UnitreeSettings, wiring: Wiring) -> str | None:
    model = settings.model
    if found.family not in MODELS[model].families:
        return f"the robot sends unitree_{found.family} messages, which a {model} does not."
    if found.family == "hg" and settings.mode_machines and found.mode_machine not in settings.mode_machines:
        return (
            f"the robot reports mode_machine {found.mode_machine}, but this file expects one of "
            f"{sorted(settings.mode_machines)}. If it is a new revision of the {model}, with the same joints, set "
            f"mode_machine = {found.mode_machine}."
        )
    joints = {joint.id: name for name, joint in wiring.joints.values()}
    if missing := [name for slot, name in joints.items() if slot not in found.slots]:
        return f"the robot has no motor for {', '.join(missing)}. Check the model and those joints' ids."
    if extra := [slot for slot in found.slots if slot not in joints and slot not in settings.limp_slots]:
        return (
            f"the robot also has motors in the slots {extra}, for which this file has no joints. Add those joints "
            "or, to leave their motors off, list the slots in limp_slots."
        )
    return None
