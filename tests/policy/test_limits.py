"""What a run refuses or bounds before anything moves: a pose outside the limits, and commands with no range."""

import numpy as np
import pytest
from bench import linear_policy
from msgspec.structs import replace

from rtcontrol.policy.command_range import cautious_speed_m_s, leg_length_m
from rtcontrol.robot.file import load_robot
from rtcontrol.runtime.session import Session
from rtcontrol.settings import Settings
from rtcontrol.state import Request

# A leg of 0.4 m that hangs from a stand.
MODEL = """<mujoco><compiler angle="radian"/><worldbody><body pos="0 0 0.5"><geom size="0.02"/>
<body><joint name="knee" axis="0 1 0" range="-2 0.1"/><geom type="capsule" size="0.02" fromto="0 0 0 0 0 -0.38"/></body>
<body><joint name="tail" range="-1 1"/><geom size="0.01"/></body></body></worldbody></mujoco>"""


@pytest.fixture
def files(tmp_path):
    def write(**keys):
        contract = {"joints": ["knee"], "kp": 5, "kd": 0.1, "observation": [{"terms": [{"source": "command"}]}], **keys}
        (tmp_path / "p.onnx").write_bytes(linear_policy(contract, np.zeros((1, 3))).content)
        (tmp_path / "model.xml").write_text(MODEL)
        return tmp_path / "model.xml", tmp_path / "p.onnx"

    return write


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"default": 1.8}, "the default of knee is 1.8 rad, and its limits are -2 to 0.1"),
        ({"held": {"tail": {"position": -1.2, "kp": 1, "kd": 1}}}, "the held position of tail is -1.2 rad"),
    ],
)
def test_a_pose_outside_the_limits_is_refused(cli, files, keys, message):
    model, policy = files(**keys)
    result = cli("run", model, "--policy", policy, "--fast")
    assert result.status == 2
    assert message in result.err


@pytest.mark.parametrize("speed", ["5", "1e9"])
def test_a_command_past_the_cautious_range_is_refused(cli, files, speed):
    model, policy = files()
    result = cli("run", model, "--policy", policy, "--fast", "--command", speed, 0, 0)
    assert result.status == 2
    assert "states no command range, so commands are limited to vx -1 to 1 m/s" in result.err


def test_a_gait_is_bounded_too(cli):
    result = cli("run", "laikago", "--policy", "none", "--fast", "--command", 5, 0, 0)
    assert result.status == 2
    assert "vx -0.8 to 0.8 m/s" in result.err


@pytest.mark.parametrize(
    ("command", "expected"),
    [({}, [1, -0.5, 1]), ({"range": 3}, [3, -3, 3]), ({"range": [{}, {"command[0]": 2}]}, [2, -0.5, 1])],
)
def test_steering_is_clipped_before_it_reaches_the_network(files, command, expected):
    model, policy = files(command=command)
    with Session(Settings(str(model), policy=str(policy), fast=True)) as session:
        session.loop.ask(Request.START)
        session.loop.steer([50, -50, 1e9])
        session.loop.tick(0)
        assert session.controller.observation[0].tolist() == expected


def test_the_run_says_the_range_and_its_log_replays(cli, files, tmp_path):
    model, policy = files()
    result = cli("run", model, "--policy", policy, "--fast", "--seconds", 0.1, "--log", tmp_path / "run.mcap")
    assert "states no command range" in result.out + result.err
    assert cli("replay", tmp_path / "run.mcap", "--json").json["exact"]


@pytest.mark.parametrize(("name", "leg_m"), [("khr3hv", 0.2), ("laikago", 0.5)])
def test_the_robots_size_caps_the_range_whatever_its_file_says(name, leg_m):
    robot = load_robot(name)
    for known in (robot, replace(robot, chains={}, legs={})):
        assert leg_length_m(known) == pytest.approx(leg_m, rel=0.3)
        assert cautious_speed_m_s(replace(known, forward_m_s=50)) == pytest.approx(0.6 * (9.81 * leg_m) ** 0.5, rel=0.2)
