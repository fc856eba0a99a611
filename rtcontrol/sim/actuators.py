"""Simulated actuators with delay, torque limits and friction, as a robot's actuator file describes them.

Let u, u_v and u_torque be the target angle, target speed and feed-forward torque that were sent `delay_s` ago. Let q be
the joint's angle, v its speed, M the inertia, bias the gravity and Coriolis torque, and P a servo's P register:

    (M(q) + armature) dv/dt = motor - bias(q, v) - damping v - friction
    |friction| <= (friction_nm + load_friction |motor - load|) (1 + stiction exp(-|v| / stiction_speed))
    error = u - q, with a dead zone of +-backlash_rad / 2
    PD actuator:     motor = gain (kp error + kd (u_v - v) + u_torque)
    position servo:  motor = gain kp (P / p_register) error - (stall / free_speed) v
    motor <= min(peak, stall (1 - v / free_speed)), and likewise in the other direction
    motor is then divided by 1 + supply_sag duty^2, where duty = min(gain kp |u - q| / stall, 1)

`load` is the links' torque on the joint. Friction holds the joint still if it can. For a servo, the limit on `motor` is
the same as clipping its duty cycle at 100%.

Armature, damping, dry friction and the torque limit are MuJoCo's own features. MuJoCo's delay is not used, because it
delays the targets but not the gains, and an actuator receives both in one message.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import mujoco
import numpy as np

from rtcontrol.jit import bind, kernel
from rtcontrol.records import Record, RecordGrid, Records
from rtcontrol.robot.actuators import VALUE_KEYS, Actuator
from rtcontrol.robot.motors import motor_side
from rtcontrol.robot.schema import Robot
from rtcontrol.robot.servos import stated_p_register
from rtcontrol.state import Floats, Ints, JointCommand, Mask, Table

if TYPE_CHECKING:
    from rtcontrol.sim.world import JointAddress, World

SLIDING_RAD_S = 0.05  # Above about this speed, a joint's dry friction is taken to be at its limit.
NO_LIMIT_NM = 1e9  # Used for "no torque limit", because infinity would give NaN at the free speed.


class Values(Record):
    """The values of one simulated actuator. See `ActuatorValues`.

    `free_speed_rad_s` is infinite if the actuator has no torque-speed line.
    """

    delay_s: float
    gain: float
    friction_nm: float
    damping_nm_s_rad: float
    armature_kg_m2: float
    load_friction: float
    peak_torque_nm: float
    stall_torque_nm: float
    free_speed_rad_s: float
    backlash_rad: float
    stiction: float
    stiction_speed_rad_s: float
    supply_sag: float


@kernel
def dry_friction_nm(value: Values, gear_load_nm: float, speed_rad_s: float) -> float:
    """Return the limit of a joint's dry friction. `gear_load_nm` is motor - load."""
    sliding_nm = value.friction_nm + value.load_friction * abs(gear_load_nm)
    return sliding_nm * (1 + value.stiction * math.exp(-abs(speed_rad_s) / value.stiction_speed_rad_s))


@kernel
def supply_share(value: Values, stiffness_torque_nm: float) -> float:
    """Return the share of its torque that a motor keeps as its supply sags, given its gain x kp x error."""
    duty = min(abs(stiffness_torque_nm) / value.stall_torque_nm, 1.0)
    return 1 / (1 + value.supply_sag * duty**2)


@kernel
def _delay_commands(
    history: Table,
    values: RecordGrid[Values],
    arrived: RecordGrid[JointCommand],
    period_s: float,
    substeps: int,
    tick: int,
    substep: int,
) -> None:
    """Find the command that each actuator follows in this physics step.

    `history` is a ring buffer of `JointCommand` records, of shape (ticks, robots, joints). In the step during which a
    new command arrives, the targets are the mean over the step, so that the motion changes smoothly with the delay.
    """
    depth = len(history)
    for i in range(len(arrived)):
        for j in range(arrived.shape[1]):
            start = substep / substeps - values[i, j].delay_s / period_s  # In ticks from now.
            ticks = math.floor(start + 1e-9)
            newer_share = max(0.0, (start - ticks - 1) * substeps + 1)
            older = history[(tick + ticks) % depth, i, j]
            newer = history[(tick + min(ticks + 1, 0)) % depth, i, j]
            if (older.kp > 0) != (newer.kp > 0):  # Do not blend with a limp command, whose target is arbitrary.
                newer_share = 0.0
            command = arrived[i, j]
            command.position = older.position + newer_share * (newer.position - older.position)
            command.velocity = older.velocity + newer_share * (newer.velocity - older.velocity)
            command.torque = older.torque + newer_share * (newer.torque - older.torque)
            command.kp = older.kp + newer_share * (newer.kp - older.kp)
            command.kd = older.kd + newer_share * (newer.kd - older.kd)


