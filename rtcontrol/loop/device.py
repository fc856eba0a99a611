"""The interface between the loop and a driver: the `Device` that a driver builds, and the `Wiring` that it is given."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from rtcontrol.errors import InputError, RunError
from rtcontrol.events import Code, Event, event, message
from rtcontrol.loop.rescue import Rescue
from rtcontrol.plugins import load_plugin
from rtcontrol.robot.inputs import Input
from rtcontrol.robot.motors import motor_goals, motor_side
from rtcontrol.robot.schema import PERIODS_PER_TIMEOUT, Joint, Robot
from rtcontrol.signals import Signals
from rtcontrol.state import Drive, Floats, Table

if TYPE_CHECKING:
    from rtcontrol.sim.world import World

COLLECT_SHARE = 0.7  # The share of a period for the round trip to the devices. The rest is for computing and sending.


class SlowBusError(RunError):
    """A bus answers too slowly for the loop's rate."""


class SupportNeededError(RunError):
    """Taking over would release a controller that may be holding the robot up. The text is that controller's name."""


class Clock(Protocol):
    """The loop's time. Drivers use no other clock, so that `--fast` can step it."""

    def now_ns(self) -> int:
        """Return the time in nanoseconds. It never goes backward, and it is not the time of day."""

    def wait_until(self, deadline_ns: int) -> None:
        """Return once the time has reached the deadline."""


class Device:
    """Fills its own joints' rows of `signals.reading`, or `signals.imu`, and sends its rows of `signals.output`.

    Values are in SI units, in the actuator's or sensor's own frame: the loop applies signs, zeros, gears and the IMU's
    mounting. A device reports a lost reply by leaving the time stamp alone, and a fault by setting the status. The
    loop decides what follows. A driver overrides only the methods that it needs.
    """

    sets_pace = False  # Whether it has a clock of its own, which the loop must follow. See `shift_ns`.
    needs_traffic = False  # Whether its watchdog runs even while it is limp. Such a device is prepared last.
    lets_go_at_close = False  # Whether its position-controlled actuators go limp when the loop ends.

    # The two attributes and the class methods below are used with no device open.
    gives_attitude = False  # Whether it is an IMU whose own attitude is used, unless the robot file says otherwise.
    start_warning = ""  # Why opening the device could drop the robot, if it could. The operator is then asked first.

    @classmethod
    def host_problems(cls, wiring: "Wiring") -> dict[str, str]:
        """For `rtcontrol doctor`: return the problems in this computer's set-up that affect such a device.

        Each key is a fixed identifier of a problem. Its value describes the problem and the fix.
        """
        return {}

    @classmethod
    def without_watchdog(cls, wiring: "Wiring") -> list[str]:
        """Return the driven joints whose actuators keep their last command if this computer dies."""
        return []

    @classmethod
    def encoder_turns_rad(cls, wiring: "Wiring") -> dict[str, float]:
        """For `rtcontrol calibrate`: the actuator angle of one turn, for each joint that has a single-turn encoder."""
        return {}

    @classmethod
    def compile(cls, wiring: "Wiring") -> None:
        """For `rtcontrol compile`: compile the kernels that such a device will call, without opening it."""

    def prepare(self) -> None:
        """Set the device up for arming, and clear faults whose cause is gone. Raise RunError to refuse.

        This is called while the actuators are limp, and may block. It must turn nothing on: `send(Drive.ON)` does that.
        """

    @property
    def needs_known_pose(self) -> Sequence[str]:
        """The joints whose angle is ambiguous until `take_known_pose` is called. Until then, arming is refused."""
        return ()

    def take_known_pose(self, actuator_angles_rad: Floats) -> None:
        """Resolve the ambiguous angles from what each actuator should read now. Raise RunError if one is far off."""

    def take_over(self, supported: bool) -> None:
        """For a robot with a controller of its own: make sure that only the loop commands it, or raise RunError.

        This follows `prepare`, and may block. The other controller may be released only if the operator has just
        confirmed that the robot is `supported`. Otherwise, raise SupportNeededError.
        """

    def request(self) -> None:
        """Ask for readings. This must not block."""

    def collect(self, deadline_ns: int) -> None:
        """Store the readings that arrive by the deadline. Store them only here, so the log has what the tick saw."""

    def send(self, drive: Drive) -> None:
        """Send the commands, without blocking. If one actuator fails, the others must still get their commands."""

    def shift_ns(self, deadline_ns: int) -> int:
        """With `sets_pace`: given the deadline of the tick just run, return by how much to delay all later ticks."""
        return 0

    def sleep_until_readings(self, deadline_ns: int) -> bool:
        """With `sets_pace`: sleep until the readings for the tick at this deadline are in, or are overdue.

        A device that streams its readings can wake the loop by itself, which avoids the timer's wake-up and its busy
        wait. Return False to leave this tick to the timer.
        """
        return False

    def rescue(self) -> Rescue | None:
        """Return what the parent process is to send if the loop dies, so that the robot sinks and does not drop."""
        return None

    def explain(self, status: int) -> str:
        """Put a status that this device has reported into words, and say what to do about it."""
        return f"it reports status {status}."

    def close(self) -> None:
        """Release the bus, and leave the actuators as the last `send` did."""


