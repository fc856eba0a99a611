"""The options of the bridge, and the checks that are made on them before anything starts."""

import os
import re
from dataclasses import dataclass

from rtcontrol.errors import InputError
from rtcontrol.robot.schema import Robot
from rtcontrol_drivers.dds import LOOPBACK

DEFAULT_RATE_HZ = 100.0
MAX_RATE_HZ = 1000
NAME_PART = r"[A-Za-z_][A-Za-z0-9_]{0,63}"  # What ROS allows between two slashes of a name.
MAX_NAME_PARTS = 3


@dataclass(frozen=True)
class BridgeSettings:
    """The bridge's network and permissions. By default, ROS may only watch, halt and stop, from this computer."""

    may_steer: bool = False
    may_control: bool = False  # Whether ROS may arm, run, switch, play a clip, lower and clear a fault.
    inputs: tuple[str, ...] = ()  # The named inputs that ROS supplies.
    interface: str = LOOPBACK
    domain: int = 0
    namespace: str = ""  # With no slash at either end.
    base_frame: str = "base_link"
    rate_hz: float = DEFAULT_RATE_HZ  # The highest rate of the joint states, the IMU and the odometry.

    def __post_init__(self) -> None:
        name = rf"{NAME_PART}(/{NAME_PART}){{0,{MAX_NAME_PARTS - 1}}}"
        if self.namespace and not re.fullmatch(name, self.namespace):
            raise InputError(
                f"--ros-namespace: found {self.namespace!r}. Expected up to {MAX_NAME_PARTS} words with slashes "
                "between them, each of letters, digits and underscores and with no digit first, such as lab/dog_1."
            )
        if not re.fullmatch(r"[\w./-]{1,200}", self.base_frame):
            raise InputError(f"--ros-frame: found {self.base_frame!r}. Expected a link's name, such as base_link.")
        if not 1 <= self.rate_hz <= MAX_RATE_HZ:
            raise InputError(f"--ros-rate: found {self.rate_hz:g}. Expected 1 to {MAX_RATE_HZ} Hz.")
        if self.interface != LOOPBACK and (variable := _localhost_only_variable()):
            raise InputError(
                f"--ros-interface {self.interface} opens the bridge to the network, but {variable} keeps ROS to this "
                "computer. Drop the option, or unset the variable."
            )

    def in_namespace(self, name: str) -> str:
        """Return the name of a topic or a frame, with the namespace before it."""
        return f"{self.namespace}/{name}" if self.namespace else name


def domain_from_environment() -> int:
    """Return the domain that ROS itself would use."""
    text = os.environ.get("ROS_DOMAIN_ID", "").strip() or "0"
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise InputError(f"ROS_DOMAIN_ID: found {text!r}. Expected a whole number, such as 7.")
    return int(text)


def require_own_domain(settings: BridgeSettings, robot: Robot) -> None:
    """Refuse the DDS domain of a Unitree robot. The type information that ROS announces can crash Unitree's programs.

    The check applies in simulation too, since the real robot may still be on this computer's network.
    """
    for name, table in robot.devices.items():
        if table["driver"] == "unitree" and table.get("domain", 0) == settings.domain:
            raise InputError(
                f"--ros: the domain {settings.domain} is the Unitree robot's own ({robot.source}, devices.{name}), "
                "and ROS traffic there can crash the robot's programs. Choose another for this command and for all "
                f"your ROS nodes, as in: export ROS_DOMAIN_ID={7 if settings.domain != 7 else 8}"
            )


def _localhost_only_variable() -> str | None:
    """Return the environment variable that keeps ROS off the network, if one is set."""
    if os.environ.get("ROS_LOCALHOST_ONLY") == "1":
        return "ROS_LOCALHOST_ONLY"
    if os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE") in ("LOCALHOST", "OFF"):
        return "ROS_AUTOMATIC_DISCOVERY_RANGE"
    return None
