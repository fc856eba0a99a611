"""Joints that share motors, against closed forms."""

import numpy as np
import pytest

from rtcontrol.errors import InputError
from rtcontrol.estimation.estimator import Estimator
from rtcontrol.files import convert
from rtcontrol.policy.goals import GOAL, POSITION, TORQUE, VELOCITY
from rtcontrol.robot.motors import motor_side
from rtcontrol.robot.schema import Robot
from rtcontrol.safety.guard import Guard
from rtcontrol.signals import Signals
from rtcontrol.state import Drive

DIFFERENTIAL = [[1, 1], [1, -1]]
WRIST = [[1, 0, 0], [1, 1, 0.5], [-1, 1, -1]]
OWN_LIMITS = {"limits_rad": [[-0.7, 0.6]] * 3, "max_speed_rad_s": [4] * 3, "max_torque_nm": [6] * 3}
# The coupling lists them in another order, and one joint is not in it.
JOINTS = {
    "roll": {"sign": -1, "zero_rad": 0.2, "gear": 2, "kp": 10, "kd": 0.5},
    "knee": {},
    "yaw": {"zero_rad": -0.1, "kp": 25, "kd": 0.2},
    "pitch": {"gear": 1.5, "stand_rad": 0.1},
}
ORDER = [3, 0, 2]
RATIO = np.array([1.5, -2, 1])
ZERO = np.array([0, 0.2, -0.1])
KP = np.array([40, 10, 25])
KD = np.array([2, 0.5, 0.2])


def make_robot(drive="pd", matrix=DIFFERENTIAL, joints=None, **coupling):
    each = {"drive": drive, "limits_rad": [-1, 1], "max_speed_rad_s": 5, "max_torque_nm": 9, "kp": 40, "kd": 2}
    table = {
        "name": "leg",
        "rate_hz": 250,
        "joints": {name: each | own | (joints or {}).get(name, {}) for name, own in JOINTS.items()},
        "couplings": {"ankle": {"joints": ["pitch", "roll", "yaw"][: len(matrix[0])], "matrix": matrix, **coupling}},
    }
    robot = convert(table, Robot, "leg")
    motor_side(robot)
    return robot


class Legs:
    """A batch. All arrays are in the coupling's order."""

    def __init__(self, drive, matrix, robots=1, mode=POSITION, **coupling):
        robot = make_robot(drive, matrix, **coupling)
        self.matrix = np.array(matrix, float)
        size = len(matrix)
        self.signals = signals = Signals(4, robots)
        self.estimate = Estimator(robot, signals).step
        self.guard = Guard(robot, signals)
        self.order = ORDER[:size]
        self.ratio = RATIO[:size]
        self.zero = ZERO[:size]
        gains = [(j.kp * (mode == POSITION), j.kd * (mode != TORQUE)) for j in robot.joints.values()]
        self.goals = np.array([(mode, 0, *own, 0) for own in gains], GOAL)
        self.guard.aim(self.goals)

    def put(self, angles, speeds=0.0):
        reading = self.signals.reading
        speeds = np.broadcast_to(speeds, np.shape(angles))
        reading["position"][:, self.order] = angles @ self.matrix.T * self.ratio + self.zero
        reading["velocity"][:, self.order] = speeds @ self.matrix.T * self.ratio
        reading["stamp_ns"] = self.signals.tick["now_ns"][0]
        self.estimate()

    def follow(self, targets):
        self.signals.joint["target"][:, self.order] = targets
        assert self.guard.follow() == 0
        return self.signals.joint_command["position"][:, self.order]

    def motor_targets(self):
        return (self.signals.output["position"][:, self.order] - self.zero) / self.ratio

    def motor_torques(self):
        """What the actuators make of their commands."""
        out = self.signals.output[:, self.order]
        now = self.signals.reading[:, self.order]
        law = out["kp"] * (out["position"] - now["position"]) + out["kd"] * (out["velocity"] - now["velocity"])
        return (law + out["torque"]) * self.ratio