@kernel
def _apply_motor_law(
    values: RecordGrid[Values],
    addresses: "Records[JointAddress]",
    is_servo: Mask,
    angles: Floats,
    speeds: Floats,
    ctrl: Floats,
    act: Floats,
    bias: Floats,
    torque_range: Floats,
) -> None:
    """Alter the ideal command in MuJoCo's actuators by the gain, backlash, torque-speed line and supply sag."""
    for i in range(len(values)):
        for j in range(len(addresses)):
            value = values[i, j]
            address = addresses[j]
            k = address.actuator
            if k < 0:
                continue
            has_speed_line = value.free_speed_rad_s < math.inf
            bias[i, k, 1] *= value.gain
            ctrl[i, address.ctrl + 2] *= value.gain
            kp = -bias[i, k, 1]
            if not is_servo[j]:
                bias[i, k, 2] *= value.gain
            elif has_speed_line and kp > 0:  # A servo's damping is its motor's back-EMF.
                bias[i, k, 2] = -value.stall_torque_nm / value.free_speed_rad_s
                ctrl[i, address.ctrl + 1] = 0.0

            target = act[i, address.act] if address.act >= 0 else ctrl[i, address.ctrl]
            half_play = value.backlash_rad / 2
            ctrl[i, address.ctrl + 2] -= kp * min(max(target - angles[i, k], -half_play), half_play)

            peak = value.peak_torque_nm
            speed_share = speeds[i, k] / value.free_speed_rad_s
            torque_range[i, k, 0] = min(max(-value.stall_torque_nm * (1 + speed_share), -peak), peak)
            torque_range[i, k, 1] = min(max(value.stall_torque_nm * (1 - speed_share), -peak), peak)

            if value.supply_sag > 0:
                share = supply_share(value, kp * (target - angles[i, k]))
                bias[i, k, 1] *= share
                bias[i, k, 2] *= share
                ctrl[i, address.ctrl + 2] *= share
                torque_range[i, k, 0] *= share
                torque_range[i, k, 1] *= share


@kernel
def _apply_load_friction(
    values: RecordGrid[Values],
    dofs: Ints,
    motor: Floats,
    acceleration: Floats,
    friction_limit: Floats,
    speeds: Floats,
) -> None:
    """Set each joint's dry friction from its speed and from |motor - load|, as of the last physics step.

    The load follows from the rotor's balance: armature dv/dt = motor + load - damping v + friction.
    """
    for i in range(len(values)):
        for j in range(len(dofs)):
            value = values[i, j]
            dof = dofs[j]
            if dof < 0:
                continue
            rotor = value.armature_kg_m2 * acceleration[i, dof] + value.damping_nm_s_rad * speeds[i, dof]
            friction = -friction_limit[i, dof] * math.tanh(speeds[i, dof] / SLIDING_RAD_S)
            load = rotor - motor[i, dof] - friction
            friction_limit[i, dof] = dry_friction_nm(value, motor[i, dof] - load, speeds[i, dof])


