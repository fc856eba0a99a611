"""The operator's requests, and the modes that they lead through."""

import itertools
import math

import numpy as np
import pytest
from bench import BARE, MOTOR, SERVO, Bench, echo_policy, modes_of

from rtcontrol.errors import RunError
from rtcontrol.safety.phases import Phase
from rtcontrol.state import Drive, Mode, Request

ARMED = [Mode.RISING, Mode.HOLDING, Mode.RUNNING, Mode.LOWERING]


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
