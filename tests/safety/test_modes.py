import itertools
import math
from unittest import mock

import numpy as np
import pytest
from bench import BARE, MOTOR, SERVO, Bench, echo_policy

from rtcontrol.errors import RunError
from rtcontrol.safety.phases import Phase
from rtcontrol.state import Drive, Mode, Request

ARMED = [Mode.RISING, Mode.HOLDING, Mode.RUNNING, Mode.LOWERING]


@pytest.fixture(scope="module")
def echo():
    return echo_policy()


def modes_of(records):
    return [Mode(mode) for mode, _ in itertools.groupby(records["tick"]["mode"])]


def test_nothing_moves_until_armed_and_arming_only_holds(echo):
    bench = Bench(echo)
    bench.loop.steer([1, 1, 1])
    assert not bench.wait(1, Request.RUN)["tick"]["drive"].any()
    assert not bench.output["kp"].any()
    assert modes_of(bench.wait(10, Request.ARM)) == [Mode.RISING, Mode.HOLDING]
    assert bench.prepared == 1
    np.testing.assert_allclose(bench.output["position"], 0.5)


def test_a_whole_run_has_no_jump_in_targets_or_gains():
    bench = Bench(echo_policy(default=-0.5, kp=20, command={"max_change_per_s": 1}))
    bench.reading["position"] = -2.1, 1.9, 0.3  # One is a little past its limit.
    bench.loop.steer([0.5, 0.5, 0.5])
    records = np.concatenate([bench.wait(), bench.wait(4, Request.ARM), bench.wait(1, Request.RUN)])
    np.testing.assert_allclose(records["joint_command"]["position"][[1, -1]], [[-2.1, 1.9, 0.3], [0, 0, 0]], atol=1e-9)
    bench.loop.steer([0.5, 0.5, 0.5])
    records = np.concatenate([records, bench.wait(3, Request.HOLD), bench.wait(6, Request.QUIT)])
    assert modes_of(records) == [Mode.OFF, *ARMED[:3], Mode.HOLDING, Mode.LOWERING, Mode.OFF]
    driven = records["joint_command"][records["tick"]["drive"] == Drive.ON]
    assert abs(np.diff(driven["position"], axis=0)).max() < 0.04
    assert abs(np.diff(driven["kp"], axis=0)).max() < 1
    np.testing.assert_allclose(driven["position"][-1], 1.0, atol=1e-3)
    assert bench.modes.finished and bench.modes.fault is None


def test_arming_again_starts_from_where_the_joint_was_moved_to():
    bench = Bench().reach(Mode.HOLDING)
    bench.wait(6, Request.PARK)
    bench.reading["position"] = -1
    np.testing.assert_allclose(bench.wait(request=Request.ARM)["joint_command"]["position"], -1)


def test_parking_zeroes_the_command_then_stands_lowers_and_damps(echo):
    bench = Bench(echo).reach(Mode.RUNNING, [0.2, 0.2, 0.2])
    bench.wait(0.05, Request.QUIT)
    bench.loop.steer([1, 1, 1])
    records = bench.wait(8)
    assert not records["command"].any()
    assert modes_of(records) == [Mode.RUNNING, Mode.HOLDING, Mode.LOWERING, Mode.OFF]
    assert [drive for drive, _ in itertools.groupby(records["tick"]["drive"])] == [Drive.ON, Drive.DAMP, Drive.OFF]


def test_a_robot_that_cannot_stand_balances_for_a_minute_and_damping_ends_by_time(echo):
    bench = Bench(echo, stands=False).reach(Mode.RUNNING)
    bench.reading["velocity"] = 1  # It swings on its strap for good.
    tick = bench.wait(70, Request.QUIT)["tick"]
    assert (tick["phase"] == Phase.PARK_BALANCING).sum() == 6000
    assert (tick["drive"] == Drive.DAMP).sum() == 300
    assert bench.modes.finished and bench.drive == Drive.OFF


@pytest.mark.parametrize("mode", [Mode.OFF, *ARMED])
def test_quitting_ends_limp_from_every_mode(echo, mode):
    bench = Bench(echo).reach(mode)
    bench.wait(8, Request.QUIT)
    assert (bench.modes.finished, bench.drive, bench.modes.fault) == (True, Drive.OFF, None)


