"""What the loop does about faults, stalls, falls and heat."""

import math
from unittest import mock

import numpy as np
import pytest
from bench import BARE, MOTOR, SERVO, Bench, echo_policy, modes_of

from rtcontrol.state import Drive, Mode, Request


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
