"""Halting, parking and clearing a fault never drop a healthy robot, and nothing goes round the checks."""

import itertools

import numpy as np
import pytest
from bench import BARE, MOTOR, SERVO, Bench, echo_policy, linear_policy

from rtcontrol.events import Ack, Code, Event
from rtcontrol.safety.phases import AT_REST, BEHAVIOURS, TRANSITIONS, Phase, Trigger
from rtcontrol.state import Drive, Mode, Request

NO_REST_POSE = {"rest_rad": None}


@pytest.fixture(scope="module")
def echo():
    return echo_policy(action={"offset": 0.1})


def codes(bench):
    return [notice.code for notice in bench.notices if isinstance(notice, Event)]


def test_the_table_can_stop_every_driven_phase_and_bring_every_phase_to_rest():
    for phase, behaviour in BEHAVIOURS.items():
        if behaviour.drive == Drive.ON:
            assert any(row.trigger == Trigger.STOP and phase in row.sources for row in TRANSITIONS), phase
            can_park = any(row.trigger == Trigger.PARK and phase in row.sources for row in TRANSITIONS)
            assert can_park or behaviour.parking, phase
        reached = {phase}
        for _ in Phase:
            rows = [row for row in TRANSITIONS if row.trigger in (Trigger.PARK, Trigger.TIME_UP, Trigger.CLIP_EXIT)]
            reached |= {row.target for row in rows if reached & set(row.sources)}
        assert reached & set(AT_REST), phase
    turning_on = {
        row.trigger
        for row in TRANSITIONS
        for source in row.sources
        if BEHAVIOURS[source].drive != Drive.ON and BEHAVIOURS[row.target].drive == Drive.ON
    }
    assert turning_on == {Trigger.ARM, Trigger.START}


@pytest.mark.parametrize("stands", [None, False])
def test_a_biped_that_may_fall_in_a_fixed_pose_halts_under_its_policy_at_zero_command(echo, stands):
    bench = Bench(echo, stands=stands, feet=["left", "right"]).reach(Mode.RUNNING, (0.3, 0, 0))
    bench.wait(2, Request.HOLD)
    bench.loop.steer((0.3, 0.3, 0.3))  # A halted robot ignores this.
    records = bench.wait(40)
    assert set(records["tick"]["mode"]) == {Mode.HOLDING}
    assert records["joint"]["target"] == pytest.approx(0.6)  # The policy's answer to zero, not the standing pose.
    bench.wait(0.01, Request.RUN)
    bench.loop.steer((0.3, 0, 0))
    assert bench.wait(0.1)["joint"]["target"][-1] == pytest.approx([0.9, 0.6, 0.6])


@pytest.mark.parametrize(("stands", "joint"), [(None, {}), (True, NO_REST_POSE)])
def test_parking_waits_for_support_and_then_lowers(echo, stands, joint):
    bench = Bench(echo, joint, stands=stands, feet=["left", "right"]).reach(Mode.RUNNING)
    waiting = bench.wait(35, Request.QUIT)["tick"]
    assert set(waiting["drive"]) == {Drive.ON} and Mode.LOWERING not in waiting["mode"]
    assert "With no answer, it is lowered in 60 s" in bench.notes[-1]
    assert bench.wait(0.01, Request.CONFIRM_SUPPORT)["tick"]["mode"] == Mode.LOWERING
    bench.wait(3)
    assert bench.modes.finished and bench.modes.fault is None


def test_support_is_asked_for_again_after_each_run(echo):
    bench = Bench(echo, NO_REST_POSE, feet=["left", "right"]).reach(Mode.HOLDING)
    for request in (Request.CONFIRM_SUPPORT, Request.RUN, Request.PARK):
        bench.wait(3, request)
    assert bench.modes.phase == Phase.PARK_HOLDING


@pytest.mark.parametrize("hot_first", [True, False])
def test_heat_shortens_the_wait_for_support_to_ten_seconds(echo, hot_first):
    bench = Bench(echo, stands=False).reach(Mode.RUNNING)
    if not hot_first:
        bench.wait(5, Request.PARK)
    bench.reading["temperature_c"][MOTOR] = 90
    modes = bench.wait(13)["tick"]["mode"]
    assert (modes == Mode.LOWERING).argmax() / 100 == pytest.approx(12.0 if hot_first else 10.5, abs=0.03)
    assert Code.NO_SUPPORT in codes(bench)


def test_a_short_spike_of_temperature_is_no_fault(echo):
    bench = Bench(echo).reach(Mode.RUNNING)
    for _ in range(5):
        bench.reading["temperature_c"][SERVO] = 99
        bench.wait(0.3)
        bench.reading["temperature_c"][SERVO] = 26
        bench.wait(0.1)
    assert (bench.modes.mode, bench.modes.fault) == (Mode.RUNNING, None)