@dataclass(frozen=True, eq=False)
class Wiring:
    """All that a driver is given. A driver is a callable in the entry-point group `rtcontrol.drivers`."""

    name: str  # The device's name in the robot file.
    settings: dict[str, Any]  # Its table in the robot file, without the key `driver`. Check it with `files.convert`.
    robot: Robot  # Where joints share motors, this lists the motors in place of the joints.
    signals: Signals
    clock: Clock
    world: "World | None"  # Set under `--emulate`. The driver must then talk to an emulator, and to no real port.
    paced: bool = True  # False under `--fast`, where time passes only in `clock.wait_until`.
    goals: Table | None = None  # Each controller's gains. See `rtcontrol.pipeline.goals_for`.
    controller_rates_hz: Sequence[float] = ()  # The rates of which the loop's rate must be a whole multiple.
    post: Callable[[Event], None] = lambda event: None  # Passes an event on to the operator and the log.

    @property
    def joints(self) -> dict[int, tuple[str, Joint]]:
        """The name and table of each of this device's joints, keyed by the joint's index in the robot."""
        entries = enumerate(self.robot.joints.items())
        return {index: (name, joint) for index, (name, joint) in entries if joint.device == self.name}

    @property
    def inputs(self) -> dict[str, Input]:
        """This device's named inputs. The driver fills the arrays that each one's `blocks` method returns."""
        return {name: input_spec for name, input_spec in self.robot.inputs.items() if input_spec.device == self.name}

    @property
    def where(self) -> str:
        """The file and the table that describe this device, for the start of an error message."""
        return f"{self.robot.source}, devices.{self.name}"

    def warn(self, text: str) -> None:
        """Tell the operator of something that does not stop the robot. This never blocks."""
        self.post(message(text))

    def rate_advice(self, highest_hz: float) -> str:
        """Return a sentence that names the best `rate_hz` for a bus that can keep up with `highest_hz` at most."""
        return rate_advice(self.robot, self.controller_rates_hz, highest_hz)

    def simulated_input(self, name: str) -> Floats:
        """For an emulator: return a live view of the values that this input has in the simulated world."""
        assert self.world
        if name not in self.world.signals.blocks:
            raise InputError(
                f"{self.robot.source}, inputs.{name}: nothing sets its emulated pins. Add `geoms`, the model's geoms "
                "whose contact is to set them."
            )
        values: Floats = self.world.signals.blocks[name][0]
        return values

    def gains(self, index: int) -> list[tuple[float, float]]:
        """Return each (kp, kd) that an actuator will be sent: the robot file's, the controllers' and the stop's."""
        joint = list(self.robot.joints.values())[index]
        pairs = [(joint.kp, joint.kd)]
        if self.goals is not None:
            pairs += [(float(goal["kp"]), float(goal["kd"])) for goal in self.goals[..., index].ravel()]
        if joint.safe_stop_kd != joint.kd:
            pairs.append((0.0, joint.safe_stop_kd))
        return [(kp / joint.gear**2, kd / joint.gear**2) for kp, kd in pairs]


