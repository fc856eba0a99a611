"""The driver and the emulator, each against Unitree's own SDK, over real DDS."""

import contextlib
import importlib.util
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import pytest
from drivers.bench import every_rig, robot_file
from private_network import in_private_network

import rtcontrol
from rtcontrol.errors import RunError
from rtcontrol.policy.contract import Contract
from rtcontrol.robot.file import load_robot
from rtcontrol.signals import Signals
from rtcontrol.sim.world import World
from rtcontrol_drivers.dds import Participant
from rtcontrol_drivers.unitree.emulator.robot import EmulatedRobot
from rtcontrol_drivers.unitree.settings import UnitreeSettings
from rtcontrol_drivers.unitree.topics import COMMANDS
from rtcontrol_tools.bringup.ready_robots import READY

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("unitree_interface"), reason="the SDK needs Python <3.13")
PROGRAM = Path(__file__).with_name("sdk_program.py")


@contextlib.contextmanager
def sdk_as(role, model):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, PROGRAM, role, model.upper()], text=True, **pipes) as process:
        yield process


def ready_robot(folder, model):
    """The ready file on loopback, at a rate and a timeout that a busy computer can keep."""
    text = (READY / f"unitree-{model}.toml").read_text().replace('interface = ""', 'interface = "lo"')
    (folder / "robot.toml").write_text(text.replace("rate_hz = 500", "rate_hz = 50\ntimeout_s = 1"))
    return folder / "robot.toml"


@pytest.mark.parametrize(("model", "ending"), [("g1", signal.SIGKILL), ("go2", signal.SIGSTOP)])
@in_private_network
def test_the_sdk_as_the_robot_gets_our_commands_and_the_parents_damping(tmp_path, model, ending):
    path = ready_robot(tmp_path, model)
    joints = load_robot(path).joints.values()
    with sdk_as("robot", model) as sdk:
        assert not any(json.loads(sdk.stdout.readline())["kp"])
        with (
            pytest.raises(RunError, match=r"the loop (died|froze)"),
            rtcontrol.start(path, backend="hardware") as robot,
        ):
            robot.confirm_support()
            assert not any("does not answer" in note for note in robot.notes)  # The SDK's switcher understood us.
            robot.arm()
            record = robot._supervisor.latest
            slots = range(len(joints))
            angles = [0.01 * slot - (model == "go2" and slot % 3 == 2) for slot in slots]
            assert record["joint"]["position"] == pytest.approx(angles)
            assert record["joint"]["torque"].tolist() == [slot / 2 for slot in slots]
            assert record["reading"]["temperature_c"].tolist() == [30 + slot for slot in slots]
            assert record["body"]["attitude"] == pytest.approx([0.8, 0, 0, 0.6])
            assert record["body"]["gyro"] == pytest.approx([0.01, 0.02, 0.03], abs=2e-4)

            first = json.loads(sdk.stdout.readline())  # The SDK passes on only commands whose CRC is right.
            assert first["kp"] == [joint.kp for joint in joints] and first["kd"] == [joint.kd for joint in joints]
            assert first["q"] == pytest.approx(angles, abs=0.2)
            os.kill(robot._supervisor.process.pid, ending)
        rescued = json.loads(sdk.stdout.readline())
        assert not any(rescued["kp"]) and rescued["kd"] == [8] * len(joints)


@in_private_network
def test_a_scan_and_a_loop_that_dies_before_arming_send_no_command(cli, tmp_path):
    with sdk_as("robot", "g1") as sdk, Participant(0) as listener:
        commands = listener.reader(COMMANDS["hg"])
        sdk.stdout.readline()
        # An EtherCAT scan needs rights that an ordinary user lacks, and would send frames to the robot.
        with mock.patch("rtcontrol_drivers.ethercat.scan.Port", side_effect=RunError("no permission")) as ethercat:
            (found,) = cli("scan", "lo", "--json").json["devices"]
        ethercat.assert_not_called()
        assert found["table"] == {"driver": "unitree", "interface": "lo", "model": "g1"}
        with pytest.raises(RunError, match=r"unitree_hg messages.*looks like model = .g1."):
            rtcontrol.start(ready_robot(tmp_path, "go2"), backend="hardware")
        path = ready_robot(tmp_path, "g1")
        with pytest.raises(RunError, match="the loop died"), rtcontrol.start(path, backend="hardware") as robot:
            robot._supervisor.process.kill()
        assert commands.take() is None


@pytest.mark.parametrize("model", ["g1", "go2"])
@in_private_network
def test_the_sdk_as_the_controller_drives_our_emulator(tmp_path, model):
    rig = next(rig for rig in every_rig() if rig.name == f"unitree-{model}")
    robot = load_robot(robot_file(tmp_path, rig))
    world = World(robot, Contract(rate_hz=robot.rate_hz), Signals(3))
    with Participant(0) as participant, sdk_as("controller", model) as sdk:
        emulated = EmulatedRobot(participant, world, "bus", UnitreeSettings(model, emulate_built_in=False))
        deadline = time.monotonic() + 60
        while emulated.commands_received < 300:
            assert time.monotonic() < deadline
            world.step()
            time.sleep(0.002)
        report = json.loads(sdk.communicate("")[0])
    assert world.signals.reading["position"][0] == pytest.approx([0.2, 0.3, 0.1], abs=0.01)  # Its slots are 2, 3, 1.
    assert report["q"][:5] == pytest.approx([0, 0.1, 0.2, 0.3, 0], abs=0.01)
    assert report["accel"] == pytest.approx([0, 0, 9.81], abs=0.01)