def test_a_fault_cannot_be_cleared_during_the_damping_or_while_its_cause_lasts(echo):
    bench = Bench(echo).reach(Mode.RUNNING)
    bench.imu_answers = False
    bench.wait(0.12)
    for _ in range(10):
        assert set(bench.wait(0.5, Request.ACKNOWLEDGE)["tick"]["drive"]) == {Drive.STOP}
        assert bench.output["kd"][MOTOR] == 1
    assert "Wait until it is still" in bench.notes[-10] and "the IMU gave no fresh reading" in bench.notes[-1]
    bench.imu_answers = True
    assert bench.wait(0.1)["tick"]["mode"][-1] == Mode.FAULT
    assert bench.wait(0.1, Request.ACKNOWLEDGE)["tick"]["mode"][-1] == Mode.OFF


def test_a_supported_robots_servos_can_be_released_while_the_fault_stays(echo):
    bench = Bench(echo).reach(Mode.RUNNING)
    bench.imu_answers = False
    bench.wait(4)
    bench.wait(0.1, Request.CONFIRM_SUPPORT)
    assert (bench.modes.mode, bench.drive) == (Mode.FAULT, Drive.OFF)


def test_hardware_accepts_no_request_that_skips_arming(echo):
    bench = Bench(echo, simulated=False)
    bench.wait()
    for request in set(Request) - {Request.ARM, Request.QUIT}:
        assert set(bench.wait(0.05, request)["tick"]["drive"]) == {Drive.OFF}, request
    assert any("only a simulated robot can start without arming" in note for note in bench.notes)


def test_the_safe_stop_damps_joints_whose_kd_is_zero():
    bench = Bench(echo_policy(kd=2), {"kd": 0}).reach(Mode.RUNNING)
    bench.reading["velocity"] = 1
    bench.wait(0.02, Request.STOP)
    assert bench.output["kd"][MOTOR] > 0 and bench.output["torque"][BARE] < 0


@pytest.mark.parametrize(("velocity", "target", "torque"), [(0, 5, 30), (0, -5, -30), (4, 0, -30), (4, 4.5, 10)])
def test_the_torque_limit_holds_in_velocity_mode(velocity, target, torque):
    contract = {"joints": ["motor"], "observation": [{"terms": [{"source": "command"}]}], "kd": 20}
    policy = linear_policy({**contract, "mode": "velocity"}, [[1, 0, 0]])
    bench = Bench(policy).reach(Mode.RUNNING, (target, 0, 0))
    bench.reading["velocity"][MOTOR] = velocity
    bench.wait(0.02)
    sent = bench.output[MOTOR]
    assert sent["kp"] == 0
    assert sent["kd"] * (sent["velocity"] - velocity) + sent["torque"] == pytest.approx(torque)


@pytest.mark.parametrize("source", ["joint", "imu"])
def test_a_stamp_in_the_future_is_a_fault(echo, source):
    bench = Bench(echo).reach(Mode.RUNNING)
    time_of_day_ns = 1_800_000_000 * 10**9
    if source == "joint":
        bench.answers[MOTOR] = False
        bench.reading["stamp_ns"][MOTOR] = time_of_day_ns
    else:
        bench.imu_answers = False
        bench.imu["stamp_ns"] = time_of_day_ns
    assert bench.wait()["tick"]["drive"] == Drive.STOP
    assert bench.modes.cause.code == Code.FUTURE_STAMP


def test_a_drivers_own_signal_may_stay_the_same_but_must_go_on_being_written():
    def connect(signals):
        with signals.declaring("bus", "measured"):
            signals.add("scan", 3)

    terms = [{"source": "input", "name": "scan", "width": 3}]
    bench = Bench(linear_policy({"joints": ["motor"], "observation": [{"terms": terms}]}, [[0, 0, 0]]), connect=connect)
    scan = bench.signals.blocks["scan"][0]
    bench.request = lambda: np.copyto(scan, (0.0, 1.0, -2.5))
    bench.reach(Mode.RUNNING).wait(1)
    assert bench.modes.fault is None
    bench.request = lambda: None
    records = bench.wait(0.2)
    assert bench.modes.fault.startswith("the input scan on bus had no fresh value for 110 ms")
    assert records["scan"].tolist() == [[0.0, 1.0, -2.5]] * 20


def test_each_request_is_acknowledged_by_its_id(echo):
    bench = Bench(echo)
    bench.wait()
    for request_id, request in enumerate((Request.RUN, Request.ARM, Request.ARM), 1):
        bench.loop.ask(request, request_id)
    bench.wait(3)
    bench.loop.ask(Request.RUN, 4)
    bench.loop.ask(Request.STOP, 5)
    bench.wait(0.1)
    answers = {each.request_id: each.refusal and each.refusal.cause.code for each in bench.notices if type(each) is Ack}
    assert answers == {1: Code.WRONG_PHASE, 2: None, 3: None, 4: Code.OPERATOR_STOP, 5: None}


