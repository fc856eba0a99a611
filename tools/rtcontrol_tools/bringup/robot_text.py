"""Writing a drafted robot file as TOML that a person can read and edit."""

import json
import re
from collections.abc import Collection

import msgspec

from rtcontrol.robot.geometry import Frame, Leg
from rtcontrol.robot.schema import Joint, Robot

TEMPLATE = """\
# Drafted from a model. Check each number against the real robot: docs/reference/robot-file.md describes the keys.
format = 1
name = {name}
rate_hz = {rate_hz:g}  # A whole multiple of the policy's rate, and no more than the buses carry.
model = {model}
# policy = "walk.onnx"  # The policy file that every command uses, unless you give --policy.
{feet}{stands}{lower}# min_battery_v = 0  # Set this, so that a low battery parks the robot: about 3.3 V a lithium cell.

# `rtcontrol scan` prints the devices' tables, and the ids for the joints below.
# [devices.servos]
# driver = "can"  # Or "dynamixel", "feetech", "ethercat" or "teensy". Each needs more keys: see docs/hardware/.
# [devices.imu]
# driver = "bmi088"  # Or "bno055" or "hipnuc".
{switches}
[imu]
{imu}# device = "imu"

[every_joint]  # A key on a joint's own line overrides the one here.
# device = "servos"
drive = "pd"  # Or "position" for servos with gains of their own, or "torque".
{shared}
# Add an id to each line, as in {{ id = 1, ... }}, in any order: `rtcontrol calibrate` finds which is which.
# Where the model has no gains, kp and kd are guesses. Replace each "none" with the actuator's limit.
# {rest}
[joints]
{joints}
{geometry}"""
ACTUATOR_KEYS = ("max_speed_rad_s", "max_torque_nm", "kp", "kd")
WITH_REST_POSE = "Parking lowers each joint from stand_rad to rest_rad. Both poses were checked in simulation."
WITHOUT_REST_POSE = "No joint has a rest_rad to be lowered to, so the robot must be supported when it parks."
SWITCHES = """
# If the feet have switches: see docs/reference/inputs.md, which has a policy's other inputs too.
# [devices.switches]
# driver = "gpio"
# [inputs.contacts]
# device = "switches"
# pins = {pins}  # The line of each foot's switch.
# feet = {feet}
"""
FIRST_PIN = 22  # From this line on, a Raspberry Pi's GPIO lines serve no I2C, SPI or UART by default.
LEGS_COMMENT = """
# For a policy that observes linear velocity: see docs/reference/odometry.md.
# Positions are measured with every joint at zero.
"""
FRAME_COMMENT = """
# The joints from the base to the IMU. If the IMU is on the base, remove this and imu.frame.
"""


def robot_file_text(robot: Robot, name: str, model: str) -> str:
    """Return the text of a robot file for a robot that has no devices yet. `model` is the path to write into it."""
    imu = {"site": robot.imu.site, "frame": robot.imu.frame, "position_m": robot.imu.position_m}
    if not (robot.legs or robot.frames):  # Nothing would use the position.
        del imu["position_m"]
    feet = switches = stands = ""
    if robot.feet:
        feet = f"feet = {toml_value(robot.feet)}\n"
        pins = list(range(FIRST_PIN, FIRST_PIN + len(robot.feet)))
        switches = SWITCHES.format(pins=pins, feet=toml_value(robot.feet))
    if robot.stands is not None:
        stands = (
            f"stands = {toml_value(robot.stands)}  # Whether it stayed up on stand_rad in simulation, when pushed.\n"
        )
    lower = f"lower_s = {robot.lower_s:g}  # How long parking takes to lower it.\n" if robot.has_rest_pose else ""
    # A value that all joints share is written once, so that it can be corrected in one place.
    first = next(iter(robot.joints.values()))
    shared = {
        key: getattr(first, key)
        for key in ACTUATOR_KEYS
        if len({toml_value(getattr(joint, key)) for joint in robot.joints.values()}) == 1
    }
    return TEMPLATE.format(
        shared="".join(f"{key} = {toml_value(value)}\n" for key, value in shared.items()),
        lower=lower,
        name=toml_value(name),
        rate_hz=robot.rate_hz,
        model=toml_value(model),
        feet=feet,
        stands=stands,
        switches=switches,
        imu="".join(f"{key} = {toml_value(value)}\n" for key, value in imu.items() if value),
        rest=WITH_REST_POSE if robot.has_rest_pose else WITHOUT_REST_POSE,
        joints="\n".join(_joint_line(name, joint, shared) for name, joint in robot.joints.items()),
        geometry=leg_tables(robot.legs) + "".join(_frame_table(name, frame) for name, frame in robot.frames.items()),
    )


def leg_tables(legs: dict[str, Leg]) -> str:
    """Return a `[legs.FOOT]` table for each leg, under a comment. With no legs, the text is empty."""
    tables = []
    for foot, leg in legs.items():
        lines = [f"[legs.{toml_key(foot)}]"]
        for key, rows in msgspec.to_builtins(leg).items():
            lines += [f"{key} = [", *(f"    {toml_value(row)}," for row in rows), "]"]
        tables.append("\n".join(lines) + "\n")
    return LEGS_COMMENT + "\n".join(tables) if tables else ""


def toml_key(name: str) -> str:
    """Return a name as a TOML key, in quotes if it needs them."""
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else toml_value(name)


def toml_value(value: object) -> str:
    """Return a value as TOML on one line, which TOML libraries do not offer. Numbers get five significant digits."""
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {toml_value(item)}' for key, item in value.items())} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml_value, value))}]"
    return f"{value + 0.0:.5g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


def _joint_line(name: str, joint: Joint, shared: Collection[str]) -> str:
    keys = ["limits_rad", "stand_rad", "rest_rad", *(key for key in ACTUATOR_KEYS if key not in shared)]
    if joint.drive == "passive":
        keys.insert(0, "drive")
    values = {key: getattr(joint, key) for key in keys if getattr(joint, key) is not None}
    return f"{toml_key(name)} = {toml_value(values)}"


def _frame_table(name: str, frame: Frame) -> str:
    lines = [f"[frames.{toml_key(name)}]"]
    lines += [f"{key} = {toml_value(value)}" for key, value in msgspec.to_builtins(frame).items()]
    return FRAME_COMMENT + "\n".join(lines) + "\n"
