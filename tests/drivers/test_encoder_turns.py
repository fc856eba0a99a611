"""Motors whose encoders lose count of their turns at power-up, on CAN and on EtherCAT."""

import contextlib
import math

import numpy as np
import pytest
from drivers.bench import JOINTS, STRIKE_S, Bench, every_rig, robot_file
from scrambled import saved, table_of

from rtcontrol.errors import RunError
from rtcontrol.robot.file import load_robot
from rtcontrol.robot.joint_specs import actuator_angles
from rtcontrol.state import Mode, Request

RIGS = {rig.name: rig for rig in every_rig()}
STANDING = np.array([joint["stand_rad"] for joint in JOINTS.values()])
GEARED = {name: {"gear": 10} for name in JOINTS}
# The rig, the changes to its robot file, and one encoder turn at the knee in degrees.
ROTOR_ENCODERS = {
    "AK80-9": ("can-AK80-9", {}, 40),
    "MiniCheetah": ("can-MiniCheetah", {}, 60),
    "RS01": ("can-RS02", {"device": {"model": "RS01"}}, 360 / 7.75),
    "geared RS02": ("can-RS02", {"joints": {name: {"gear": 3} for name in JOINTS}}, 120),
    "EtherCAT position": ("ethercat-position", {"joints": GEARED}, 36),
    "EtherCAT torque": ("ethercat-torque", {"joints": GEARED}, 36),
}
ON_EACH_BUS = ["AK80-9", "EtherCAT position"]


@pytest.fixture
def bench(tmp_path):
    """The robot powers up standing, and is then moved to its power-up pose, in which every joint is at -0.9 rad."""
    with contextlib.ExitStack() as opened:

        def make(rig, joints=None, **changes):
            joints = {name: {"power_up_rad": -0.9, **(joints or {}).get(name, {})} for name in JOINTS}
            path = robot_file(tmp_path, RIGS[rig], joints=joints, **changes)
            b = opened.enter_context(contextlib.closing(Bench(path)))
            b.loop.gate.known_pose = lambda: actuator_angles(b.robot, np.full(3, -0.9))  # As on hardware.
            b.run(0.05)
            return b

        yield make


def errors_deg(b):
    return np.degrees(b.signals.joint["position"][0] - b.angles)


def confirm_at(b, angles):
    b.angles[:] = angles
    b.world.qvel[0] = 0
    b.run(0.05)
    b.ask(Request.CONFIRM_POSE, 0.02)


def refusal(b):
    b.ask(Request.ARM)
    assert b.modes.mode == Mode.OFF
    return str(b.notes[-1])


@pytest.mark.parametrize("case", ROTOR_ENCODERS)
def test_a_rotor_encoder_reads_wrong_until_the_pose_is_confirmed(bench, case):
    rig, changes, turn_deg = ROTOR_ENCODERS[case]
    b = bench(rig, **changes)
    turns = errors_deg(b)[0] / turn_deg
    assert turns == pytest.approx(round(turns), abs=0.01) and round(turns) != 0
    assert "knee, hip, ankle" in refusal(b) or "ankle, knee, hip" in refusal(b)
    confirm_at(b, -0.9 + np.radians([0.2 * turn_deg, 0, -0.2 * turn_deg]))  # A pose by hand is not exact.
    assert errors_deg(b) == pytest.approx(0, abs=0.1)
    b.arm().run(2.6)
    assert b.modes.fault is None
    assert b.angles == pytest.approx(STANDING, abs=0.02)


@pytest.mark.parametrize("case", ON_EACH_BUS)
def test_a_joint_over_a_quarter_of_a_turn_from_the_pose_is_refused(bench, case):
    rig, changes, turn_deg = ROTOR_ENCODERS[case]
    b = bench(rig, **changes)
    confirm_at(b, -0.9 + np.radians([0.3 * turn_deg, 0, 0]))
    assert f"knee is at least {0.3 * turn_deg:.1f} degrees off, and only {turn_deg / 4:.1f}" in str(b.notes[-1])
    assert len(b.device.needs_known_pose) == 3
    refusal(b)


