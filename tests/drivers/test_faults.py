"""The faults that every driver must meet in the same way. All times are the devices' own."""

import math
import re
from importlib.metadata import entry_points
from operator import call

import numpy as np
import pytest
from drivers.bench import JOINTS, STRIKE_S, Bench, every_rig, robot_file
from drivers.imu.test_fusing import EVERY_IMU

from rtcontrol.errors import InputError, RunError
from rtcontrol.loop.device import find_driver
from rtcontrol.loop.timer import Timer
from rtcontrol.robot.file import load_robot
from rtcontrol.signals import Signals
from rtcontrol.state import Drive, Mode, Request

RIGS = every_rig()
STANDING = [joint["stand_rad"] for joint in JOINTS.values()]
LIMP = ["go limp"] * 3


@pytest.fixture(params=RIGS, ids=lambda rig: rig.name)
def rig(request):
    return request.param


@pytest.fixture
def bench(rig, tmp_path):
    made = []

    def make(**changes):
        made.append(Bench(robot_file(tmp_path, rig, **changes)))
        return made[-1]

    yield make
    for each in made:
        each.close()


def stopped(rig):
    return "hold" if rig.drive == "position" else "damp"


def assert_it_arms_again(b):
    b.angles[:] = 0
    b.world.qvel[0] = 0
    b.run(0.05)
    b.arm().run(1.0)  # Half way up.
    assert b.modes.fault is None
    assert b.angles == pytest.approx(np.array(STANDING) / 2, abs=0.08)


def test_every_bundled_driver_is_in_the_suite():
    ours = {point.name for point in entry_points(group="rtcontrol.drivers") if point.dist.name == "rtcontrol"}
    assert ours <= {rig.device["driver"] for rig in RIGS} | {*EVERY_IMU, "gpio"}  # Sensors have suites of their own.


def test_joints_follow_through_sign_zero_and_gear_and_glitches_are_ridden_out(rig, bench):
    glitches = {"drop_one_in": 50, "corrupt_one_in": 50 * rig.detects_corruption, "from_s": 0}
    if rig.device["driver"] not in ("can", "ethercat", "unitree"):  # Their frames always arrive whole.
        glitches["split_one_in"] = 5
    b = bench(faults=glitches).arm()
    worst_rad = 0.0
    for _ in range(round(2.3 / b.period_s)):
        b.tick()
        worst_rad = max(worst_rad, abs(b.signals.joint["position"][0] - b.angles).max())
    assert (b.modes.fault, b.modes.mode) == (None, Mode.HOLDING)
    assert worst_rad < 0.03
    assert b.angles == pytest.approx(STANDING, abs=0.01)
    assert b.signals.blocks["bus_errors"][0].sum() > 0


def test_arming_starts_from_where_the_joints_are_now(bench):
    b = bench()
    b.run(0.05)
    assert b.kick(b.run) == LIMP
    b.world.qvel[0] = 0
    b.arm().ask(Request.STOP)
    b.ask(Request.ACKNOWLEDGE)
    assert (b.modes.mode, b.kick(b.run)) == (Mode.OFF, LIMP)
    b.angles[:] = -1.0
    b.world.qvel[0] = 0
    b.run(0.6)  # A gyro may want that long to find the robot at rest.
    b.arm().run(0.1)
    assert b.angles == pytest.approx([-1.0] * 3, abs=0.03)
    b.run(0.5)
    assert all(b.angles > -0.95)


def test_a_stop_reaches_every_actuator_and_never_wakes_one(rig, bench):
    b = bench()
    b.ask(Request.STOP, 0.05)
    assert b.kick(b.run) == LIMP
    b.world.qvel[0] = 0
    b.ask(Request.ACKNOWLEDGE)
    b.arm().run(0.05)  # Enabling takes a few ticks on CAN and EtherCAT.
    b.ask(Request.STOP)
    assert b.kick(b.run) == [stopped(rig)] * 3


def test_the_other_actuators_stop_when_one_fails_during_a_stop(rig, bench):
    b = bench(faults={"silent": ["hip"]}).strike()
    b.ask(Request.STOP, b.timeout_s + 4 * b.period_s)
    assert b.kick(b.run)[::2] == [stopped(rig)] * 2
    b.release()
    b.ask(Request.ACKNOWLEDGE, 0.05)
    assert (b.modes.fault, b.kick(b.run)[::2]) == ("stopped by the operator.", LIMP[::2])
    assert "hip" in b.loop.unanswered_joints()


