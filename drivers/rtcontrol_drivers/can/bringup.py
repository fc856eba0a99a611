"""Set-up before arming: checks that each motor is there and is the right model, and sets its mode and watchdog."""

import itertools
import math
import struct
from collections.abc import Callable

from rtcontrol.errors import RunError
from rtcontrol.loop.device import Wiring
from rtcontrol_drivers.can import frames as wire
from rtcontrol_drivers.can.config import Motor
from rtcontrol_drivers.can.frames import Frame
from rtcontrol_drivers.can.models import DAMIAO, GAINS_FIXED_IN, ROBSTRIDE, robstride_model
from rtcontrol_drivers.can.port import BATCH, Port

TRIES = 5  # How often a request is sent before the motor counts as absent.
REPLY_TIMEOUT_NS = 20_000_000
DUPLICATE_WAIT_NS = 2_000_000  # How long to listen after a reply, for a second motor that has the same id.
TERMINATION_ADVICE = (
    "With the power off, expect about 60 ohms between CAN_H and CAN_L: some motors have a terminator inside."
)


class Bringup:
    """Talks to the motors of one bus, one request at a time. Every method may block."""

    def __init__(self, wiring: Wiring, port: Port, bitrate: int) -> None:
        self._wiring = wiring
        self._port = port
        self._bitrate = bitrate
        self._watchdog_units = math.ceil(wiring.robot.timeout_ns / wire.TIMEOUT_UNIT_NS)
        self._saw_error_frames = False

    def run(self, motors: list[Motor]) -> list[int]:
        """Set up every motor and leave it disabled. Return the identifier on which each motor replies."""
        reply_ids = [self._find_reply_id(motor) for motor in motors]
        self._check_replies_are_distinct(motors, reply_ids)
        for motor in motors:
            if motor.model.family == ROBSTRIDE:
                self._set_up_robstride(motor)
            elif motor.model.family == DAMIAO:
                self._set_up_damiao(motor)
        self._discard_input()
        return reply_ids

    def _find_reply_id(self, motor: Motor) -> int:
        """Disable a motor and return the identifier of its reply. Refuse an id that several motors share."""
        for _ in range(TRIES):  # A second reply may be a late one to an earlier request, so try again before refusing.
            replies = self._disable(motor)
            if len(replies) == 1:
                return replies[0][0]
        raise self._refusal(motor, "shares its id with another motor. Give each its own id, with its maker's tool.")

    def _check_replies_are_distinct(self, motors: list[Motor], reply_ids: list[int]) -> None:
        """Refuse a reply that another motor would take for a command, or that looks like another motor's reply."""
        mit_format = [pair for pair in zip(motors, reply_ids, strict=True) if pair[0].model.family != ROBSTRIDE]
        for (motor, reply_id), (other, other_reply_id) in itertools.permutations(mit_format, 2):
            if reply_id == other.id:
                raise self._refusal(
                    motor,
                    f"replies on the id of {other.name}, which would take the reply for a command. Change the id of "
                    "one of the two motors.",
                )
            if motor.model.family == DAMIAO and (reply_id, motor.id) == (other_reply_id, other.id & 0x0F):
                raise self._refusal(
                    motor,
                    f"sends replies that cannot be told from those of {other.name}. Give it a Master ID of its own.",
                )

    def _disable(self, motor: Motor) -> list[Frame]:
        """Disable a motor, and return every reply. The frame for a RobStride also clears its faults."""
        if motor.model.family == ROBSTRIDE:
            return self._ask_robstride(motor, wire.RS_STOP, b"\x01", wire.RS_STATE, DUPLICATE_WAIT_NS)
        id_mask = 0x0F if motor.model.family == DAMIAO else 0xFF  # A Damiao's state is in the upper four bits.

        def is_state(identifier: int, data: bytes) -> bool:
            return identifier < wire.DM_REGISTERS and len(data) >= 6 and (data[0] ^ motor.id) & id_mask == 0

        return self._ask(motor, wire.special_command(motor.id, wire.DISABLE), is_state, DUPLICATE_WAIT_NS)

    def _set_up_robstride(self, motor: Motor) -> None:
        model = motor.model
        joint = motor.joint
        self._check_robstride_firmware(motor)
        limit_nm = self._read_robstride(motor, wire.RS_TORQUE_LIMIT, "<f")
        needed_nm = 0 if joint.max_torque_nm == "none" else min(joint.max_torque_nm / joint.gear, model.torque_nm)
        if not 0.99 * needed_nm <= limit_nm <= 1.01 * model.torque_nm:
            raise self._refusal(
                motor,
                f"has a torque limit of {limit_nm:g} N m. Expected {needed_nm:g} to {model.torque_nm:g} for a "
                f"{model.name} on this joint. Correct `model`, max_torque_nm, or the motor's limit_torque.",
            )
        for name, register, layout, value in (
            ("mode", wire.RS_MODE, "<B", wire.RS_MIT_MODE),
            ("watchdog", wire.RS_TIMEOUT, "<I", self._watchdog_units),
        ):
            self._ask_robstride(motor, wire.RS_WRITE, struct.pack("<H2xI", register, value), wire.RS_STATE)
            self._check_written(motor, name, self._read_robstride(motor, register, layout), value)

    def _check_robstride_firmware(self, motor: Motor) -> None:
        """Refuse a motor whose firmware version shows another model, or is known to apply kp and kd too strongly."""
        name = motor.model.name
        _, data = self._ask_robstride(motor, wire.RS_STOP, wire.RS_VERSION_REQUEST, wire.RS_STATE)[0]
        version = wire.robstride_version(data) or motor.stated_firmware
        if version and robstride_model(version) not in (None, name):
            found = robstride_model(version)
            raise self._refusal(
                motor,
                f"is an {found}, as its firmware version {_dotted(version)} shows, but the robot file says {name}. "
                "Correct `model`.",
            )
        if name not in GAINS_FIXED_IN or motor.joint.drive != "pd":
            return
        flaw = f"an {name} before {_dotted(GAINS_FIXED_IN[name])} applies kp and kd 42% too strongly"
        if version is None:
            raise self._refusal(
                motor,
                f"does not report its firmware version, and {flaw}. Update it, or read the version with its maker's "
                f'tool and give that in its settings, as in firmware = "{_dotted(GAINS_FIXED_IN[name])}".',
            )
        if version < GAINS_FIXED_IN[name]:
            raise self._refusal(motor, f"has firmware {_dotted(version)}, and {flaw}. Update it with its maker's tool.")

    def _read_robstride(self, motor: Motor, register: int, layout: str) -> float:
        """Return a register's value. `layout` is the value's format for the `struct` module."""
        _, data = self._ask_robstride(motor, wire.RS_READ, struct.pack("<H", register), wire.RS_READ)[0]
        return float(struct.unpack_from(layout, data, 4)[0])

    def _set_up_damiao(self, motor: Motor) -> None:
        model = motor.model
        found = [self._access_damiao(motor, wire.DM_READ, register, "<f") for register in wire.DM_RANGES]
        expected = (model.position_rad, model.velocity_rad_s, model.torque_nm)
        if not all(math.isclose(a, b, rel_tol=1e-3) for a, b in zip(found, expected, strict=True)):
            as_toml = "{{ position_rad = {:g}, velocity_rad_s = {:g}, torque_nm = {:g} }}".format
            raise self._refusal(
                motor,
                f"has ranges = {as_toml(*found)}, expected {as_toml(*expected)} for a {model.name}. "
                "Correct `model`, or put the motor's ranges in the joint's settings.",
            )
        for name, register, value in (
            ("mode", wire.DM_MODE, wire.DM_MIT_MODE),
            ("watchdog", wire.DM_TIMEOUT, self._watchdog_units),
        ):
            self._access_damiao(motor, wire.DM_WRITE, register, value=value)
            self._check_written(motor, name, self._access_damiao(motor, wire.DM_READ, register), value)
        self._port.put([wire.special_command(motor.id, wire.CLEAR_FAULT)])
        self._disable(motor)

    def _access_damiao(self, motor: Motor, operation: int, register: int, layout: str = "<I", value: int = 0) -> float:
        """Read or write a register, and return the value in the reply."""
        header = struct.pack("<HBB", motor.id, operation, register)
        request = (wire.DM_REGISTERS, header + struct.pack("<I", value))
        _, reply = self._ask(motor, request, lambda _, data: len(data) == 8 and data.startswith(header))[0]
        return float(struct.unpack_from(layout, reply, 4)[0])

    def _check_written(self, motor: Motor, name: str, found: float, expected: int) -> None:
        if found != expected:
            raise self._refusal(
                motor, f"keeps its {name} at {found:g}, although {expected} was written. Update its firmware."
            )

    def _ask_robstride(
        self, motor: Motor, frame_type: int, data: bytes, reply_type: int, listen_ns: int = 0
    ) -> list[Frame]:
        def is_reply(identifier: int, reply: bytes) -> bool:
            same_register = reply_type != wire.RS_READ or reply[:2] == data
            return wire.is_robstride_reply((identifier, reply), motor.id, reply_type) and same_register

        return self._ask(motor, wire.robstride_request(motor.id, frame_type, data), is_reply, listen_ns)

    def _ask(
        self, motor: Motor, request: Frame, is_reply: Callable[[int, bytes], bool], listen_ns: int = 0
    ) -> list[Frame]:
        """Send a request, and return the first reply and any that follow within `listen_ns`. Refuse a silent motor."""
        port = self._port
        now_ns = self._wiring.clock.now_ns
        for _ in range(TRIES):
            self._discard_input()
            port.put([request])
            replies: list[Frame] = []
            end_ns = now_ns() + REPLY_TIMEOUT_NS
            while (wait_ns := end_ns - now_ns()) > 0 and port.wait(wait_ns):
                frames = port.take()
                self._saw_error_frames |= any(identifier & wire.ERROR for identifier, _ in frames)
                replies += [frame for frame in frames if is_reply(*frame)]
                if replies:
                    end_ns = min(end_ns, now_ns() + listen_ns)
            if replies:
                return replies
        advice = f"The bus reports errors. {TERMINATION_ADVICE} Also check" if self._saw_error_frames else "Check"
        raise self._refusal(
            motor,
            f"does not answer as a {motor.model.name}. {advice} its power, cable and id, and that it runs at "
            f"{self._bitrate} bit/s.",
        )

    def _discard_input(self) -> None:
        while self._port.read() == BATCH:
            pass

    def _refusal(self, motor: Motor, problem: str) -> RunError:
        return RunError(f"{motor.name} (id {motor.id} on {self._wiring.name}) {problem}")


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
