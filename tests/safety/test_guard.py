import math

import numpy as np
import pytest
from bench import BARE, JOINTS, MOTOR, SERVO, Bench, echo_policy, linear_policy

from rtcontrol.errors import InputError
from rtcontrol.state import Mode, Request


def test_targets_stop_at_the_limits_and_servos_at_their_speed():
    bench = Bench(echo_policy()).reach(Mode.RUNNING)
    bench.loop.steer([9, -9, 9])
    position = bench.wait(1)["joint_command"]["position"]
    assert position[-1].tolist() == [2, -2, 2]
    assert np.diff(position[:, SERVO]).max() == pytest.approx(0.05)
    assert bench.modes.mode == Mode.RUNNING  # Healthy policies aim past the limits.


@pytest.mark.parametrize(("velocity", "torque"), [(0, 30), (3, 30), (-3, 30), (6, 0), (-6, 30)])
def test_torque_stays_within_its_limit_and_never_adds_to_overspeed(velocity, torque):
    bench = Bench(echo_policy(kp=100)).reach(Mode.RUNNING)
    bench.obeys = False
    bench.reading["velocity"] = velocity
    bench.loop.steer([0, 1, 1])
    bench.wait(0.02)
    motor = bench.output[MOTOR]
    assert motor["kp"] * (motor["position"] - 0.5) - motor["kd"] * velocity == pytest.approx(torque)
    assert bench.output[BARE]["torque"] == pytest.approx(torque)


def test_an_opposing_feed_forward_does_not_hide_a_kp_term_past_the_torque_limit():
    bench = Bench(echo_policy(kp=100), joint={"sign": -1, "gear": 2}).reach(Mode.RUNNING)
    bench.obeys = False
    bench.loop.steer([0, 1, 0])
    bench.wait(0.02)
    command = bench.signals.joint_command[0, MOTOR]
    command["torque"] = -25
    bench.loop.guard.aim(bench.loop.controllers[0].goals, blend_s=100)  # So slow a blend keeps that feed-forward.
    bench.reading[MOTOR]["position"] = -2 * 0.3
    bench.wait()
    assert (100 * (command["position"] - 0.3), command["torque"]) == pytest.approx((50, -25), rel=1e-3)
    motor = bench.output[MOTOR]
    spring = motor["kp"] * (motor["position"] + 2 * 0.3)
    assert (-2 * spring, -2 * motor["torque"]) == pytest.approx((30, -5), rel=1e-3)


def test_the_hosts_pd_runs_every_tick_and_needs_a_fresh_reading():
    bench = Bench(echo_policy(rate_hz=10)).reach(Mode.RUNNING)
    bench.obeys = False
    for angle in (0.4, 0.3, 0.2):
        bench.reading[BARE]["position"] = angle
        bench.reading[BARE]["velocity"] = 0.25
        bench.wait()
        assert bench.output[BARE]["torque"] == pytest.approx(10 * (0.5 - angle) - 0.25)
    bench.answers[BARE] = False
    bench.wait(0.02)
    assert (bench.output[BARE]["torque"], bench.modes.mode) == (0, Mode.RUNNING)


def test_velocity_and_torque_targets_saturate_and_let_go_at_a_limit():
    policy = echo_policy(mode={"servo": "position", "motor": "velocity", "bare": "torque"})
    bench = Bench(policy).reach(Mode.RUNNING)
    bench.obeys = False
    bench.loop.steer([0, -99, 99])
    bench.wait(0.02)
    assert (bench.output[MOTOR]["velocity"], bench.output[MOTOR]["kp"], bench.output[BARE]["torque"]) == (-5, 0, 30)
    bench.reading["position"][1:] = -2, 2
    bench.wait()
    assert (bench.output[MOTOR]["velocity"], bench.output[BARE]["torque"]) == (0, 0)


def test_sign_zero_and_gear_apply_both_ways():
    bench = Bench(joint={"sign": -1, "zero_rad": 0.3, "gear": 4})
    bench.reading["position"] = -0.7
    bench.reading["velocity"] = 2
    bench.reading["torque"] = 1
    joint = bench.wait()["joint"][0, MOTOR]
    assert (joint["position"], joint["velocity"], joint["torque"]) == pytest.approx((0.25, -0.5, -4))
    bench.obeys = False
    bench.wait(3, Request.ARM)
    assert (bench.output[MOTOR]["position"], bench.output[MOTOR]["kp"]) == pytest.approx((0.3 - 4 * 0.5, 10 / 16))
    assert bench.output[BARE]["torque"] == pytest.approx(-(10 * 0.25 + 0.5) / 4)


def test_joints_go_by_name():
    """A three-cycle, because a swap would hide an inverted map."""
    order = ["motor", "bare", "servo"]
    terms = [{"source": "joint_velocity", "joints": ["bare", "servo", "motor"]}]
    contract = {"joints": order, "default": [0.1, 0.2, 0.3], "kp": [11, 12, 13], "observation": [{"terms": terms}]}
    bench = Bench(linear_policy(contract, np.eye(3))).reach(Mode.RUNNING)
    bench.reading["velocity"] = 0.01, 0.02, 0.03
    command = dict(zip(JOINTS, bench.wait(0.1)["joint_command"][-1], strict=True))
    assert [command[name]["position"] for name in order] == pytest.approx([0.13, 0.21, 0.32])
    assert [command[name]["kp"] for name in order] == [11, 12, 13]


@pytest.mark.parametrize("attitude", ["estimated", "device"])
def test_one_mounting_turns_gyro_accelerometer_and_attitude(attitude):
    """The sensor's x axis points to the robot's left, and the robot is pitched nose down."""
    bench = Bench(imu={"mounting_rpy_rad": [0, 0, math.pi / 2], "attitude": attitude})
    cos = math.cos(0.3)
    sin = math.sin(0.3)
    half_cos = math.cos(0.15)
    half_sin = math.sin(0.15)
    bench.imu["gyro"] = (1, 0, 0)
    bench.imu["accelerometer"] = (0, 9.81 * sin, 9.81 * cos)
    bench.imu["attitude"] = np.array([half_cos, half_sin, half_sin, half_cos]) / math.sqrt(2)
    body = bench.wait()["body"][0]
    np.testing.assert_allclose(body["gyro"], [0, 1, 0], atol=1e-12)
    np.testing.assert_allclose(body["gravity"], [sin, 0, -cos], atol=1e-12)
    np.testing.assert_allclose(body["accelerometer"], -9.81 * body["gravity"], atol=1e-12)


@pytest.mark.parametrize(
    ("contract", "words"),
    [
        ({"joints": ["servo", "motr", "tail"]}, r"lacks motr, tail.*Did you mean 'motor'"),
        ({"rate_hz": 30}, "30 Hz, .* whole multiple of that, .* runs at 100 Hz.*rate_hz = 120"),
        ({"rate_hz": 200}, "rate_hz = 200"),
        ({"mode": "torque"}, "drives servo by torque"),
        ({"observation": [{"terms": [{"source": "linear_velocity"}]}]}, "linear_velocity, which no sensor"),
        ({"observation": [{"terms": [{"source": "input", "name": "feet", "width": 3}]}]}, "nothing supplies"),
    ],
)
def test_a_policy_that_does_not_fit_is_refused_at_load(contract, words):
    with pytest.raises(InputError, match=words):
        Bench(echo_policy(**contract))
