"""Making a `Robot` from a MuJoCo model alone, so that a model can be simulated without a robot file."""

import math
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from msgspec.structs import replace

from rtcontrol.errors import InputError
from rtcontrol.files import convert
from rtcontrol.policy.contract import Contract
from rtcontrol.policy.values import numbers
from rtcontrol.robot.actuators import saved_actuators
from rtcontrol.robot.feet import find_base, find_feet, leg_joints
from rtcontrol.robot.frame_survey import base_below, imu_carrier
from rtcontrol.robot.frames import with_frames
from rtcontrol.robot.mjcf import home_qpos, joint_actuators, read_mjcf, servo_gains, simple_joints
from rtcontrol.robot.schema import FEET_TO_STAND, Robot
from rtcontrol.robot.survey import require_attached

MIN_RATE_HZ = 50  # The lowest loop rate at which five periods fit into the default timeout.
JointTables = dict[str, dict[str, Any]]  # The `[joints]` table of a robot file.


def robot_from_mjcf(path: Path, contract: Contract | None = None) -> Robot:
    """Return a robot with the model's joints and limits, and with a loop rate and gains that suit `contract`.

    Its controller is given the simulator's true attitude and velocity.
    """
    _, model = read_mjcf(path)
    joints = _joint_tables(model, [*contract.joints, *contract.held] if contract else [])
    if not joints:
        raise InputError(f"{path}: the model has no named hinge or slide joint. Name the joints to be driven.")
    if contract:
        _adopt_policy_gains(contract, joints)
        if driven := [name for name in contract.joints if name in joints]:
            require_attached(model, driven, f"{path} does not fit the policy")
    terms = contract.terms if contract else []
    has_imu_site = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SITE, "imu") >= 0
    table = {
        "name": path.stem,
        "source": str(path.resolve()),
        "model": path.name,
        "rate_hz": _loop_rate(model, contract),
        "joints": joints,
        "imu": {"site": "imu" if has_imu_site else None},
        "true_state": True,
        "foot_sensors": any(term.name == "foot_load_n" for term in terms),
    }
    robot = _with_imu_frame(convert(table, Robot, str(path)), model)
    robot = replace(robot, actuators=saved_actuators(robot.source, robot.joints))
    robot = with_frames(robot, contract.frames if contract else ())
    return _with_feet(robot, model, contract)


def _joint_tables(model: Any, driven_by_policy: list[str]) -> JointTables:
    """Describe each named hinge or slide joint. A joint that neither the model nor the policy drives is passive."""
    actuators = joint_actuators(model)
    home = home_qpos(model)
    joints = {}
    for joint in simple_joints(model):
        if not joint.name:
            continue
        gains = servo_gains(model, joint.name)
        is_limited = joint.limited[0] and abs(joint.range).max() <= 2 * math.pi
        low, high = joint.range if is_limited else (-2 * math.pi, 2 * math.pi)
        joints[joint.name] = {
            "drive": "pd" if joint.name in actuators or joint.name in driven_by_policy else "passive",
            "limits_rad": joint.range.tolist() if is_limited else "none",
            "max_speed_rad_s": "none",
            "max_torque_nm": _max_torque(model, joint.id, actuators.get(joint.name)),
            "kp": gains.kp,
            "kd": gains.kd,
            "stand_rad": float(np.clip(home[joint.qposadr[0]], low, high)),
        }
    return joints


def _with_feet(robot: Robot, model: Any, contract: Contract | None) -> Robot:
    """Return the robot with the feet that it stands on in the policy's default pose. `can_stand` depends on them."""
    driven = [name for name, joint in robot.joints.items() if joint.drive != "passive"]
    base = find_base(model, driven or robot.joints)
    qpos = home_qpos(model)
    if contract and contract.default is not None:
        for name, angle in zip(contract.joints, numbers(contract.default, contract.joints, "default"), strict=True):
            if name in robot.joints:
                qpos[model.joint(name).qposadr] = angle
    feet = find_feet(model, qpos, base)
    if model.body_jntnum[base] == 0 or not feet:  # The base is fixed, or has no legs, so there is nothing to balance.
        return replace(robot, feet=feet, stands=True)
    legs = {leg_joints(model, model.body(foot).id)[0] for foot in feet}
    if len(legs) < FEET_TO_STAND <= len(feet):  # The heels and toes of a biped are not four feet to stand on.
        return replace(robot, feet=feet, stands=False)
    return replace(robot, feet=feet)


