"""Turning a robot's own MuJoCo model into the model that is simulated, with our actuators, sensors and ground."""

import math
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from rtcontrol.errors import InputError, unknown
from rtcontrol.policy.contract import Contract
from rtcontrol.policy.goals import joint_goals
from rtcontrol.policy.values import numbers
from rtcontrol.robot.feet import find_base, find_feet, find_trunk
from rtcontrol.robot.mjcf import home_qpos, kinematics, read_mjcf, servo_gains, simple_joints
from rtcontrol.robot.motors import motor_side
from rtcontrol.robot.schema import Robot
from rtcontrol.sim.contacts import add_contact_sensors
from rtcontrol.sim.ground import clearance_m, ground_level_m, put_ground_in_world
from rtcontrol.sim.rope import add_rope
from rtcontrol.sim.terrain import APPROACH_M, Terrain, add_stairs
from rtcontrol.state import Floats

OURS = "rtcontrol/"  # The prefix of the name of every element that we add to a model.
ObjectType = mujoco.mjtObj
SensorType = mujoco.mjtSensor
IMU_SENSORS = {
    "gyro": SensorType.mjSENS_GYRO,
    "accelerometer": SensorType.mjSENS_ACCELEROMETER,
    "attitude": SensorType.mjSENS_FRAMEQUAT,
    "linear_velocity": SensorType.mjSENS_VELOCIMETER,
}
# The parameters of a contact sensor that reports one net force: its data field, its reduction and its slot count.
NET_FORCE = (1 << mujoco.mjtConDataField.mjCONDATA_FORCE.value, 3, 1)
KEYFRAME_CLEARANCE_M = 0.05  # A keyframe's own height is kept if it puts the feet this close to the ground.
DEFAULT_ARENA_BYTES = 13 << 20  # The working memory that MuJoCo gives a small model by default.


@dataclass(frozen=True)
class Model:
    """A compiled model that is ready to simulate, with its start pose, main bodies and ground."""

    spec: Any  # The MjSpec.
    model: Any  # The MjModel.
    substeps: int  # The number of physics steps in one period of the loop.
    start_qpos: Floats  # The default pose, standing on the ground.
    base: int  # The robot's root body.
    trunk: int  # The body whose centre of mass gives the robot's height. See `find_trunk`.
    feet: list[str]
    terrain: Terrain
    ground_m: float  # The z coordinate of the ground at the start.
    standing_height_m: float  # The height of the trunk's centre of mass above the ground, at the start.


def build_model(
    robot: Robot, contract: Contract, slope_deg: float = 0.0, rope: bool = False, stairs_m: float = 0.0
) -> Model:
    """Build the model to simulate. The model's own actuators are replaced by PD actuators that follow our commands."""
    if robot.model is None:
        raise InputError(f'{robot.source}: simulation needs a model. Add model = "FILE.xml" to the robot file.')
    spec, original = read_mjcf(robot.beside(robot.model))
    base = _find_robot(original, robot)
    base_body = spec.bodies[base]
    base_body.name = base_body.name or f"{OURS}base"
    home = home_qpos(original)
    put_ground_in_world(spec, original, kinematics(original, home), base)

    substeps = math.ceil(1 / (robot.rate_hz * spec.option.timestep) - 1e-6)
    spec.option.timestep = 1 / (robot.rate_hz * substeps)
    if original.narena < DEFAULT_ARENA_BYTES:  # The model's own limits leave no room for our sensors and terrain.
        for limit in ("memory", "nconmax", "njmax", "nstack"):
            setattr(spec, limit, -1)  # MuJoCo then chooses the size.
    _remove_actuators_and_keyframes(spec)
    _add_actuators(spec, original, robot, contract)
    _add_imu(spec, robot, base_body)

    flat_model = spec.compile()
    start = _standing_start(flat_model, home, robot, contract, base)
    feet = robot.feet or find_feet(flat_model, start.qpos, base)
    trunk = find_trunk(flat_model, base)
    ground_m = ground_level_m(flat_model, start, base)
    _add_foot_sensors(spec, robot, feet)
    add_contact_sensors(spec, flat_model, robot, base)
    terrain = Terrain()
    front_feet_m = max((float(start.body(foot).xipos[0]) for foot in feet), default=0.0)
    if stairs_m:
        add_stairs(spec, front_feet_m + APPROACH_M, stairs_m)
    if slope_deg:
        terrain = Terrain(math.radians(slope_deg), front_feet_m + APPROACH_M)
        terrain.add_to(spec)
    _add_strap(spec, base_body)
    height_m = float(start.xipos[trunk, 2]) - ground_m
    if rope:
        add_rope(spec, spec.body(f"{OURS}hook"), start, base, height_m)
    return Model(spec, spec.compile(), substeps, start.qpos.copy(), base, trunk, feet, terrain, ground_m, height_m)