@pytest.mark.parametrize("mode", ARMED)
def test_the_safe_stop_from_every_mode(echo, mode):
    bench = Bench(echo).reach(mode)
    bench.obeys = False
    frozen = bench.reading["position"][SERVO] - 0.2
    bench.reading["position"] -= 0.3
    bench.reading["velocity"] = 2
    bench.wait(request=Request.STOP)
    assert (bench.modes.mode, bench.drive) == (Mode.FAULT, Drive.STOP)
    assert (bench.output[MOTOR]["kp"], bench.output[MOTOR]["kd"], bench.output[BARE]["torque"]) == (0, 1, -2)
    bench.reading["position"] -= 0.5  # A loaded servo sags, and its target must not follow.
    for request in (Request.STOP, Request.ARM, Request.RUN, Request.PARK):
        assert modes_of(bench.wait(1, request)) == [Mode.FAULT]
    assert bench.output[SERVO]["position"] == pytest.approx(frozen)


def test_a_stop_wakes_nothing_that_is_limp():
    bench = Bench()
    assert not bench.wait(1, Request.STOP)["tick"]["drive"].any()


def test_a_stop_overtakes_waiting_requests():
    bench = Bench().reach(Mode.HOLDING)
    bench.loop.ask(Request.RUN)
    assert modes_of(bench.wait(0.1, Request.STOP)) == [Mode.FAULT]


@pytest.mark.parametrize("second_thought", [Request.STOP, Request.PARK, Request.QUIT])
def test_arming_is_called_off_while_the_devices_are_being_set_up(second_thought):
    bench = Bench()
    bench.loop.gate.listen = lambda: bench.prepared and bench.loop.ask(second_thought)
    assert not bench.wait(0.5, Request.ARM)["tick"]["drive"].any()
    assert bench.prepared == 1


@pytest.mark.parametrize("silent", [False, True], ids=["nan", "silent"])
def test_a_robot_that_cannot_be_read_is_not_taken_for_still(silent):
    bench = Bench().reach(Mode.HOLDING)
    bench.obeys = False
    if silent:
        bench.answers[:] = False
    else:
        bench.reading["velocity"][MOTOR] = math.nan
    bench.wait(2.9, Request.QUIT)
    assert (bench.drive, bench.modes.finished) == (Drive.STOP, False)
    bench.wait(0.3)
    assert bench.modes.finished


def test_a_command_lives_half_a_second(echo):
    bench = Bench(echo).reach(Mode.RUNNING)
    bench.loop.steer([0.3, 0, 0], bench.time_ns)
    records = bench.wait(1)
    assert (records["command"][:, 0] == 0.3).sum() == pytest.approx(50, abs=2)
    assert modes_of(records) == [Mode.RUNNING]


def test_a_controller_with_no_command_holds_when_the_operator_falls_silent():
    bench = Bench().reach(Mode.RUNNING)
    bench.loop.steer([0.3, 0, 0], bench.time_ns)
    assert (bench.wait(1)["tick"]["mode"] == Mode.RUNNING).sum() == 50
    assert bench.modes.mode == Mode.HOLDING


def poison(block, field, value):
    def plant(bench):
        bench.obeys = False
        target = getattr(bench, block)[field]
        target[1] = value

    return plant


def explode(method):
    def fail(*arguments):
        raise OSError("the cable is out")

    return lambda bench: setattr(bench, method, fail)


@pytest.mark.parametrize(
    ("plant", "seconds", "words"),
    [
        (poison("reading", "position", math.nan), 0.01, "motor on bus gave a reading that is not a finite"),
        (poison("reading", "velocity", math.inf), 0.01, "motor on bus gave a reading that is not a finite"),
        (poison("imu", "gyro", math.nan), 0.01, "the IMU gave a reading that is not a finite"),
        (poison("reading", "status", 7), 0.01, "motor on bus: overloaded (7)"),
        (lambda bench: bench.answers.put(BARE, False), 0.11, "bare on bus gave no fresh reading for 110 ms"),
        (lambda bench: setattr(bench, "imu_answers", False), 0.11, "the IMU gave no fresh reading"),
        (lambda bench: setattr(bench, "time_ns", bench.time_ns + 10**8), 0.01, "stalled for 110 ms"),
        (lambda bench: bench.loop.steer([math.nan, 0, 0]), 0.02, "servo a target that is not finite"),
        (lambda bench: bench.loop.steer([1e300, 0, 0]), 0.02, "a target that is not finite"),
        (explode("request"), 0.01, "the cable is out"),
        (explode("collect"), 0.01, "the cable is out"),
    ],
)
def test_faults_stop_the_robot_and_name_their_cause(plant, seconds, words):
    bench = Bench(echo_policy(action={"clip": 1.0})).reach(Mode.RUNNING)
    plant(bench)
    bench.wait(seconds)
    assert bench.drive == Drive.STOP
    assert words in bench.modes.fault
    assert np.isfinite(bench.output.tolist()).all()
    first = bench.modes.fault
    bench.reading["status"][SERVO] = 1
    bench.wait(0.2)
    assert bench.modes.fault == first