def test_a_park_lowers_the_robot_and_leaves_it_limp(bench):
    b = bench(joints={name: {"rest_rad": -0.3} for name in JOINTS}).arm()
    b.ask(Request.QUIT)
    b.run(6, until=lambda: b.modes.finished)
    assert b.angles == pytest.approx([-0.3] * 3, abs=0.03)
    assert (b.modes.mode, b.modes.fault, b.loop.unanswered_joints()) == (Mode.OFF, None, [])
    b.close()  # As the program ends, with no further tick.
    b.stall(b.timeout_s)
    assert b.kick(b.stall) == LIMP


def test_a_fall_makes_servos_go_limp_and_damps_the_rest(rig, bench):
    b = bench().arm()
    b.world.after_read.append(lambda: b.world.signals.imu["gyro"].put(0, 5))
    b.run(0.3, until=lambda: b.modes.fault)
    b.run(4 * b.period_s)
    assert b.modes.fault.startswith("fell")
    assert b.kick(b.run) == (LIMP if rig.drive == "position" else ["damp"] * 3)


def test_a_silent_actuator_is_named_within_the_timeout_and_the_others_stop(rig, bench):
    b = bench(faults={"silent": ["hip"]}).strike()
    b.run(b.timeout_s + 4 * b.period_s, until=lambda: b.modes.fault)
    assert b.modes.fault.startswith("hip on bus")
    assert b.modes.drive == Drive.STOP
    assert b.kick(b.run)[::2] == [stopped(rig)] * 2


@pytest.mark.parametrize("rig", [rig for rig in RIGS if rig.imu or rig is RIGS[0]], ids=lambda rig: rig.name)
def test_a_silent_imu_is_named_within_the_timeout(rig, bench):
    faults = {"silent": ["imu"], "from_s": STRIKE_S}
    beside = {"bus": rig.device, "imu": {"driver": "bmi088", "faults": faults}}
    b = (bench(faults=faults) if rig.imu else bench(devices=beside)).arm()
    b.run(3.0, until=lambda: b.modes.fault)
    assert b.modes.fault.startswith("the IMU on")
    assert b.now_s - b.signals.imu["stamp_ns"][0] / 1e9 <= b.timeout_s + 2 * b.period_s
    assert b.kick(b.run) == [stopped(rig)] * 3


def test_readings_that_waited_out_a_stall_do_not_hide_an_outage(rig, bench):
    b = bench(faults={"drop_one_in": 1}).arm()
    b.run(STRIKE_S - b.now_s - 3 * b.period_s)
    b.stall(0.7 * b.timeout_s)
    b.run(b.timeout_s, until=lambda: b.modes.fault)
    assert b.modes.fault and b.now_s <= STRIKE_S + b.timeout_s + 3 * b.period_s


@pytest.mark.parametrize("rig", [rig for rig in RIGS if rig.imu], ids=lambda rig: rig.name)
def test_an_imu_that_fails_during_a_stall_is_named_within_the_timeout(rig, bench):
    b = bench(faults={"silent": ["imu"]}).arm()
    b.run(STRIKE_S - b.now_s - 2 * b.period_s)
    b.stall(0.7 * b.timeout_s)
    b.run(b.timeout_s, until=lambda: b.modes.fault)
    assert b.modes.fault.startswith("the IMU on") and b.now_s <= STRIKE_S + b.timeout_s + 3 * b.period_s


def test_the_loop_dies_between_a_request_and_its_reply(rig, bench):
    b = bench().arm()
    b.run(0.5)
    b.device.request()
    b.stall(b.timeout_s + 2 * b.period_s)
    assert b.kick(b.stall) == [rig.orphans] * 3

    b.run(0.05)  # It was only frozen, and wakes up.
    assert b.modes.mode == Mode.FAULT
    assert b.modes.fault.startswith("the loop stalled")  # The first cause, and not the watchdogs that it tripped.
    targets = b.far_end["position"].copy()
    assert set(b.kick(b.run)) <= {rig.orphans, stopped(rig)}
    assert rig.drive != "position" or b.far_end["position"] == pytest.approx(targets)


def test_a_short_stall_is_ridden_out(bench):
    b = bench().arm()
    b.run(0.3)
    b.stall(b.timeout_s / 2)
    b.run(0.3)
    assert (b.modes.fault, b.modes.mode) == (None, Mode.RISING)


def test_a_pulled_cable_stops_the_robot_until_it_is_armed_again(bench):
    b = bench(faults={"unplugged": True, "until_s": STRIKE_S + 0.3}).strike()
    b.run(b.timeout_s + 4 * b.period_s)
    assert "bus" in b.modes.fault
    b.run(0.4)
    assert b.modes.mode == Mode.FAULT
    b.ask(Request.ACKNOWLEDGE)
    assert (b.modes.mode, b.kick(b.run)) == (Mode.OFF, LIMP), b.notes
    assert_it_arms_again(b)