def free_joint(model: Any, body: int) -> int | None:
    """Return the index of the body's free joint, or None if it has none."""
    joint = int(model.body_jntadr[body])
    return joint if joint >= 0 and model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_FREE else None


def _find_robot(model: Any, robot: Robot) -> int:
    """Check that the model has each simulated joint, and return the robot's root body."""
    names = [name for name, joint in robot.joints.items() if joint.simulated]
    offered = [joint.name for joint in simple_joints(model)]
    for name in names:
        if name not in offered:
            raise unknown(
                f"{robot.model} (set simulated = false on a joint that the model is not meant to have)",
                "joint",
                name,
                offered,
            )
    if not names:
        raise InputError(
            f"{robot.source}: no joint is simulated. Remove `simulated = false` from the joints that the model has."
        )
    return find_base(model, [name for name in names if robot.joints[name].drive != "passive"] or names)


def _remove_actuators_and_keyframes(spec: Any) -> None:
    """Delete the model's actuators, and also the keyframes and sensors that refer to them."""
    sensors = [sensor for sensor in spec.sensors if ObjectType.mjOBJ_ACTUATOR in (sensor.objtype, sensor.reftype)]
    for element in (*spec.keys, *sensors, *spec.actuators):
        spec.delete(element)


def _add_actuators(spec: Any, original: Any, robot: Robot, contract: Contract) -> None:
    """Add a PD actuator for each motor. A coupled motor pulls on a fixed tendon, whose length is its angle."""
    coupling_rows = {}
    for coupling in robot.couplings.values():
        for name, row in zip(coupling.joints, coupling.matrix, strict=True):
            coupling_rows[name] = dict(zip(coupling.joints, row, strict=True))
    inputs = mujoco.mjtCtrlInput
    every_input = int(inputs.mjINPUT_POS) | int(inputs.mjINPUT_VEL) | int(inputs.mjINPUT_FF)
    for name, joint in motor_side(robot).joints.items():
        if not joint.simulated or joint.drive == "passive":
            continue
        if servo_gains(original, name).kd_is_joint_damping:  # Our actuator supplies kd, which must not count twice.
            spec.joint(name).damping[0] = 0
        actuator = spec.add_actuator(name=OURS + name, target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        if name in coupling_rows:
            tendon = spec.add_tendon(name=OURS + name, armature=0, frictionloss=0, limited=False)
            tendon.stiffness[:] = 0  # The model's defaults may say otherwise.
            tendon.damping[:] = 0
            for coupled_joint, weight in coupling_rows[name].items():
                tendon.wrap_joint(coupled_joint, weight)
            actuator.target = tendon.name
            actuator.trntype = mujoco.mjtTrn.mjTRN_TENDON
        limits_speed = joint.drive == "position" and joint.max_speed_rad_s != "none"
        slew_rad_s = joint.max_speed_rad_s if limits_speed else 0
        actuator.set_to_pid(kp=1, kv=0, ki=0, slewmax=slew_rad_s, ctrlspec=every_input)
        # Undo whatever the model's defaults say about actuators.
        actuator.gear = [1, 0, 0, 0, 0, 0]
        actuator.ctrllimited = False
        actuator.inheritrange = 0
        actuator.ctrlrange = actuator.velrange = actuator.ffrange = actuator.forcerange = (0, 0)
        actuator.forcelimited = joint.max_torque_nm != "none"
        if joint.max_torque_nm != "none":
            actuator.forcerange = (-joint.max_torque_nm, joint.max_torque_nm)
    if contract.armature is not None:
        armatures = numbers(contract.armature, contract.joints, "armature", default=math.nan)
        for name, armature in zip(contract.joints, armatures, strict=True):
            if spec.joint(name) and not math.isnan(armature):  # A joint that is not named keeps the model's armature.
                spec.joint(name).armature = armature


def _add_imu(spec: Any, robot: Robot, base_body: Any) -> None:
    """Add the IMU's sensors, on a new site that is turned from its body's axes by `imu.mounting_rpy_rad`."""
    site = spec.site(robot.imu.site) if robot.imu.site else None
    if robot.imu.site and site is None:
        raise unknown(f"{robot.source}, imu.site", "site", robot.imu.site, [site.name for site in spec.sites])
    carrier = spec.body(robot.imu.frame) if robot.imu.frame else base_body
    if carrier is None:
        raise unknown(f"{robot.source}, imu.frame", "body", str(robot.imu.frame), [body.name for body in spec.bodies])
    body = site.parent if site else carrier
    position_m = robot.imu.position_m or (site.pos if site else (0, 0, 0))
    mounting = np.zeros(4)
    # MuJoCo's conversion is used instead of ours so that `rtcontrol report` can build a model without loading numba.
    mujoco.mju_euler2Quat(mounting, robot.imu.mounting_rpy_rad, "XYZ")
    body.add_site(name=f"{OURS}imu", pos=position_m, quat=mounting, group=5)
    for name, kind in IMU_SENSORS.items():
        spec.add_sensor(name=OURS + name, type=kind, objtype=ObjectType.mjOBJ_SITE, objname=f"{OURS}imu")


def _add_foot_sensors(spec: Any, robot: Robot, feet: list[str]) -> None:
    """Add a height sensor for each foot and then, if the robot has foot sensors, a load sensor for each."""
    bodies = [body.name for body in spec.bodies[1:]]
    body_type = ObjectType.mjOBJ_BODY
    for foot in feet:
        if foot not in bodies:
            raise unknown(f"{robot.source}, feet", "body", foot, bodies)
        pair = {"objtype": body_type, "objname": foot, "reftype": body_type, "refname": "world"}
        spec.add_sensor(name=f"{OURS}height/{foot}", type=SensorType.mjSENS_GEOMDIST, cutoff=1.0, **pair)
    if robot.foot_sensors:
        for foot in feet:
            touched = {"objtype": body_type, "objname": foot, "intprm": NET_FORCE}
            spec.add_sensor(name=f"{OURS}load/{foot}", type=SensorType.mjSENS_CONTACT, **touched)


def _add_strap(spec: Any, base_body: Any) -> None:
    """Add the strap that can hold the robot up: a weld, inactive at first, from the base to a movable hook."""
    spec.worldbody.add_body(name=f"{OURS}hook", mocap=True)
    weld = mujoco.mjtEq.mjEQ_WELD
    strap = spec.add_equality(name=f"{OURS}strap", type=weld, objtype=ObjectType.mjOBJ_BODY, active=False)
    strap.name1 = f"{OURS}hook"
    strap.name2 = base_body.name
    # A weld's data is its anchor (3), the relative position (3) and attitude (4) of its bodies, and its torque scale.
    strap.data[:11] = 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 1
    strap.solimp[:2] = 0.99, 0.999


def _standing_start(model: Any, home: Floats, robot: Robot, contract: Contract, base: int) -> Any:
    """Return an MjData with the kinematics of the default pose, moved up or down to touch the ground."""
    qpos = home.copy()
    for (name, joint), angle in zip(robot.joints.items(), joint_goals(robot, contract)["default"], strict=True):
        if joint.simulated:
            qpos[model.joint(name).qposadr] = angle
    gap_m = clearance_m(model, kinematics(model, qpos), base)
    # A model that runs without a robot file starts at its keyframe's height, if the keyframe has this same pose.
    keeps_height = robot.true_state and abs(gap_m) < KEYFRAME_CLEARANCE_M and np.allclose(qpos, home, atol=1e-3)
    free = free_joint(model, base)
    if free is not None and not keeps_height:
        qpos[model.jnt_qposadr[free] + 2] -= gap_m
    return kinematics(model, qpos)