def test_the_other_devices_stop_when_one_device_fails():
    bench = Bench().reach(Mode.RUNNING)
    broken = Bench()
    explode("send")(broken)
    bench.loop.devices = (broken, bench)
    bench.wait()
    assert (bench.drive, bench.output[MOTOR]["kp"]) == (Drive.STOP, 0)


def test_a_command_that_took_longer_than_the_timeout_is_never_sent():
    """Nor is a stop that rests on its readings: meanwhile a servo that lagged has reached its target."""
    bench = Bench().reach(Mode.RUNNING)
    sent = []
    target = bench.output[SERVO]["position"]

    def stall():
        bench.time_ns += 150_000_000
        bench.reading[SERVO]["position"] = target

    bench.loop.controller._stages += (stall,)
    bench.send = lambda drive: sent.append((drive, bench.output[MOTOR]["kp"], bench.output[SERVO]["position"]))
    bench.loop.controller.make_step_due()
    bench.obeys = False
    bench.reading[SERVO]["position"] = target - 0.4
    bench.wait(0.02)
    assert sent == [(Drive.STOP, 0, pytest.approx(target))]
    assert "stalled for 160 ms" in bench.modes.fault


@pytest.mark.parametrize(("silent_part", "drives"), [(None, [Drive.ON]), ("motor", []), ("imu", [])])
def test_after_a_short_stall_a_command_is_sent_only_if_its_readings_are_still_fresh(silent_part, drives):
    """A part has been silent for 60 ms, and the stall lasts 60 ms. Each is within the timeout, but their sum is not."""
    bench = Bench().reach(Mode.RUNNING)
    bench.answers[MOTOR] = silent_part != "motor"
    bench.imu_answers = silent_part != "imu"
    bench.wait(0.05)
    sent = []
    bench.send = sent.append
    bench.loop.controller._stages += (lambda: setattr(bench, "time_ns", bench.time_ns + 60_000_000),)
    bench.loop.controller.make_step_due()
    bench.wait(0.01)
    assert sent == drives
    bench.wait(0.01)
    assert sent[-1] == (Drive.STOP if silent_part else Drive.ON)


def test_the_stop_after_a_stall_holds_a_servo_at_the_last_target_that_was_sent(echo):
    bench = Bench(echo).reach(Mode.RUNNING)
    bench.loop.steer([1, 1, 1])
    bench.wait(0.04)  # The servo's target is now moving at its speed limit.
    last_sent = bench.output[SERVO]["position"]
    bench.loop.controller._stages += (lambda: setattr(bench, "time_ns", bench.time_ns + 150_000_000),)
    bench.loop.controller.make_step_due()
    bench.wait(0.01)
    bench.obeys = False
    bench.wait(0.01)
    assert (bench.drive, bench.output[SERVO]["position"]) == (Drive.STOP, last_sent)


@pytest.mark.parametrize("place", ["controller", "send"])
def test_an_error_after_a_stall_does_not_send_a_servo_back_to_an_old_reading(place):
    bench = Bench().reach(Mode.RUNNING)
    bench.obeys = False
    bench.reading["position"][SERVO] -= 0.3  # The servo lags behind its target.
    bench.wait(0.01)
    last_sent = bench.output[SERVO]["position"]

    def time_out(*_):
        bench.time_ns += 500_000_000
        raise TimeoutError

    owner, method = (bench, "send") if place == "send" else (bench.loop.controller, "tick")
    with mock.patch.object(owner, method, time_out):
        bench.wait(0.01)
    assert bench.output[SERVO]["position"] == pytest.approx(last_sent)

    # During the stall the servo went on, but something stopped it short of its target.
    bench.reading["position"][SERVO] = last_sent - 0.15
    bench.wait(0.01)
    assert bench.drive == Drive.STOP
    assert bench.output[SERVO]["position"] == pytest.approx(last_sent - 0.05)


@pytest.mark.parametrize("gain", ["kp", "kd"])
def test_a_gain_that_is_not_finite_reaches_no_device(gain):
    bench = Bench().reach(Mode.HOLDING)
    bench.loop.controller.goals[gain][MOTOR] = math.inf
    assert np.isfinite(bench.wait(0.1, Request.RUN)["joint_command"].tolist()).all()
    assert bench.drive == Drive.STOP and "motor" in bench.modes.fault


def test_a_stall_within_the_timeout_is_ridden_out():
    bench = Bench().reach(Mode.RUNNING)
    bench.time_ns += 50_000_000
    assert modes_of(bench.wait(1)) == [Mode.RUNNING]


