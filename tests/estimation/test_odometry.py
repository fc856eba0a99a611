"""Leg odometry against MuJoCo's own Jacobians and velocimeter."""

import importlib.util
import itertools
import re
from importlib.resources import files

import mujoco
import numpy as np
import pytest

from rtcontrol.controller import Controller
from rtcontrol.errors import InputError
from rtcontrol.estimation.estimator import Estimator
from rtcontrol.log.reader import Log
from rtcontrol.policy.contract import Contract, Group, Term
from rtcontrol.robot.file import load_robot
from rtcontrol.runtime.session import Session
from rtcontrol.settings import Settings
from rtcontrol.signals import Signals
from rtcontrol.state import GRAVITY_M_S2, Mode
from rtcontrol_tools.bringup.draft import init
from rtcontrol_tools.report.checks.feet import footfalls

# The IMU is above a waist. Axes are skewed and off their bodies' origins, a knee slides, and a hip has a `ref`.
LEG = """<body name="{0}_thigh" pos="0 {1} 0" euler="5 -10 20"><geom size=".02" contype="0" conaffinity="0"/>
<joint name="{0}_roll" axis="1 .2 0" pos=".01 0 .02"/><joint name="{0}_pitch" axis="0 1 .1" ref="15"/>
<body name="{0}_foot" pos="0 0 -.3"><joint name="{0}_knee" type="slide" axis=".1 0 1"/><geom {2}/></body></body>"""
MODEL = f"""<mujoco><worldbody><body name="pelvis" pos="0 0 .4"><freejoint/><geom size=".05"/>
<body name="chest" pos="0 0 .1" euler="0 10 0"><joint name="waist" axis="0 .3 1"/><geom size=".05"/>
<site name="imu" pos=".03 -.02 .04"/></body>
{LEG.format("left", 0.1, 'size=".03"')}{LEG.format("right", -0.1, 'type="box" size=".06 .03 .03"')}
</body></worldbody><sensor><velocimeter site="imu"/><gyro site="imu"/><framequat objtype="site" objname="imu"/>
</sensor></mujoco>"""
OBSERVING = Contract(rate_hz=200, observation=[Group([Term("linear_velocity")])])


@pytest.fixture
def drafted(tmp_path):
    (tmp_path / "odd.xml").write_text(MODEL)
    path = init(str(tmp_path / "odd.xml"), tmp_path / "odd.toml").written[-1]
    # Without imu.frame, the estimate stays in the IMU's own axes, as the model's sensors give it.
    text = path.read_text().replace('frame = "chest"\n', "")
    path.write_text(text.replace("[imu]", '[imu]\nattitude = "device"'))
    return path


def edited(path, old, new):
    path.write_text(re.sub(old, new, path.read_text(), count=1, flags=re.DOTALL))
    return load_robot(path)


def estimator_of(robot, robots=1):
    signals = Signals(len(robot.joints), robots, OBSERVING.room)
    if robot.foot_sensors:
        signals.add("foot_load_n", 2)
    for name, given in robot.inputs.items():
        given.blocks(name, signals)
    Controller(robot, OBSERVING, signals)
    signals.imu["attitude"][:, 0] = 1
    signals.imu["accelerometer"][:, 2] = GRAVITY_M_S2
    return signals, Estimator(robot, signals, odometry=True)