def cause_of(error: Exception) -> Event:
    """Turn an exception into the cause of a fault or a refusal."""
    if isinstance(error, SlowBusError):
        return event(Code.SLOW_BUS, text=str(error))
    if isinstance(error, InputError | RunError):
        return event(Code.ERROR, text=str(error))
    return event(Code.ERROR, text=f"{type(error).__name__} in the loop: {error}")


def error_for(cause: Event, prefix: str = "") -> RunError:
    """Turn the cause of a fault or a refusal back into an exception. `prefix` begins its message."""
    return (SlowBusError if cause.code == Code.SLOW_BUS else RunError)(f"{prefix}{cause}")


def rate_advice(robot: Robot, controller_rates_hz: Sequence[float], highest_hz: float) -> str:
    """Return a sentence that names the highest `rate_hz`, up to `highest_hz`, that every controller can run at."""
    step_hz = max(controller_rates_hz, default=1.0)
    for multiple in range(math.floor(highest_hz / step_hz), 0, -1):
        rate_hz = multiple * step_hz
        if all(math.isclose(rate_hz / each, round(rate_hz / each), rel_tol=1e-4) for each in controller_rates_hz):
            timeout_s = PERIODS_PER_TIMEOUT / rate_hz
            also = (
                f" and timeout_s = {math.ceil(timeout_s * 1e3) / 1e3:g}" if timeout_s * 1e9 > robot.timeout_ns else ""
            )
            return f"Set rate_hz = {rate_hz:g}{also}."
    return f"No rate_hz can work: the controller needs {step_hz:g} Hz, and the bus allows {highest_hz:.0f}."


def require_devices(robot: Robot) -> None:
    """Refuse a robot that real or emulated drivers could not run."""
    unwired = [name for name, part in robot.parts if part.device is None]
    if unwired:
        raise InputError(
            f"{robot.source}: no device for {', '.join(unwired)}. "
            "Give each a `device` in a robot file, or run with --sim."
        )
    if robot.true_state:
        raise InputError(f"{robot.source}: only a simulator knows the true state. Remove true_state, or use --sim.")


def find_driver(
    name: str,
    robot: Robot,
    signals: Signals,
    clock: Clock,
    world: "World | None",
    paced: bool,
    goals: Table | None = None,
    controller_rates_hz: Sequence[float] = (),
    post: Callable[[Event], None] = lambda event: None,
) -> tuple[Any, Wiring]:
    """Return the driver of the device `name`, and the `Wiring` to call it with. Nothing is opened yet."""
    settings = dict(robot.devices[name])
    driver = settings.pop("driver").lower()
    if goals is not None:
        goals = motor_goals(robot, goals)
    wiring = Wiring(name, settings, motor_side(robot), signals, clock, world, paced, goals, controller_rates_hz, post)
    return load_plugin("driver", driver, wiring.where), wiring


def device_class(driver: Any) -> type[Device]:
    """Return the `Device` class whose attributes describe a driver. For a plain function, this is `Device` itself."""
    return driver if isinstance(driver, type) and issubclass(driver, Device) else Device


def device_class_of(robot: Robot, name: str) -> type[Device]:
    """Return `device_class` for a robot's device. A missing driver is not an error, since simulations need none."""
    try:
        return device_class(load_plugin("driver", robot.devices[name]["driver"].lower(), name))
    except InputError:
        return Device