def test_a_fall_makes_the_servos_go_limp_after_50_ms():
    bench = Bench(imu={"attitude": "device"})
    bench.imu["attitude"] = 1, 0, 0, 0
    bench.reach(Mode.RUNNING)
    for degrees, seconds, drive in [
        (45, 1, Drive.ON),
        (55, 0.04, Drive.ON),
        (0, 0.1, Drive.ON),
        (55, 0.06, Drive.DAMP),
    ]:
        bench.imu["attitude"] = math.cos(math.radians(degrees / 2)), 0, math.sin(math.radians(degrees / 2)), 0
        bench.wait(seconds)
        assert bench.drive == drive
    assert "fell: the robot tilted 55 degrees" in bench.modes.fault
    assert (bench.output["kp"].tolist(), bench.output["kd"][:2].tolist()) == ([0, 0, 0], [0, 1])


@pytest.mark.parametrize(
    ("plant", "words"),
    [
        (lambda bench: bench.reading["temperature_c"].fill(75), "servo on bus is at 75 C"),
        (lambda bench: bench.signals.battery_v.fill(9.5), "battery is at 9.5 V"),
    ],
)
def test_heat_or_a_low_battery_parks_and_latches(plant, words):
    bench = Bench().reach(Mode.RUNNING)
    plant(bench)
    assert modes_of(bench.wait(8))[-3:] == [Mode.HOLDING, Mode.LOWERING, Mode.FAULT]
    assert bench.drive == Drive.OFF and words in bench.modes.fault


def test_a_held_servo_goes_limp_when_it_gets_hot():
    bench = Bench().reach(Mode.RUNNING)
    assert (bench.wait(5, Request.STOP)["tick"]["drive"] == Drive.STOP).all()
    bench.reading["temperature_c"][SERVO] = 75
    bench.wait(1)
    assert bench.drive == Drive.OFF


def test_a_fault_clears_only_when_acknowledged_and_gone_and_never_rearms():
    bench = Bench().reach(Mode.RUNNING)
    bench.reading["status"][MOTOR] = 7
    bench.wait(0.5)
    assert modes_of(bench.wait(1, Request.ACKNOWLEDGE)) == [Mode.FAULT]
    assert bench.drive == Drive.OFF
    bench.reading["status"] = 0
    assert modes_of(bench.wait(1)) == [Mode.FAULT]
    assert modes_of(bench.wait(5, Request.ACKNOWLEDGE)) == [Mode.OFF]
    assert bench.modes.fault is None


def refuse(bench):
    def prepare():
        raise RunError("servo 3 is another model.")

    bench.prepare = prepare


@pytest.mark.parametrize(
    ("plant", "words"),
    [
        (lambda bench: bench.imu["accelerometer"].put([0, 2], [5, 8.4]), "tilted 31 degrees"),
        (lambda bench: bench.imu["accelerometer"].fill(0), "accelerometer reads 0.0"),
        (lambda bench: bench.reading["position"].put(MOTOR, math.radians(330)), "motor reads 5.76 rad"),
        (lambda bench: bench.answers.put(BARE, False), "bare on bus has never answered"),
        (lambda bench: bench.signals.battery_v.fill(9), "battery"),
        (refuse, "servo 3 is another model"),
    ],
)
def test_arming_is_refused(plant, words):
    bench = Bench()
    plant(bench)
    assert not bench.wait(1, Request.ARM)["tick"]["drive"].any()
    assert words in bench.notes[-1]


def test_random_requests_and_faults_never_arm_jump_or_pass_a_limit(echo):
    random = np.random.default_rng(0)
    bench = Bench(echo)
    for _ in range(1500):
        bench.loop.steer(random.normal(0, 3, 3))
        bench.reading["status"][MOTOR] = random.random() < 0.02
        request = random.choice(list(Request)[:8], p=[0.15, 0.2, 0.3, 0.08, 0.05, 0, 0.02, 0.2])
        bench.wait(random.choice([0.01, 0.1, 0.6]), Request(request))
    records = np.frombuffer(b"".join(bench.records), bench.signals.record_dtype())
    tick = records["tick"]
    position = records["joint_command"]["position"]
    assert set(tick["mode"]) == set(Mode)
    woke = (tick["drive"][1:] == Drive.ON) & (tick["drive"][:-1] != Drive.ON)
    assert (tick["request"][1:][woke] == Request.ARM).all()
    assert abs(position).max() <= 2 + 1e-9
    assert abs(np.diff(position[:, SERVO])).max() <= 0.05 + 1e-9
