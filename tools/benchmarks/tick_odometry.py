"""What leg odometry adds to a quadruped's tick, against the same filter in a tuned script."""

import math
import time

import harness
import mujoco
import numpy as np
from msgspec.structs import replace
from tick_rig import PeerBus, Rig, make_policy, make_samples

from rtcontrol.estimation.odometry import BIAS_S, BLEND_S, HEIGHT_M, MAX_CORRECTION_M_S, SLIP_M_S
from rtcontrol.policy.contract import Contract, Group, Term
from rtcontrol.robot.file import load_robot
from rtcontrol.robot.legs import with_legs
from rtcontrol.robot.mjcf import read_mjcf
from rtcontrol.robot.schema import Robot
from rtcontrol.state import GRAVITY_M_S2, NEVER_NS, Floats32


class TunedOdometry:
    """The filter of docs/reference/odometry.md, for ball feet without sensors and an IMU at the base's origin.

    MuJoCo computes the legs' kinematics, without Jacobians, and the rest is in Python floats. The model's base stays
    at the origin, so every vector is in the base's axes.
    """

    def __init__(self, robot: Robot, state: Floats32) -> None:
        """`state` is the array that a `PeerBus` keeps up to date."""
        model = read_mjcf(robot.beside(robot.model or ""))[1]
        data = mujoco.MjData(model)
        data.qpos[:7] = (0, 0, 0, 1, 0, 0, 0)
        self._model_and_data = (model, data)
        joints = len(robot.joints)
        self._bus_imu, self._bus_positions, self._bus_velocities = np.split(state[: 7 + 2 * joints], [7, 7 + joints])
        self._bus_gyro = state[4:7]
        self._positions = data.qpos[7:]
        self._gyro = data.qvel[3:6]
        self._velocities = data.qvel[6:]
        self._centre_of_mass = data.subtree_com[1]  # MuJoCo gives each body's velocity at this point.
        bodies = [model.body(foot) for foot in robot.feet]
        self._feet = [(data.geom_xpos[body.geomadr[0]], data.cvel[body.id]) for body in bodies]
        self._radius_m = robot.legs[robot.feet[0]].sole[0].radius_m
        self._stamp_ns = NEVER_NS
        self._bias = (0.0, 0.0, 0.0)
        self.velocity = (0.0, 0.0, 0.0)

    def step(self, stamp_ns: int) -> None:
        """Update `velocity`, in m/s, from the bus's state at this time. The accelerometer reads 1 g along z."""
        dt_s = (stamp_ns - self._stamp_ns) * 1e-9
        self._stamp_ns = stamp_ns
        self._positions[:] = self._bus_positions
        self._velocities[:] = self._bus_velocities
        self._gyro[:] = self._bus_gyro
        model, data = self._model_and_data
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_comVel(model, data)
        w, x, y, z, gyro_x, gyro_y, gyro_z = self._bus_imu.tolist()
        down_x, down_y, down_z = 2 * (w * y - x * z), -2 * (y * z + w * x), 2 * (x * x + y * y) - 1

        restart = dt_s > BLEND_S
        bias_x, bias_y, bias_z = self._bias
        x, y, z = self.velocity
        vx = vy = vz = 0.0
        if not restart:
            vx = x + (GRAVITY_M_S2 * down_x - gyro_y * z + gyro_z * y - bias_x) * dt_s
            vy = y + (GRAVITY_M_S2 * down_y - gyro_z * x + gyro_x * z - bias_y) * dt_s
            vz = z + (GRAVITY_M_S2 * (down_z + 1) - gyro_x * y + gyro_y * x - bias_z) * dt_s

        # The error is the weighted mean, over the feet, of the velocity that each foot implies less the estimate.
        # `arm` goes from the centre of mass to the point of a foot that touches the ground.
        com_x, com_y, com_z = self._centre_of_mass.tolist()
        radius_m = self._radius_m
        offset_x, offset_y, offset_z = radius_m * down_x - com_x, radius_m * down_y - com_y, radius_m * down_z - com_z
        total = error_x = error_y = error_z = 0.0
        for centre, motion in self._feet:
            x, y, z = centre.tolist()
            turn_x, turn_y, turn_z, move_x, move_y, move_z = motion.tolist()
            arm_x, arm_y, arm_z = x + offset_x, y + offset_y, z + offset_z
            slip_x = turn_z * arm_y - turn_y * arm_z - move_x - vx
            slip_y = turn_x * arm_z - turn_z * arm_x - move_y - vy
            slip_z = turn_y * arm_x - turn_x * arm_y - move_z - vz
            weight = math.exp((x * down_x + y * down_y + z * down_z) / HEIGHT_M)
            weight /= 1 + (slip_x * slip_x + slip_y * slip_y + slip_z * slip_z) / (SLIP_M_S * SLIP_M_S)
            total += weight
            error_x += weight * slip_x
            error_y += weight * slip_y
            error_z += weight * slip_z
        x, y, z = error_x / total, error_y / total, error_z / total
        if restart:
            self._bias = (0.0, 0.0, 0.0)
            self.velocity = (x, y, z)
            return

        sinking = x * down_x + y * down_y + z * down_z
        level_x, level_y, level_z = x - sinking * down_x, y - sinking * down_y, z - sinking * down_z
        excess = 1 - 1 / max(1.0, math.hypot(level_x, level_y, level_z) / MAX_CORRECTION_M_S)
        share = -math.expm1(-dt_s / BLEND_S)
        x, y, z = (x - excess * level_x) * share, (y - excess * level_y) * share, (z - excess * level_z) * share
        self._bias = (bias_x - x / BIAS_S, bias_y - y / BIAS_S, bias_z - z / BIAS_S)
        self.velocity = (vx + x, vy + y, vz + z)


def added() -> harness.Result:
    """Time two ticks that differ only in whether the policy observes the linear velocity, and take the difference."""
    robot = with_legs(load_robot("laikago"))
    robot = replace(robot, imu=replace(robot.imu, attitude="device"))
    samples = make_samples(len(robot.joints), [joint.stand_rad for joint in robot.joints.values()])

    def rig(first: Term) -> Rig:
        observation = [Group([first, Term("joint_position")])]
        contract = Contract(rate_hz=robot.rate_hz, joints=list(robot.joints), observation=observation)
        return Rig(robot, contract, make_policy(contract, (8,)), samples, (0.0, 0.0, 0.0))

    observing = rig(Term("linear_velocity"))
    plain = rig(Term("gyro"))
    bus = PeerBus(samples, ())
    peer = TunedOdometry(robot, bus.state)
    signals = observing.loop.signals
    for _ in range(50):
        observing.tick()
        plain.tick()
        bus.read()
        peer.step(int(signals.imu["stamp_ns"][0]))
        np.testing.assert_allclose(signals.body["linear_velocity"][0], peer.velocity, atol=1e-5)
        time.sleep(0.001)  # The filter's corrections grow with the time between samples.

    def drain() -> None:
        observing.drain()
        plain.drain()

    # The peer leaves the caches cold, which would count against the next side. So each of our sides runs twice,
    # and only its second burst counts.
    sides = (observing.tick, observing.tick, plain.tick, plain.tick, lambda: peer.step(time.monotonic_ns()))
    _, with_us, _, without_us, peer_us = harness.interleaved(*sides, calls=10, seconds=1.5, between=drain)
    return harness.compare(with_us - without_us, peer_us, tick=without_us)
