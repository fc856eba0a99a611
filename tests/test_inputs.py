"""Named inputs, from the robot file to the policy, the log and the stop."""

import errno
import math
import re
import time
from operator import call
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from bench import linear_policy
from drivers.bench import Bench

import rtcontrol
from rtcontrol.errors import InputError, RunError
from rtcontrol.log.reader import Log
from rtcontrol.loop.device import find_driver
from rtcontrol.loop.timer import Timer
from rtcontrol.policy.file import load_policy
from rtcontrol.robot.file import BUNDLED, load_robot
from rtcontrol.signals import Signals
from rtcontrol.state import Drive, Mode, Request
from rtcontrol_tools.train.robot_batch import RobotBatch

# A box on a stand, with two short legs. At an angle of 0 a leg points down, and reaches the floor.
LEG = """<body name="{0}_foot" pos="0 {1} 0.099"><joint name="{0}" axis="0 1 0" armature="0.01" damping="0.05"/>
<geom name="{0}_sole" size="0.02" pos="0 0 -0.08" mass="0.05" condim="1" priority="1"/>
<geom name="{0}_paint" size="0.01" contype="0" conaffinity="0"/></body>"""
MODEL = f"""<mujoco><option timestep="0.002" integrator="implicitfast"/><worldbody><body name="base">
<geom size="0.02" pos="0 0 0.2"/>{LEG.format("left", 0.1)}{LEG.format("right", -0.1)}</body></worldbody></mujoco>"""
ROBOT = """rate_hz = 100
model = "robot.xml"
policy = "policy.onnx"
feet = ["left_foot", "right_foot"]
stands = true
imu.device = "imu"
every_joint = {drive = "position", device = "bus", limits_rad = [-1.4, 1.4], max_speed_rad_s = 6, max_torque_nm = 1, kp = 8, kd = 0.3}
joints = {left = {id = 1, settings.uart = 1}, right = {id = 2, settings.uart = 1, stand_rad = 0.8}}
devices.bus = {driver = "teensy", buses = [{uart = 1, protocol = "ics", baud = 1250000}]}
devices.imu.driver = "bmi088"
"""  # noqa: E501
FEET = 'feet = ["left_foot", "right_foot"]'
GPIO = f'devices.switches.driver = "gpio"\n[inputs.contacts]\ndevice = "switches"\npins = [22, 27]\n{FEET}\n'
TEENSY = '[inputs.contacts]\ndevice = "bus"\npins = [19, 18]\ngeoms = ["left_sole", "right_sole"]\n'
API = "[inputs.contacts]\napi = true\nwidth = 2\ntimeout_s = 10\n"


@pytest.fixture
def robot(tmp_path):
    """The policy lifts the left foot for as long as that touches, so it taps."""
    terms = [{"source": "input", "name": "contacts", "width": 2}]
    contract = {"joints": ["left", "right"], "observation": [{"terms": terms}]}
    (tmp_path / "policy.onnx").write_bytes(linear_policy(contract, np.diag([0.6, 0.0])).content)
    (tmp_path / "robot.xml").write_text(MODEL)

    def write(more):
        (tmp_path / "robot.toml").write_text(ROBOT + more)
        return tmp_path / "robot.toml"

    return write


@pytest.mark.parametrize(
    ("table", "backend"),
    [
        (GPIO, "--sim"),
        (GPIO, "--emulate"),
        (GPIO + 'active = "high"', "--emulate"),
        (TEENSY, "--emulate"),
        (TEENSY + 'active = "high"', "--emulate"),
    ],
    ids=["simulated", "gpio", "gpio high", "teensy", "teensy high"],
)
def test_contacts_reach_the_policy_and_the_log_and_replay(robot, cli, tmp_path, table, backend):
    result = cli("run", robot(table), backend, "--fast", "--seconds", 2, "--log", tmp_path / "run.mcap")
    assert result.status == 0, result.err
    ticks = Log(tmp_path / "run.mcap").ticks()
    ticks = ticks[ticks["tick"]["mode"] == Mode.RUNNING]
    left, right = ticks["contacts"].T
    assert (set(left), set(right), set(ticks["observation"][:, 0])) == ({0, 1}, {0}, {0, 1})
    # The sole is 1 mm deep at an angle of 0. A reading may be two ticks old.
    down = 0.08 * (1 - np.cos(ticks["true_qpos"][:, 0])) < 0.001
    assert max((left[lag:] == down[: len(down) - lag]).mean() for lag in range(3)) > 0.97
    assert (ticks["tick"]["now_ns"] - ticks["contacts_stamp_ns"][:, 0]).max() < 10_000_000
    assert cli("replay", tmp_path / "run.mcap", "--json").json["exact"]


