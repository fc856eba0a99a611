"""The robots of the soak: the bundled ones, the bench on every rig, the manual's examples, and two drafted ones."""

import contextlib
import io
import itertools
import tomllib
from pathlib import Path

import numpy as np
from bench import linear_policy
from bringup.test_poses import biped, dog
from drivers.bench import JOINTS, every_rig, robot_file, write_robot
from drivers.imu.test_fusing import EVERY_IMU

from rtcontrol.controller import Choice
from rtcontrol.files import convert
from rtcontrol.policy.clip import ANCHOR_ATTITUDE, BASE_ATTITUDE, JOINT_POSITIONS, encode_table
from rtcontrol.policy.contract import Contract
from rtcontrol.policy.network import INPUT
from rtcontrol.robot.file import BUNDLED, load_robot
from rtcontrol_tools.cli import main
from rtcontrol_tools.export.graph import Graph
from rtcontrol_tools.export.package import package

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
COUPLED = ("can-RS02", "can-DM4310", "dynamixel-2")  # One of each actuator type.
TRACKING = ("unitree-g1", "feetech", "can-RS02", "can-DM4310", "ethercat-position", "teensy-dynamixel")
MANUAL = ("unitree-g1", "can-DM4310", "dynamixel-1", "ethercat-position", "can-RS02-coupled")
DIFFERENTIAL = {"ankle": {"joints": ["ankle", "knee"], "matrix": [[1, 1], [1, -1]], "limits_rad": [[-2.2, 2.2]] * 2}}
SWITCH = {"switch": {"device": "switches", "pins": [4], "geoms": ["base"]}}
OBSERVES_COMMAND = [{"terms": [{"source": "command"}]}]
SCAN = {"source": "height_scan", "grid": {"x_m": [-0.2, 0.2], "y_m": [-0.2, 0.2], "points": [3, 3], "fastest": "x"}}
CLIP_FRAMES = 50  # One second.


def line_up(folder):
    """Return each robot's part of the `Settings`, by name. The files that this needs are written into `folder`."""
    robots = {}
    for path in sorted(BUNDLED.glob("*.toml")):
        robots[path.stem] = {"robot": str(path), "also": tuple(load_robot(path).gaits)[:2]}
    robots |= benches(folder)
    for model in sorted(EXAMPLES.glob("*.xml")):
        robots[model.stem] = {"robot": str(model.with_suffix(".toml"))}
    robots["drafted-dog"] = drafted(folder / "dog.urdf", dog())
    robots["drafted-biped"] = drafted(folder / "biped.urdf", biped())
    # These two are eased into the standing pose when they park.
    robots["drafted-dog-crouching"] = with_policy(robots["drafted-dog"], folder / "crouching.onnx", crouch_rad=0.2)
    robots["drafted-dog-scanning"] = with_policy(robots["drafted-dog"], folder / "scanning.onnx", scan=True)
    return robots


def benches(folder):
    """The bench on each rig. Its policy aims past every limit, and a second policy's pose is a radian away."""
    policies = {}
    for name, pose in (("near", 0.0), ("far", 1.0)):
        contract = {"joints": list(JOINTS), "observation": OBSERVES_COMMAND, "default": [pose] * 3}
        policies[name] = linear_policy(contract, 4 * np.eye(3))
    # As an exported policy does, this one gets the torque of the part of its target that lies past a limit.
    pushing = {"joints": list(JOINTS), "observation": OBSERVES_COMMAND, "default": [0.0] * 3}
    policies["pushing"] = linear_policy(pushing | {"action": {"past_limits": True}}, 4 * np.eye(3))
    unsteered = {"joints": list(JOINTS), "observation": [{"terms": [{"source": "joint_position"}]}]}
    policies["unsteered"] = linear_policy(unsteered, np.roll(np.eye(3), 1, axis=0))
    policies["clip"] = clip_policy(policies["near"])
    for name, policy in policies.items():
        (folder / f"{name}.onnx").write_bytes(policy.content)

    rigs = {rig.name: rig for rig in every_rig()}
    variants = [(name, rig, {}, "far") for name, rig in rigs.items()]
    variants += [(f"{name}-coupled", rigs[name], DIFFERENTIAL, "far") for name in COUPLED]
    variants += [(f"{name}-tracking", rigs[name], {}, "clip") for name in TRACKING]
    variants += [("can-RS02-coupled-tracking", rigs["can-RS02"], DIFFERENTIAL, "clip")]
    variants += [("dynamixel-2-unsteered", rigs["dynamixel-2"], {}, "unsteered")]
    variants += [("can-DM4310-pushing", rigs["can-DM4310"], {}, "pushing")]
    variants += [("can-RS02-coupled-pushing", rigs["can-RS02"], DIFFERENTIAL, "pushing")]
    imus = itertools.cycle(EVERY_IMU.values())
    robots = {}
    for name, rig, couplings, second_policy in variants:
        (folder / name).mkdir()
        # The IMUs on I2C are too slow for the rigs that are driven by torque.
        imu = next(imu for imu in imus if rig.drive != "torque" or imu["driver"] not in ("bno055", "mpu6050"))
        devices = {"bus": rig.device, "imu": None if rig.imu else imu, "switches": {"driver": "gpio"}}
        keys = {"devices": devices, "inputs": SWITCH, "policy": "../near.onnx", "forward_m_s": 1.0}
        if second_policy in ("unsteered", "pushing"):  # These come first. The unsteered robot cannot halt or stand.
            keys["policy"] = f"../{second_policy}.onnx"
            keys |= {"stands": False} if second_policy == "unsteered" else {}
            second_policy = "near"
        path = robot_file(folder / name, rig, **keys, couplings=couplings)
        robots[name] = {"robot": str(path), "also": (str(folder / f"{second_policy}.onnx"),)}
    return robots | {f"{name}-manual": {"robot": robots[name]["robot"], "manual": True} for name in MANUAL}


