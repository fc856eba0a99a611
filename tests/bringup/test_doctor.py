import collections
import math
import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import mock_robot
import numpy as np
import planted
import pytest
from bench import linear_policy
from scrambled import saved, table_of

from rtcontrol.runtime.simulation import Simulation
from rtcontrol_tools.bringup import bench, host
from rtcontrol_tools.bringup.operator import Hands, Operator

JOINTS = list(table_of("mx64quad")["joints"])


def alarms(result):
    return [(found["cause"], found["parts"]) for found in result.json["findings"] if found["severity"] != "note"]


@pytest.fixture
def plant(monkeypatch):
    """Plants a fault in each emulated robot that is made from now on, but not in doctor's own simulations."""

    def install(fault):
        def init(simulation, robot, contract, settings, *others):
            original(simulation, robot, contract, settings, *others)
            if settings.backend == "emulate":
                fault(simulation.world)

        original = Simulation.__init__
        monkeypatch.setattr(Simulation, "__init__", init)

    return install


@pytest.mark.parametrize("robot", ["mx64quad", "khr3hv", "laikago", "biteno"])
def test_a_healthy_robot_raises_no_alarm(cli, robot):
    result = cli("doctor", robot, "--emulate", "--move", "--json")
    assert (result.status, alarms(result)) == (0, [])
    assert "response" in result.json["checked"]
    assert bool(result.json["observations"]) == (robot in ("khr3hv", "biteno"))
    notes = {"mx64quad": ["no_watchdog"], "biteno": ["no_rest_pose"]}
    assert [found["cause"] for found in result.json["findings"]] == notes.get(robot, [])
    assert result.json["imu_delay_s"] < 0.01


def test_noise_in_a_servos_torque_is_not_taken_for_a_delay(cli):
    example = Path(__file__).parents[2] / "docs" / "examples" / "feetech-biped.toml"
    result = cli("doctor", example, "--emulate", "--move", "--policy", "none", "--json")
    assert (result.status, alarms(result)) == (0, [])


CAUSES = ["reversed_joint", "swapped_joints", "wrong_zero", "imu_orientation", "gyro_scale", "frozen_imu", "delay"]
CAUSES += ["low_gain", "bus_latency", "overheating"]


@pytest.mark.parametrize(("seed", "cause"), list(enumerate(CAUSES)))
def test_a_planted_fault_is_named(cli, plant, tmp_path, seed, cause):
    random = np.random.default_rng(seed)
    robot = table_of("mx64quad")
    truth = table_of("mx64quad")
    k, other = map(int, random.permutation(len(JOINTS))[:2])
    size = random.uniform(1, 1.2)
    way = int(random.choice([-1, 1]))
    joint = truth["joints"][JOINTS[k]]
    parts = [JOINTS[k]]
    match cause:
        case "reversed_joint":
            joint["sign"] = -1
        case "swapped_joints":
            second = truth["joints"][JOINTS[other]]
            parts = [JOINTS[j] for j in sorted((k, other))]
            joint["id"], second["id"] = second["id"], joint["id"]
        case "wrong_zero":
            joint["zero_rad"] = 0.2 * size * way
        case "imu_orientation":
            truth["imu"]["mounting_rpy_rad"] = (np.eye(3)[random.integers(3)] * way * math.pi / 2).tolist()
        case "gyro_scale":
            plant(planted.gyro_in_degrees())
        case "frozen_imu":
            plant(planted.frozen_imu(size))
        case "delay":
            plant(planted.delayed([k], 0.04 * size))
        case "low_gain":
            plant(planted.weakened([k], 0.5 / size))
        case "bus_latency":
            robot["devices"]["servos"]["faults"] = {"delay_s": 0.016 * size}
            parts = []
        case "overheating":
            plant(planted.heated(k, 30 * size))
    robot = saved(tmp_path / "robot.toml", robot)
    truth = saved(tmp_path / "truth.toml", truth)
    result = cli("doctor", robot, "--emulate", "--truth", truth, "--move", "--json")
    assert (result.status, alarms(result)) == (
        1,
        [(cause, ["the IMU"] if "imu" in cause or "gyro" in cause else parts)],
    )


@pytest.mark.parametrize(("robot", "late_s"), [("khr3hv", 0.02), ("mx64quad", 0.04), ("laikago", 0.06)])
def test_a_late_imu_is_called_late_and_nothing_else(cli, plant, robot, late_s):
    def delay_imu(world):
        past = collections.deque(maxlen=round(late_s * world.robot.rate_hz) + 1)

        def delay():
            past.append(world.signals.imu.copy())
            for field in ("gyro", "accelerometer", "attitude"):
                world.signals.imu[field] = past[0][field]

        world.after_read.append(delay)

    plant(delay_imu)
    result = cli("doctor", robot, "--emulate", "--move", "--policy", "none", "--json")
    assert alarms(result) == [("imu_delay", ["the IMU"])]
    assert result.json["imu_delay_s"] == pytest.approx(late_s, abs=0.01)