def test_a_differential_ankle_by_hand():
    legs = Legs("pd", DIFFERENTIAL)
    reading = legs.signals.reading[0]
    reading["position"] = [0.2 - 2 * 0.1, 0.7, 0, 1.5 * 0.5]
    reading["torque"] = [-0.5, 3, 0, 2]
    legs.estimate()
    joint = legs.signals.joint[0]
    assert joint["position"][[3, 0, 1]] == pytest.approx([(0.5 + 0.1) / 2, (0.5 - 0.1) / 2, 0.7])
    assert joint["torque"][[3, 0, 1]] == pytest.approx([3 + 1, 3 - 1, 3])
    legs.follow([0.4, 0.2])
    assert legs.motor_torques()[0] == pytest.approx([2, 2])  # 40 x 0.1, shared.
    assert legs.signals.output["kp"][0, legs.order] * legs.ratio**2 == pytest.approx([(40 + 10) / 4] * 2)


def test_the_joints_get_the_power_that_the_actuators_give():
    legs = Legs("pd", WRIST, 50)
    random = np.random.default_rng(0)
    reading = legs.signals.reading
    joint = legs.signals.joint
    reading["velocity"], reading["torque"] = random.normal(size=(2, 50, 4))
    legs.estimate()
    np.testing.assert_allclose(*((side["velocity"] * side["torque"]).sum(axis=1) for side in (joint, reading)))


@pytest.mark.parametrize("drive", ["pd", "torque"])
@pytest.mark.parametrize("mode", [POSITION, VELOCITY, TORQUE])
def test_each_joint_gets_the_torque_of_its_own_gains(drive, mode):
    legs = Legs(drive, WRIST, 50, mode)
    angles, speeds, targets = np.random.default_rng(1).uniform(-0.05, 0.05, (3, 50, 3)) * [[[1]], [[10]], [[1]]]
    legs.put(angles, speeds)
    legs.follow(targets)
    law = {POSITION: KP * (targets - angles) - KD * speeds, VELOCITY: KD * (targets - speeds), TORQUE: targets}[mode]
    np.testing.assert_allclose(legs.motor_torques() @ legs.matrix, law, atol=1e-9)


def test_an_opposing_feed_forward_does_not_hide_a_motors_kp_term_past_its_limit():
    legs = Legs("pd", WRIST, 500, **OWN_LIMITS)
    legs.goals["aims_past_limits"] = True
    legs.guard.aim(legs.goals)
    random = np.random.default_rng(3)
    angles = random.uniform(-0.5, 0.5, (500, 3))
    legs.put(angles)
    legs.follow(random.normal(0, 1, (500, 3)))
    command = legs.signals.joint_command[:, legs.order]
    law = KP * (command["position"] - angles) + command["torque"]
    np.testing.assert_allclose(legs.motor_torques() @ legs.matrix, law, atol=1e-9)
    feed_forward = legs.signals.output["torque"][:, legs.order] * legs.ratio
    assert abs(legs.motor_torques() - feed_forward).max() == pytest.approx(6)


@pytest.mark.parametrize("drive", ["pd", "torque"])
@pytest.mark.parametrize("mode", [POSITION, TORQUE])
def test_torque_keeps_to_the_limits_of_joints_and_motors_alike(drive, mode):
    legs = Legs(drive, WRIST, 500, mode, **OWN_LIMITS)
    random = np.random.default_rng(2)
    speeds = random.uniform(-3, 3, (500, 3)) * [0.2, 1, 1]
    legs.put(random.uniform(-0.5, 0.5, (500, 3)), speeds)
    legs.follow(random.normal(0, 20, (500, 3)))
    motors = legs.motor_torques()
    motor_speeds = speeds @ legs.matrix.T
    assert abs(motors).max() == pytest.approx(6) and abs(motors @ legs.matrix).max() == pytest.approx(9)
    damping = -(KD * speeds) @ np.linalg.inv(legs.matrix) * (mode == POSITION)
    fast = (abs(motor_speeds) > 4) & (damping * motor_speeds <= 0)
    assert fast.any() and (motors * motor_speeds)[fast].max() < 1e-9


