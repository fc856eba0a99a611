"""Playing recorded commands to the full simulator, open loop. This is how a fit is scored."""

import mujoco
import numpy as np
from msgspec.structs import replace

from rtcontrol.policy.contract import Contract
from rtcontrol.robot.actuators import Actuators
from rtcontrol.robot.schema import Robot
from rtcontrol.signals import Signals
from rtcontrol.sim.world import World
from rtcontrol.state import Floats, Table
from rtcontrol_tools.identify.dynamics import Track

LOCKED_ARMATURE = 1e9  # An inertia so large that nothing moves the joint.


def joint_space_world(robot: Robot, actuators: Actuators | None, rate_hz: float, rope: bool = False) -> World:
    """Return a world of one robot that takes commands for its joints, with no signs, zeros, gears or couplings.

    With `rope`, the simulated robot gets a support rope.
    """
    joints = {
        name: replace(joint, sign=1, zero_rad=0.0, gear=1.0) for name, joint in robot.joints.items() if joint.simulated
    }
    plain = Robot(
        name=robot.name,
        rate_hz=rate_hz,
        joints=joints,
        timeout_s=1.0,
        imu=replace(robot.imu, device=None),
        devices=robot.devices,
        model=robot.model,
        feet=robot.feet,
        source=robot.source,
        actuators=actuators,
    )
    world = World(plain, Contract(rate_hz=rate_hz), Signals(len(joints)), rope=rope)
    world.servo_gains[:] = 0  # This makes position servos use the gains in their commands, as other actuators do.
    return world


def send(world: World, commands: Table, torque_only: list[int]) -> None:
    """Give each joint its `JointCommand`. The joints whose indexes are in `torque_only` are sent only a torque."""
    output = world.signals.output[0]
    output[:] = commands
    for index in torque_only:
        command = output[index]
        reading = world.signals.reading[0, index]
        command["torque"] += command["kp"] * (command["position"] - reading["position"])
        command["torque"] += command["kd"] * (command["velocity"] - reading["velocity"])
        command["kp"] = 0
        command["kd"] = 0


def torque_only_joints(world: World) -> list[int]:
    """Return the indexes of the joints whose PD law runs on the computer."""
    return [index for index, joint in enumerate(world.robot.joints.values()) if joint.drive == "torque"]


def play_back(robot: Robot, actuators: Actuators | None, track: Track) -> Floats:
    """Return the simulated positions at the recording's own times, with the shape (rows, joints).

    The simulation starts from the first reading, and sees no later one. Nothing collides. The base and the joints that
    were not recorded are locked, and the base's measured sway acts as a torque on each joint.
    """
    recording = track.recording
    world = joint_space_world(robot, actuators, 1 / track.period_s)
    columns = world.robot.indexes(recording.joints, recording.name)
    qpos_indexes = world.places["qpos"][columns]  # Where the recorded joints are in MuJoCo's `qpos`.
    dofs = world.places["dof"][columns]
    model = world.model
    locked = np.isin(model.dof_jntid, [model.joint(name).id for name in world.robot.joints])
    locked |= model.dof_bodyid == world.built.base
    locked[dofs] = False
    world.batch.expand("dof_armature")[0, locked] = LOCKED_ARMATURE
    if locked.any():  # The solver's tolerance scales with the total inertia, so tighten it to resolve friction.
        world.batch.expand("opt.tolerance")[:] /= LOCKED_ARMATURE
    world.batch.expand("opt.disableflags")[:] |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    world.qpos[0, qpos_indexes] = track.samples["position"][:, 0]
    world.qvel[0, dofs] = track.samples["velocity"][:, 0]
    world.batch.forward()
    world.read()

    ticks = track.samples.shape[1]
    commands = np.zeros((ticks, len(world.robot.joints)), track.commands.dtype)
    commands[:, columns] = track.commands.T
    sway_torques = np.zeros((ticks, model.nv))
    sway_torques[:-1, dofs] = -(track.sway_load[:, :-1] + track.sway_load[:, 1:]).T / 2
    applied = world.batch.bind("qfrc_applied")[0]
    torque_only = torque_only_joints(world)
    qpos = np.empty((ticks, model.nq))
    for tick in range(ticks):
        qpos[tick] = world.qpos[0]
        applied[:] = sway_torques[tick]
        send(world, commands[tick], torque_only)
        world.step()
    times_s = recording.time_s[0] + track.period_s * np.arange(ticks)
    return np.column_stack([np.interp(recording.time_s, times_s, qpos[:, index]) for index in qpos_indexes])