def test_a_teensy_reads_an_analog_input_in_its_units(robot):
    b = Bench(robot(TEENSY + "per_volt = 0.5\nzero_v = 0.3"))
    b.run(0.1)
    assert b.signals.blocks["contacts"][0] == pytest.approx([1, 0], abs=1e-3)
    b.close()


def test_each_robot_of_a_training_batch_feels_its_own_contacts(robot, tmp_path):
    robot_batch = RobotBatch(load_robot(robot(GPIO)), load_policy(tmp_path / "policy.onnx").contract, robots=3, seed=0)
    for _ in range(30):
        robot_batch.advance(np.float32([[0, 0], [0.8, -0.8], [0, -0.8]]))
    robot_batch.controller.observe()
    assert robot_batch.controller.observation.tolist() == [[1, 0], [0, 1], [1, 1]]


def test_failed_reads_are_ridden_out_and_a_lasting_loss_stops_the_robot(robot):
    b = Bench(robot("devices.switches.faults.drop_one_in = 5\n" + GPIO)).arm()
    b.run(1.0)
    assert (b.modes.fault, b.signals.blocks["switches_errors"][0, 0] > 5) == (None, True)
    b.close()
    b = Bench(robot("devices.switches.faults = {unplugged = true, from_s = 1.5, until_s = 2}\n" + GPIO)).strike()
    b.run(2.0, until=lambda: b.modes.fault)
    assert re.match(r"the input contacts on switches had no fresh value for 1\d\d ms", b.modes.fault)
    assert b.modes.drive == Drive.STOP
    b.run(0.5)
    b.ask(Request.ACKNOWLEDGE)
    assert b.modes.mode == Mode.OFF
    b.close()


def test_a_value_that_is_not_finite_stops_the_robot(robot):
    b = Bench(robot("devices.switches.faults = {unplugged = true, from_s = 1.5}\n" + GPIO)).strike()
    b.run(2.0, until=lambda: b.signals.blocks["switches_errors"].any())
    b.signals.blocks["contacts"][0, 1] = math.nan
    b.tick()
    assert "contacts on switches has a value that is not a finite number" in b.modes.fault
    b.close()


@pytest.mark.parametrize(
    ("table", "backend", "message"),
    [
        ("", "--emulate", r"nothing supplies.*Add \[inputs.contacts\] to the robot file, for 2 values"),
        (f"[inputs.contacts]\n{FEET}", "--emulate", "nothing supplies.*needs device and pins"),
        (GPIO.replace(FEET, ""), "--sim", "nothing supplies.*needs geoms"),
        (GPIO.replace(FEET, ""), "--emulate", "Add `geoms`"),
        (API, "--emulate", r"nothing supplies.*from Python, with inputs=\{'contacts'"),
        ('[inputs.contacts]\ngeoms = ["left_sole"]', "--sim", "found 1 values, but the policy observes 2"),
        (TEENSY.replace("left_sole", "left_paint"), "--sim", "that collides 'left_paint'.*left_sole"),
        (TEENSY.replace("19", "2"), "--emulate", "pin 2 is not a free analog pin"),
        (TEENSY.replace('"bus"', '"imu"'), "--emulate", "the device imu reads no pins"),
        (TEENSY.replace('"bus"', '"buss"'), "--sim", "Did you mean 'bus'"),
        (TEENSY.replace("19, ", ""), "--sim", "pins 1, geoms 2"),
        (GPIO.replace("27", "22"), "--sim", "22 found more than once"),
        (GPIO.replace('["left_foot', '["left_fot'), "--sim", "Did you mean 'left_foot'"),
        (GPIO + "per_volt = 2", "--emulate", "Remove per_volt"),
        (GPIO + "api = true", "--sim", "both device and api"),
        (API.replace("contacts", "command"), "--sim", "that name is taken"),
        (API.replace("= 2", "= 100000"), "--sim", "from 1 to 8192"),
        ("[inputs.contacts]\nwidth = 2", "--sim", "nothing supplies it"),
    ],
)
def test_what_cannot_supply_the_policy_is_refused_with_the_fix(robot, cli, table, backend, message):
    result = cli("run", robot(table), backend, "--fast")
    assert (result.status, "Rising" in result.err) == (2, False)
    assert re.search(message, result.err), result.err


def test_doctor_finds_a_switch_that_is_wired_the_other_way_and_misses_no_programs_input(tmp_path, cli):
    path = tmp_path / "quad.toml"
    truth = tmp_path / "truth.toml"
    text = (BUNDLED / "mx64quad.toml").read_text().replace("mx64quad.xml", str(BUNDLED / "mx64quad.xml"))
    text += (
        f'{API}[devices.pins]\ndriver = "gpio"\n[inputs.toe]\ndevice = "pins"\npins = [4]\nfeet = ["left_hind_foot"]\n'
    )
    path.write_text(text)
    truth.write_text(text + 'active = "high"')
    findings = cli("doctor", path, "--emulate", "--truth", truth, "--move", "--json").json["findings"]
    assert [(each["cause"], each["parts"]) for each in findings if each["severity"] == "problem"] == [
        ("stuck_switch", ["left_hind_foot"])
    ]