@pytest.mark.parametrize("matrix", [DIFFERENTIAL, WRIST])
def test_cutting_one_joints_torque_sends_no_motor_past_its_limit(matrix):
    size = len(matrix)
    random = np.random.default_rng(4)
    legs = Legs("pd", matrix, 2000, limits_rad=[[-0.7, 0.6]] * size)
    legs.put(random.uniform(-0.7, 0.6, (2000, size)) @ np.linalg.inv(matrix).T, random.uniform(-7, 7, (2000, size)))
    motors = legs.follow(random.normal(0, 2, (2000, size))) @ legs.matrix.T
    assert (motors.min(), motors.max()) == pytest.approx((-0.7, 0.6))


def test_a_velocity_target_keeps_to_a_motors_speed_and_stops_at_its_limit():
    legs = Legs("pd", DIFFERENTIAL, 2, VELOCITY, limits_rad=[[-0.5, 0.5]] * 2, max_speed_rad_s=[3, 3])
    legs.put(np.array([[0, 0], [0.3, 0.3]]))
    legs.follow([4, 2])
    np.testing.assert_allclose(legs.signals.joint_command["velocity"][:, legs.order], [[2, 1], [0, 0]])


def test_servos_keep_to_the_angles_and_speeds_of_joints_and_motors_alike():
    legs = Legs("position", WRIST, 100, **OWN_LIMITS)
    random = np.random.default_rng(3)
    joints = []
    motors = []
    for targets in np.repeat(random.normal(0, 2, (3, 100, 3)), 100, axis=0):
        joints.append(legs.follow(targets))
        motors.append(legs.motor_targets())
    np.testing.assert_allclose(motors, joints @ legs.matrix.T, atol=1e-12)
    assert (np.min(motors), np.max(motors)) == pytest.approx((-0.7, 0.6)) and np.abs(joints).max() <= 1 + 1e-12
    assert abs(np.diff(motors, axis=0)).max() == pytest.approx(4 / 250)
    assert abs(np.diff(joints, axis=0)).max() <= 5 / 250 + 1e-12


def test_a_motor_that_rests_past_its_limit_comes_in_without_a_jump():
    legs = Legs("pd", DIFFERENTIAL, limits_rad=[[-0.5, 0.5]] * 2)
    legs.put(np.array([0.35, 0.3]))
    legs.guard.start_from_state(legs.goals)
    legs.guard.aim(legs.goals, blend_s=1.0)
    motor = []
    for legs.signals.tick["now_ns"] in range(0, 1_100_000_000, 4_000_000):
        legs.put(angles := legs.follow([0.4, 0.4])[0])
        motor.append(angles.sum())
    assert (motor[0], motor[-1]) == pytest.approx((0.65, 0.5)) and abs(np.diff(motor)).max() < 0.001


@pytest.mark.parametrize("drive", ["pd", "torque"])
@pytest.mark.parametrize("silent", [[], [0]])
def test_a_stop_only_takes_energy_out_even_with_a_motor_silent(drive, silent):
    legs = Legs(drive, WRIST, **OWN_LIMITS)
    random = np.random.default_rng(4)
    for speeds in random.normal(0, 5, (100, 3)):
        legs.put(np.zeros(3), speeds)
        legs.signals.reading["stamp_ns"][0, silent] = -(10**9)
        legs.guard.halt(Drive.STOP)
        power = legs.motor_torques()[0] * (legs.matrix @ speeds)
        assert power.sum() < 0 and not legs.signals.output["kp"].any()
        if drive == "pd":
            assert not legs.signals.output["torque"].any()
        elif silent:
            assert power[1] == 0 and power[[0, 2]].max() < 0
    legs.guard.halt(Drive.OFF)
    assert not legs.motor_torques().any()