@pytest.mark.parametrize("request_", [Request.HOLD, Request.PARK])
def test_the_policy_runs_until_a_rate_limited_command_has_been_zero_for_a_stride(request_):
    bench = Bench(echo_policy(command={"max_change_per_s": 0.1})).reach(Mode.RUNNING, (0.4, 0, 0))
    assert bench.wait(5)["command"][-1, 0] == pytest.approx(0.4)
    records = bench.wait(6, request_)
    commands = records["command"][records["tick"]["mode"] == Mode.RUNNING, 0]
    assert len(commands) == pytest.approx(460, abs=3)  # It takes 4 s to reach zero.
    assert commands[-55:] == pytest.approx(0)


def test_a_halted_biped_is_not_switched_to_a_pose_in_which_it_may_fall(echo):
    crouching = echo_policy(default=1.2)
    bench = Bench(echo, others=[crouching], stands=True, feet=["left", "right"]).reach(Mode.RUNNING)
    bench.wait(3, Request.HOLD)
    bench.loop.switch(1)
    assert bench.wait(2)["joint"]["target"] == pytest.approx(0.5)
    assert "may fall if it stands in the default pose" in bench.notes[-1]
    bench.wait(1, Request.RUN)
    bench.loop.switch(1)
    assert bench.wait(1)["tick"]["controller"][-1] == 1


FOUR_FEET = ["left_front", "right_front", "left_hind", "right_hind"]


def phases_of(records):
    return [Phase(phase) for phase, _ in itertools.groupby(records["tick"]["phase"])]


@pytest.mark.parametrize(("stance_rad", "halted"), [(0.1, Phase.HOLDING), (0.3, Phase.BALANCING)])
def test_a_quadruped_whose_policy_stands_far_from_its_default_pose_goes_on_balancing(stance_rad, halted):
    bench = Bench(echo_policy(action={"offset": stance_rad}), feet=FOUR_FEET).reach(Mode.RUNNING)
    assert bench.wait(10, Request.HOLD)["tick"]["phase"][-1] == halted
    assert (Code.BALANCING_IN_OWN_STANCE in codes(bench)) == (halted == Phase.BALANCING)


@pytest.mark.parametrize("halts_first", [False, True])
def test_a_quadruped_far_from_its_default_pose_is_eased_into_it_and_parks_with_no_support(halts_first):
    bench = Bench(echo_policy(action={"offset": 0.3}), feet=FOUR_FEET).reach(Mode.RUNNING)
    if halts_first:
        bench.wait(2, Request.HOLD)
    records = bench.wait(20, Request.PARK)
    assert phases_of(records)[-5:] == [
        Phase.PARK_EASING,
        Phase.PARK_STANDING,
        Phase.LOWERING,
        Phase.SETTLING,
        Phase.OFF,
    ]
    eased = records["joint_command"]["position"][records["tick"]["phase"] == Phase.PARK_EASING]
    np.testing.assert_allclose(eased[[0, -1]], [[0.8] * 3, [0.5] * 3], atol=0.01)
    assert abs(np.diff(eased, axis=0)).max() < 0.01
    bench.wait(3, Request.ARM)
    assert bench.wait(1, Request.RUN)["joint"]["target"] == pytest.approx(0.8)  # The next run is not eased.


def unsteered_policy():
    return linear_policy({"joints": ["motor"], "observation": [{"terms": [{"source": "gravity"}]}]}, [[0, 0, 0]])


def test_a_robot_that_can_neither_halt_nor_stand_is_lowered_ten_seconds_after_its_operator_falls_silent():
    bench = Bench(unsteered_policy(), stands=False).reach(Mode.RUNNING)
    for silent_s in (8, 8):  # Each command cancels the countdown.
        bench.loop.steer([], bench.time_ns)
        assert phases_of(bench.wait(silent_s)) == [Phase.RUNNING]
    assert codes(bench).count(Code.LOWERING_SOON) == 2 and "it is lowered in 10 s" in bench.notes[-1]
    bench.loop.steer([], bench.time_ns)
    records = bench.wait(15)
    assert phases_of(records) == [Phase.RUNNING, Phase.LOWERING, Phase.SETTLING, Phase.OFF]
    assert (records["tick"]["phase"] == Phase.RUNNING).sum() / 100 == pytest.approx(10.5, abs=0.02)


def test_a_switch_to_such_a_controller_long_after_the_last_command_gets_the_whole_countdown(echo):
    bench = Bench(echo, others=[unsteered_policy()], stands=False).reach(Mode.RUNNING)
    bench.loop.steer([], bench.time_ns)
    bench.wait(12)
    bench.loop.switch(1)
    assert (bench.wait(11)["tick"]["phase"] == Phase.RUNNING).sum() / 100 == pytest.approx(10, abs=0.02)


def test_parking_such_a_robot_waits_only_ten_seconds_for_support():
    bench = Bench(unsteered_policy(), stands=False).reach(Mode.RUNNING)
    waiting = bench.wait(15, Request.QUIT)["tick"]["phase"] == Phase.PARK_BALANCING
    assert waiting.sum() / 100 == pytest.approx(10, abs=0.02) and bench.modes.finished