def test_a_program_supplies_an_input_and_the_run_replays(robot, cli, tmp_path):
    path = robot(API)
    values = [[0.0, 0.25]]
    path.write_text("timeout_s = 1\n" + path.read_text())

    def until(done):
        end = time.monotonic() + 60
        while not done() and time.monotonic() < end:
            time.sleep(0.01)
        assert done()

    with pytest.raises(InputError, match="Give a function"):
        rtcontrol.start(path, inputs={"contacts": [0, 1]})
    with pytest.raises(InputError, match=r"contacts gave \[1.0\]. Expected 2"):
        rtcontrol.start(path, inputs={"contacts": lambda: 1})
    with rtcontrol.start(path, inputs={"contacts": lambda: values[-1]}, log=tmp_path / "run.mcap") as pilot:
        until(lambda: pilot.state.inputs == {"contacts": (0.0, 0.25)})
        values.append([math.nan, 1])
        until(lambda: any("Expected 2 finite numbers" in note for note in tuple(pilot.notes)))
        assert pilot.state.inputs == {"contacts": (0.0, 0.25)}
        values.append(np.array([True, False]))
        until(lambda: pilot.state.inputs == {"contacts": (1.0, 0.0)})
    assert cli("replay", tmp_path / "run.mcap", "--json").json["exact"]


def test_a_programs_input_may_age_only_while_no_controller_runs(robot):
    b = Bench(robot(API.replace("= 10", "= 0.3")), inputs=("contacts",)).arm()
    b.run(2.5)
    assert b.modes.mode == Mode.HOLDING
    b.ask(Request.RUN, 0.05)
    assert (b.modes.mode, b.modes.fault) == (Mode.HOLDING, None)
    assert b.notes[-1].startswith("Not running: the input contacts has never had a value.")
    b.loop.supply("contacts", [0.5, 0], b.clock.now_ns())
    b.ask(Request.RUN, 0.25)
    assert (b.modes.mode, b.loop.controller.observation.tolist()) == (Mode.RUNNING, [[0.5, 0]])
    b.run(0.07)
    assert "contacts had no fresh value for 3" in b.modes.fault
    b.close()
    with pytest.raises(InputError, match=r"needs api = true.*one of: contacts"):
        Bench(robot(TEENSY.replace("contacts", "other") + API), inputs=("other",))


def test_real_lines_are_pulled_away_from_their_active_level_and_refusals_name_the_fix(robot, monkeypatch):
    gpiod = pytest.importorskip("gpiod")
    more = '[inputs.button]\ndevice = "switches"\npins = ["GPIO5"]\nactive = "high"'
    wired = load_robot(robot('devices.switches.chip = "/dev/null"\n' + GPIO + more))
    signals = None

    def opened():
        nonlocal signals
        signals = Signals(2)
        return call(*find_driver("switches", wired, signals, Timer(10**7), None, True))

    with pytest.raises(RunError, match=r"22, 27, GPIO5 of /dev/null. Correct `chip`"):
        opened()
    asked = {}
    low = gpiod.line.Value.INACTIVE
    high = gpiod.line.Value.ACTIVE
    lines = SimpleNamespace(get_values=lambda: [low, high, high])
    monkeypatch.setattr(gpiod, "request_lines", lambda chip, config, consumer: asked.update(config) or lines)
    opened().collect(0)
    assert [(pin, each.direction.name, each.bias.name, each.active_low) for pin, each in asked.items()] == [
        (22, "INPUT", "PULL_UP", False),
        (27, "INPUT", "PULL_UP", False),
        ("GPIO5", "INPUT", "PULL_DOWN", False),
    ]
    assert (signals.blocks["contacts"].tolist(), signals.blocks["button"].tolist()) == ([[1, 0]], [[1]])
    for number, fix in ((errno.EBUSY, "in use by another program"), (errno.EACCES, "usermod -aG gpio")):

        def refuse(*arguments, number=number, **options):
            raise OSError(number, "")

        monkeypatch.setattr(gpiod, "request_lines", refuse)
        with pytest.raises(RunError, match=fix):
            opened()


def test_the_pages_example_loads(tmp_path):
    page = (Path(__file__).parent.parent / "docs" / "reference" / "inputs.md").read_text()
    tables = "".join(re.findall(r"```toml\n(.*?)```", page, re.DOTALL))
    (tmp_path / "robot.toml").write_text(ROBOT.replace(FEET, "") + tables)
    assert [given.size for given in load_robot(tmp_path / "robot.toml").inputs.values()] == [2, 1]