def test_a_batch_of_robots_that_each_pivot_on_one_foot_get_their_true_velocity(drafted):
    robot = load_robot(drafted)
    model = mujoco.MjModel.from_xml_string(MODEL)
    (drafted.parent / "odd.xml").unlink()
    (signals, estimator) = estimator_of(robot, 20)
    data = mujoco.MjData(model)
    random = np.random.default_rng(0)
    expected = []
    for i, (side, other) in zip(range(20), itertools.cycle([("left", "right"), ("right", "left")]), strict=False):
        data.qpos[3:7] = [1, *random.normal(0, 0.03, 3)]
        data.qpos[7:] = random.uniform(-0.1, 0.1, 7)
        data.qvel[:] = random.normal(0, 1, model.nv)
        data.joint(f"{other}_knee").qpos = 0.3
        # The box stands on one corner.
        data.joint("right_roll").qpos = 0.5
        data.joint("right_pitch").qpos = -0.4
        data.joint(f"{side}_knee").qpos = -0.1
        mujoco.mj_forward(model, data)
        foot = data.geom(model.body(f"{side}_foot").geomadr[0])
        size = np.array([0.06, 0.03, 0.03])
        axes = foot.xmat.reshape(3, 3)
        jacobian = np.zeros((3, model.nv))
        touch = foot.xpos - ([0, 0, 0.03] if side == "left" else axes @ (np.sign(axes[2]) * size))
        mujoco.mj_jac(model, data, jacobian, None, touch, model.body(f"{side}_foot").id)
        data.qvel[:3] -= jacobian @ data.qvel
        mujoco.mj_forward(model, data)
        signals.reading["position"][i] = data.qpos[7:]
        signals.reading["velocity"][i] = data.qvel[6:]
        signals.imu["gyro"][i] = data.sensordata[3:6]
        signals.imu["attitude"][i] = data.sensordata[6:]
        expected.append(data.sensordata[:3].copy())
    signals.imu["stamp_ns"] = 0
    estimator.step()
    np.testing.assert_allclose(signals.body["linear_velocity"][::2], expected[::2], atol=1e-4)
    np.testing.assert_allclose(signals.body["linear_velocity"][1::2], expected[1::2], atol=3e-3)


def play(signals, estimator, seconds):
    for _ in range(round(seconds * 200)):
        signals.imu["stamp_ns"] = max(signals.imu["stamp_ns"][0], 0) + 5_000_000
        estimator.step()
    return signals.body["linear_velocity"][0]


def test_the_accelerometer_leads_at_first_its_bias_is_learned_and_a_bad_sample_is_forgotten(drafted):
    signals, estimator = estimator_of(load_robot(drafted))
    play(signals, estimator, 0.005)
    signals.imu["accelerometer"][0, 0] = 1.0
    slow, fast = -5 + 15**0.5, -5 - 15**0.5  # The roots of s^2 + s / 0.1 + 1 / (0.1 x 1).
    expected = (np.exp(slow * 0.1) - np.exp(fast * 0.1)) / (slow - fast)
    assert play(signals, estimator, 0.1) == pytest.approx([expected, 0, 0], abs=0.002)
    signals.imu["attitude"] = 0
    play(signals, estimator, 0.005)
    signals.imu["attitude"][0, 0] = 1
    assert play(signals, estimator, 5.0) == pytest.approx([0, 0, 0], abs=0.001)


@pytest.mark.parametrize(
    ("line", "signal", "left_down"),
    [
        ("foot_sensors = true", "foot_load_n", (50, 0.2)),
        ('inputs.switches.feet = ["right_foot", "left_foot"]', "switches", (0, 1)),
    ],
)
def test_contacts_overrule_heights_and_a_flight_coasts_but_not_for_good(drafted, line, signal, left_down):
    signals, estimator = estimator_of(edited(drafted, "feet =", f"{line}\nfeet ="))
    # The left foot is on a step, while the right one moves below it.
    signals.reading["position"][0, 3] = 0.1
    signals.reading["velocity"][0, 6] = 1.0
    signals.blocks[signal][0] = left_down
    assert play(signals, estimator, 0.1) == pytest.approx([0, 0, 0], abs=1e-9)
    signals.blocks[signal][0] = 0
    signals.imu["accelerometer"] = 0
    signals.reading["velocity"] = 0
    assert play(signals, estimator, 0.2) == pytest.approx([0, 0, -0.2 * GRAVITY_M_S2])
    signals.imu["accelerometer"][0, 2] = GRAVITY_M_S2
    assert play(signals, estimator, 5.0) == pytest.approx([0, 0, 0], abs=0.01)


def test_legs_come_from_the_model_if_the_file_has_none_and_refusals_give_the_fix(drafted, monkeypatch):
    robot = edited(drafted, r"\[legs\..*", "")
    signals, estimator = estimator_of(robot)
    signals.reading["velocity"] = 1.0
    assert abs(play(signals, estimator, 0.005)).max() > 0.1
    with pytest.raises(InputError, match=r"not in the robot file \(waist\)"):
        estimator_of(edited(drafted, r"waist = .*?\n", ""))
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"\[legs\] table for left_foot, right_foot.*rtcontrol init"):
        estimator_of(robot)
    with pytest.raises(InputError, match=r"Name the robot's `feet`.*Or retrain without that term"):
        estimator_of(edited(drafted, r"feet = .*?\n", ""))


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('joint = "waist"', 'joint = "wast"', "legs.left_foot.*Did you mean 'waist'"),
        (r"radius_m = 0.03", "radius_m = 30", "millimetres"),
        (r"direction = \[.*?\]", "direction = [0, 0, 0]", "length 1"),
    ],
)
def test_a_bad_leg_is_refused(drafted, old, new, said):
    with pytest.raises(InputError, match=said):
        edited(drafted, old, new)