def test_one_crooked_tilt_is_not_blamed_on_the_imu(cli, monkeypatch):
    slips = [(0.5, 0.0)]
    tilt = Hands.tilt
    monkeypatch.setattr(Hands, "tilt", lambda hands, *angles: tilt(hands, *(slips.pop() if slips else angles)))
    monkeypatch.setattr(Operator, "ask", lambda *arguments: "")  # This withholds consent to move.
    result = cli("doctor", "mx64quad", "--emulate", "--move", "--json")
    assert alarms(result) == [] and "once more" in result.err


def test_an_imu_turned_about_the_vertical_needs_the_tilt_and_no_motor_comes_on(cli, plant, tmp_path):
    truth = table_of("mx64quad")
    stiffness = []
    truth["imu"]["mounting_rpy_rad"] = [0, 0, math.pi / 2]
    plant(lambda world: world.before_step.append(lambda: stiffness.append(world.signals.output["kp"].max())))
    command = ("doctor", "mx64quad", "--emulate", "--truth", saved(tmp_path / "truth.toml", truth))
    still = cli(*command)
    tilted = cli(*command, "--move")
    assert still.status == 0 and "Only --move" in still.out
    assert tilted.status == 1 and "turned 90 degrees about the vertical" in tilted.out
    assert max(stiffness) == 0


def test_a_torque_drive_that_is_late_enough_to_oscillate_is_stopped_and_named(cli, monkeypatch):
    def hold(own):
        planted.delayed([0], 0.04)(own.world)  # Behind the emulated drives, which are now in place.
        original(own)

    original = bench.Bench.hold
    monkeypatch.setattr(bench.Bench, "hold", hold)
    result = cli("doctor", "biteno", "--emulate", "--move", "--json")
    assert alarms(result) == [("delay", ["left_hip_roll"])] and "zeros" not in result.json["checked"]


def test_an_interruption_leaves_the_motors_limp(cli, plant):
    stiffness = []

    def watch(world):
        stiffness.append(world.signals.output["kp"].max())
        if np.count_nonzero(stiffness) == 20 and stiffness[-1]:
            raise KeyboardInterrupt

    plant(lambda world: world.before_step.append(lambda: watch(world)))
    result = cli("doctor", "mx64quad", "--emulate", "--move")
    assert result.status == 1 and "interrupted" in result.err
    assert max(stiffness) > 0 == stiffness[-1]


def test_a_silent_servo_and_a_policy_for_another_robot_are_both_named(cli, tmp_path):
    robot = table_of("mx64quad")
    robot["devices"]["servos"]["faults"] = {"silent": ["left_hind_hip"]}
    result = cli("doctor", saved(tmp_path / "robot.toml", robot), "--emulate", "--policy", "khr3hv-paper", "--json")
    assert [cause for cause, _ in alarms(result)] == ["policy_rate", "policy_joints", "device"]
    assert "left_hind_hip (id 3)" in result.json["findings"][2]["text"]


def test_an_observation_far_from_training_is_named_by_its_term(cli, plant):
    def drift(reading, imu, seconds):
        imu["gyro"][2] += 0.6 * (seconds > 1.5)

    plant(planted.after_read(drift))
    result = cli("doctor", "khr3hv", "--emulate", "--policy", "khr3hv-paper", "--json")
    assert (result.status, alarms(result)) == (0, [("observation_range", ["gyro"])])


