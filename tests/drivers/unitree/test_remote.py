"""A whole session over real DDS: the operator takes the robot over, and its remote does the rest."""

import contextlib
import threading
import time

import numpy as np
import pytest
from bench import linear_policy
from drivers.bench import JOINTS, every_rig, robot_file
from private_network import in_private_network

import rtcontrol
from rtcontrol.errors import RunError
from rtcontrol.policy.contract import Contract
from rtcontrol.robot.file import load_robot
from rtcontrol.runtime.controls import Controls
from rtcontrol.signals import Signals
from rtcontrol.sim.world import World
from rtcontrol.state import Mode
from rtcontrol_drivers.dds import Participant
from rtcontrol_drivers.unitree.emulator.robot import EmulatedRobot
from rtcontrol_drivers.unitree.messages import REMOTE_BUTTONS
from rtcontrol_drivers.unitree.settings import UnitreeSettings


@contextlib.contextmanager
def emulated_on_loopback(path):
    robot = load_robot(path)
    world = World(robot, Contract(rate_hz=robot.rate_hz), Signals(len(robot.joints)))
    done = threading.Event()

    def play():
        while not done.wait(1 / robot.rate_hz):
            world.step()

    with Participant(0) as participant:
        emulated = EmulatedRobot(participant, world, "bus", UnitreeSettings("g1"))
        thread = threading.Thread(target=play)
        thread.start()
        try:
            yield emulated
        finally:
            done.set()
            thread.join()


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@in_private_network
def test_after_the_take_over_the_remote_arms_steers_switches_and_stops(tmp_path):
    contract = {"joints": list(JOINTS), "observation": [{"terms": [{"source": "command"}]}]}
    for name in ("first", "second"):
        (tmp_path / f"{name}.onnx").write_bytes(linear_policy(contract, np.eye(3)).content)
    rig = next(rig for rig in every_rig() if rig.name == "unitree-g1")
    path = robot_file(tmp_path, rig, device={"interface": "lo"}, rate_hz=50, timeout_s=1, calibration="none")
    policies = {"policy": tmp_path / "first.onnx", "also": tmp_path / "second.onnx"}

    with emulated_on_loopback(path) as unitree, rtcontrol.start(path, backend="hardware", **policies) as robot:
        remote = unitree.state.struct["remote"]
        remote["head"] = 0x5155

        def hold(button, until):
            remote["buttons"] = 1 << REMOTE_BUTTONS.index(button)
            eventually(until)
            remote["buttons"] = 0
            time.sleep(0.2)

        def take_over():
            press_y = Controls(robot._supervisor, print).confirm
            press_y()  # Nobody has asked for it yet, so this must not drop the robot.
            with pytest.raises(RunError, match="built-in controller, 'ai', is running"):
                robot.arm()
            assert unitree.controller_name == "ai"
            press_y()
            eventually(lambda: any("It can be armed" in note for note in robot.notes.copy()))
            time.sleep(1.5)  # Longer than Start must be held.
            return True

        hold("start", until=take_over)  # It was down before the take-over, so it does not count.
        assert (robot.state.mode, unitree.controller_name, unitree.commands_received) == (Mode.OFF, "", 0)
        hold("start", until=lambda: robot.state.mode == Mode.HOLDING)
        hold("A", until=lambda: robot.state.mode == Mode.RUNNING)
        remote["left_y"] = 1.0
        remote["right_x"] = 1.0
        eventually(lambda: robot._supervisor.latest["asked"].tolist() == [0.5, 0, -0.4])  # Forward, turning right.
        hold("right", until=lambda: "Switched to second." in robot.notes)
        hold("B", until=lambda: robot.state.fault == "stopped by the operator.")