def test_a_run_that_does_not_observe_it_has_no_odometry():
    with Session(Settings("khr3hv", fast=True)) as session:
        assert "foot_weight" not in session.signals.blocks


@pytest.fixture
def go1(cli, policy_cases, tmp_path):
    """The draft of `init`, with Damiao motors on two buses and a HiPNUC filled in."""
    case = policy_cases / "playground_go1"
    robot = tmp_path / "go1.toml"
    spec = files("rtcontrol_policies") / "specs" / "playground_go1.toml"
    assert cli("export", case / "go1_policy.onnx", "-o", tmp_path / "go1.onnx", "--spec", spec).status == 0
    assert cli("init", case / "model.xml", "-o", robot).status == 0
    ids = itertools.count(1)
    buses = {"F": "can0", "R": "can1"}
    text = robot.read_text().replace('# device = "imu"', 'device = "imu"')
    text = re.sub(
        r"(?m)^(\w)\w+_joint = {", lambda row: f'{row[0]} device = "{buses[row[1]]}", id = {next(ids)},', text
    )
    text += "".join(f'[devices.{bus}]\ndriver = "can"\nchannel = "{bus}"\nmodel = "DM8009"\n' for bus in buses.values())
    robot.write_text(f'policy = "go1.onnx"\n{text}[devices.imu]\ndriver = "hipnuc"\nbaud = 921600\n')
    return robot


def test_the_go1_walks_on_emulated_devices_and_replays_bit_for_bit(cli, go1, tmp_path):
    options = ("--emulate", "--fast", "--randomize", "--seed", 100, "--command", 0.5, 0, 0, "--json")
    walk = cli("run", go1, *options, "--log", tmp_path / "go1.mcap").json
    assert (walk["fault"], walk["fell"]) == (None, False) and 4.4 <= walk["forward_m"] <= 5.5
    assert cli("replay", tmp_path / "go1.mcap", "--json").json["exact"]


def test_the_go1_walks_by_the_foot_switches_that_init_suggests(cli, go1, tmp_path):
    hint = re.search(r"# \[devices.switches].*?\n\n", go1.read_text(), re.DOTALL)[0]
    go1.write_text(go1.read_text().replace(hint, re.sub("(?m)^# ", "", hint)))
    options = ("--emulate", "--fast", "--randomize", "--seed", 100, "--seconds", 4, "--command", 0.5, 0, 0, "--json")
    walk = cli("run", go1, *options, "--log", tmp_path / "go1.mcap").json
    assert (walk["fault"], walk["fell"]) == (None, False) and 1.6 <= walk["forward_m"] <= 2.2
    log = Log(tmp_path / "go1.mcap")
    ticks = log.ticks()
    ticks = ticks[ticks["tick"]["mode"] == Mode.RUNNING][:800]
    contacts = ticks["contacts"]
    assert 0.3 < contacts.mean() < 0.8 and ((ticks["foot_weight"] > 0) == contacts).all()
    assert ticks["body"]["linear_velocity"][:, 0].sum() / 200 == pytest.approx(walk["forward_m"], rel=0.1)
    down, source = footfalls(ticks, log.header.robot, None)
    assert source == "from the foot switches" and (np.transpose([*down.values()]) == contacts).all()
    assert cli("replay", tmp_path / "go1.mcap", "--json").json["exact"]


def test_the_simulators_true_velocity_does_not_leak_into_the_estimate(go1):
    errors = []

    def compare(record):
        if session.loop.modes.mode == Mode.RUNNING:
            errors.append(session.signals.body["linear_velocity"][0] - session.signals.imu["linear_velocity"][0])

    with Session(Settings(str(go1), fast=True, seconds=2), compare) as session:
        session.run()
    rms = np.sqrt(np.square(errors).mean(axis=0))
    assert rms.min() > 0.002 and rms.max() < 0.08