def test_a_lost_reading_does_not_leave_a_motor_aimed_past_its_limit():
    legs = Legs("pd", DIFFERENTIAL, limits_rad=[[-0.5, 0.5]] * 2)
    legs.put(np.array([0.3, 0.0]))
    legs.follow([0.5, 0.0])
    assert legs.motor_targets()[0] == pytest.approx([0.3 + 40 * 0.2 / 2 / 12.5] * 2)
    legs.signals.reading["stamp_ns"][0, 0] = -(10**9)
    legs.follow([0.5, 0.0])
    assert legs.motor_targets()[0] == pytest.approx([0.5, 0.5])


def test_passive_joints_get_no_gains_though_they_share_encoders():
    legs = Legs("passive", DIFFERENTIAL)
    legs.guard.start_from_state(legs.goals)
    legs.put(np.array([0.2, 0.1]), 1.0)
    legs.follow([0.0, 0.0])
    assert not legs.motor_torques().any()


def test_each_servo_freezes_near_its_own_reading_and_a_silent_one_where_it_was_sent():
    legs = Legs("position", DIFFERENTIAL)
    for _ in range(50):
        legs.follow([0.5, 0.1])
    legs.put(np.zeros(2))
    legs.signals.reading["stamp_ns"][0, 0] = -(10**9)
    for first in (True, False):
        if first:
            legs.guard.freeze_servos()
        legs.guard.halt(Drive.STOP)
        assert legs.motor_targets()[0] == pytest.approx([0.1, 0.4])
        legs.put(np.array([-0.3, 0.0]))


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"matrix": [[1, 1], [2, 2]]}, r"couplings.ankle.*is singular.*\[\[1, 1\], \[1, -1\]\]"),
        ({"matrix": [[1, 1], [0, 0]]}, "is singular"),
        ({"matrix": [[1, 1], [1, 0.95]]}, "nearly singular.*is 78"),
        ({"matrix": [[1, 1], [1, -1], [0, 1]]}, "2 rows of 2.*as many motors as joints"),
        ({"matrix": [[9, 9], [1, -1]]}, "motor of pitch.*over a whole turn.*`gear`"),
        ({"max_torque_nm": [5]}, "one for each of the 2 motors"),
        ({"limits_rad": [[-30, 30]] * 2}, "degrees"),
        ({"limits_rad": [[1, -1]] * 2}, "it is at 0.1 rad in the standing pose"),
        ({"joints": {"roll": {"drive": "torque"}}}, "differ in `drive`"),
    ],
)
def test_a_bad_coupling_is_refused_with_the_fix(changes, said):
    with pytest.raises(InputError, match=said):
        make_robot(**changes)


def test_a_velocity_target_keeps_to_a_motors_torque():
    legs = Legs("pd", [[1, 1], [1, -1]], mode=VELOCITY, max_torque_nm=[0.1, 0.1])
    legs.put(np.zeros((1, 2)))
    legs.follow([[2, 1]])
    assert abs(legs.motor_torques()).max() == pytest.approx(0.1)


def test_a_joint_at_its_torque_limit_takes_a_cut_at_both_motors_though_neither_is_at_its_own():
    """The joints' torques fix the motors' torques, so nothing else keeps the limit and spares the other joint."""
    legs = Legs("pd", DIFFERENTIAL)
    legs.put(np.zeros(2), [-4, 0])  # A push on pitch, which damping opposes with 8 of its 9 N m.
    legs.follow([0.1, 0])  # The spring would add 4 N m.
    assert legs.motor_torques()[0] @ legs.matrix == pytest.approx([9, 0])
    assert legs.motor_torques()[0] == pytest.approx([4.5, 4.5])  # Each motor may give 9 N m.
    assert legs.motor_targets()[0] == pytest.approx([1 / 2 / 12.5] * 2)  # Without the limit, 4 / 2 / 12.5.