def _with_imu_frame(robot: Robot, model: Any) -> Robot:
    """Return the robot with `imu.frame` set, if a driven joint lies between the base and the IMU."""
    carrier = imu_carrier(model, robot)
    if base_below(model, robot, carrier) == carrier:
        return robot
    name = model.body(carrier).name
    if not name:
        raise InputError(
            f"{robot.source}: the site imu is beyond a moving joint, on a body with no name. Name that body."
        )
    return replace(robot, imu=replace(robot.imu, frame=name))


def _adopt_policy_gains(contract: Contract, joints: JointTables) -> None:
    """Make the joints stand and stop with the policy's gains, since a model with torque motors has no gains."""
    for key in ("kp", "kd"):
        values = getattr(contract, key)
        gains = {} if values is None else dict(zip(contract.joints, numbers(values, contract.joints, key), strict=True))
        gains |= {name: getattr(held, key) for name, held in contract.held.items() if getattr(held, key)}
        for name in gains.keys() & joints.keys():
            joints[name][key] = float(gains[name])
    for name, mode in zip(contract.joints, contract.modes, strict=True):
        # A torque policy has learned to push against the model's joint limits, so the loop must not enforce its own.
        if mode == "torque" and name in joints:
            joints[name]["limits_rad"] = "none"
    others = {name: joint for name, joint in joints.items() if name not in contract.joints}
    limp = [name for name, joint in others.items() if joint["drive"] == "pd" and not joint["kp"]]
    if limp and set(contract.joints) <= set(joints):
        raise InputError(
            f"The policy does not drive {', '.join(limp)}, and the model has no gains to hold those joints with. Give "
            "each a position, kp and kd under [held] in the spec, and export again."
        )


def _max_torque(model: Any, joint: int, actuator: int | None) -> float | str:
    """Return the tightest of the model's torque limits on a joint, in N m, or "none"."""
    limits = [abs(model.jnt_actfrcrange[joint]).max()] if model.jnt_actfrclimited[joint] else []
    if actuator is not None:
        gear = abs(model.actuator_gear[model.actuator_outadr[actuator], 0])
        control = model.actuator_ctrladr[actuator]
        if model.actuator_forcelimited[actuator]:
            limits.append(gear * abs(model.actuator_forcerange[actuator]).max())
        is_torque_motor = model.actuator_biastype[actuator] == mujoco.mjtBias.mjBIAS_NONE
        if is_torque_motor and model.actuator_ctrllimited[control]:
            limits.append(gear * abs(model.actuator_gainprm[actuator, 0] * model.actuator_ctrlrange[control]).max())
    return float(min(limits)) if limits else "none"


def _loop_rate(model: Any, contract: Contract | None) -> float:
    """Return the slowest multiple of the policy's rate that is at least `MIN_RATE_HZ`.

    A multiple whose period is a whole number of the model's time steps is preferred, as it keeps that time step.
    """
    policy_hz = contract.rate_hz if contract else MIN_RATE_HZ
    physics_steps = 1 / (policy_hz * model.opt.timestep)  # The physics steps in one step of the policy.
    least_multiple = math.ceil(MIN_RATE_HZ / policy_hz - 1e-9)
    if contract and contract.action.motor_lag_s:  # The lag filter runs once a tick, so it needs a high loop rate.
        least_multiple = max(least_multiple, round(physics_steps))
    for multiple in range(least_multiple, round(physics_steps) + 1):
        steps_per_tick = physics_steps / multiple
        if abs(steps_per_tick - round(steps_per_tick)) < 1e-6:
            return float(policy_hz * multiple)
    return float(policy_hz * least_multiple)