@pytest.mark.parametrize("case", ON_EACH_BUS)
def test_a_motor_that_was_silent_needs_the_pose_again_but_a_busy_loop_does_not(bench, case):
    rig, changes, _ = ROTOR_ENCODERS[case]
    b = bench(rig, faults={"silent": ["hip"], "until_s": STRIKE_S + 0.3}, **changes)
    confirm_at(b, -0.9)
    b.stall(0.5)
    b.run(0.1)
    assert not b.device.needs_known_pose
    b.run(STRIKE_S + 0.4 - b.now_s)
    assert "hip" in refusal(b)
    assert b.device.needs_known_pose == ["hip"]


def test_a_power_cycle_is_noticed_even_while_the_loop_is_not_asking(bench):
    b = bench("can-AK80-9")
    confirm_at(b, -0.9)
    b.stall(0.5)
    b.device._port.bus.motors[0].power_up()
    assert "knee" in refusal(b)
    confirm_at(b, -0.9)
    assert errors_deg(b) == pytest.approx(0, abs=0.1)


def test_a_power_dip_within_a_long_timeout_stops_the_robot(bench):
    b = bench("can-AK80-9", timeout_s=0.5, faults={"silent": ["hip"], "until_s": STRIKE_S + 0.3})
    confirm_at(b, -0.9)
    b.strike().run(0.4)
    assert b.modes.fault.startswith("hip on bus: it may have lost its power")


def test_an_incremental_encoder_takes_its_whole_angle_from_the_pose(bench):
    b = bench("ethercat-position", device={"encoder": "incremental"})
    refusal(b)
    confirm_at(b, -0.9)
    assert errors_deg(b) == pytest.approx(0, abs=0.1)


@pytest.mark.parametrize(
    ("rig", "changes"),
    [
        ("can-RS02", {}),  # As it is shipped, it reads a negative angle a whole turn too high.
        ("can-DM4310", {"joints": {"knee": {"zero_rad": -3.0}}}),
        ("can-AK80-9", {"device": {"second_encoder": True}}),
        ("ethercat-position", {}),
        ("ethercat-position", {"joints": GEARED, "device": {"encoder": "multi-turn"}}),
    ],
)
def test_no_pose_is_needed_if_only_one_turn_fits_the_limits(bench, rig, changes):
    b = bench(rig, **changes)
    assert not b.device.needs_known_pose
    assert errors_deg(b) == pytest.approx(0, abs=0.1)


def test_limits_that_the_motor_cannot_count_to_from_where_it_powered_up_are_refused(bench):
    b = bench("can-AK80-9", joints={"knee": {"gear": 8}})
    b.run(0.05)
    with pytest.raises(RunError, match=r"knee on bus was powered up .* counts only to 12\.5"):
        b.device.take_known_pose(b.world.signals.reading["position"][0])


def test_a_wheel_keeps_counting_past_the_end_of_the_position_field_and_holds_there(bench):
    b = bench("can-DM4310", joints={name: {"drive": "pd", "limits_rad": "none", "gear": 1} for name in JOINTS})
    for _ in range(150):
        b.angles[0] += 0.2
        b.tick()
    b.run(0.02)
    assert b.angles[0] > 30
    assert errors_deg(b) == pytest.approx(0, abs=0.1)
    held_rad = b.angles[0]
    b.arm().run(0.03)
    b.ask(Request.STOP, 0.2)
    assert b.angles[0] == pytest.approx(held_rad, abs=0.3)  # It is not spun back into the field's range.


def test_a_calibration_holds_whichever_turn_the_motors_powered_up_on(cli, tmp_path):
    table = table_of("biteno")
    robot = saved(tmp_path / "robot.toml", table)
    table["joints"]["left_knee"] |= {"sign": -1, "zero_rad": 9.0}
    truth = saved(tmp_path / "truth.toml", table)
    result = cli("calibrate", robot, "--emulate", "--truth", truth)
    assert result.status == 0, result.err
    knee = load_robot(robot, emulated=True).joints["left_knee"]
    assert (knee.sign, knee.zero_rad) == (-1, pytest.approx(9.0 - math.tau, abs=0.03))
    outcome = cli("run", robot, "--emulate", "--fast", "--truth", truth, "--seconds", 1, "--json").json
    assert (outcome["fault"], outcome["fell"]) == (None, False)