class RealActuators:
    """The actuators of a world whose robot has an actuator file.

    `values` has a `Values` record for each robot and joint, and starts with the file's best estimates. After changing
    it, call `apply`. `lowest` and `highest` hold the ends of the file's ranges, with one record for each joint.
    """

    def __init__(self, world: "World") -> None:
        self._world = world
        batch = world.batch
        self.best = _file_values(world, end=None)
        self.lowest = _file_values(world, end=0)
        self.highest = _file_values(world, end=1)
        self.values = np.tile(self.best, (world.signals.robots, 1))
        self.arrived = np.zeros(self.values.shape, JointCommand.dtype)  # The commands after their delay.
        self._history = np.zeros((0, *self.values.shape), JointCommand.dtype)
        self._just_reset = np.ones(world.signals.robots, bool)
        self._tick = 0

        dofs = np.ascontiguousarray(world.places["dof"])
        # Without a robot file, a joint counts as a position servo if the actuator file gives it a P register.
        listed = world.robot.actuators.joints if world.robot.actuators else {}
        with_p = {name for name, actuator in listed.items() if actuator.p_register and world.robot.true_state}
        is_servo = np.array([joint.drive == "position" or name in with_p for name, joint in world.robot.joints.items()])
        batch.expand("actuator_forcelimited")[:] = True
        state = (batch.bind("actuator_length"), batch.bind("actuator_velocity"))
        torque_range = batch.expand("actuator_forcerange")
        torque_range[:] = (-NO_LIMIT_NM, NO_LIMIT_NM)
        actuators = (batch.bind("ctrl"), batch.bind("act"), batch.expand("actuator_biasprm"), torque_range)
        self._apply_motor_law = bind(_apply_motor_law, self.values, world.places, is_servo, *state, *actuators)
        motion = (batch.bind("qfrc_actuator"), batch.bind("qacc"), batch.expand("dof_frictionloss"), world.qvel)
        self._apply_load_friction = bind(_apply_load_friction, self.values, dofs, *motion)
        self._has_load_friction = False
        self.apply(self._just_reset.copy())

    def apply(self, which: Mask) -> None:
        """Make the chosen robots follow their rows of `values`."""
        world = self._world
        simulated = world.places["dof"] >= 0
        entries = np.ix_(which, world.places["dof"][simulated])
        values = self.values[np.ix_(which, simulated)]
        world.batch.expand("dof_frictionloss")[entries] = values["friction_nm"]
        world.batch.expand("dof_damping")[entries] = values["damping_nm_s_rad"]
        world.batch.expand("dof_armature")[entries] = values["armature_kg_m2"]
        world.batch.set_const(which)
        world.batch.forward(which)
        self._has_load_friction = bool(self.values["load_friction"].any() or self.values["stiction"].any())

        longest_delay_s = max(self.values["delay_s"].max(), self.highest["delay_s"].max())
        depth = math.ceil(longest_delay_s * world.robot.rate_hz) + 2
        if depth > len(self._history):
            self._history = np.zeros((depth, *self.values.shape), JointCommand.dtype)
            self._just_reset[:] = True
            timing = (1 / world.robot.rate_hz, world.built.substeps)
            self._delay_commands = bind(_delay_commands, self._history, self.values, self.arrived, *timing, then=(0, 0))

    def draw(self, which: Mask) -> None:
        """Give the chosen robots random values from the file's ranges.

        A robot's joints share one random number for their delays, which mostly come from the buses. Every other value
        is drawn separately for each joint.
        """
        keys_with_range = [key for key in VALUE_KEYS if (self.lowest[key] != self.highest[key]).any()]
        count = int(which.sum())
        for key in keys_with_range:
            shares = self._world.random.random((count, 1 if key == "delay_s" else len(self.best)))
            has_range = self.lowest[key] != self.highest[key]
            width = np.subtract(self.highest[key], self.lowest[key], out=np.zeros(len(has_range)), where=has_range)
            self.values[key][which] = self.lowest[key] + shares * width
        if keys_with_range:
            self.apply(which)

    def reset(self, which: Mask) -> None:
        """Forget the chosen robots' commands. Each acts as if its next command had always been sent."""
        self._just_reset[which] = True
        self.arrived[which] = 0

    def step(self, apply_commands: Callable[[], None]) -> None:
        """Advance the physics by one period of the loop. `apply_commands` writes `arrived` into MuJoCo's actuators."""
        world = self._world
        self._tick += 1
        self._history[self._tick % len(self._history)] = world.signals.output
        if self._just_reset.any():
            self._history[:, self._just_reset] = world.signals.output[self._just_reset]
            self._just_reset[:] = False
        for substep in range(world.built.substeps):
            self._delay_commands(self._tick, substep)
            apply_commands()
            self._apply_motor_law()
            if self._has_load_friction:
                self._apply_load_friction()
            world.batch.step(None, 1, mujoco.mjtStage.mjSTAGE_VEL.value)


def _file_values(world: "World", end: int | None) -> Table:
    """Return a `Values` record for each joint: the best estimates, or the lower (0) or upper (1) ends of the ranges."""
    model = world.model
    listed = world.robot.actuators.joints if world.robot.actuators else {}
    rows = []
    for (name, motor), dof in zip(motor_side(world.robot).joints.items(), world.places["dof"], strict=True):
        actuator = listed.get(name, Actuator())
        row = {
            "friction_nm": model.dof_frictionloss[dof],
            "damping_nm_s_rad": model.dof_damping[dof],
            "armature_kg_m2": model.dof_armature[dof],
            "peak_torque_nm": NO_LIMIT_NM if motor.max_torque_nm == "none" else motor.max_torque_nm,
            "stall_torque_nm": NO_LIMIT_NM,
            "free_speed_rad_s": math.inf,
        }
        row |= {key: getattr(actuator, key) for key in VALUE_KEYS if getattr(actuator, key) is not None}
        if end is not None:
            row |= {key: ends[end] for key, ends in actuator.ranges.items()}
        rows.append(tuple(row[key] for key in VALUE_KEYS))
    return np.array(rows, Values.dtype)


def servo_stiffness(robot: Robot, name: str, p_register: float | None = None, factory_p: float | None = None) -> float:
    """Return a position servo's kp, in N m/rad, which is proportional to its P register.

    The robot file's `kp` is the stiffness when the register equals the actuator file's `p_register`, or else
    `factory_p`. The argument `p_register` defaults to the value that the robot file sets.
    """
    joint = robot.joints[name]
    actuator = robot.actuators.joints.get(name) if robot.actuators else None
    reference = actuator.p_register if actuator and actuator.p_register else factory_p
    if not reference:
        return joint.kp
    if p_register is None:
        p_register = stated_p_register(robot, name)
    return joint.kp if p_register is None else joint.kp * p_register / reference