@pytest.mark.parametrize("rig", [rig for rig in RIGS if rig.orphans == "hold"], ids=lambda rig: rig.name)
def test_a_run_that_cannot_release_its_servos_says_so(bench):
    b = bench(faults={"unplugged": True}).strike()
    b.run(2 * b.timeout_s)
    b.release()
    b.loop.ask(Request.QUIT)
    b.session.run()
    assert b.kick(b.stall) == ["hold"] * 3
    assert "knee, hip, ankle gave no answer. The servos may still hold" in b.notes[-1]


def test_an_actuators_fault_stops_the_robot_with_joint_and_cause(rig, bench):
    if rig.trip_words is None:
        pytest.skip("these actuators report no faults")
    b = bench(faults={"tripped": ["hip"], "until_s": STRIKE_S + 0.1}).strike()
    b.run(b.timeout_s)
    assert b.modes.fault.startswith("hip on bus")
    assert rig.trip_words in b.modes.fault
    b.run(0.12)
    assert b.kick(b.run)[1] == "go limp"  # The cause has gone, but nothing turns it on again.
    assert b.signals.joint["position"][0] == pytest.approx(b.angles, abs=0.05)  # Its readings are still used.
    b.ask(Request.ACKNOWLEDGE)
    assert b.modes.mode == Mode.OFF, b.notes
    assert_it_arms_again(b)


def test_a_hot_actuator_parks_the_robot(rig, bench):
    if not rig.reports_temperature:
        pytest.skip("these actuators report no temperature")
    b = bench(joints={name: {"rest_rad": -0.3} for name in JOINTS}).arm()
    b.run(0.05)
    b.world.signals.reading["temperature_c"][0, 1] = 76
    b.run(1.5, until=lambda: b.modes.fault)
    assert re.match(r"hip on bus is at 7\d C", b.modes.fault)
    assert (b.modes.mode, b.modes.drive) == (Mode.LOWERING, Drive.ON)
    b.ask(Request.STOP, 4 * b.period_s)  # A hot servo is not left holding.
    assert b.kick(b.run) == (LIMP if rig.drive == "position" else ["damp"] * 3)


def test_nan_reaches_no_actuator(rig, bench):
    b = bench().arm()
    b.run(0.2)
    b.signals.joint["target"][0, 1] = math.nan
    b.run(2 * b.period_s)
    assert "hip a target that is not finite" in b.modes.fault
    assert b.kick(b.run) == [stopped(rig)] * 3


def test_values_past_a_fields_range_saturate(rig, bench):
    b = bench().arm()
    b.run(0.2)
    key = "torque" if rig.drive == "torque" else "position"
    sent = np.array([1, -1, 1])
    for size in (50, 1e4, -1e12):
        b.signals.output[key][0] = sent * size
        # EtherCAT sends a tick later, and its drives obey at the next SYNC0.
        for _ in range(3 + round(rig.ramp_s / b.period_s)):
            b.device.send(Drive.ON)
            b.stall(b.period_s)
            b.loop.read_devices(b.clock.now_ns() + b.robot.period_ns // 2)
        # A drive may clip a torque to its joint's own limit, which for the geared hip is 0.8 N m at the motor.
        assert all(b.far_end[key] * sent * np.sign(size) > (0.79 if key == "torque" else 1))


def test_what_cannot_work_is_refused_before_arming(rig, tmp_path, cli):
    def refusal(**changes):
        result = cli("run", robot_file(tmp_path, rig, **changes), "--emulate", "--fast", "--seconds", 0.1)
        assert result.status in (1, 2)
        assert "Rising" not in result.err
        return result.out + result.err

    hips_id = rig.joints.get("hip", {}).get("id", JOINTS["hip"]["id"])
    assert re.search(r"knee.*hip|hip.*knee", refusal(joints={"knee": {"id": hips_id}}))
    assert re.search(r"knee.*\bid\b", refusal(joints={"knee": {"id": None}}))
    assert "'prot'" in refusal(device={"prot": 1})
    assert re.search(r"hip|2 (of|drives)", refusal(faults={"silent": ["hip"], "from_s": 0}))
    assert "rate_hz" in refusal(rate_hz=rig.too_fast_hz)
    if rig.device["driver"] != "unitree":  # It streams its states unasked, so a constant delay cannot be seen.
        assert re.search(r"rate_hz|answer", refusal(faults={"delay_s": 1.6 / rig.rate_hz, "from_s": 0}))


def test_a_second_controller_is_kept_off_the_bus(rig, tmp_path):
    with rig.occupy() as settings:
        robot = load_robot(robot_file(tmp_path, rig, device=settings))
        with pytest.raises((InputError, RunError), match="in use by another program"):
            call(*find_driver("bus", robot, Signals(3), Timer(robot.period_ns), None, True))
