"""The buffers and the compiled kernels with which one device reads states and writes commands."""

import numpy as np

from rtcontrol.jit import bind
from rtcontrol.loop import remote
from rtcontrol.loop.device import Wiring
from rtcontrol.state import Floats
from rtcontrol_drivers.unitree import messages, protocol
from rtcontrol_drivers.unitree.framing import Frame, pack
from rtcontrol_drivers.unitree.settings import UnitreeSettings
from rtcontrol_drivers.unitree.topics import Family

FEET = 4


def blank_command(settings: UnitreeSettings, family: Family, slots: list[int], mode_machine: int = 0) -> Frame:
    """Return a command in which the motors of these slots are on, with no gains. The others are off."""
    command = Frame(messages.COMMAND_DTYPES[family])
    if family == "go":
        command.struct["head"] = messages.GO_HEAD
        command.struct["level"] = messages.GO_LOW_LEVEL
    else:
        command.struct["mode_machine"] = mode_machine
    command.motors["mode"][slots] = [settings.motor_mode(family, slot) for slot in slots]
    return command


class Exchange:
    """Declares the device's signals, and converts between them and Unitree's messages. It needs no network.

    `read_state(now_ns)` stores what is in `state.wire`, and `write_command(powered)` fills `command.wire`. See
    `protocol` for both.
    """

    def __init__(self, wiring: Wiring, settings: UnitreeSettings, slots: dict[int, int], family: Family) -> None:
        """`slots` has each joint's slot, by the joint's index."""
        signals = wiring.signals
        self._wiring = wiring
        self._settings = settings
        self._family = family
        self._driven_slots = {index: slots[index] for index, (_, j) in wiring.joints.items() if j.drive != "passive"}
        self.state = Frame(messages.STATE_DTYPES[family])
        self.command = blank_command(settings, family, list(self._driven_slots.values()))
        self.stream = np.zeros(1, protocol.Stream.dtype)
        self.stream["has_imu"] = wiring.robot.imu.device == wiring.name
        self.remote: Floats = signals.add(remote.SIGNAL, remote.WIDTH)[0]

        motors = np.array([(index, slot, 0) for index, slot in slots.items()], protocol.Motor.dtype)
        readings = signals.reading[0]
        source = (*self.state.arguments, self.state.struct, self.state.motors)
        targets = (self.stream, motors, readings, signals.imu, self.remote)
        if family == "go":
            foot_force = signals.add("foot_force", FEET)[0] if settings.model == "go2" else np.zeros(0)
            self.read_state = bind(protocol.read_go_state, *source, *targets, signals.battery_v, foot_force, then=(0,))
        else:
            self.read_state = bind(protocol.read_hg_state, *source, *targets, then=(0,))
        command = (*self.command.arguments, self.command.motors)
        self.write_command = bind(protocol.write_command, *command, motors, readings, signals.output[0], then=(False,))

    def follow(self, tick_ms: int, mode_machine: int) -> None:
        """Start reading the states of a robot that has just been checked. Commands must echo its `mode_machine`."""
        self.stream["tick_ms"] = tick_ms - 1  # The state that was checked counts as new.
        self.stream["mode_machine"] = mode_machine
        if self._family == "hg":
            self.command.struct["mode_machine"] = mode_machine

    def backdate(self, read_ns: int, measured_ns: int) -> None:
        """Give an earlier time stamp to the readings that `read_state(read_ns)` has just stored."""
        signals = self._wiring.signals
        for index in self._wiring.joints:
            if signals.reading["stamp_ns"][0, index] == read_ns:
                signals.reading["stamp_ns"][0, index] = measured_ns
        self.backdate_imu(read_ns, measured_ns)

    def backdate_imu(self, read_ns: int, measured_ns: int) -> None:
        """As `backdate`, for the IMU alone."""
        stamps_ns = self._wiring.signals.imu["stamp_ns"]
        if self.stream["has_imu"][0] and stamps_ns[0] == read_ns:
            stamps_ns[0] = measured_ns

    def damping_command(self) -> bytes:
        """Return a serialized command that damps every joint as the safe stop does."""
        mode_machine = int(self.stream["mode_machine"][0])
        command = blank_command(self._settings, self._family, list(self._driven_slots.values()), mode_machine)
        joints = self._wiring.joints
        for index, slot in self._driven_slots.items():
            _, joint = joints[index]
            command.motors["kd"][slot] = joint.safe_stop_kd / joint.gear**2
        pack(*command.arguments)
        return bytes(command.wire)
