"""What the emulated actuators did in a run. All values are on the joints' side of the gears."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rtcontrol.robot.motors import motor_matrix, motor_side
from rtcontrol.state import JOINT_COMMAND, READING, Drive, Mode

# A command is computed in the next tick, may pass through a board with a cycle of its own, and may be lost once.
LATENCY_PERIODS = 4
TORQUE_RESOLUTION = 0.03  # As a share of the torque limit.
NO_WATCHDOG = ("'model': 'AK", "'driver': 'unitree'")  # What the tables of CubeMars motors and Unitree robots say.


def previous(values):
    """Each step's values of one step earlier."""
    return np.concatenate([values[:1], values[:-1]])


class Trace:
    """Arrays with a row for each step of the world, and a column for each joint."""

    def __init__(self, run):
        robot = run.robot
        joints = list(motor_side(robot).joints.values())
        times, outputs, readings, attitudes = zip(*run.frames, strict=True)
        self.run = run
        self.period_s = 1 / robot.rate_hz
        self.timeout_s = run.timeout_s
        self.latency_s = LATENCY_PERIODS * self.period_s
        self.watchdog_s = self.timeout_s + self.latency_s  # By then, an actuator that is cut off has stopped itself.
        self.time = np.array(times)[:, None]
        output = np.frombuffer(b"".join(outputs), JOINT_COMMAND).reshape(-1, len(joints))
        state = np.frombuffer(b"".join(readings), READING).reshape(-1, len(joints))
        _, x, y, _ = np.frombuffer(b"".join(attitudes)).reshape(-1, 4).T
        self.tilt = np.arccos(np.clip(1 - 2 * (x * x + y * y), -1, 1))[:, None]

        def each(value):
            return np.array([value(joint) for joint in joints])

        # From the robot file.
        ratio = each(lambda j: j.sign * j.gear)
        zero = each(lambda j: j.zero_rad)
        self.is_servo = each(lambda j: j.drive == "position")
        self.is_torque_only = each(lambda j: j.drive == "torque")
        self.has_watchdog = each(lambda j: not any(make in repr(robot.devices[j.device]) for make in NO_WATCHDOG))
        self.is_on_teensy = each(lambda j: robot.devices[j.device]["driver"] == "teensy")
        self.low, self.high = each(lambda j: j.range_rad).T
        self.max_speed = each(lambda j: j.max_speed_rad_s)
        self.max_torque = each(lambda j: j.max_torque_nm)
        self.file_kp = each(lambda j: j.kp)
        self.coupling = abs(motor_matrix(robot)).sum(axis=1)  # How far a motor can turn if each joint turns 1 rad.

        # What each actuator was told, and what it did.
        self.target = (output["position"] - zero) / ratio
        self.kp = output["kp"] * ratio**2
        self.kd = output["kd"] * ratio**2
        self.torque = output["torque"] * ratio
        self.on = self.kp > 0
        self.angle = (state["position"] - zero) / ratio
        self.exerted = state["torque"] * ratio

        # A command rests on a reading that may be as old as the timeout, so it is compared with all recent states.
        self.lowest = self.recent(self.angle, np.min)
        self.highest = self.recent(self.angle, np.max)
        self.top_speed = self.recent(abs(state["velocity"] / ratio), np.max)
        self.damping = np.where(self.is_torque_only, each(lambda j: j.kd), self.kd) * self.top_speed
        self.active_torque = np.maximum(abs(self.torque) - self.is_torque_only * self.damping, 0)
        self.error = np.maximum(self.lowest - self.target, self.target - self.highest)  # From the recent angles.

        self.dragged_by_joints = self._dragged_by_joints(robot, state["velocity"] / ratio) if robot.couplings else 0.0

        self.cut_off = np.zeros_like(self.on)  # Whether no command could reach the actuator.
        for from_s, until_s, which in run.mishaps.cuts:
            self.cut_off |= self.between(from_s, until_s + self.watchdog_s) & which
        self.lossy = self.cut_off.copy()  # Whether any commands may have been lost.
        for from_s, until_s, which in run.mishaps.glitches:
            self.lossy |= self.between(from_s, until_s + self.latency_s) & which
        reported = np.array([(0, Mode.OFF, Drive.OFF), *run.reported])
        latest = np.searchsorted(reported[:, 0], self.time, "right") - 1
        _, self.mode, self.drive = reported[latest].transpose(2, 0, 1)  # As the loop reported them.

    def _dragged_by_joints(self, robot, velocity):
        """How far each shared motor's target may be dragged by those of its joints that are at a limit.

        A joint's torque is a sum over its motors, so it can reach its limit while no motor has reached its own.
        Keeping to that limit, and leaving the other joints' torques alone, takes a change at each of those motors.
        """
        matrix = motor_matrix(robot)
        to_joints = np.linalg.inv(matrix).T
        joints = robot.joints.values()
        max_torque, max_speed, kp, kd = np.array([(j.max_torque_nm, j.max_speed_rad_s, j.kp, j.kd) for j in joints]).T
        top_speed = self.recent(abs(velocity @ to_joints), np.max)
        at_torque_limit = self.recent(abs(self.exerted @ matrix) > (1 - TORQUE_RESOLUTION) * max_torque, np.any)
        is_shared = (matrix != np.eye(len(matrix))).any(axis=0)
        limited = is_shared & ~self.is_servo & (at_torque_limit | (top_speed > max_speed))
        travel = self.recent(self.angle @ to_joints, np.ptp)
        return np.where(limited, travel + kd * top_speed / kp, 0) @ abs(matrix).T

    def between(self, from_s, until_s):
        return (from_s <= self.time) & (self.time <= until_s)

    def recent(self, values, reduce, seconds=None):
        """Reduce the values over the time before each step, which is `watchdog_s` by default."""
        steps = round((seconds or self.watchdog_s) / self.period_s)
        padded = np.concatenate([values[:1].repeat(steps, axis=0), values])
        return reduce(sliding_window_view(padded, steps + 1, axis=0), axis=-1)

    def age(self, happened):
        """For each step, the time since the last earlier step in which `happened` was true."""
        return self.time - previous(np.maximum.accumulate(np.where(happened, self.time, -np.inf)))
