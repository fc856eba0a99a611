"""What ROS may do to a simulated robot. These tests give the gate its orders directly, and start no DDS."""

import contextlib
import time

import pytest
from bench import linear_policy
from ros_rig import patient_robot, until

from rtcontrol.robot.file import load_robot
from rtcontrol.runtime.controls import Controls
from rtcontrol.runtime.supervisor import Supervisor
from rtcontrol.safety.phases import Phase
from rtcontrol.settings import Settings
from rtcontrol.state import Mode, Request
from rtcontrol_drivers.ros import gate as gate_module
from rtcontrol_drivers.ros.gate import Gate, Tokens
from rtcontrol_drivers.ros.link import Command, ModeRequest
from rtcontrol_drivers.ros.settings import BridgeSettings
from rtcontrol_tools.teleop.keyboard import Keyboard


class Client:
    def __init__(self, supervisor):
        self.supervisor = supervisor
        self.gate = Gate(supervisor, BridgeSettings(may_steer=True, may_control=True))

    def token(self):
        return until(lambda: self.gate.report()[0].token)

    def send(self, text, age_s=0.0):
        self.gate.request(ModeRequest(text.split(), age_s))
        [reply] = until(lambda: self.gate.report()[1])
        return reply

    def ask(self, text):
        return self.send(f"{text} {self.token()}")

    def steers(self, forward):
        """Whether a command from ROS reaches the loop."""
        self.gate.steer(Command((forward, 0.0, 0.0), time.monotonic_ns()))
        index = self.supervisor.latest["tick"]["index"]
        until(lambda: self.supervisor.latest["tick"]["index"] > index + 20)
        return self.supervisor.latest["asked"][0] == forward

    def reach(self, phase):
        until(lambda: self.supervisor.phase == phase)


@contextlib.contextmanager
def client_of(robot, **options):
    with Supervisor(Settings(str(robot), operator=True, **options)) as supervisor:
        try:
            until(lambda: supervisor.latest is not None)
            yield Client(supervisor)
        finally:
            supervisor.ask(Request.STOP)


def test_only_a_fresh_request_arms_and_the_operator_overrides_ros(tmp_path, monkeypatch):
    with client_of(patient_robot(tmp_path), also=("sines",)) as ros:
        supervisor = ros.supervisor
        keyboard = Keyboard(Controls(supervisor, print))
        assert "fresh token" in ros.send("arm")
        assert "expected one of" in ros.ask("confirm_support")
        for age_s in (-5, 5):
            text = f"arm {ros.token()}"
            assert "clocks" in ros.send(text, age_s)
            assert "fresh token" in ros.send(text)
        text = f"arm {ros.token()}"
        assert ros.send("halt", age_s=1e6) == "halt accepted."
        assert "fresh token" in ros.send(text)
        assert "unknown controller" in ros.ask("switch gallop")
        assert (supervisor.mode, supervisor.fault) == (Mode.OFF, None)

        assert ros.ask("arm") == "arm accepted."
        ros.reach(Phase.HOLDING)
        assert ros.ask("run") == "run accepted."
        assert ros.steers(0.01)
        monkeypatch.setattr(gate_module, "STEERING_OVERRIDE_S", 4.0)  # Longer than a busy machine's pauses.
        keyboard.press("a")
        assert not ros.steers(0.02)
        assert "operator has taken over" in ros.ask("switch sines")
        until(lambda: not ros.gate.report()[0].overridden)
        assert ros.steers(0.03)

        keyboard.press("\r")  # Halt.
        ros.reach(Phase.HOLDING)
        assert "operator has taken over" in ros.ask("run")
        assert not ros.steers(0.04)
        supervisor.ask(Request.RUN)
        ros.reach(Phase.RUNNING)
        assert ros.steers(0.05)
        assert ros.ask("switch sines") == "switch accepted."
        assert supervisor.snapshot().controller == "sines"

        assert ros.send("stop") == "stop accepted."
        ros.reach(Phase.FROZEN)
        assert "Only the operator may release" in ros.ask("clear")
        supervisor.ask(Request.ACKNOWLEDGE)
        ros.reach(Phase.OFF)
        assert "operator has taken over" in ros.ask("arm")  # The operator's hands may still be on the robot.


def test_ros_lowers_and_clears_a_robot_that_needs_no_support(tmp_path):
    with client_of(patient_robot(tmp_path, "laikago")) as ros:
        assert ros.send("stop") == "stop accepted."
        assert ros.ask("clear") == "clear accepted."
        assert ros.ask("arm") == "arm accepted."
        assert "halt the robot first" in ros.ask("lower")
        ros.reach(Phase.HOLDING)
        assert ros.ask("lower") == "lower accepted."
        assert ros.supervisor.mode == Mode.LOWERING


def test_ros_lowers_a_quadruped_that_balances_only_because_of_its_stance(tmp_path):
    robot = patient_robot(tmp_path, "laikago")
    knees = list(load_robot(robot).joints)[2::3]
    contract = {"joints": knees, "observation": [{"terms": [{"source": "command"}]}], "action": {"offset": -0.25}}
    (tmp_path / "crouch.onnx").write_bytes(linear_policy(contract, [[0, 0, 0]] * 4).content)
    with client_of(robot, policy=str(tmp_path / "crouch.onnx")) as ros:
        ros.supervisor.ask(Request.START, by_operator=False)
        ros.reach(Phase.RUNNING)
        assert ros.send("halt") == "halt accepted."
        ros.reach(Phase.BALANCING)
        assert ros.ask("lower") == "lower accepted."
        ros.reach(Phase.PARK_EASING)


def test_ros_does_not_start_a_park_that_would_wait_for_support(tmp_path):
    robot = patient_robot(tmp_path)
    robot.write_text(robot.read_text().replace("stands = true", "stands = false"))
    with client_of(robot) as ros:
        ros.supervisor.ask(Request.START, by_operator=False)
        ros.reach(Phase.RUNNING)
        assert ros.send("halt") == "halt accepted."
        ros.reach(Phase.BALANCING)
        assert "only the operator may lower it" in ros.ask("lower")
        assert ros.supervisor.phase == Phase.BALANCING


@pytest.mark.parametrize(("waits_s", "is_valid"), [([9], True), ([11, 8], True), ([11, 11], False), ([21], False)])
def test_an_unused_token_expires(monkeypatch, waits_s, is_valid):
    now_s = 100.0
    monkeypatch.setattr(time, "monotonic", lambda: now_s)
    tokens = Tokens()
    token = tokens.newest()
    for wait_s in waits_s:
        now_s += wait_s
        tokens.newest()
    assert tokens.spend(token) == is_valid
    assert not tokens.spend(token)