def test_the_host_is_checked_before_any_bus_is_opened(cli, monkeypatch, tmp_path):
    files = {"usb/1-1/idVendor": "1d50", "usb/1-1/idProduct": "606f", "cpufreq/policy0/scaling_governor": "ondemand"}
    files |= {"cpufreq/policy0/scaling_min_freq": "600000", "cpufreq/policy0/scaling_max_freq": "2400000"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    links = {name: {"link_type": "can", "flags": ["UP"], "txqlen": 10} for name in ("can0", "can1", "can2")}
    links["can1"]["flags"] = []
    monkeypatch.setattr(host, "CPUS", tmp_path)
    for name, value in {"USB_DEVICES": tmp_path / "usb", "describe": links.get}.items():
        monkeypatch.setattr(f"rtcontrol_drivers.can.host.{name}", value)
    result = cli("doctor", "laikago", "--json")
    assert result.status == 1
    assert alarms(result) == [
        ("set_up", []),  # It has no calibration.
        ("can_link", ["left_hind"]),
        ("gs_usb", ["left_hind", "right_hind"]),
        ("can_link", ["right_hind"]),
        ("governor", []),
    ]
    assert "can1 is down" in result.out and "no CAN interface can3" in result.out


def test_a_torque_that_no_watchdog_would_end_is_never_applied(cli, tmp_path):
    table = table_of("mx64quad")
    table["devices"]["servos"] = {"driver": "can", "channel": 0, "model": "AK80-9", "accept_no_watchdog": ["AK80-9"]}
    table["every_joint"] |= {"drive": "pd", "kd": 1}
    table["joints"][JOINTS[2]]["drive"] = "torque"
    robot = saved(tmp_path / "robot.toml", table | {"timeout_s": 0.1})
    result = cli("doctor", robot, "--emulate", "--move", "--json")
    assert alarms(result) == [("unguarded_torque", [JOINTS[2]])] and "directions" not in result.json["checked"]
    assert cli("doctor", robot, "--emulate").status == 0


def test_a_wheel_is_braked_and_never_given_its_angle_as_a_speed(cli, plant, tmp_path):
    table = table_of("mx64quad")
    speeds = []
    table["devices"]["servos"] = {"driver": "can", "channel": 0, "model": "RS02"}
    table["every_joint"] |= {"drive": "pd", "kd": 1}
    contract = {"rate_hz": 80, "joints": JOINTS, "mode": ["position", "velocity"] + ["position"] * 6}
    policy = linear_policy(contract | {"observation": [{"terms": [{"source": "command"}]}]}, np.zeros((8, 3)))
    (tmp_path / "wheel.onnx").write_bytes(policy.content)
    plant(lambda world: world.before_step.append(lambda: speeds.append(abs(world.signals.output["velocity"]).max())))
    result = cli(
        "doctor",
        saved(tmp_path / "robot.toml", table),
        "--emulate",
        "--move",
        "--policy",
        tmp_path / "wheel.onnx",
        "--json",
    )
    found = {finding["cause"]: finding["parts"] for finding in result.json["findings"]}
    assert max(speeds) < 0.01 and found["wheels"] == [JOINTS[1]] and "response" in result.json["checked"]


def test_moving_a_real_robot_needs_a_terminal(cli):
    result = cli("doctor", "mx64quad", "--move")
    assert result.status == 2 and "needs a terminal" in result.err


# A one-joint robot in real time. It is tilted for as long as a file of that name exists.
PERSON = """
import math, os
import numpy as np
from rtcontrol.loop.device import Device

class Mock(Device):
    def __init__(self, wiring):
        self.wiring, self.random, self.pitch, self.last = wiring, np.random.default_rng(0), 0, None
        self.trace = open(wiring.settings["trace"], "w", buffering=1)
        print(os.getpid(), file=self.trace)

    def collect(self, deadline_ns):
        signals, now_ns, before = self.wiring.signals, self.wiring.clock.now_ns(), self.pitch
        self.pitch = pitch = 0.5 * os.path.exists(self.wiring.settings["trace"] + ".tilted")
        signals.imu["accelerometer"] = 9.81 * np.array([-math.sin(pitch), 0, math.cos(pitch)])
        signals.imu["gyro"] = self.random.normal(0, 0.001, 3)
        signals.imu["gyro"][0, 1] += (pitch - before) * 1e9 / (now_ns - signals.imu["stamp_ns"][0])
        signals.reading["stamp_ns"] = signals.imu["stamp_ns"] = now_ns

    def send(self, drive):
        if drive != self.last:
            print(drive.name, file=self.trace)
        self.last = drive
"""


@pytest.fixture
def visit(cli, monkeypatch, tmp_path):
    """Runs `doctor --move` on real-time hardware. `answers` has a text or a function for each question."""
    robot = mock_robot.install(tmp_path)
    robot.write_text(robot.read_text().replace("rate_hz = 100", "rate_hz = 20"))
    (tmp_path / "mock_driver.py").write_text(PERSON)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), os.pathsep)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "mock_driver", raising=False)

    def run(answers):
        def answer(operator, question, suggested=""):
            if "Tilt" in question:
                (tmp_path / "trace.tilted").touch()
            elif "level" in question:
                (tmp_path / "trace.tilted").unlink()
            operator.bench.play(0.2)  # A person takes a moment to answer.
            typed = next((typed for asked, typed in answers.items() if asked in question), "")
            return typed(int((tmp_path / "trace").read_text().split()[0])) if callable(typed) else typed

        monkeypatch.setattr(Operator, "ask", answer)
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(isatty=lambda: True))
        result = cli("doctor", robot, "--move", "--json")
        loop, *drives = (tmp_path / "trace").read_text().split()
        assert int(loop) != os.getpid() and not Path(f"/proc/{loop}").exists()
        return result, drives

    return run


def test_a_real_robot_moves_only_with_consent(visit):
    result, drives = visit({"Type yes": "y"})
    assert (result.status, drives) == (0, ["OFF"]) and "wake-up error, p99" in result.json["timing_us"]
    result, drives = visit({"Type yes": "yes", "Did it?": "r"})
    assert (result.status, alarms(result)[0]) == (1, ("reversed_joint", ["knee"]))
    assert drives == ["OFF", "ON", "DAMP", "OFF"]


def test_a_loop_that_freezes_while_doctor_moves_the_robot_is_killed(visit):
    result, drives = visit({"Type yes": "yes", "Did it?": lambda loop: os.kill(loop, signal.SIGSTOP) or "y"})
    assert (result.status, drives) == (1, ["OFF", "ON"]) and "the loop froze" in result.json["findings"][0]["text"]


def test_a_signal_to_the_loop_lets_go_of_the_robot_without_moving_it(visit):
    result, drives = visit({"Type yes": "yes", "Did it?": lambda loop: os.kill(loop, signal.SIGTERM) or "y"})
    assert (result.status, drives) == (1, ["OFF", "ON", "DAMP", "OFF"])