def clip_policy(walker):
    """A policy that follows a clip, which swings past the bench's limits. It has two exits to `walker`."""
    table = np.zeros((CLIP_FRAMES, JOINT_POSITIONS + 6), np.float32)
    table[:, [ANCHOR_ATTITUDE, BASE_ATTITUDE]] = 1
    table[:, JOINT_POSITIONS : JOINT_POSITIONS + 3] = 1.6 * np.sin(np.linspace(0, np.pi, CLIP_FRAMES))[:, None]
    fingerprint = Choice("", walker.contract, walker).fingerprint
    exits = {"walker": "near", "fingerprint": fingerprint, "robot": "bench", "frames": [CLIP_FRAMES // 2, CLIP_FRAMES]}
    clip = {"frames": CLIP_FRAMES, "duration_s": 1, "joints": list(JOINTS), "checksum": encode_table(table)[1]}
    keys = {"rate_hz": 50, "joints": list(JOINTS), "action": {"base": "zero"}, "clip": clip | {"exits": [exits]}}
    contract = convert(keys | {"observation": [{"terms": [{"source": "clip_joint_position"}]}]}, Contract, "test")
    graph = Graph(3)
    return package(graph.finish(graph.linear(INPUT, np.eye(3), np.zeros(3)), 3), contract, "test", table)


def drafted(path, urdf):
    """A robot as `init` drafts it, with devices and a swaying policy. Without `stands`, a biped halts by balancing."""
    path.write_text(urdf)
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(["init", str(path), "-o", str(path.with_suffix(".toml"))]) == 0
    robot = tomllib.loads(path.with_suffix(".toml").read_text())
    del robot["stands"]
    robot["devices"] = {"bus": {"driver": "can", "channel": "can0", "model": "DM4340"}, "imu": {"driver": "bmi088"}}
    robot["imu"]["device"] = "imu"
    robot["every_joint"]["device"] = "bus"
    for number, joint in enumerate(robot["joints"].values(), 1):
        joint["id"] = number
    return with_policy({"robot": str(write_robot(path.with_suffix(".toml"), robot))}, path.with_suffix(".onnx"))


def with_policy(settings, path, crouch_rad=0.0, scan=False):
    """Give a robot a swaying policy, whose stance is `crouch_rad` from its default pose on the way to the rest pose."""
    joints = load_robot(settings["robot"]).joints
    default = [joint.stand_rad for joint in joints.values()]
    contract = {"joints": list(joints), "observation": OBSERVES_COMMAND, "default": default}
    weight = np.full((len(joints), 3), 0.05)
    if crouch_rad:
        travel = np.array([joint.rest_rad for joint in joints.values()]) - default
        contract["action"] = {"offset": (crouch_rad * travel / abs(travel).max()).tolist()}
    if scan:
        contract["observation"] = [{"terms": [{"source": "command"}, SCAN | {"clip": 1, "missed": -1}]}]
        weight = np.pad(weight, [(0, 0), (0, 9)])
    path.write_bytes(linear_policy(contract, weight).content)
    return {"robot": settings["robot"], "policy": str(path)}
